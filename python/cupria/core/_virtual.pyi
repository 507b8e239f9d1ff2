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

@disjoint_base
@dataclass
class VirtualMemoryResourceOptions:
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
    @property
    def ipc_descriptor(self) -> VirtualMemoryFdBufferDescriptor | VirtualMemoryFabricBufferDescriptor: ...

@disjoint_base
class VirtualMemoryResource(MemoryResource):
    config: VirtualMemoryResourceOptions
    def __init__(self, device_id: Device | int, config: _Config = None) -> None: ...
    def allocate(self, size: int, *, stream: _HasStream | None = None) -> VirtualMemoryBuffer: ...
    def modify_allocation(
        self, buf: Buffer, new_size: int, config: _Config = None
    ) -> VirtualMemoryBuffer: ...
    def deallocate(self, ptr: _Address, size: int, *, stream: _HasStream | None = None) -> None: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def is_ipc_enabled(self) -> bool: ...
