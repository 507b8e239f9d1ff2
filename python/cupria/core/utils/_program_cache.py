"""Caches of compiled code, for `Program.compile(cache=...)`."""

from __future__ import annotations

from abc import ABC, abstractmethod

from cupria import _native

# Importing `typing` would take longer than all of cupria.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from os import PathLike

    from typing_extensions import Self

    from cupria._native import _Store
    from cupria.core import ObjectCode

    _Value = bytes | bytearray | memoryview | ObjectCode

_native.export(__name__, globals())


class ProgramCacheResource(ABC):
    """Compiled code as bytes, by a key of bytes or text. Subclass it to keep the code elsewhere.

    It has no `in`, since an entry may go at any moment: use `get`.
    """

    @abstractmethod
    def __getitem__(self, key: bytes | str) -> bytes:
        """The code, or KeyError."""

    @abstractmethod
    def __setitem__(self, key: bytes | str, value: _Value, /) -> None:
        """Stores bytes, or an ObjectCode's."""

    @abstractmethod
    def __delitem__(self, key: bytes | str, /) -> None:
        """Removes an entry, or raises KeyError."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of entries."""

    @abstractmethod
    def clear(self) -> None:
        """Removes every entry."""

    def get(self, key: bytes | str, default: bytes | None = None) -> bytes | None:
        """The code, or `default`."""
        try:
            return self[key]
        except KeyError:
            return default

    def update(self, items: Mapping[bytes | str, _Value] | Iterable[tuple[bytes | str, _Value]], /) -> None:
        """Stores each of a mapping's or an iterable's pairs."""
        try:
            pairs = [(key, value) for key, value in (items.items() if hasattr(items, "items") else items)]
        except TypeError as error:
            raise TypeError(f"items: expected a mapping or pairs: {error}") from error
        for key, value in pairs:
            self[key] = value

    def close(self) -> None:  # noqa: B027
        """Releases what the cache holds open, which for the built-in ones is nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        self.close()


class _BuiltIn(_Store, ProgramCacheResource):
    # A native slot takes no keyword.
    def __getitem__(self, key: bytes | str) -> bytes:
        return _Store.__getitem__(self, key)


class FileStreamProgramCache(_BuiltIn):
    """A cache in a folder, which the processes of one user may share.

    The default folder is CUPRIA_CACHE_DIR, or else `cupria` among the user's caches. Past `max_size_bytes`,
    or else 4 GiB, the entries used longest ago are removed.
    """

    def __init__(self, path: str | PathLike[str] | None = None, *, max_size_bytes: int | None = None) -> None:
        self._keep_on_disk(path, max_size_bytes)


class InMemoryProgramCache(_BuiltIn):
    """A cache for the threads of one process, of at most `max_size_bytes`, or else 4 GiB."""

    def __init__(self, *, max_size_bytes: int | None = None) -> None:
        self._keep_in_memory(max_size_bytes)
