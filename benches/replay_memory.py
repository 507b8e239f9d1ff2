"""Measures the device memory that replay and batches take, in a program that asks for thousands of graphs."""

import time

from calls import describe_machine

import cupria
from cupria.bindings.driver import cuMemGetInfo
from cupria.core import Device

STREAMS, LONGEST_RUN = 8, 64


def main() -> None:
    device = Device(0)
    device.set_current()
    add = cupria.jit("__global__ void add(int *total) { if (blockIdx.x == 0) atomicAdd(total, 1); }")
    streams, total = [device.create_stream() for _ in range(STREAMS)], cupria.zeros(1, "int32")
    address = total.__cuda_array_interface__["data"][0]
    device.sync()
    # The first kernel's load reserves room for graphs, so it counts too.
    before, launches = cuMemGetInfo()[1], 0
    for length in range(LONGEST_RUN, 1, -1):
        for stream in streams:
            for _ in range(20):
                add(address, grid=length, block=1, stream=stream)
            for _ in range(5):
                with stream.batch():
                    for _ in range(length):
                        add(address, grid=1, block=1)
                stream.sync()
            launches += 20 + 5 * length
        time.sleep(0.02)
    taken = (before - cuMemGetInfo()[1]) / 2**20
    assert total.numpy()[0] == launches
    print(f"{describe_machine()}: {taken:.0f} MiB. No other process may be using the GPU.")


if __name__ == "__main__":
    main()
