"""Keeps autograd from computing a gradient as if a kernel had not run."""

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

ADVICE = (
    "call it in a torch.autograd.Function. If it needs no gradient, call it under torch.no_grad(), or detach "
    "its inputs and declare their parameters const"
)
# A reused output gathers the history of so many calls, and then keeps only their leaves.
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


def _forget_all_but_leaves(output: torch.Tensor) -> list[torch.Tensor]:
    """Detaches `output`, and returns the leaves of its history that the program still has."""
    seen: set[Any] = set()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        new = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= new
        waiting += new
    leaves = [weakref.ref(node.variable) for node in seen if hasattr(node, "variable")]
    seen.clear()
    output.detach_()
    return [leaf for reference in leaves if (leaf := reference()) is not None]


def _note_write(kernel: str, output: torch.Tensor, inputs: list[torch.Tensor]) -> None:
    latest: Any = output.grad_fn
    calls = getattr(latest, "cupria_calls", 0)
    if calls:
        known = [node for node, _ in latest.next_functions]
        if all(torch.autograd.graph.get_gradient_edge(each).node in known for each in inputs):
            return
        del latest, known
    if calls == MOST_CALLS:
        calls, inputs = 0, inputs + _forget_all_but_leaves(output)
    KernelWrite.apply(output, kernel, calls + 1, *inputs)


def note_launch(kernel: str, arguments: Sequence[object], positions_written: Sequence[int]) -> None:
    """Gives a history to each tensor whose new values autograd would get wrong."""
    tensors = {position: each for position, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
    written = [tensors.pop(position) for position in positions_written if position in tensors]
    bases = [each if each._base is None else each._base for each in written]
    # A kernel may read whatever it may write.
    inputs = [each for each in [*tensors.values(), *bases] if each.requires_grad]
    for base in bases if inputs else ():
        # An optimizer may update a weight.
        is_weight = base.is_leaf and base.requires_grad
        if (base.is_floating_point() or base.is_complex()) and not base.is_inference() and not is_weight:
            _note_write(kernel, base, [each for each in inputs if each is not base])
