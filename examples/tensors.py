"""Runs one kernel on PyTorch tensors and on CuPy arrays, with no copy. Needs both, and a GPU."""

import cupy
import torch

from cupria.core import Device, LaunchConfig, Program, launch

SOURCE = """
template <class T> __global__ void saxpy(T a, const T *x, T *y, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def main() -> None:
    stream = Device().create_stream()
    code = Program(SOURCE, "c++").compile("cubin", name_expressions=["saxpy<float>", "saxpy<double>"])
    n = 1 << 20
    config = LaunchConfig(grid=n // 256, block=256)

    # Each launch is ordered with its library's stream in both directions, so no sync is needed.
    x, y = torch.arange(n, dtype=torch.float32, device="cuda"), torch.ones(n, device="cuda")
    launch(stream, config, code.get_kernel("saxpy<float>"), 2, x, y, n)
    u, v = cupy.arange(n, dtype=cupy.float64), cupy.ones(n)
    launch(stream, config, code.get_kernel("saxpy<double>"), 2, u, v, n)

    assert torch.equal(y, 2 * x + 1)
    assert cupy.array_equal(v, 2 * u + 1)
    print("saxpy is right on PyTorch tensors and on CuPy arrays")


if __name__ == "__main__":
    main()
