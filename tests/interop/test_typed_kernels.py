"""jit and cupria.Array beside PyTorch, CuPy and JAX. On the CPU device, their CPU arrays stand in."""

import numpy as np
import pytest

import cupria
from cupria import testing

SOURCE = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
using namespace cuda::std;
template <class T> __global__ void twice(const T *x, T *y) { int i = threadIdx.x; y[i] = x[i] + x[i]; }
template <class T> __global__ void flatten(mdspan<const T, dextents<int, 2>, layout_stride> x, span<T> y) {
    int at = 0;
    for (int i = 0; i < x.extent(0); i++) for (int j = 0; j < x.extent(1); j++) y[at++] = x(i, j);
}
__global__ void late(float *x) { for (int i = 0; i < 50; i++) __nanosleep(1000000); x[threadIdx.x] += 1; }
"""


@pytest.fixture(params=["torch", "jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def library(request, device):
    return pytest.importorskip(request.param, reason=f"needs {request.param}")


def counting(library, dtype="float32"):
    place = {"device": "cuda"} if library.__name__ == "torch" and testing.backend() == "gpu" else {}
    return library.asarray([[0, 1, 2], [3, 4, 5]], dtype=getattr(library, dtype), **place)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "bfloat16"])
def test_a_template_takes_the_library_s_dtypes(library, dtype):
    if not hasattr(library, dtype):
        pytest.skip(f"needs a {library.__name__} with {dtype}")
    x, twice = counting(library, dtype), cupria.jit(SOURCE, "twice")
    for kernel in twice, twice[getattr(library, dtype)]:
        kernel(x, y := cupria.zeros_like(x), grid=1, block=6)
        assert y.numpy().astype(float).tolist() == [[0, 2, 4], [6, 8, 10]]
    with pytest.raises(TypeError, match=f"argument 2 .*{dtype}.*float64"):
        twice(x, cupria.zeros(6), grid=1, block=6)


def test_an_mdspan_takes_its_strides(library):
    cupria.jit(SOURCE, "flatten")(counting(library).T[::2], y := np.zeros(4, "f4"), grid=1, block=1)
    assert y.tolist() == [0, 3, 2, 5]


def test_no_kernel_writes_to_jax_s_arrays(device):
    x = counting(pytest.importorskip("jax.numpy", reason="needs JAX"))
    for name in "twice", "flatten":
        with pytest.raises(TypeError, match=r"argument 2 .*read-only"):
            cupria.jit(SOURCE, name)(x, x, grid=1, block=1)


def test_an_array_is_made_of_the_library_s(library):
    x = cupria.zeros((2, 3), library.float32)
    x[::-1] = counting(library)
    assert x.numpy().tolist() == cupria.asarray(counting(library), "int8").numpy().tolist()[::-1]


@pytest.mark.gpu
def test_an_array_goes_to_the_library_after_its_kernels(library, stream):
    imports = [library.from_dlpack] + [library.asarray] * (library.__name__ != "jax.numpy")
    for to_library in imports:
        x = cupria.zeros(64, "f4")
        cupria.jit(SOURCE, "late")(x, grid=1, block=64, stream=stream)
        assert float(to_library(x).sum()) == 64


@pytest.mark.gpu
def test_asarray_shares_a_tensor_and_its_stream(device):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(4, device="cuda")
        x = cupria.asarray(tensor)
        cupria.jit(SOURCE, "late")(x, grid=1, block=4)
        x[::2] = 5
        assert tensor.tolist() == [5, 1, 5, 1]


@pytest.mark.gpu
def test_a_first_use_may_be_in_pytorch_s_capture(device):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    source = "__constant__ int step = 2; template <class T> __global__ void add(T *x) { *x += step; }"
    x, y, graph = torch.zeros(1, device="cuda"), cupria.zeros(1, "i4"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cupria.jit(source)(x, grid=1, block=1)
        cupria.jit(source)(y, grid=1, block=1, stream=torch.cuda.current_stream())
    cupria.asarray(cupria.jit(source).object_code.get_variable("step"), "i4")[:] = 3
    device.sync()
    graph.replay()
    assert (y.item(), x.item()) == (3, 3)
