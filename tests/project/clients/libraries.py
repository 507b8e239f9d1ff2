"""Other libraries' work, written for NVIDIA's packages. compare.py runs it on both."""

import numpy as np

DOUBLE = 'extern "C" __global__ void twice(float *x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }'
MATRIX = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_cupy():
    import cupy

    row, matrix = cupy.asarray(MATRIX[0]), cupy.asarray(MATRIX)
    cupy.RawKernel(DOUBLE, "twice")((1,), (64,), (row, 64))
    assert_close(row.get(), 2 * MATRIX[0])
    assert_close(cupy.fft.fft(matrix).get(), np.fft.fft(MATRIX))
    assert_close((matrix @ matrix).get(), MATRIX @ MATRIX)


def test_pytorch_with_a_kernel_of_cuda_core():
    import torch
    from cuda.core import Device, LaunchConfig, Program, ProgramOptions, Stream, launch

    matrix, device = torch.from_numpy(MATRIX).cuda(), Device()
    device.set_current()
    code = Program(DOUBLE, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin")
    with torch.cuda.stream(torch.cuda.Stream()):
        product = matrix @ matrix
        stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        launch(stream, LaunchConfig(grid=1, block=64), code.get_kernel("twice"), product.data_ptr(), 64)
        assert_close(product[0].cpu().numpy(), 2 * (MATRIX @ MATRIX)[0])


def test_pytorchs_graph_through_the_runtime():
    import torch
    from cuda.bindings import runtime

    graph, total = torch.cuda.CUDAGraph(keep_graph=True), torch.zeros(4, device="cuda")
    with torch.cuda.graph(graph):
        total += 1
        total *= 3
    raw = runtime.cudaGraph_t(init_value=graph.raw_cuda_graph())
    _, _, count = runtime.cudaGraphGetNodes(raw, numNodes=0)
    graph.replay()
    assert (count, total.tolist()) == (2, [3] * 4)


def test_cccl():
    import cupy
    from cuda import compute

    values, total = cupy.arange(1000, dtype=np.int32), cupy.empty(1, np.int32)
    compute.reduce_into(
        d_in=values, d_out=total, op=compute.OpKind.PLUS, num_items=1000, h_init=np.int32([5])
    )
    assert total.get().tolist() == [499505]


def test_nvmath():
    import nvmath

    signal = MATRIX.astype(np.complex64)
    assert_close(nvmath.fft.fft(signal, axes=[1], execution="cuda"), np.fft.fft(MATRIX))
    assert_close(nvmath.linalg.advanced.matmul(MATRIX, MATRIX), MATRIX @ MATRIX)
