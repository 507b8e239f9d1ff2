"""Ranks pass device buffers round a ring, on one machine or many: mpiexec -n 2 python mpi_exchange.py

mpi4py takes a Buffer as it is, through DLPack. These go by way of pinned memory, which every MPI can send.
"""

import numpy as np
from mpi4py import MPI

from cupria.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, launch

SOURCE = """
extern "C" __global__ void sign(int *data, int rank) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = 1000000 * rank + i;
}
"""
N = 1024


def main() -> None:
    world = MPI.COMM_WORLD
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED)

    with Device(neighbours.rank % len(Device.get_all_devices())) as device:
        stream = device.create_stream()
        kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("sign")
        mine, theirs = (device.allocate(4 * N, stream=stream) for _ in range(2))
        outbox, inbox = (LegacyPinnedMemoryResource().allocate(4 * N) for _ in range(2))

        launch(stream, LaunchConfig(grid=N // 256, block=256), kernel, mine, world.rank)
        mine.copy_to(outbox, stream=stream)
        # MPI knows nothing of streams.
        stream.sync()
        world.Sendrecv(outbox, dest=after, recvbuf=inbox, source=before)
        theirs.copy_from(inbox, stream=stream)

        received = theirs.copy_to(np.empty(N, np.int32), stream=stream)
    assert np.array_equal(received, 1000000 * before + np.arange(N))
    print(f"rank {world.rank} has rank {before}'s buffer", flush=True)


if __name__ == "__main__":
    main()
