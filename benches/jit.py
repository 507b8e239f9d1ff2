"""Times what `jit` adds: a look-up, the check of an array's type, and names with no include."""

import itertools
import timeit
from collections.abc import Callable
from statistics import median

import numpy as np
from calls import describe_machine, number, print_head, print_row
from contenders import skip_on_failure, skipped

import cupria
from cupria.core import Device, LaunchConfig, ObjectCode, Program, launch

ARRAYS = 16
SOURCE = f'extern "C" __global__ void k({", ".join(["float *"] * ARRAYS)}) {{}}'
SMALL = (
    "__global__ void k(float *x, {index} n) {{ if (threadIdx.x < n) x[threadIdx.x] = {value}; }} // {serial}"
)


def in_turns(statements: list[Callable[[], object]], rounds: int, count: int) -> list[list[float]]:
    """The ns that each takes, in each round."""
    samples: list[list[float]] = [[] for _ in statements]
    for turn in range(rounds):
        for index in np.roll(range(len(statements)), turn):
            samples[index].append(timeit.timeit(statements[index], number=count) * 1e9 / count)
            Device().sync()
    return samples


def cost_of_checking(array: object) -> float:
    """PTX that comes with no C++ types gives the same kernel without the checks."""
    typed = Program(SOURCE, "c++").compile("ptx")
    kernels = [code.get_kernel("k") for code in (typed, ObjectCode.from_ptx(typed.code))]
    stream, config, arrays = Device().default_stream, LaunchConfig(grid=1, block=1), [array] * ARRAYS
    launches = [lambda kernel=kernel: launch(stream, config, kernel, *arrays) for kernel in kernels]
    checked, unchecked = in_turns(launches, 201, 200)
    return median(a - b for a, b in zip(checked, unchecked, strict=True)) / ARRAYS


def main() -> None:
    Device().set_current()
    print(describe_machine() + ".")
    print_head("Work", "ns")
    cupria.jit(SOURCE)(*[None] * ARRAYS, elements=1)
    (look_ups,) = in_turns([lambda: cupria.jit(SOURCE)], 21, 2000)
    print_row(["`jit(source)` for a source that the process has seen", number(median(look_ups), 0)])
    print_row(["the check of a `cupria.Array`", number(cost_of_checking(cupria.empty(4, "float32")), 0)])
    with skip_on_failure("PyTorch"):
        import torch

        print_row(
            ["the check of a PyTorch tensor", number(cost_of_checking(torch.empty(4, device="cuda")), 0)]
        )

    serials = itertools.count()

    def compiling(index: str, value: str) -> Callable[[], object]:
        options = {"no_cache": True}
        return lambda: (
            cupria.jit(
                SMALL.format(index=index, value=value, serial=next(serials)), options=options, cache=False
            ).kernel
        )

    plain, named = map(
        median, in_turns([compiling("unsigned", "1"), compiling("uint32_t", "INFINITY")], 41, 1)
    )
    print(
        f"\nA small compile that uses `uint32_t` and `INFINITY` with no include "
        f"takes {named / plain:.2f} times as long as without."
    )
    print(*skipped, sep="\n")


if __name__ == "__main__":
    main()
