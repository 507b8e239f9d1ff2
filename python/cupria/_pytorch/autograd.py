"""Keeps autograd from computing a gradient as if a kernel had not run."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

ADVICE = (
    "call it in a torch.autograd.Function. If it needs no gradient, call it under torch.no_grad(), or detach "
    "its inputs and declare their parameters const"
)
# After so many kernels in a row a history keeps only their leaves, or a loop would grow it for ever.
MOST_CALLS = 16


class KernelWrite(torch.autograd.Function):
    """The history of a tensor that a kernel has written: an in-place operation with no derivative."""

    @staticmethod
    def forward(
        context: Any, output: torch.Tensor, kernel: str, calls: int, *_: torch.Tensor
    ) -> torch.Tensor:
        context.mark_dirty(output)
        context.cupria_kernel = kernel
        context.cupria_calls = calls
        return output

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            f"autograd has no gradient for kernel {context.cupria_kernel}; {ADVICE}. "
            "torch.export keeps no gradient for a kernel, so train the module itself"
        )


def _calls(tensor: torch.Tensor) -> int:
    return getattr(_base(tensor).grad_fn, "cupria_calls", 0)


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _without_kernels(tensor: torch.Tensor) -> "list[weakref.ref[torch.Tensor]]":
    """The tensor itself if no kernel is in its history, and otherwise the leaves of that."""
    waiting: list[Any] = [] if tensor.grad_fn is None else [tensor.grad_fn]
    seen = set(waiting)
    while waiting:
        new = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= new
        waiting += new
    if not any(hasattr(node, "cupria_kernel") for node in seen):
        return [weakref.ref(tensor)]
    return [weakref.ref(node.variable) for node in seen if hasattr(node, "variable")]


def _follows_all(output: torch.Tensor, inputs: list[torch.Tensor]) -> bool:
    latest: Any = output.grad_fn
    known = [node for node, _ in latest.next_functions]
    return all(torch.autograd.graph.get_gradient_edge(each).node in known for each in inputs)


def _note_write(kernel: str, output: torch.Tensor, inputs: list[torch.Tensor]) -> None:
    if _calls(output) and _follows_all(output, inputs):
        return
    calls = max(map(_calls, [output, *inputs]))
    if calls >= MOST_CALLS:
        references = [each for tensor in [output, *inputs] for each in _without_kernels(tensor)]
        if _calls(output):
            output.detach_()
        alive = {id(each): each for reference in references if (each := reference()) is not None}
        calls, inputs = 0, [each for each in alive.values() if each is not output]
    KernelWrite.apply(output, kernel, calls + 1, *inputs)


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


def has_only_leaves_for_outputs(written: list[torch.Tensor], read: list[torch.Tensor]) -> bool:
    """A leaf can have no history, so the gradient of what the kernel has read would be lost."""
    outputs = [each for each in written if each.is_floating_point() or each.is_complex()]
    are_leaves = [each.is_leaf and each.requires_grad for each in outputs]
    return len(outputs) > 0 and all(are_leaves) and any([each.requires_grad for each in read])


def note_launch(kernel: str, arguments: Sequence[object], positions_written: Sequence[int]) -> None:
    """Gives a history to each tensor whose new values autograd would get wrong."""
    refuse_tangents(arguments)
    if not torch.is_grad_enabled():
        return
    tensors = {position: each for position, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
    bases = [_base(tensors.pop(position)) for position in positions_written if position in tensors]
    if has_only_leaves_for_outputs(bases, list(tensors.values())):
        raise RuntimeError(f"autograd has no gradient for kernel {kernel}; {ADVICE}")
    # A kernel may read whatever it may write.
    inputs = [each for each in [*tensors.values(), *bases] if each.requires_grad]
    for base in bases if inputs else ():
        # An optimizer may update a weight.
        is_weight = base.is_leaf and base.requires_grad
        if (base.is_floating_point() or base.is_complex()) and not base.is_inference() and not is_weight:
            _note_write(kernel, base, [each for each in inputs if each is not base])
