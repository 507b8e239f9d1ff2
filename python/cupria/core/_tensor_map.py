"""The enums of tensor maps, with the driver's numbers."""

from enum import IntEnum

from cupria.core import TensorMapDescriptor as TensorMapDescriptor
from cupria.core import TensorMapDescriptorOptions as TensorMapDescriptorOptions


class TensorMapDataType(IntEnum):
    """The elements' type, as the copy engine sees it."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    INT32 = 3
    UINT64 = 4
    INT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT32_FTZ = 10
    TFLOAT32 = 11
    TFLOAT32_FTZ = 12


class TensorMapInterleave(IntEnum):
    """The size of a group of interleaved channels."""

    NONE = 0
    INTERLEAVE_16B = 1
    INTERLEAVE_32B = 2


class TensorMapSwizzle(IntEnum):
    """The span within which shared memory is shuffled, to avoid bank conflicts."""

    NONE = 0
    SWIZZLE_32B = 1
    SWIZZLE_64B = 2
    SWIZZLE_128B = 3


class TensorMapL2Promotion(IntEnum):
    """The size of the requests that fill the L2 cache."""

    NONE = 0
    L2_64B = 1
    L2_128B = 2
    L2_256B = 3


class TensorMapOOBFill(IntEnum):
    """What is read outside the tensor: 0, or a NaN that multiply-adds take for 0."""

    NONE = 0
    NAN_REQUEST_ZERO_FMA = 1


class TensorMapIm2ColWideMode(IntEnum):
    """Whether a wide column has the given number of pixels, or 128."""

    W = 0
    W128 = 1
