"""The operator that stands for a launch in PyTorch's graphs. An eager call never goes through it.

Its `layout` is a literal of the call's arguments and keywords:

- "w0" is the first of `written`, and "r0", "i0" and "f0" are the first of the other lists.
- "u0" is the first of `integers`, plus 2**64.
- "w0 3:2" is a view of "w0" with 2 axes. Its offset, extents and strides start at index 3 of `integers`.
- A list is a complex number, and a dict within the keywords is a `LaunchConfig`.
- The keyword "is_grad_enabled" is the mode in which the call was compiled. A compiled graph runs without it.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from cupria._pytorch.keys import kernel_of
from cupria._pytorch.workspace import HISTORIES
from cupria.core import LaunchConfig

_Lists = Sequence[Sequence[Any]]

library = torch.library.Library("cupria", "FRAGMENT")
library.define(
    "launch(Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, "
    "str kernel, str layout) -> ()",
    tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag],
)


def _view(base: torch.Tensor, numbers: Sequence[int], rank: int) -> torch.Tensor:
    return base.as_strided(numbers[1 : 1 + rank], numbers[1 + rank :], base.storage_offset() + numbers[0])


def _reader(part: object) -> Callable[[_Lists], Any]:
    if isinstance(part, str) and " " in part:
        whole, _, view = part.rpartition(" ")
        read_whole, (start, rank) = _reader(whole), map(int, view.split(":"))
        return lambda lists: _view(read_whole(lists), lists[2][start : start + 1 + 2 * rank], rank)
    if isinstance(part, str) and part[0] == "u":
        return lambda lists: lists[2][int(part[1:])] + 2**64
    if isinstance(part, str):
        kind, index = "wrif".index(part[0]), int(part[1:])
        return lambda lists: lists[kind][index]
    if isinstance(part, tuple):
        readers = tuple(map(_reader, part))
        return lambda lists: tuple([read(lists) for read in readers])
    if isinstance(part, list):
        read = _reader(tuple(part))
        return lambda lists: complex(*read(lists))
    if isinstance(part, dict):
        read = _keyword_reader(part)
        return lambda lists: LaunchConfig(**read(lists))
    return lambda _: part


def _keyword_reader(parts: dict[str, object]) -> Callable[[_Lists], Any]:
    readers = [(name, _reader(part)) for name, part in parts.items()]
    return lambda lists: {name: read(lists) for name, read in readers}


@functools.cache
def _readers(layout: str) -> tuple[Callable[[_Lists], Any], Callable[[_Lists], Any]]:
    arguments, keywords = ast.literal_eval(layout)
    return _reader(arguments), _keyword_reader(keywords)


def _launch(*operands: Any) -> None:
    *_, key, layout = operands
    read_arguments, read_keywords = _readers(layout)
    arguments, keywords = read_arguments(operands), read_keywords(operands)
    if keywords.pop("is_grad_enabled", False) and HISTORIES and not torch.is_grad_enabled():
        _launch_with_grad_enabled(kernel_of(key), arguments, keywords)
    else:
        kernel_of(key)(*arguments, **keywords)


def _launch_with_grad_enabled(kernel: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """No tensor of the graph needs a gradient here, but a `__constant__` variable may have come to."""
    aliases = [each.detach() if isinstance(each, torch.Tensor) else each for each in arguments]
    with torch.enable_grad():
        kernel(*aliases, **keywords)
    if any(isinstance(each, torch.Tensor) and each.requires_grad for each in aliases):
        raise RuntimeError(
            "autograd has no gradient for a kernel that reads a __constant__ variable which was set from a "
            "tensor that requires one; set it under torch.no_grad(), and if you need the gradient, do that "
            "and call the kernel in a torch.autograd.Function"
        )


def _launch_nothing(written: list[torch.Tensor], *_: object) -> None:
    torch.autograd.graph.increment_version(written)


def _refuse_vmap(*_: object) -> NoReturn:
    raise RuntimeError(
        "torch.vmap cannot tell how a cupria kernel takes a batch; call the kernel in a "
        "torch.autograd.Function that has a vmap method, or give the kernel a batch dimension of its own"
    )


library.impl("launch", _launch, "CompositeExplicitAutograd")
# `record` refuses a call that needs a gradient, and in an exported program the kernel's own call does.
library.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("cupria::launch", _launch_nothing, lib=library)
torch.library.register_vmap("cupria::launch", _refuse_vmap, lib=library)

launch = torch.ops.cupria.launch.default
