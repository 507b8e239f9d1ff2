"""Which of PyTorch's tensors and streams are taken, and which are refused, in every version from 2.8."""

import numpy as np
import pytest
from helpers.ordering import SLOWER
from helpers.support import ONE, kernel, output_of, read

from cupria import testing
from cupria.core import LaunchConfig, jit, launch
from cupria.core.utils import StridedMemoryView as View

torch = pytest.importorskip("torch", reason="needs PyTorch")

COPY = 'extern "C" __global__ void k(const float *from, float *to) { to[threadIdx.x] = from[threadIdx.x]; }'
TAKES_MAP = """struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void k(const __grid_constant__ Map map) {}"""


@pytest.fixture
def place(device):
    """Where a tensor must be for a kernel to reach it."""
    return "cpu" if testing.backend() == "cpu" else "cuda"


@pytest.fixture
def floats(place):
    return lambda count: torch.arange(float(count), device=place)


@pytest.fixture
def uses(device, stream):
    """Each way to hand over an array of four floats, giving what arrived."""
    out = device.allocate(16, stream=stream)

    def launched(array):
        launch(stream, LaunchConfig(grid=1, block=4), kernel(COPY), array, out)
        return read(out, stream, np.float32)

    def copied(array):
        out.copy_from(array, stream=stream)
        return read(out, stream, np.float32)

    def as_view(array):
        return array if isinstance(array, View) else View.from_any_interface(array)

    def copied_by_view(array):
        host = np.zeros(4, "f4")
        as_view(array).copy_to(View.from_any_interface(host), stream)
        return host.tolist()

    return [launched, copied, copied_by_view, lambda array: torch.from_dlpack(as_view(array)).tolist()]


class Tagged(torch.Tensor):
    pass


class Deaf(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *_):
        raise AssertionError("a subclass's override was asked")


class Dispatching(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("an operator was run")


def inferred(tensor):
    with torch.inference_mode():
        return tensor.clone()


TAKEN = {
    "plain": lambda tensor: tensor,
    "requires_grad": lambda tensor: tensor.requires_grad_(),
    "has a grad_fn": lambda tensor: tensor.requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "subclass": lambda tensor: tensor.as_subclass(Tagged),
    "__torch_function__": lambda tensor: tensor.as_subclass(Deaf),
    "__torch_dispatch__": lambda tensor: torch.Tensor._make_subclass(Dispatching, tensor),
    "inference": inferred,
    "resolved": lambda tensor: torch._neg_view(-tensor).resolve_neg(),
}


@pytest.mark.parametrize("make", TAKEN.values(), ids=TAKEN)
def test_a_tensor_with_its_values_in_memory_is_taken(uses, floats, make):
    tensor = make(floats(6)[2:])
    assert [use(tensor) for use in uses] == [[2, 3, 4, 5]] * len(uses)


def test_an_ordinary_tensor_is_read_without_python(uses, floats, monkeypatch):
    tensors = [floats(4), torch.nn.Parameter(floats(4)), inferred(floats(4))]
    assert uses[0](tensors[0]) == [0, 1, 2, 3]
    monkeypatch.delattr(torch._C, "DisableTorchFunction")
    assert [View.from_any_interface(each, -1).ptr for each in tensors] == [
        each.data_ptr() for each in tensors
    ]
    # Work on a tensor on the host asks for its storage, which it must hold.
    if tensors[0].is_cuda:
        assert [uses[0](tensor) for tensor in tensors] == [[0, 1, 2, 3]] * 3


def test_there_may_be_any_number_of_subclasses():
    script = """
        import torch
        from cupria.core.utils import StridedMemoryView as View
        tensor = torch.ones(4, requires_grad=True)
        views = [View.from_dlpack(tensor.as_subclass(type("T", (torch.Tensor,), {}))) for _ in range(40)]
        print({view.ptr - tensor.data_ptr() for view in views})
    """
    assert output_of(script) == "{0}"


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]


@pytest.mark.parametrize("name", ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"])
def test_a_view_has_the_tensors_dtype_and_layout(place, name):
    pytest.importorskip("ml_dtypes", reason="needs ml_dtypes for the narrow floats")
    cube = torch.empty((2, 3, 4), dtype=getattr(torch, name), device=place)
    for tensor in [cube, cube.permute(2, 0, 1)[1:], cube[1, 2, 3], cube.expand((2,) * 5 + (3, 4)), cube[2:]]:
        view = View.from_dlpack(tensor)
        assert (view.ptr, view.shape, view.dtype.name) == (tensor.data_ptr(), tensor.shape, name)
        assert (view.strides or (), view.device_id) == (tensor.stride(), tensor.get_device())


def with_storage_of(size, tensor):
    tensor.untyped_storage().resize_(size)
    return tensor


def fake(tensor):
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode().from_tensor(tensor)


def wrapper(tensor):
    return torch.Tensor._make_wrapper_subclass(
        Dispatching, (4,), (1,), storage_offset=2, device=tensor.device
    )


REFUSED = {
    "released": (lambda six: with_storage_of(0, six[:4]), "need 16 bytes.*null pointer"),
    "released, with an offset": (lambda six: with_storage_of(0, six[2:]), "need 24 bytes.*null pointer"),
    "one byte short": (lambda six: with_storage_of(23, six[2:]), "need 24 bytes.*only 23"),
    "shorter than the offset": (lambda six: with_storage_of(4, six[2:]), "need 24 bytes.*only 4"),
    "short for its strides": (lambda six: with_storage_of(16, six[::2]), "need 20 bytes.*only 16"),
    "negated": (lambda six: torch._neg_view(six[2:]), "negative bit"),
    "conjugate's imaginary part": (lambda six: six[:1].cfloat().conj().imag, "negative bit"),
    "conjugated": (lambda six: six[:2].cfloat().conj(), "conjugate bit"),
    "sparse": (lambda six: six.to_sparse(), "sparse_coo"),
    "compressed": (lambda six: six.view(2, 3).to_sparse_csr(), "sparse_csr"),
    "nested": (lambda six: torch.nested.nested_tensor([six, six[1:]]), "nested"),
    "meta": (lambda six: six.to("meta")[2:], "meta device"),
    "fake": (lambda six: fake(six)[2:], "FakeTensor.*no memory"),
    "wrapper": (wrapper, "Dispatching.*no memory"),
    "lazy zeros": (lambda six: torch._efficientzerotensor(6, device=six.device)[2:], "no memory"),
    "bits": (lambda six: six.view(torch.bits8), "torch.bits8"),
}


@pytest.mark.filterwarnings("ignore:.*(beta|prototype|invariant).*:UserWarning")
@pytest.mark.parametrize(("make", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_tensor_without_its_values_in_memory_is_refused(uses, floats, capfd, make, cause):
    tensor = make(floats(6))
    capfd.readouterr()
    for use in uses:
        with pytest.raises((BufferError, ValueError), match=cause):
            use(tensor)
    assert capfd.readouterr().err == ""


def test_a_tensor_inside_vmap_is_refused(uses, floats):
    with pytest.raises(ValueError, match=r"argument 1 of kernel k.*no memory"):
        torch.vmap(uses[0])(floats(8).view(2, 4))


def test_a_tensor_works_again_once_it_has_memory(uses, floats):
    flat = floats(6)
    part = with_storage_of(24, with_storage_of(0, flat[2:]))
    flat.copy_(floats(6) * 2)
    assert [use(part) for use in uses] == [[4, 6, 8, 10]] * len(uses)


REPLACEMENTS = {
    "resize_": lambda tensor: tensor.resize_(1 << 20),
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "set_ to nothing": lambda tensor: tensor.set_(),
    "data": lambda tensor: setattr(tensor, "data", tensor.double()),
    "released": lambda tensor: with_storage_of(0, tensor),
}
VIEWS = {
    "ordered": View.from_any_interface,
    "unordered": lambda tensor: View.from_any_interface(tensor, -1),
    "of a view": lambda tensor: View.from_dlpack(View.from_dlpack(View.from_dlpack(tensor), -1), -1),
    "retyped": lambda tensor: View.from_dlpack(tensor, -1).view(dtype="i4").view(dtype="f4"),
}


@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_view_of_replaced_memory_is_refused(uses, floats, device, make, replace):
    tensor = floats(4)
    device.sync()
    view = make(tensor)
    assert [use(view) for use in uses] == [[0, 1, 2, 3]] * len(uses)
    replace(tensor)
    for use in [*uses, lambda view: view.__dlpack__(stream=-1)]:
        with pytest.raises((BufferError, ValueError), match="replaced or released since the view was made"):
            use(view)


@pytest.mark.parametrize("count", [0, 1])
def test_a_view_outlives_a_resize_that_keeps_the_memory(uses, floats, count):
    tensor = floats(6)[2:]
    view = View.from_dlpack(tensor)
    tensor.resize_(count)
    assert [use(view) for use in uses] == [[2, 3, 4, 5]] * len(uses)


@pytest.mark.gpu
def test_a_tensor_map_of_replaced_memory_is_refused(device, stream):
    if device.compute_capability < (9, 0):
        pytest.skip("needs tensor maps")
    tensor = torch.zeros(16, 16, device="cuda")
    view = View.from_dlpack(tensor)
    described = view.as_tensor_map((8, 8))
    launch(stream, ONE, kernel(TAKES_MAP), described)
    stream.sync()
    tensor.resize_(1 << 20)
    with pytest.raises(ValueError, match="replaced or released"):
        launch(stream, ONE, kernel(TAKES_MAP), described)
    for use in [lambda: view.as_tensor_map((8, 8)), lambda: described.replace_address(view)]:
        with pytest.raises(BufferError, match="replaced or released"):
            use()


def test_a_stream_from_before_the_protocol_is_known_by_its_class(device, stream):
    real = torch.cuda.Stream.__base__
    base = type(f"{real.__module__}.{real.__name__}", (), {"cuda_stream": int(stream.handle)})
    assert device.create_stream(type("Stream", (base,), {})()).handle == stream.handle


@pytest.mark.gpu
@pytest.mark.parametrize("has_protocol", [True, False])
def test_work_runs_on_pytorchs_stream(device, monkeypatch, has_protocol):
    if not has_protocol:
        monkeypatch.delattr(torch.cuda.Stream, "__cuda_stream__", raising=False)
    double = jit("__global__ void twice(float *x) { if (threadIdx.x == 0) *x *= 2; }")
    weight, side = torch.nn.Parameter(torch.ones(1, device="cuda")), torch.cuda.Stream()
    double(weight, elements=1)
    weight.data += 1
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        launch(side, ONE, kernel(SLOWER))
        weight.data += 1
        double(weight, elements=1)
        double(View.from_dlpack(weight, side), elements=1, stream=side)
        assert weight.item() == 16
