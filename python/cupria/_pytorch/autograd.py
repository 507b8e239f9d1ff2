"""Keeps autograd from computing a gradient as if a kernel had not run."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

ADVICE = (
    "call it in a torch.autograd.Function. If it needs no gradient, call it under torch.no_grad(), or detach "
    "its inputs and declare their parameters const"
)


class KernelWrite(torch.autograd.Function):
    """The history of a tensor that a kernel has written: an in-place operation with no derivative."""

    @staticmethod
    def forward(context: Any, output: torch.Tensor, kernel: str, *_: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(output)
        context.cupria_kernel = kernel
        return output

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            f"autograd has no gradient for kernel {context.cupria_kernel}; {ADVICE}. "
            "torch.export keeps no gradient for a kernel, so train the module itself"
        )


def note_launch(kernel: str, arguments: Sequence[object], positions_written: Sequence[int]) -> None:
    """Gives a history to each tensor whose new values autograd would get wrong."""
    tensors = {position: each for position, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
    written = [tensors.pop(position) for position in positions_written if position in tensors]
    bases = [each if each._base is None else each._base for each in written]
    inputs = [each for each in tensors.values() if each.requires_grad]
    inputs += [each for each in bases if not each.is_leaf]
    for base in bases if inputs else ():
        # An optimizer may update a weight. A reused output must not gather a history from every call.
        is_weight = base.is_leaf and base.requires_grad
        is_noted = hasattr(base.grad_fn, "cupria_kernel")
        can_have_gradient = (base.is_floating_point() or base.is_complex()) and not base.is_inference()
        if can_have_gradient and not is_weight and not is_noted:
            KernelWrite.apply(base, kernel, *(each for each in inputs if each is not base))
