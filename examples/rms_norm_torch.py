"""Trains a small model with a fused RMSNorm, eagerly and compiled, and compares with PyTorch's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import cupria
from cupria import testing

SOURCE, EPSILON = Path(__file__).with_name("rms_norm.cu"), 1e-6
forward, backward = cupria.jit(SOURCE, "forward"), cupria.jit(SOURCE, "backward")


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x, (rows, width) = x.contiguous(), x.shape
        y, scales = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        forward(x, weight, y, scales, width, EPSILON, grid=rows, block=64)
        context.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(context: Any, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight, scales = context.saved_tensors
        d_x, d_weight = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32)
        backward(d_y.contiguous(), x, weight, scales, d_x, d_weight, x.shape[1], grid=x.shape[0], block=64)
        return d_x, d_weight.to(weight.dtype)


def pytorchs_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)


def train(norm: Callable[..., torch.Tensor], dtype: torch.dtype, is_compiled: bool) -> list[float]:
    torch.manual_seed(0)
    x, target = torch.randn(16, 24, dtype=dtype), torch.randn(16, 4, dtype=dtype)
    first, weight, last = parameters = [
        start.to(dtype).requires_grad_()
        for start in (torch.randn(24, 96) / 5, torch.ones(96), torch.randn(96, 4) / 10)
    ]

    def loss_of(x: torch.Tensor) -> torch.Tensor:
        return ((norm(x @ first, weight) @ last - target).float() ** 2).mean()

    step = torch.compile(loss_of, fullgraph=True) if is_compiled else loss_of
    optimizer, losses = torch.optim.SGD(parameters, lr=0.05), []
    for _ in range(8):
        optimizer.zero_grad()
        loss = step(x)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    with torch.device("cuda" if testing.backend() == "gpu" else "cpu"):
        for dtype, tolerance in (torch.float32, 1e-4), (torch.float16, 5e-3), (torch.bfloat16, 4e-2):
            expected = train(pytorchs_norm, dtype, is_compiled=False)
            for is_compiled in False, True:
                losses = train(RMSNorm.apply, dtype, is_compiled)
                torch.testing.assert_close(losses, expected, rtol=tolerance, atol=0)
            print(
                f"{dtype}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, as with PyTorch's RMSNorm"
            )


if __name__ == "__main__":
    main()
