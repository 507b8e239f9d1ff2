"""Keeps autograd from computing a gradient as if a kernel had not written to a tensor."""

from typing import Any

import torch


class KernelWrite(torch.autograd.Function):
    """The history of a tensor that a kernel has written: an in-place operation with no derivative."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, kernel: str) -> torch.Tensor:
        context.mark_dirty(tensor)
        context.kernel = kernel
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(
            f"autograd has no gradient for kernel {context.kernel}, which may have written to this tensor; "
            "call it in a torch.autograd.Function, or declare the parameter const if the kernel only reads it"
        )


def note_write(tensor: torch.Tensor, kernel: str) -> None:
    """A leaf has no history that the write could falsify, as when an optimizer updates a weight."""
    base = tensor if tensor._base is None else tensor._base
    if base.grad_fn is not None:
        KernelWrite.apply(base, kernel)  # type: ignore[no-untyped-call, unused-ignore]
