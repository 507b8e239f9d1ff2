"""PyTorch's and JAX's CPU arrays, which take the place of device arrays on the CPU device."""

import numpy as np
import pytest
from helpers.ordering import busy
from helpers.support import kernel, pinned, read

from cupria.core import LaunchConfig, launch
from cupria.core.utils import StridedMemoryView as View

pytestmark = pytest.mark.cpu_device

COPY = 'extern "C" __global__ void k(const float *from, float *to) { to[threadIdx.x] = from[threadIdx.x]; }'
FOUR = LaunchConfig(grid=1, block=4)
LIBRARIES = ["torch", "jax.numpy"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def copied(device, stream):
    """What a kernel sees of an array's first four elements."""
    out = device.allocate(16, stream=stream)

    def copy(array):
        launch(stream, FOUR, kernel(COPY), array, out)
        return read(out, stream, np.float32)

    return copy


def six_floats(name):
    """JAX would put a new array on a GPU if it had one, but leaves an imported one where it is."""
    return pytest.importorskip(name).from_dlpack(np.arange(6, dtype=np.float32)) + 0


def address(array):
    return array.data_ptr() if hasattr(array, "data_ptr") else array.unsafe_buffer_pointer()


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_kernel_reads_an_array_and_a_view_of_it(copied, name):
    array = six_floats(name)[2:]
    assert copied(array) == copied(View.from_any_interface(array)) == [2, 3, 4, 5]


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_array_s_dtype_is_checked(stream, copied, name):
    halves = six_floats(name).view(pytest.importorskip(name).bfloat16)
    source = '#include <cuda_bf16.h>\nextern "C" __global__ void k(const __nv_bfloat16 *) {}'
    for argument in halves, View.from_any_interface(halves):
        launch(stream, FOUR, kernel(source), argument)
        with pytest.raises(TypeError, match=r"float32 for const float.*bfloat16"):
            copied(argument)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_may_not_write_to_jax_s_arrays(stream, dtype):
    array = pytest.importorskip("jax.numpy").zeros(4, dtype)
    for argument in array, View.from_any_interface(array):
        with pytest.raises(TypeError, match="read-only"):
            launch(stream, FOUR, kernel('extern "C" __global__ void k(void *) {}'), argument)


def test_a_kernel_writes_a_tensor(torch, stream):
    out = torch.zeros(6)
    launch(stream, FOUR, kernel(COPY), torch.arange(4.0) + 1, out[1:])
    stream.sync()
    assert out.tolist() == [0, 1, 2, 3, 4, 0]


def test_a_kernel_reads_a_parameter(torch, copied):
    assert copied(torch.nn.Parameter(torch.arange(4.0))) == [0, 1, 2, 3]


def test_a_view_of_a_parameter(torch):
    tensor = torch.ones(3)
    assert View.from_dlpack(torch.nn.Parameter(tensor)).ptr == tensor.data_ptr()


MISREAD = {
    "strided": lambda tensor: tensor[::2],
    "transposed": lambda tensor: tensor.view(2, 4).T,
    "conjugated": lambda tensor: tensor.cfloat().conj(),
}


@pytest.mark.parametrize("change", MISREAD.values(), ids=MISREAD)
def test_a_tensor_that_a_kernel_would_misread_is_refused(torch, copied, change):
    with pytest.raises(ValueError, match="argument 1 of kernel k"):
        copied(change(torch.arange(8.0)))


def test_a_conjugated_tensor_has_no_view(torch):
    with pytest.raises((BufferError, RuntimeError), match="conjugate"):
        View.from_any_interface(torch.ones(3).cfloat().conj())


def test_a_tensor_with_no_memory_is_refused(torch, copied):
    tensor = torch._efficientzerotensor(4)
    with pytest.raises(ValueError, match="null pointer"):
        copied(tensor)
    with pytest.raises(BufferError, match="null pointer"):
        View.from_dlpack(tensor)


def test_a_graph_keeps_the_tensors_that_it_captured(torch, device, stream):
    out = torch.zeros(4)
    with device.create_graph_builder() as builder:
        launch(builder, FOUR, kernel(COPY), torch.full([4], 8.0), out)
    others = [torch.zeros(4) for _ in range(100)]  # One of these would take the memory if it were free.
    builder.complete().launch(stream)
    stream.sync()
    assert (out.tolist(), sum(others).tolist()) == ([8] * 4, [0] * 4)


@pytest.mark.parametrize("source", LIBRARIES)
@pytest.mark.parametrize("destination", LIBRARIES)
@pytest.mark.parametrize("stream_ptr", [None, -1])
def test_a_view_passes_between_libraries_with_no_copy(source, destination, stream_ptr):
    array, library = six_floats(source).reshape(2, 3), pytest.importorskip(destination)
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]  # With -1, waiting for it is the caller's job.
    view = View.from_any_interface(array, stream_ptr)
    assert (view.ptr, view.shape, view.dtype, view.device_id) == (address(array), (2, 3), np.float32, -1)
    taken = library.from_dlpack(view)
    assert (address(taken), taken.tolist()) == (view.ptr, array.tolist())


@pytest.mark.parametrize("name", LIBRARIES)
def test_bfloat16_keeps_its_type(name):
    library, array = pytest.importorskip(name), six_floats(name)
    view = View.from_any_interface(array.bfloat16() if name == "torch" else array.astype(library.bfloat16))
    taken = library.from_dlpack(view)
    assert (view.dtype.name, taken.dtype, taken.tolist()) == ("bfloat16", library.bfloat16, list(range(6)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex64"])
def test_a_view_has_the_tensors_layout(torch, dtype):
    cube = torch.ones((2, 3, 4), dtype=getattr(torch, dtype))
    for tensor in [cube, cube.permute(2, 0, 1)[1:], cube[0, 0, 1], cube.expand((2,) * 5 + (3, 4))]:
        view = View.from_dlpack(tensor)
        assert (view.ptr, view.shape, view.dtype) == (tensor.data_ptr(), tensor.shape, dtype)
        assert (view.strides or (), view.device_id) == (tensor.stride(), -1)


@pytest.mark.parametrize("wrap", [lambda array, _: array, View.from_any_interface], ids=["array", "view"])
@pytest.mark.parametrize("change", ["data", "set_", "delete", "donate"])
def test_queued_work_keeps_the_memory_that_an_array_gives_up(stream, wrap, change):
    out, copy = pinned(4, np.float32), kernel(COPY)
    if change in ("data", "set_"):
        torch = pytest.importorskip("torch", reason="needs PyTorch")
        make = lambda value: torch.full((256,), value)  # noqa: E731
        give_up = torch.Tensor.set_ if change == "set_" else lambda x: setattr(x, "data", torch.zeros(4))
    else:
        jax = pytest.importorskip("jax", reason="needs JAX")
        make = lambda value: jax.numpy.full(256, value, "float32").block_until_ready()  # noqa: E731
        step = jax.jit(lambda x: x + 100, donate_argnums=0)
        give_up = (lambda x: x.delete()) if change == "delete" else lambda x: step(x).block_until_ready()
    array = make(3.0)
    with busy(stream):
        launch(stream, FOUR, copy, wrap(array, stream), out)
        give_up(array)
        others = [make(9.0) for _ in range(50)]
    stream.sync()
    assert (out.tolist(), float(others[0][0])) == ([3] * 4, 9)
