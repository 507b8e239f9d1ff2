from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from typing_extensions import disjoint_base

from cupria.core import Buffer, Device, MemoryResource, _Address, _HasStream
from cupria.core._ipc import VirtualMemoryFabricBufferDescriptor, VirtualMemoryFdBufferDescriptor
from cupria.core.typing import (
    VirtualMemoryAccessType,
    VirtualMemoryAllocationType,
    VirtualMemoryGranularityType,
    VirtualMemoryHandleType,
    VirtualMemoryLocationType,
)

_Config: TypeAlias = VirtualMemoryResourceOptions | dict[str, Any] | None

@dataclass
class VirtualMemoryResourceOptions:
    """Where virtual memory is, how it can be shared, how its sizes and addresses are chosen, and who may
    read and write it.
    """

    allocation_type: VirtualMemoryAllocationType | str = "pinned"
    location_type: VirtualMemoryLocationType | str = "device"
    handle_type: VirtualMemoryHandleType | str | None = "posix_fd"
    granularity: VirtualMemoryGranularityType | str = "recommended"
    gpu_direct_rdma: bool = False
    addr_hint: int | None = 0
    addr_align: int | None = None
    peers: Iterable[Device | int] | None = None
    self_access: VirtualMemoryAccessType | str | None = "rw"
    peer_access: VirtualMemoryAccessType | str | None = "rw"
    numa_id: int | None = None

class VirtualMemoryBuffer(Buffer):
    """A buffer from a VirtualMemoryResource. Those grown from one another share memory, which goes with
    the last.
    """
    @property
    def ipc_descriptor(self) -> VirtualMemoryFdBufferDescriptor | VirtualMemoryFabricBufferDescriptor:
        """A new descriptor for other processes. One of file descriptors keeps the memory alive while it
        exists.
        """

@disjoint_base
class VirtualMemoryResource(MemoryResource):
    """A source of buffers that can grow with no copy, be read-only, and be shared with other processes.

    Sizes are rounded up to the granularity, and closing a buffer waits for the work that uses it.
    """

    config: VirtualMemoryResourceOptions
    def __init__(self, device_id: Device | int, config: _Config = None) -> None: ...
    def allocate(self, size: int, *, stream: _HasStream | None = None) -> VirtualMemoryBuffer:
        """Allocates at least `size` bytes, at once. Closing the buffer waits for `stream`, and for its
        other uses.
        """
    def modify_allocation(self, buf: Buffer, new_size: int, config: _Config = None) -> VirtualMemoryBuffer:
        """A new buffer of at least `new_size` bytes that starts with the very memory of `buf`, which
        stays open.

        It has the same address if those after `buf` are free. `config` applies to the added memory
        alone.
        """
    def deallocate(self, ptr: _Address, size: int, *, stream: _HasStream | None = None) -> None:
        """Unmaps and frees one whole reservation that was made elsewhere, and whose handle is already
        released.
        """
    @property
    def device(self) -> Device | None:
        """The Device that the memory is on, or None for host memory."""
    @property
    def is_ipc_enabled(self) -> bool:
        """Whether the buffers can be shared: they are on a device, with handle type posix_fd or fabric."""
