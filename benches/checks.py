"""What the CPU device's checks cost in time and memory, over checking bounds alone.

Needs a release build of cupria. Each mode runs in a process of its own, on one thread. No GPU is used.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from cupria.core import Device, LaunchConfig, jit

SIDE, ROUNDS, TURNS = 1024, 4, 4
ROW = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
TILE = "int tx = threadIdx.x, ty = threadIdx.y, column = blockIdx.x * 16 + tx, row = blockIdx.y * 16 + ty;"
# Each kernel's body, and whether its blocks are square. `x` and `y` have `n` rows of `n` floats.
KERNELS = {
    "saxpy": (f"{ROW} y[i] = 2 * x[i] + y[i];", False),
    "stencil": (
        f"""{TILE} int i = row * n + column;
        if (row && column && row < n - 1 && column < n - 1)
            y[i] = x[i - 1] + x[i + 1] + x[i - n] + x[i + n];""",
        True,
    ),
    "block reduction": (
        f"""{ROW} __shared__ float sums[256];
        sums[threadIdx.x] = x[i];
        for (int step = 128; step; step /= 2) {{
            __syncthreads();
            if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
        }}
        if (threadIdx.x == 0) y[blockIdx.x] = sums[0];""",
        False,
    ),
    "warp reduction": (
        f"""{ROW} float sum = x[i];
        for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) atomicAdd(y, sum);""",
        False,
    ),
    "histogram": (f"{ROW} atomicAdd((int *)y + (int)(x[i] * 256), 1);", False),
    "gather": (f"{ROW} y[i] = x[(int)(x[i] * 4096)];", False),
    "tiled transpose": (
        f"""{TILE} __shared__ float tile[16][17];
        tile[ty][tx] = x[row * n + column];
        __syncthreads();
        y[(blockIdx.x * 16 + ty) * n + blockIdx.y * 16 + tx] = tile[tx][ty];""",
        True,
    ),
    "plain transpose": (f"{TILE} y[column * n + row] = x[row * n + column];", True),
    "tiled matrix product": (
        f"""{TILE} __shared__ float a[16][16], b[16][16];
        float sum = 0;
        for (int start = 0; start < 64; start += 16) {{
            a[ty][tx] = x[row * n + start + tx], b[ty][tx] = x[(start + ty) * n + column];
            __syncthreads();
            for (int k = 0; k < 16; k++) sum += a[ty][k] * b[k][tx];
            __syncthreads();
        }}
        y[row * n + column] = sum;""",
        True,
    ),
    "plain matrix product": (
        f"""{TILE} float sum = 0;
        for (int k = 0; k < 32; k++) sum += x[row * n + k] * x[k * n + column];
        y[row * n + column] = sum;""",
        True,
    ),
}


def launcher(name: str, side: int) -> Callable[[], None]:
    (body, is_square), stream = KERNELS[name], Device().create_stream()
    kernel = jit(f"__global__ void kernel(const float *x, float *y, int n) {{ {body} }}")
    x, y = (Device().allocate(4 * side * side, stream=stream) for _ in range(2))
    row = np.random.default_rng(0).random(side * 64, np.float32)
    for start in range(0, x.size, row.nbytes):
        x[start : start + row.nbytes].copy_from(row, stream=stream)
    y.fill(0, stream=stream)
    shape = ((side // 16, side // 16), (16, 16)) if is_square else (side * side // 256, 256)

    def run() -> None:
        kernel(x, y, side, config=LaunchConfig(grid=shape[0], block=shape[1]), stream=stream)
        stream.sync()

    return run


def seconds(name: str) -> float:
    run, times = launcher(name, SIDE), []
    for _ in range(ROUNDS):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(name: str, side: int, launches: int) -> int:
    run = launcher(name, side)
    for _ in range(launches):
        run()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_both_modes(*call: object) -> list[float]:
    """The result of a function above with bounds checks alone, and with all checks."""
    results = []
    for mode in ("bounds", "race"):
        variables = {"CUPRIA_DEVICE": "cpu", "CUPRIA_CPU_THREADS": "1", "CUPRIA_CPU_CHECK": mode}
        command = [sys.executable, __file__, json.dumps(call)]
        results.append(float(subprocess.check_output(command, env=os.environ | variables)))
    return results


def main() -> None:
    print(
        f"{SIDE} by {SIDE} floats, the best of {ROUNDS} launches in each of {TURNS} alternating processes.\n"
    )
    print("| Kernel | Bounds alone, ms | All checks, ms | Ratio |\n|---|--:|--:|--:|")
    for name in KERNELS:
        plain, checked = np.min([in_both_modes("seconds", name) for _ in range(TURNS)], axis=0)
        print(f"| {name} | {plain * 1e3:.1f} | {checked * 1e3:.1f} | {checked / plain:.1f} |", flush=True)
    print("\nThe bytes that the checks take for each byte of the arrays.\n")
    print("| Kernel | 8 MiB, 2 launches | 8 MiB, 20 launches | 78 MiB, 2 launches |\n|---|--:|--:|--:|")
    for name in ("saxpy", "stencil", "tiled matrix product", "plain transpose"):
        costs = []
        for side, launches in [(SIDE, 2), (SIDE, 20), (3200, 2)]:
            plain, checked = in_both_modes("peak_bytes", name, side, launches)
            costs.append(f"{(checked - plain) / (8 * side * side):.1f}")
        print(f"| {name} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        function, *arguments = json.loads(sys.argv[1])
        print(globals()[function](*arguments))
    else:
        main()
