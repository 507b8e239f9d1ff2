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
    @property
    def attributes(self) -> _MemPoolAttributes: ...
    @property
    def handle(self) -> driver.CUmemoryPool: ...
    @property
    def is_closed(self) -> bool: ...
    @property
    def is_handle_owned(self) -> bool: ...
    @property
    def is_ipc_enabled(self) -> bool: ...
    @property
    def is_mapped(self) -> bool: ...
    @property
    def uuid(self) -> UUID | None: ...
    def close(self) -> None: ...
    def trim(self, min_bytes_to_keep: int = 0) -> None: ...

@type_check_only
class _ShareablePool(_MemPool):
    @property
    def allocation_handle(self) -> IPCAllocationHandle: ...
    @staticmethod
    def from_registry(uuid: UUID) -> Any: ...
    def register(self, uuid: UUID) -> Self: ...

@disjoint_base
@dataclass
class DeviceMemoryResourceOptions:
    ipc_enabled: bool = False
    max_size: int = 0

class DeviceMemoryResource(_ShareablePool):
    def __init__(
        self, device_id: Device | int, options: DeviceMemoryResourceOptions | dict[str, Any] | None = None
    ) -> None: ...
    @classmethod
    def from_allocation_handle(
        cls, device_id: Device | int, alloc_handle: IPCAllocationHandle | int
    ) -> Self: ...
    @property
    def peer_accessible_by(self) -> PeerAccessibleBySetProxy: ...
    @peer_accessible_by.setter
    def peer_accessible_by(self, devices: Iterable[Device | int]) -> None: ...
    def _peers(self) -> list[Device]: ...

@disjoint_base
@dataclass
class PinnedMemoryResourceOptions:
    ipc_enabled: bool = False
    max_size: int = 0
    numa_id: int | None = None

class PinnedMemoryResource(_ShareablePool):
    def __init__(self, options: PinnedMemoryResourceOptions | dict[str, Any] | None = None) -> None: ...
    @classmethod
    def from_allocation_handle(cls, alloc_handle: IPCAllocationHandle | int) -> Self: ...
    @property
    def numa_id(self) -> int: ...

@disjoint_base
@dataclass
class ManagedMemoryResourceOptions:
    preferred_location: int | None = None
    preferred_location_type: ManagedMemoryLocationType | str | None = None

class ManagedMemoryResource(_MemPool):
    def __init__(self, options: ManagedMemoryResourceOptions | dict[str, Any] | None = None) -> None: ...
    @property
    def preferred_location(self) -> tuple[ManagedMemoryLocationType, int | None] | None: ...
