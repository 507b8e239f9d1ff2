"""The decorator behind `args_viewable_as_strided_memory`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from cupria.core.utils import StridedMemoryView

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__")


class _StridedMemoryViewProxy:
    """An argument that becomes a view once the function knows its stream."""

    __slots__ = ("has_dlpack", "obj")

    def __init__(self, obj: object) -> None:
        if not any(hasattr(obj, protocol) for protocol in _PROTOCOLS):
            raise BufferError(f"{type(obj).__name__} does not support any data exchange protocol")
        self.obj = obj
        self.has_dlpack = hasattr(obj, "__dlpack__")

    def view(self, stream_ptr: Any = None) -> StridedMemoryView:
        return StridedMemoryView.from_any_interface(self.obj, stream_ptr)


def decorator_for(indices: Iterable[int]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    indices = tuple(indices)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            passed = list(args)
            for index in indices:
                if not -len(args) <= index < len(args):
                    raise IndexError(f"the argument at index {index} must be passed by position")
                passed[index] = _StridedMemoryViewProxy(args[index])
            return function(*passed, **kwargs)

        return call

    return decorate
