from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, type_check_only
from uuid import UUID

from typing_extensions import Self, disjoint_base

from cupria.bindings import driver
from cupria.core import Device, MemoryResource
from cupria.core._ipc import IPCAllocationHandle
from cupria.core._sets import PeerAccessibleBySetProxy
from cupria.core.typing import ManagedMemoryLocationType

@type_check_only
class _MemPoolAttributes:
    release_threshold: int
    reserved_mem_high: int
    reuse_allow_internal_dependencies: bool
    reuse_allow_opportunistic: bool
    reuse_follow_event_dependencies: bool
    used_mem_high: int
    @property
    def reserved_mem_current(self) -> int: ...
    @property
    def used_mem_current(self) -> int: ...

@type_check_only
@disjoint_base
class _MemPool(MemoryResource):
    """A pool whose allocations and frees take their turn in a stream."""
    @property
    def attributes(self) -> _MemPoolAttributes:
        """The pool's settings and statistics."""
    @property
    def handle(self) -> driver.CUmemoryPool:
        """The driver's CUmemoryPool."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def is_handle_owned(self) -> bool:
        """Whether the pool was created or imported, and so ends with this object and its buffers."""
    @property
    def is_ipc_enabled(self) -> bool:
        """Whether the pool and its buffers can be sent to other processes."""
    @property
    def is_mapped(self) -> bool:
        """Whether the pool is another process's, and so cannot allocate."""
    @property
    def uuid(self) -> UUID | None:
        """The identifier of an IPC-enabled pool, which is the same in every process."""
    def close(self) -> None:
        """Drops this object's reference to the pool, which lives on until its buffers are freed."""
    def trim(self, min_bytes_to_keep: int = 0) -> None:
        """Returns unused memory to the system, down to `min_bytes_to_keep`. A free counts once a sync has
        shown it to be done.
        """

@type_check_only
class _ShareablePool(_MemPool):
    """A kind of pool that other processes can map."""
    @property
    def allocation_handle(self) -> IPCAllocationHandle:
        """What another process needs to map this pool."""
    @staticmethod
    def from_registry(uuid: UUID) -> Any:
        """The open pool that was registered with this UUID, or was received from another process."""
    def register(self, uuid: UUID) -> Self:
        """Lets plain pickles of this pool's buffers find it. Returns the pool that they will find: one
        that was registered earlier stays.
        """

@dataclass
class DeviceMemoryResourceOptions:
    """A new pool's settings: whether other processes may map it, and the most bytes that it may hold.
    With no `max_size`, it reserves twice the device's memory in address space.
    """

    ipc_enabled: bool = False
    max_size: int = 0

class DeviceMemoryResource(_ShareablePool):
    """A pool of a device's memory: the device's current one or, given `options`, a new one."""
    def __init__(
        self, device_id: Device | int, options: DeviceMemoryResourceOptions | dict[str, Any] | None = None
    ) -> None: ...
    @classmethod
    def from_allocation_handle(cls, device_id: Device | int, alloc_handle: IPCAllocationHandle | int) -> Self:
        """Maps a pool of another process. A file descriptor stays the caller's to close."""
    @property
    def peer_accessible_by(self) -> PeerAccessibleBySetProxy:
        """The other devices that can use the pool's buffers, as a set that reads and writes the driver's
        state.
        """
    @peer_accessible_by.setter
    def peer_accessible_by(self, devices: Iterable[Device | int]) -> None: ...
    def _peers(self) -> list[Device]: ...

@dataclass
class PinnedMemoryResourceOptions:
    """As DeviceMemoryResourceOptions, with the host's NUMA node to allocate on. Without one, a pool with
    IPC gets the current device's nearest, and any other leaves it to the operating system.
    """

    ipc_enabled: bool = False
    max_size: int = 0
    numa_id: int | None = None

class PinnedMemoryResource(_ShareablePool):
    """A pool of page-locked host memory: the current one or, given `options`, a new one.

    The current device can use its buffers, and so can any whose stream allocates from it.
    """
    def __init__(self, options: PinnedMemoryResourceOptions | dict[str, Any] | None = None) -> None: ...
    @classmethod
    def from_allocation_handle(cls, alloc_handle: IPCAllocationHandle | int) -> Self:
        """Maps a pool of another process. A file descriptor stays the caller's to close."""
    @property
    def numa_id(self) -> int:
        """The NUMA node that the pool allocates on, or -1 if none was chosen."""

@dataclass
class ManagedMemoryResourceOptions:
    """Where a new pool's memory would rather be: a device's ordinal or -1 for the host, or what
    `preferred_location_type` says. For "host_numa", None is the current device's nearest node.
    """

    preferred_location: int | None = None
    preferred_location_type: ManagedMemoryLocationType | str | None = None

class ManagedMemoryResource(_MemPool):
    """A pool of memory that the driver moves to where it is used: the current one or, given `options`, a
    new one. Its buffers are ManagedBuffers.
    """
    def __init__(self, options: ManagedMemoryResourceOptions | dict[str, Any] | None = None) -> None: ...
    @property
    def preferred_location(self) -> tuple[ManagedMemoryLocationType, int | None] | None:
        """Where the memory would rather be, as (type, ordinal or node); None leaves it to the driver."""
