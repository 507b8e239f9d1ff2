"""The classes that `_managed.pyi` describes."""

from cupria.core import Device
from cupria.core import Host as Host
from cupria.core import ManagedBuffer as ManagedBuffer
from cupria.core._sets import LiveSet


class AccessedBySetProxy(LiveSet[Device | Host]):
    """The devices, and `Host()`, for which a managed buffer's pages are kept mapped."""

    __slots__ = ("_buffer",)

    def __init__(self, buffer: ManagedBuffer) -> None:
        self._buffer = buffer

    def add(self, value: Device | Host) -> None:
        self._buffer._add_accessor(value)

    def _read(self) -> list[Device | Host]:
        return self._buffer._accessors()

    def _write(self, members: set[Device | Host]) -> None:
        self._buffer.accessed_by = members

    def _member(self, value: object) -> Device | Host:
        if not isinstance(value, Device | Host):
            raise TypeError(f"value: expected a Device or Host, got {type(value).__name__}")
        return value
