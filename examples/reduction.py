"""Sums an array: each block adds up its share in shared memory, and then adds that to the total."""

import numpy as np

from cupria.core import Device, LaunchConfig, jit

BLOCK = 256

add_up = jit("""__global__ void add_up(const int *data, int n, int *total) {
    extern __shared__ int partial[];
    int sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += data[i];
    partial[threadIdx.x] = sum;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();  // Without this, the CPU device reports a race.
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}""")

device = Device()
stream = device.create_stream()
numbers = np.random.default_rng(0).integers(0, 100, 100_000, dtype=np.int32)
data, total = device.allocate(numbers.nbytes, stream=stream), device.allocate(4, stream=stream)
data.copy_from(numbers, stream=stream)
total.fill(0, stream=stream)

config = LaunchConfig(grid=device.properties.multiprocessor_count, block=BLOCK, shmem_size=4 * BLOCK)
add_up(data, len(numbers), total, config=config, stream=stream)

[result] = total.copy_to(np.empty(1, np.int32), stream=stream)
assert result == numbers.sum()
print(f"{len(numbers)} numbers add up to {result}")
