"""DLPack's kinds of device. nvshmem4py imports this module to learn whether buffers have DLPack."""

from enum import IntEnum


class DLDeviceType(IntEnum):
    """The first number that `__dlpack_device__` returns."""

    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLCUDAManaged = 13
