"""The operator that stands for a launch in PyTorch's graphs. An eager call never goes through it.

Its `layout` is a literal of the call's arguments and keywords. In that, "w0" is the first of `written`, and
likewise for the other lists. A list is a complex number, and a dict within the keywords is a `LaunchConfig`.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from cupria._pytorch.keys import kernel_of
from cupria.core import LaunchConfig

_Lists = Sequence[Sequence[Any]]

_library = torch.library.Library("cupria", "FRAGMENT")
_library.define(
    "launch(Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, "
    "str kernel, str layout) -> ()",
    tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag],
)


def _reader(part: object) -> Callable[[_Lists], Any]:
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
    arguments, keywords = _readers(operands[5])
    kernel_of(operands[4])(*arguments(operands), **keywords(operands))


def _launch_nothing(written: list[torch.Tensor], *_: object) -> None:
    torch.autograd.graph.increment_version(written)


def _refuse_vmap(*_: object) -> NoReturn:
    raise RuntimeError(
        "torch.vmap cannot tell how a cupria kernel takes a batch; call the kernel in a "
        "torch.autograd.Function that has a vmap method, or give the kernel a batch dimension of its own"
    )


_library.impl("launch", _launch, "CompositeExplicitAutograd")
# As in an eager call, the kernel takes no part in autograd.
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("cupria::launch", _launch_nothing, lib=_library)
torch.library.register_vmap("cupria::launch", _refuse_vmap, lib=_library)

launch = torch.ops.cupria.launch.default
