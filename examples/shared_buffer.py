"""Two processes work on one device buffer, with no copy. An event orders their kernels."""

import multiprocessing
from multiprocessing.connection import Connection

import numpy as np

from cupria.core import Buffer, Device, DeviceMemoryResource, LaunchConfig, Program, Stream, launch

SOURCE = """
extern "C" __global__ void affine(int *data, int times, int plus) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = data[i] * times + plus;
}
"""
N = 1024


def affine(stream: Stream, data: Buffer, times: int, plus: int) -> None:
    kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("affine")
    launch(stream, LaunchConfig(grid=N // 256, block=256), kernel, data, times, plus)


def worker(parent: Connection) -> None:
    data, ready = parent.recv()
    stream = Device(data.device_id).create_stream()
    stream.wait(ready)
    affine(stream, data, 1, 5)
    stream.sync()
    data.close()


def main() -> None:
    device = Device()
    stream = device.create_stream()
    pool = DeviceMemoryResource(device, {"ipc_enabled": True, "max_size": 32 << 20})
    numbers = np.arange(N, dtype=np.int32)
    data = pool.allocate(numbers.nbytes, stream=stream)
    data.copy_from(numbers, stream=stream)
    affine(stream, data, 2, 0)
    ready = stream.record(options={"ipc_enabled": True})

    # A forked child cannot use CUDA.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=worker, args=(theirs,))
    process.start()
    ours.send((data, ready))
    # The buffer and the event stay open here until the other process has finished with them.
    process.join()

    assert np.array_equal(data.copy_to(np.empty_like(numbers), stream=stream), numbers * 2 + 5)
    print("both processes worked on the buffer, in order")


if __name__ == "__main__":
    main()
