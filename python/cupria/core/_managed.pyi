from collections.abc import Iterable
from typing import SupportsIndex

from typing_extensions import Self, disjoint_base

from cupria.core import Buffer, Device, MemoryResource, _Address, _HasStream
from cupria.core._sets import LiveSet

@disjoint_base
class Host:
    """The host as a place for managed memory: as a whole, one NUMA node of it, or the calling thread's
    node.

    Equal arguments give the same object.
    """
    def __new__(cls, numa_id: int | None = None, *, is_numa_current: bool = False) -> Self: ...
    @staticmethod
    def numa_current() -> Host:
        """The NUMA node nearest to whichever thread uses the result."""
    @property
    def numa_id(self) -> int | None:
        """The NUMA node, if one was named."""
    @property
    def is_numa_current(self) -> bool:
        """Whether this stands for the calling thread's NUMA node."""

class AccessedBySetProxy(LiveSet[Device | Host]):
    """The devices, and `Host()`, for which a managed buffer's pages are kept mapped."""

    __slots__ = ("_buffer",)
    def __init__(self, buffer: ManagedBuffer) -> None: ...
    def add(self, value: Device | Host) -> None: ...
    def _read(self) -> list[Device | Host]: ...
    def _write(self, members: set[Device | Host]) -> None: ...
    def _member(self, value: object) -> Device | Host: ...

class ManagedBuffer(Buffer):
    """A buffer that the driver moves between the host and the devices. Its properties steer that."""

    read_mostly: bool
    preferred_location: Device | Host | None
    @classmethod
    def from_handle(
        cls,
        ptr: _Address,
        size: SupportsIndex,
        mr: MemoryResource | None = None,
        owner: object = None,
        *,
        stream: _HasStream | None = None,
    ) -> Self:
        """Like `Buffer.from_handle`, for managed memory that something else allocated."""
    @property
    def last_prefetch_location(self) -> Device | Host | None:
        """Where the latest prefetch was to take the pages, or None unless that is one place for all."""
    @property
    def accessed_by(self) -> AccessedBySetProxy:
        """The devices, and Host(), for which the pages are kept mapped: a set that reads and writes the
        driver's.
        """
    @accessed_by.setter
    def accessed_by(self, locations: Iterable[Device | Host]) -> None: ...
    def __getitem__(self, key: slice, /) -> ManagedBuffer: ...
    def prefetch(self, location: Device | Host, *, stream: _HasStream) -> None:
        """Enqueues the move of the pages to a Device or Host."""
    def discard(self, *, stream: _HasStream) -> None:
        """Enqueues word that the contents are no longer needed. They are unspecified until written again."""
    def discard_prefetch(self, location: Device | Host, *, stream: _HasStream) -> None:
        """Enqueues a discard and a prefetch in one: pages at `location`, with no bytes copied there."""
