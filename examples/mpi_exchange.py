"""Ranks add up their arrays, on one machine or many: mpiexec -n 2 python mpi_exchange.py

mpi4py reads the dtype of a cupria.Array. It would take a Buffer for bytes, and add those. Set
MPI_IS_CUDA_AWARE=1 if your MPI can be given device memory.
"""

import os

import numpy as np
from mpi4py import MPI

import cupria
from cupria.core import Device

ramp = cupria.jit("""__global__ void ramp(float *data, float step) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = step * i;
}""")
N = 1024


def main() -> None:
    world = MPI.COMM_WORLD
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED)

    with Device(neighbours.rank % len(Device.get_all_devices())) as device:
        data = cupria.empty(N, np.float32)
        ramp(data, world.rank + 0.5, elements=N)
        if os.environ.get("MPI_IS_CUDA_AWARE"):
            # MPI knows nothing of streams.
            device.sync()
            world.Allreduce(MPI.IN_PLACE, data)
        else:
            world.Allreduce(MPI.IN_PLACE, on_host := data.numpy())
            data[:] = on_host

    assert np.array_equal(data.numpy(), world.size**2 / 2 * np.arange(N))
    print(f"rank {world.rank} has the sum of {world.size} arrays", flush=True)


if __name__ == "__main__":
    main()
