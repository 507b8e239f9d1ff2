"""A template that takes its type from the arrays, and their extents through mdspan."""

import numpy as np

import cupria

transpose = cupria.jit("""
#include <cuda/std/mdspan>
template <class T> using matrix = cuda::std::mdspan<T, cuda::std::dextents<int, 2>, cuda::std::layout_stride>;

template <class T> __global__ void transpose(matrix<const T> from, matrix<T> to) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < to.extent(0) && column < to.extent(1)) to(row, column) = from(column, row);
}""")

for dtype in (np.float32, np.int16):
    numbers = np.arange(60 * 40, dtype=dtype).reshape(60, 40)
    every_other_row = cupria.asarray(numbers)[::2]
    result = cupria.empty((40, 30), dtype)
    transpose(every_other_row, result, elements=(30, 40))
    assert (result.numpy() == numbers[::2].T).all()
print("both transposes agree with NumPy's")
