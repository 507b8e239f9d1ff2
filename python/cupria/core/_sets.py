"""Sets whose members are the driver's state."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, MutableSet, Set
from itertools import islice
from typing import Any, TypeVar

from cupria.core import Device, DeviceMemoryResource

T = TypeVar("T")
_MOST_ITEMS = 1 << 20


def _checked(others: tuple[Iterable[Any], ...]) -> Iterator[list[Any]]:
    for other in others:
        if not isinstance(other, Iterable):
            raise TypeError(f"others: expected an iterable, got {type(other).__name__}")
        if len(items := list(islice(other, _MOST_ITEMS + 1))) > _MOST_ITEMS:
            raise ValueError(f"others: expected at most {_MOST_ITEMS} items")
        yield items


class LiveSet(MutableSet[T]):
    """Reads the driver at every use, and makes each change, however many members it has, in one write."""

    __slots__ = ()

    @abstractmethod
    def _read(self) -> list[T]: ...

    @abstractmethod
    def _write(self, members: set[T]) -> None: ...

    @abstractmethod
    def _member(self, value: Any) -> T:
        """The member that `value` names. Raises TypeError or ValueError if it names none."""

    @classmethod
    def _from_iterable(cls, values: Iterable[Any]) -> set[Any]:
        return set(values)

    def _named(self, values: Iterable[Any]) -> set[T]:
        """For removing and testing, where what could never be a member is simply absent."""
        members = set()
        for value in values:
            try:
                members.add(self._member(value))
            except (TypeError, ValueError):
                continue
        return members

    def __contains__(self, value: object) -> bool:
        return not self._named([value]).isdisjoint(self._read())

    def __iter__(self) -> Iterator[T]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({set(self)!r})"

    def add(self, value: Any) -> None:
        self.update([value])

    def discard(self, value: Any) -> None:
        self.difference_update([value])

    def clear(self) -> None:
        self._write(set())

    def update(self, *others: Iterable[Any]) -> None:
        self._write(set(self).union(*(map(self._member, other) for other in _checked(others))))

    def difference_update(self, *others: Iterable[Any]) -> None:
        self._write(set(self).difference(*map(self._named, _checked(others))))

    def intersection_update(self, *others: Iterable[Any]) -> None:
        self._write(set(self).intersection(*map(self._named, _checked(others))))

    def symmetric_difference_update(self, other: Iterable[Any]) -> None:
        self._write(set(self).symmetric_difference(map(self._member, *_checked((other,)))))

    def __ior__(self, other: Set[Any]) -> "LiveSet[T]":  # type: ignore[misc]
        self.update(other)
        return self

    def __iand__(self, other: Set[Any]) -> "LiveSet[T]":
        self.intersection_update(other)
        return self

    def __isub__(self, other: Set[Any]) -> "LiveSet[T]":
        self.difference_update(other)
        return self

    def __ixor__(self, other: Set[Any]) -> "LiveSet[T]":  # type: ignore[misc]
        self.symmetric_difference_update(other)
        return self


class PeerAccessibleBySetProxy(LiveSet[Device]):
    """The other devices that can use a pool's buffers. An ordinal serves for a device."""

    __slots__ = ("_pool",)

    def __init__(self, pool: DeviceMemoryResource) -> None:
        self._pool = pool

    def _read(self) -> list[Device]:
        return self._pool._peers()

    def _write(self, members: set[Device]) -> None:
        self._pool.peer_accessible_by = members

    def _member(self, value: Any) -> Device:
        return Device(value)
