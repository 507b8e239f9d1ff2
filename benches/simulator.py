"""Times saxpy on the CPU device and on Numba's CUDA simulator, and prints the ratio.

Needs a release build of cupria, and `pip install numba`. No GPU is used.
"""

import argparse
import os
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from numpy.typing import NDArray

# Numba reads its variable on import.
os.environ.update(CUPRIA_DEVICE="cpu", CUPRIA_CPU_CHECK="bounds", NUMBA_ENABLE_CUDASIM="1")

from numba import cuda

from cupria.core import Device, LaunchConfig, Program, launch

BLOCK = 256
SCALE = np.float32(2)
SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""

Floats = NDArray[np.float32]
Saxpy = Callable[[Floats, Floats], None]


def on_cpu_device(blocks: int) -> Saxpy:
    device = Device(0)
    device.set_current()
    stream, config = device.create_stream(), LaunchConfig(grid=blocks, block=BLOCK)
    kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("saxpy")

    def saxpy(x: Floats, y: Floats) -> None:
        launch(stream, config, kernel, SCALE, x, y, x.size)
        stream.sync()

    return saxpy


def on_simulator(blocks: int) -> Saxpy:
    @cuda.jit
    def kernel(a: np.float32, x: Floats, y: Floats, n: int) -> None:
        i = cuda.grid(1)
        if i < n:
            y[i] = a * x[i] + y[i]

    return lambda x, y: kernel[blocks, BLOCK](SCALE, x, y, x.size)


def seconds(saxpy: Saxpy, count: int) -> float:
    """Times one launch, to its end, and checks its result."""
    x, y = np.arange(count, dtype=np.float32), np.ones(count, np.float32)
    start = time.perf_counter()
    saxpy(x, y)
    elapsed = time.perf_counter() - start
    np.testing.assert_array_equal(y, SCALE * x + 1)
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=2**14)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    count, rounds = arguments.elements, arguments.rounds
    blocks = -(-count // BLOCK)
    ours, theirs = on_cpu_device(blocks), on_simulator(blocks)
    our_times, their_times = [], []
    for _ in range(rounds):
        our_times += [seconds(ours, count) for _ in range(25)]
        their_times.append(seconds(theirs, count))
    our_time, their_time = median(our_times), median(their_times)
    print(f"saxpy on {count:,} elements in NumPy arrays, in blocks of {BLOCK}: launch and wait, medians.\n")
    print("| | Launches | Time, ms |\n|---|--:|--:|")
    print(f"| Numba's simulator | {len(their_times)} | {their_time * 1e3:,.0f} |")
    print(f"| cupria's CPU device | {len(our_times)} | {our_time * 1e3:,.3f} |")
    print(f"\nThe CPU device is {their_time / our_time:,.0f} times as fast.")


if __name__ == "__main__":
    main()
