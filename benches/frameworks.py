"""Times the host for an RMSNorm: in PyTorch beside Triton and a custom op, and in JAX beside its own."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from calls import describe_machine, number, print_head, print_row
from contenders import skip_on_failure, skipped
from workloads.triton_kernels import norm_backward, norm_forward

import cupria

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from rms_norm_torch import EPSILON, backward, forward, pytorchs_norm

ROWS, WIDTH, CHAIN, BURST, ROUNDS = 16, 512, 16, 50, 41
Tensor = torch.Tensor
Norm = Callable[[Any, Any], Any]


def forward_in_cupria(x: Tensor, weight: Tensor, block: int = 128) -> tuple[Tensor, Tensor]:
    y, scales = torch.empty_like(x), x.new_empty(ROWS)
    forward(x, weight, y, scales, WIDTH, EPSILON, grid=ROWS, block=block)
    return y, scales


def backward_in_cupria(d_y: Tensor, x: Tensor, weight: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    d_x, d_weight = torch.empty_like(x), torch.zeros_like(weight)
    backward(d_y, x, weight, scales, d_x, d_weight, WIDTH, grid=ROWS, block=128)
    return d_x, d_weight


def forward_in_triton(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    y, scales = torch.empty_like(x), x.new_empty(ROWS)
    norm_forward[(ROWS,)](x, weight, y, scales, WIDTH, EPSILON, BLOCK=WIDTH)
    return y, scales


def backward_in_triton(d_y: Tensor, x: Tensor, weight: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    d_x, d_weight = torch.empty_like(x), torch.zeros_like(weight)
    norm_backward[(ROWS,)](d_y, x, weight, scales, d_x, d_weight, WIDTH, BLOCK=WIDTH)
    return d_x, d_weight


forward_op = torch.library.custom_op("bench::forward", forward_in_cupria, mutates_args=())
forward_op.register_fake(lambda x, weight: (torch.empty_like(x), x.new_empty(ROWS)))
backward_op = torch.library.custom_op("bench::backward", backward_in_cupria, mutates_args=())
backward_op.register_fake(lambda d_y, x, weight, scales: (torch.empty_like(x), torch.empty_like(weight)))


def forms(ahead: Callable[..., Any], back: Callable[..., Any]) -> tuple[Norm, Norm]:
    """The op for inference, and the op with a gradient."""

    class WithGradient(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor, weight: Tensor) -> Any:
            y, scales = ahead(x, weight)
            context.save_for_backward(x, weight, scales)
            return y

        @staticmethod
        def backward(context: Any, d_y: Tensor) -> Any:
            return back(d_y.contiguous(), *context.saved_tensors)

    return lambda x, weight: ahead(x, weight)[0], WithGradient.apply


def chained(norm: Norm, barrier: Callable[[Any], Any] = lambda x: x) -> Norm:
    def chain(x: Any, weight: Any) -> Any:
        for _ in range(CHAIN):
            x = barrier(norm(x, weight))
        return x

    return chain


def in_turns(calls: dict[str, Callable[[], Any]], expected: Any, read: Callable[[Any], Any]) -> list[float]:
    """The median µs that the host takes for each call. `read` waits for a result, which is checked."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(3 + ROUNDS):
        for name in np.random.default_rng(turn).permutation(list(calls)):
            call, start = calls[name], time.perf_counter()
            for _ in range(BURST):
                result = call()
            samples[name].append((time.perf_counter() - start) * 1e6 / BURST)
            np.testing.assert_allclose(read(result), read(expected), rtol=1e-3, atol=1e-4)
    return [median(each[3:]) for each in samples.values()]


def time_pytorch() -> None:
    x, d_y = torch.randn(2, ROWS, WIDTH, device="cuda")
    weight = 1 + torch.randn(WIDTH, device="cuda") / 100
    leaf = weight.clone().requires_grad_()
    contenders = {
        "cupria": forms(forward_in_cupria, backward_in_cupria),
        "Triton": forms(forward_in_triton, backward_in_triton),
        "a custom op": forms(forward_op, backward_op),
    }

    def inference(norm: Norm) -> Callable[[], Tensor]:
        return lambda: norm(x, weight)

    def training(norm: Norm) -> Callable[[], Tensor]:
        return lambda: torch.autograd.grad(norm(x, leaf), leaf, d_y)[0]

    def row(title: str, use: Any, has_gradient: bool, count: int = 1, **compiling: Any) -> None:
        torch.compiler.reset()
        calls, shape = {}, chained if count > 1 else lambda norm: norm
        for name, norms in contenders.items():
            norm = shape(norms[has_gradient])
            calls[name] = use(torch.compile(norm, **compiling) if compiling else norm)
        expected = use(shape(pytorchs_norm))()
        ours, *others = (each / count for each in in_turns(calls, expected, lambda y: y.detach().cpu()))
        print_row([title, *(number(each, 1) for each in (ours, *others)), number(ours / others[0], 2)])

    print_head("µs for each op", *contenders, "cupria / Triton")
    row("eager", inference, False)
    row("eager, in an `autograd.Function`", lambda norm: lambda: norm(x, leaf), True)
    row(f"eager, forward and backward, {CHAIN} in a row", training, True, CHAIN)
    row("compiled", inference, False, fullgraph=True)
    row(f"compiled, {CHAIN} in a row", inference, False, CHAIN, fullgraph=True)
    row(f"compiled, forward and backward, {CHAIN} in a row", training, True, CHAIN, fullgraph=True)
    row(
        f"`reduce-overhead`, {CHAIN} in a row",
        inference,
        False,
        CHAIN,
        fullgraph=True,
        mode="reduce-overhead",
    )

    tuned = cupria.autotune(block=[128, 256])(forward_in_cupria)
    calls = {"tuned": lambda: tuned(x, weight)[0], "plain": lambda: forward_in_cupria(x, weight)[0]}
    with_tuning, without = in_turns(calls, pytorchs_norm(x, weight), Tensor.cpu)
    print(f"\nOnce it has a winner, `autotune` adds {with_tuning - without:.1f} µs to an eager call.")


def time_jax() -> None:
    import jax
    from rms_norm_jax import fused_norm, plain_norm

    x = jax.random.normal(jax.random.key(0), (ROWS, WIDTH))
    weight = 1 + x[0] / 100
    print_head("µs for each op under `jax.jit`", "cupria", "JAX's own", "difference")
    for title, count in ("one", 1), (f"{CHAIN} in a row", CHAIN):
        # The barrier keeps XLA from fusing its own ops into one.
        ours, theirs = (
            jax.jit(chained(norm, jax.lax.optimization_barrier) if count > 1 else norm)
            for norm in (fused_norm, plain_norm)
        )
        calls = {"ours": lambda run=ours: run(x, weight), "theirs": lambda run=theirs: run(x, weight)}
        first, second = (each / count for each in in_turns(calls, theirs(x, weight), np.asarray))
        print_row([title, number(first, 1), number(second, 1), f"{first - second:+.1f}"])


def compare_timers() -> None:
    from triton.testing import do_bench

    print_head("µs on the device, for a row of 4,096 floats", "`time_it`", "`do_bench`", "ratio")
    for rows in 16, 1024, 16384:
        x, y = torch.randn(2, rows, 4096, device="cuda")
        arguments = x, x[0], y, x.new_empty(rows), 4096, EPSILON

        def run(arguments: Any = arguments, rows: int = rows) -> None:
            forward(*arguments, grid=rows, block=256)

        ours, theirs = cupria.time_it(run).median_ms, do_bench(run, return_mode="median")
        print_row(
            [f"{rows:,} rows", number(ours * 1e3, 1), number(theirs * 1e3, 1), number(ours / theirs, 2)]
        )


def main() -> None:
    time_pytorch()
    compare_timers()
    with skip_on_failure("JAX"):
        time_jax()
    packages = [name for name in ("torch", "triton", "jax") if name in sys.modules]
    versions = (f"{name} {sys.modules[name].__version__}" for name in packages)
    print("\n" + ", ".join([describe_machine(), *versions]) + ".", *skipped, sep="\n")


if __name__ == "__main__":
    main()
