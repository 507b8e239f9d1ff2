"""Keeps autograd from computing a gradient as if a kernel or a copy had not run."""

import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

ADVICE = (
    "if it needs none, call it under torch.no_grad(), and otherwise in a torch.autograd.Function. "
    "Declare a kernel's inputs const, or they count as outputs"
)
# After so many kernels in a row a history keeps only what is still alive, or a loop would grow it for ever.
MOST_CALLS = 16


class KernelWrite(torch.autograd.Function):
    """The history of a tensor that a kernel has written: an in-place operation with no derivative."""

    @staticmethod
    def forward(
        context: Any, output: torch.Tensor, work: str, calls: int, *inputs: torch.Tensor
    ) -> torch.Tensor:
        context.mark_dirty(output)
        context.cupria_work = work
        context.cupria_calls = calls
        context.cupria_inputs = [weakref.ref(each) for each in inputs]
        return output

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            f"autograd has no gradient for {context.cupria_work}; {ADVICE}. "
            "If this is a program from torch.export, which keeps no gradient, train the module itself"
        )


def _calls(tensor: torch.Tensor) -> int:
    return getattr(_base(tensor).grad_fn, "cupria_calls", 0)


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def nodes_of(tensor: torch.Tensor) -> set[Any]:
    waiting: list[Any] = [] if tensor.grad_fn is None else [tensor.grad_fn]
    seen = set(waiting)
    while waiting:
        new = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= new
        waiting += new
    return seen


def _held_leaves(nodes: set[Any]) -> list[torch.Tensor]:
    """Those that the program still holds. Two histories would else keep each other's leaves for ever."""
    unheld = torch.empty(0, device="cpu", requires_grad=True).clone().grad_fn.next_functions[0][0]
    leaves = [node.variable for node in [unheld, *nodes] if hasattr(node, "variable")]
    # A scripted module holds its parameters in C++.
    counts = [sys.getrefcount(each) + each._use_count() for each in leaves]
    return [each for each, count in zip(leaves, counts, strict=True) if count > counts[0]]


def _has_kernel(history: set[Any]) -> bool:
    return any(hasattr(node, "cupria_work") for node in history)


def _without_kernels(tensor: torch.Tensor) -> "list[weakref.ref[torch.Tensor]]":
    """The tensor if no kernel is in its history. Else its leaves, and the inputs that follow no kernel."""
    nodes = nodes_of(tensor)
    if not _has_kernel(nodes):
        return [weakref.ref(tensor)]
    leaves = _held_leaves(nodes)
    given = [reference() for node in nodes for reference in getattr(node, "cupria_inputs", ())]
    alive = {id(each): each for each in given if each is not None}
    first_inputs = [each for each in alive.values() if not (each.is_leaf or _has_kernel(nodes_of(each)))]
    return [weakref.ref(each) for each in [*leaves, *first_inputs]]


def _follows_all(output: torch.Tensor, inputs: list[torch.Tensor]) -> bool:
    latest: Any = output.grad_fn
    known = [node for node, _ in latest.next_functions]
    return all(torch.autograd.graph.get_gradient_edge(each).node in known for each in inputs)


def note_write(work: str, output: torch.Tensor, inputs: list[torch.Tensor]) -> None:
    if _calls(output) and _follows_all(output, inputs):
        return
    calls = max(map(_calls, [output, *inputs]))
    if calls >= MOST_CALLS:
        references = [each for tensor in [output, *inputs] for each in _without_kernels(tensor)]
        if _calls(output):
            output.detach_()
        alive = {id(each): each for reference in references if (each := reference()) is not None}
        calls, inputs = 0, [each for each in alive.values() if each is not output]
    KernelWrite.apply(output, work, calls + 1, *inputs)


def refuse_tangents(arguments: Iterable[object]) -> None:
    """Forward mode has no later pass in which to raise."""
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(each).tangent is not None for each in tensors
    ):
        raise RuntimeError(
            "forward-mode autograd has no derivative for a kernel; call it in a torch.autograd.Function "
            "that has a jvp method"
        )


def loses_gradient_in_leaf(written: list[torch.Tensor], read: list[torch.Tensor]) -> bool:
    """A leaf can have no history. A parameter among other outputs is taken for a weight that is updated."""
    outputs = [each for each in written if each.is_floating_point() or each.is_complex()]
    leaves = [each for each in outputs if each.is_leaf and each.requires_grad]
    if all([isinstance(each, torch.nn.Parameter) for each in leaves]):
        return 0 < len(leaves) == len(outputs) and any([each.requires_grad for each in read])
    return len([each for each in read + written if each.requires_grad]) > 1


def check_work(work: str, written: list[torch.Tensor], read: list[torch.Tensor]) -> Callable[[], None]:
    """Returns the function that gives a history to each tensor whose new values autograd would get wrong."""
    refuse_tangents([*written, *read])
    bases = list({id(base): base for base in map(_base, written)}.values()) if torch.is_grad_enabled() else []
    if loses_gradient_in_leaf(bases, read):
        raise RuntimeError(f"autograd has no gradient for {work}, which may write to a leaf; {ADVICE}")
    # A kernel may read whatever it may write.
    inputs = [each for each in [*read, *bases] if each.requires_grad]
    numbers = [each for each in bases if inputs and (each.is_floating_point() or each.is_complex())]
    outputs = [each for each in numbers if not (each.is_leaf and each.requires_grad)]
    if any(each.is_inference() for each in outputs):
        raise RuntimeError(
            f"autograd has no gradient for {work}, which may write to an inference tensor; {ADVICE}"
        )

    def add_history() -> None:
        for output in outputs:
            note_write(work, output, [each for each in inputs if each is not output])

    return add_history
