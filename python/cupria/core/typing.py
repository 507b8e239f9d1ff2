"""The enums and type aliases of `cupria.core`. A member's string serves wherever the member does."""

from collections.abc import Sequence
from enum import Enum
from typing import Literal, Protocol, TypeAlias

from cupria.bindings import driver
from cupria.core import SMResource, WorkqueueResource

__all__ = [
    "AddressModeType",
    "ArrayFormatType",
    "CompilerBackendType",
    "DevicePointerType",
    "DeviceResourcesType",
    "FilterModeType",
    "GraphConditionalType",
    "GraphMemoryType",
    "IsStreamType",
    "ManagedMemoryLocationType",
    "ObjectCodeFormatType",
    "PCHStatusType",
    "ProcessStateType",
    "ReadModeType",
    "SourceCodeType",
    "VirtualMemoryAccessType",
    "VirtualMemoryAllocationType",
    "VirtualMemoryGranularityType",
    "VirtualMemoryHandleType",
    "VirtualMemoryLocationType",
    "WorkqueueSharingScopeType",
]

DevicePointerType: TypeAlias = driver.CUdeviceptr | int | None


class _StrEnum(str, Enum):
    """`enum.StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class SourceCodeType(_StrEnum):
    """The language of a program."""

    CXX = "c++"
    PTX = "ptx"
    NVVM = "nvvm"


class ObjectCodeFormatType(_StrEnum):
    """The kind of an `ObjectCode`."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"
    LIBRARY = "library"


class CompilerBackendType(_StrEnum):
    """The library that compiles or links."""

    NVRTC = "NVRTC"
    NVVM = "NVVM"
    NVJITLINK = "nvJitLink"
    DRIVER = "driver"


class PCHStatusType(_StrEnum):
    """What became of a precompiled header that a compile was asked to create."""

    CREATED = "created"
    NOT_ATTEMPTED = "not_attempted"
    FAILED = "failed"


class ManagedMemoryLocationType(_StrEnum):
    """The kind of place that managed memory may prefer."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"


class VirtualMemoryAccessType(_StrEnum):
    """What may be done with mapped memory."""

    READ_WRITE = "rw"
    READ = "r"


class VirtualMemoryAllocationType(_StrEnum):
    """The kind of a physical allocation. The driver makes only pinned ones."""

    PINNED = "pinned"
    MANAGED = "managed"


class VirtualMemoryGranularityType(_StrEnum):
    """The unit that sizes are rounded up to: the smallest, or the fastest."""

    MINIMUM = "minimum"
    RECOMMENDED = "recommended"


class VirtualMemoryHandleType(_StrEnum):
    """How an allocation is named to another process."""

    POSIX_FD = "posix_fd"
    WIN32_KMT = "win32_kmt"
    FABRIC = "fabric"


class VirtualMemoryLocationType(_StrEnum):
    """Where a physical allocation is."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"
    HOST_NUMA_CURRENT = "host_numa_current"


class GraphConditionalType(_StrEnum):
    """How a conditional node chooses among its branches."""

    IF = "if"
    WHILE = "while"
    SWITCH = "switch"


class GraphMemoryType(_StrEnum):
    """Where an allocation node's memory is."""

    DEVICE = "device"
    HOST = "host"
    MANAGED = "managed"


class ArrayFormatType(_StrEnum):
    """The type of one channel of a texture."""

    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class AddressModeType(_StrEnum):
    """What a coordinate outside a texture reads."""

    WRAP = "wrap"
    CLAMP = "clamp"
    MIRROR = "mirror"
    BORDER = "border"


class FilterModeType(_StrEnum):
    """Whether a texture gives the nearest element or a blend."""

    POINT = "point"
    LINEAR = "linear"


class ReadModeType(_StrEnum):
    """Whether a texture gives its integers as they are, or as floats of at most 1."""

    ELEMENT_TYPE = "element_type"
    NORMALIZED_FLOAT = "normalized_float"


class IsStreamType(Protocol):
    """Any library's stream."""

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, which is 0, and the stream's handle."""


class WorkqueueSharingScopeType(_StrEnum):
    """With whom a green context shares its work queues."""

    DEVICE_CTX = "device_ctx"
    GREEN_CTX_BALANCED = "green_ctx_balanced"


DeviceResourcesType = Sequence[SMResource | WorkqueueResource]
ProcessStateType = Literal["running", "locked", "checkpointed", "failed"]
