"""PyTorch, CuPy and JAX, on a GPU."""

import runpy

import numpy as np
import pytest
from helpers.ordering import SLOWER
from helpers.paths import ROOT
from helpers.support import ONE, kernel, read

from cupria.core import LaunchConfig, launch
from cupria.core.utils import StridedMemoryView as View

pytestmark = pytest.mark.gpu


COPY = 'extern "C" __global__ void k(const float *from, float *to) { to[threadIdx.x] = from[threadIdx.x]; }'
COPY_BYTES = """extern "C" __global__ void k(const void *from, float *to) {
    to[threadIdx.x] = ((const float *)from)[threadIdx.x];
}"""
FOUR = LaunchConfig(grid=1, block=4)
LIBRARIES = ["torch", "cupy", "jax.numpy"]


@pytest.fixture
def copied(device, stream):
    """What a kernel sees of an array's first four elements."""
    out = device.allocate(16, stream=stream)
    # Loading a kernel waits for the device, which would hide a missing order.
    launch(stream, FOUR, kernel(COPY), out, out)

    def copy(array, source=COPY):
        launch(stream, FOUR, kernel(source), array, out)
        return read(out, stream, np.float32)

    return copy


def test_pytorch_tensors(copied):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0, device="cuda")
    assert copied(tensor[2:]) == copied(torch.nn.Parameter(tensor + 2)) == [2, 3, 4, 5]
    assert copied(tensor.cpu().pin_memory()) == [0, 1, 2, 3]
    for refused in [tensor[::2], tensor.view(2, 3).T, tensor.cpu(), tensor.cfloat().conj()]:
        with pytest.raises(ValueError, match="argument 1 of kernel k"):
            copied(refused)


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_array_s_dtype_is_checked(stream, copied, name):
    library = pytest.importorskip(name)
    array = library.arange(7, dtype=library.float32, **{"device": "cuda"} if name == "torch" else {})
    for argument in array.view(library.int32), View.from_any_interface(array.view(library.int32), stream):
        with pytest.raises(TypeError, match=r"float32 for const float.*int32"):
            copied(argument)
    pairs = kernel('struct Pair { float a, b; }; extern "C" __global__ void k(const Pair *) {}')
    launch(stream, ONE, pairs, array[:6])
    with pytest.raises(TypeError, match="a multiple of 8 bytes, not 28"):
        launch(stream, ONE, pairs, array)


def test_a_kernel_may_not_write_to_jax_s_arrays(stream):
    array = pytest.importorskip("jax.numpy").zeros(4)
    with pytest.raises(TypeError, match="read-only"):
        launch(stream, FOUR, kernel(COPY), array, array)


def test_a_pytorch_tensor_with_no_memory_is_refused(copied):
    torch = pytest.importorskip("torch")
    tensor = torch._efficientzerotensor(4, device="cuda")
    with pytest.raises(ValueError, match="null pointer"):
        copied(tensor)
    with pytest.raises(BufferError, match="null pointer"):
        View.from_dlpack(tensor)


def test_cupy_arrays(copied):
    cupy = pytest.importorskip("cupy")
    array = cupy.arange(6, dtype=cupy.float32)
    assert copied(array[2:]) == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="not contiguous"):
        copied(array[::2])


def test_jax_arrays(copied):
    jnp = pytest.importorskip("jax.numpy")
    assert copied(jnp.arange(4.0) + 2) == [2, 3, 4, 5]
    assert copied(jnp.arange(4.0).view(jnp.bfloat16), COPY_BYTES) == [0, 1, 2, 3]


def address(array):
    if hasattr(array, "data_ptr"):
        return array.data_ptr()
    return array.unsafe_buffer_pointer() if hasattr(array, "unsafe_buffer_pointer") else array.data.ptr


def six_floats(name):
    library = pytest.importorskip(name)
    return library.arange(6.0, device="cuda") if name == "torch" else library.arange(6, dtype="float32")


def view_by_address(array, stream):
    """A launch with a bare address orders nothing, so it shows what making the view did."""
    return View.from_any_interface(array, int(stream.handle)).ptr


PASSED_AS = {
    "itself": lambda array, stream: array,
    "a view": lambda array, stream: View.from_any_interface(array),
    "a view's address": view_by_address,
    "its interface's address": lambda array, stream: View.from_cuda_array_interface(array, stream).ptr,
}


@pytest.mark.parametrize("passed_as", PASSED_AS.values(), ids=PASSED_AS)
@pytest.mark.parametrize("name", ["torch", "cupy"])
@pytest.mark.parametrize("on_default_stream", [True, False])
def test_a_launch_waits_for_the_librarys_current_stream(copied, stream, name, on_default_stream, passed_as):
    library = pytest.importorskip(name)
    if name == "torch":
        array = library.zeros(4, device="cuda")
        theirs = library.cuda.default_stream() if on_default_stream else library.cuda.Stream()
    else:
        array = library.zeros(4, dtype="f4")
        theirs = library.cuda.Stream.null if on_default_stream else library.cuda.Stream(non_blocking=True)
    array += 1
    assert copied(array) == [1] * 4
    with theirs:
        launch(theirs, ONE, kernel(SLOWER))
        array += 1
        assert copied(passed_as(array, stream)) == [2] * 4


@pytest.mark.parametrize("name", LIBRARIES)
def test_libraries_take_a_buffer_after_its_work(device, stream, name):
    library = pytest.importorskip(name)
    buffer = device.allocate(4, stream=stream)
    buffer.fill(0, stream=stream)
    assert (library.from_dlpack(buffer) + 1).tolist() == [1] * 4
    launch(stream, ONE, kernel(SLOWER))
    buffer.fill(7, stream=stream)
    array = library.from_dlpack(buffer)
    buffer.close()
    assert (array + 1).tolist() == [8] * 4


@pytest.mark.parametrize("source", LIBRARIES)
@pytest.mark.parametrize("destination", LIBRARIES)
@pytest.mark.parametrize("stream_ptr", ["real", None, -1])
def test_a_view_passes_between_libraries_with_no_copy(device, stream, source, destination, stream_ptr):
    array, library = six_floats(source).reshape(2, 3), pytest.importorskip(destination)
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]  # With -1, waiting for it is the caller's job.
    view = View.from_any_interface(array, int(stream.handle) if stream_ptr == "real" else stream_ptr)
    assert (view.ptr, view.shape, view.dtype) == (address(array), (2, 3), np.float32)
    assert (view.device_id, view.is_device_accessible) == (device.device_id, True)
    taken = library.from_dlpack(view)
    assert (address(taken), taken.tolist()) == (view.ptr, array.tolist())


@pytest.mark.parametrize("name", LIBRARIES)
def test_views_agree_with_upstreams(device, stream, name):
    upstream, array = pytest.importorskip("cuda.core.utils").StridedMemoryView, six_floats(name)[1:]
    ours, theirs = (each.from_any_interface(array, int(stream.handle)) for each in (View, upstream))
    for fact in ["ptr", "shape", "size", "dtype", "device_id", "is_device_accessible", "readonly"]:
        assert getattr(ours, fact) == getattr(theirs, fact), fact


@pytest.mark.parametrize("name", LIBRARIES)
def test_libraries_take_a_view_after_its_work(device, stream, name):
    library = pytest.importorskip(name)
    buffer = device.allocate(16, stream=stream)
    view = View.from_buffer(buffer, (2, 2), dtype="i4")
    buffer.fill(0, stream=stream)
    assert (library.from_dlpack(view) + 1).tolist() == [[1, 1]] * 2
    launch(stream, ONE, kernel(SLOWER))
    buffer.fill(np.int32(7), stream=stream)
    buffer.close()
    assert (library.from_dlpack(view) + 1).tolist() == [[8, 8]] * 2


def test_a_view_waits_for_jax(copied, stream):
    jnp = pytest.importorskip("jax.numpy")
    ones = jnp.ones((4096, 4096))
    for scale in [1, 2]:  # The first round compiles.
        product = (ones * scale) @ ones
        assert copied(view_by_address(product, stream)) == [4096 * scale] * 4


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_strided_arrays_are_launched_and_copied_through_views(copied, stream, name):
    array, host = six_floats(name), np.zeros((2, 3), "f4")
    strided = View.from_any_interface(array[1::2])
    assert (strided.strides, copied(strided)) == ((2,), [1, 2, 3, 4])
    View.from_any_interface(array.reshape(2, 3).T).copy_to(View.from_any_interface(host.T), stream)
    assert host.tolist() == [[0, 1, 2], [3, 4, 5]]
    View.from_any_interface(array).copy_from(View.from_any_interface(host.ravel() * 2), stream)
    assert array.tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_bfloat16_keeps_its_type(device, name):
    library, array = pytest.importorskip(name), six_floats(name)
    view = View.from_any_interface(array.bfloat16() if name == "torch" else array.astype(library.bfloat16))
    taken = library.from_dlpack(view)
    assert (view.dtype.name, taken.dtype, taken.tolist()) == ("bfloat16", library.bfloat16, list(range(6)))


def test_cupy_records_keep_their_fields(device):
    array = pytest.importorskip("cupy").empty(3, np.dtype([("id", "i4"), ("mass", "f4")]))
    view = View.from_any_interface(array)
    assert (view.ptr, view.dtype.names) == (address(array), ("id", "mass"))


@pytest.mark.parametrize("place", ["cuda", "cpu"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex64"])
def test_views_of_pytorch_tensors(device, place, dtype):
    torch = pytest.importorskip("torch")
    cube = torch.ones((2, 3, 4), dtype=getattr(torch, dtype), device=place)
    for tensor in [cube, cube.permute(2, 0, 1)[1:], cube[0, 0, 1], cube.expand((2,) * 5 + (3, 4))]:
        view = View.from_dlpack(tensor)
        assert (view.ptr, view.shape, view.dtype) == (tensor.data_ptr(), tensor.shape, dtype)
        assert (view.strides or (), view.device_id) == (tensor.stride(), tensor.get_device())


def test_pytorchs_special_tensors(device):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(3, device="cuda")
    assert View.from_dlpack(torch.nn.Parameter(tensor)).ptr == tensor.data_ptr()
    assert np.from_dlpack(View.from_dlpack(tensor.cpu())).tolist() == [1, 1, 1]
    with pytest.raises((BufferError, RuntimeError), match="conjugate"):
        View.from_any_interface(tensor.cfloat().conj())


def test_the_example(device, capsys):
    pytest.importorskip("torch"), pytest.importorskip("cupy")
    runpy.run_path(str(ROOT / "examples/tensors.py"), run_name="__main__")
    assert "is right" in capsys.readouterr().out
