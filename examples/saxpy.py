"""Compiles a kernel, runs it, and checks the result."""

import sys

import numpy as np

from cupria.core import CUDAError, Device, LaunchConfig, LegacyPinnedMemoryResource, Program, launch
from cupria.pathfinder import DynamicLibNotFoundError

SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def main() -> None:
    device = Device()
    stream = device.create_stream()
    kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("saxpy")

    n = 1 << 20
    staging = LegacyPinnedMemoryResource().allocate(4 * n)
    numbers = np.from_dlpack(staging).view(np.float32)
    numbers[:] = np.arange(n)
    x = staging.copy_to(device.allocate(staging.size, stream=stream), stream=stream)
    y = device.allocate(staging.size, stream=stream)
    y.fill(np.float32(1), stream=stream)

    # Each argument is checked against the kernel's signature: 2.0 becomes a float, and n an int.
    launch(stream, LaunchConfig(grid=n // 256, block=256), kernel, 2.0, x, y, n)

    y.copy_to(staging, stream=stream)
    stream.sync()
    np.testing.assert_array_equal(numbers, 2 * np.arange(n) + 1)
    print(f"saxpy of {n} elements ran on {device.name}, and the result is right")


if __name__ == "__main__":
    try:
        main()
    except (DynamicLibNotFoundError, CUDAError) as error:
        sys.exit(f"error: {error}")
