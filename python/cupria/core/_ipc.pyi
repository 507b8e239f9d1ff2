from collections.abc import Iterable
from uuid import UUID

from typing_extensions import Never, Self, disjoint_base, final

from cupria.core.typing import VirtualMemoryHandleType

__all__ = [
    "IPCAllocationHandle",
    "IPCBufferDescriptor",
    "IPCEventDescriptor",
    "VirtualMemoryFabricBufferDescriptor",
    "VirtualMemoryFdBufferDescriptor",
]

@final
class IPCAllocationHandle:
    """A file that stands for memory which another process may map. `multiprocessing` can send it, and
    `int()` gives its descriptor, for a transport of your own.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @property
    def handle(self) -> int:
        """The file descriptor, or -1 once it is closed."""
    @property
    def uuid(self) -> UUID | None:
        """The identifier of the pool, if this is a pool's handle."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    def close(self) -> None:
        """Closes the file. What was imported from it stays usable."""
    def __int__(self) -> int: ...

@disjoint_base
class IPCBufferDescriptor:
    """Names a buffer to another process. Any pickler can carry it; import it with
    `Buffer.from_ipc_descriptor`.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @property
    def size(self) -> int:
        """The buffer's size in bytes."""

@final
class IPCEventDescriptor:
    """Names an event to another process. Any pickler can carry it; import it with
    `Event.from_ipc_descriptor`.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class VirtualMemoryFdBufferDescriptor(IPCBufferDescriptor):
    """Names a virtual buffer to another process by a file descriptor for each physical allocation. It
    keeps that memory alive while it exists. `multiprocessing` can send it; plain `pickle` cannot.
    """
    @classmethod
    def from_fds(
        cls, fds: Iterable[int | IPCAllocationHandle], sizes: Iterable[int], *, size: int | None = None
    ) -> Self:
        """Rebuilds a descriptor from its `fds`, `sizes` and `size`. An int is duplicated and stays the
        caller's to close; an IPCAllocationHandle is shared.
        """
    @property
    def fds(self) -> tuple[int, ...]:
        """The handles as ints, which are valid only while this descriptor is held."""
    @property
    def handles(self) -> tuple[IPCAllocationHandle, ...]:
        """An IPCAllocationHandle for each physical allocation, in the order of their addresses."""
    @property
    def sizes(self) -> tuple[int, ...]:
        """The size of each physical allocation."""
    @property
    def handle_type(self) -> VirtualMemoryHandleType:
        """ "posix_fd", which the importing resource must have too."""

@final
class VirtualMemoryFabricBufferDescriptor(IPCBufferDescriptor):
    """Names a virtual buffer to another process by 64 plain bytes for each physical allocation. It keeps
    nothing alive, so the exporter must hold the buffer until it has been imported.
    """
    @classmethod
    def from_handles(
        cls,
        handles: Iterable[bytes],
        sizes: Iterable[int],
        *,
        size: int | None = None,
        owner_uuid: str | None = None,
    ) -> Self:
        """Rebuilds a descriptor from its `handles`, `sizes`, `size` and `owner_uuid`."""
    @property
    def handles(self) -> tuple[bytes, ...]:
        """64 bytes for each physical allocation, in the order of their addresses."""
    @property
    def owner_uuid(self) -> str | None:
        """The UUID of the device that the memory is on, if the exporter gave it."""
    @property
    def sizes(self) -> tuple[int, ...]:
        """The size of each physical allocation."""
    @property
    def handle_type(self) -> VirtualMemoryHandleType:
        """ "fabric", which the importing resource must have too."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
