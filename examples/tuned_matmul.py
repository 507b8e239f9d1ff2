"""A tiled matrix product whose tile sizes are chosen by timing."""

import numpy as np

import cupria
from cupria import testing

product = cupria.jit("""
// A block computes TILE x TILE elements, and each of its threads EACH x EACH of those.
template <class T, int TILE, int EACH>
__global__ void product(const T* a, const T* b, T* c, int rows, int inner, int columns) {
    constexpr int SIDE = TILE / EACH, DEPTH = 16;
    __shared__ T left[DEPTH][TILE + 1], right[DEPTH][TILE];
    int top = blockIdx.y * TILE, first = blockIdx.x * TILE;
    T sums[EACH][EACH] = {};
    for (int start = 0; start < inner; start += DEPTH) {
        for (int i = threadIdx.y * SIDE + threadIdx.x; i < DEPTH * TILE; i += SIDE * SIDE) {
            int row = top + i / DEPTH, k = start + i % DEPTH;
            left[i % DEPTH][i / DEPTH] = row < rows && k < inner ? a[row * inner + k] : 0;
            int column = first + i % TILE;
            k = start + i / TILE;
            right[i / TILE][i % TILE] = column < columns && k < inner ? b[k * columns + column] : 0;
        }
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
            for (int y = 0; y < EACH; y++)
                for (int x = 0; x < EACH; x++)
                    sums[y][x] += left[k][threadIdx.y + y * SIDE] * right[k][threadIdx.x + x * SIDE];
        __syncthreads();
    }
    for (int y = 0; y < EACH; y++)
        for (int x = 0; x < EACH; x++) {
            int row = top + threadIdx.y + y * SIDE, column = first + threadIdx.x + x * SIDE;
            if (row < rows && column < columns) c[row * columns + column] = sums[y][x];
        }
}""")


# A tile of 64 with one element for each thread needs too large a block, and is skipped.
@cupria.autotune(TILE=[64, 32, 16], EACH=[1, 2, 4, 8])
def matmul(a: cupria.Array, b: cupria.Array, TILE: int, EACH: int) -> cupria.Array:
    (rows, inner), columns = a.shape, b.shape[1]
    c, side = cupria.empty((rows, columns), a.dtype), TILE // EACH
    grid = -(-columns // TILE), -(-rows // TILE)
    product[TILE, EACH](a, b, c, rows, inner, columns, grid=grid, block=(side, side))
    return c


size = 2000 if testing.backend() == "gpu" else 70
first, second = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
a, b = cupria.asarray(first), cupria.asarray(second)
np.testing.assert_allclose(matmul(a, b).numpy(), first @ second, atol=1e-3)
print(matmul.table())
print(f"{2 * size**3 / cupria.time_it(lambda: matmul(a, b), repeats=5).median_ms / 1e6:.5g} GFLOP/s")
