"""The kernels of the graph tests."""

import numpy as np

from helpers.support import compiled, pinned

SOURCE = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void append(int *out, int digit) { *out = *out * 10 + digit; }
extern "C" __global__ void count(int *out) { atomicAdd(out, 1); }
extern "C" __global__ void move(int *out, const int *in) { *out = *in; }
extern "C" __global__ void choose(unsigned long long condition, const int *value) {
    cudaGraphSetConditional(condition, *value);
}
extern "C" __global__ void count_down(unsigned long long condition, int *left) {
    cudaGraphSetConditional(condition, --*left > 0);
}
"""


def k(name):
    conditional = name in ("choose", "count_down")
    return compiled(
        SOURCE if conditional else SOURCE.split('extern "C" __global__ void choose')[0]
    ).get_kernel(name)


def cell(value=0):
    array = pinned(1, np.int32)
    array[0] = value
    return array


def run(graph, stream, out):
    """What one launch leaves in a cell that starts at 0."""
    out[0] = 0
    graph.launch(stream)
    stream.sync()
    return int(out[0])
