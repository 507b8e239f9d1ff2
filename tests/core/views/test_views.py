"""`StridedMemoryView` of host arrays, which needs no device."""

import ctypes
import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import dlpack_abi as abi
from helpers.support import output_of, run_script

from cupria.core.utils import StridedMemoryView as View
from cupria.core.utils import args_viewable_as_strided_memory

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
RECORD = np.dtype([("id", "i1"), ("position", "f4", 3)], align=True)
CONSTRUCTORS = [View.from_dlpack, View.from_any_interface, View.from_array_interface]
ARRAYS = {
    "cube": CUBE,
    "transposed": CUBE.T,
    "reversed": CUBE[:, ::2, ::-1],
    "new axis": CUBE[:1, None],
    "broadcast": np.broadcast_to(CUBE, (2, 2, 3, 4)),
    "scalar": np.zeros(()),
    "empty": np.zeros((0, 3)),
    "many axes": np.zeros((2,) * 7),
    "of bytes": np.frombuffer(bytes(8), "i2"),
    "subclass": CUBE.view(np.recarray),
    **{code: np.zeros(3, code) for code in "?bBhHiIlLqQefdFD"},
}


class Wrapper:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def interface_of(array, **changes):
    return SimpleNamespace(array=array, __array_interface__=array.__array_interface__ | changes)


def facts(view):
    names = "ptr shape strides size dtype readonly device_id is_device_accessible"
    return [getattr(view, name) for name in names.split()] + [repr(view._layout), view.__dlpack_device__()]


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_views_agree_with_upstream(array):
    upstream = pytest.importorskip("cuda.core.utils").StridedMemoryView
    for source in [array, Wrapper(array)]:
        assert facts(View.from_dlpack(source, -1)) == facts(upstream.from_dlpack(source, -1))
        assert repr(View.from_any_interface(source, -1)) == repr(upstream.from_any_interface(source, -1))
    for source in [array, interface_of(array)]:
        assert facts(View.from_array_interface(source)) == facts(upstream.from_array_interface(source))
    assert facts(upstream.from_dlpack(View.from_dlpack(array), -1))[1:] == facts(View.from_dlpack(array))[1:]


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_numpy_takes_a_view_back_with_no_copy(array):
    for view in [make(array) for make in CONSTRUCTORS] + [View.from_dlpack(View.from_dlpack(array))]:
        back = np.from_dlpack(view)
        np.testing.assert_array_equal(back, array, strict=True)
        assert back.flags.writeable == array.flags.writeable
        assert back.ctypes.data == array.ctypes.data or not array.size


@pytest.mark.parametrize("stream_ptr", [None, -1, 0, 1, 0x7F0012345678, np.int64(-1)])
def test_a_host_array_ignores_any_stream(stream_ptr):
    for array in [CUBE, Wrapper(CUBE), interface_of(CUBE)]:
        view = View.from_any_interface(obj=array, stream_ptr=stream_ptr)
        assert (view.ptr, view.shape) == (CUBE.ctypes.data, CUBE.shape)
        assert view.exporting_obj is array


def test_bad_arguments():
    with pytest.raises(ValueError, match="stream"):
        View.from_dlpack(CUBE, -2)
    with pytest.raises(TypeError, match="stream_ptr"):
        View.from_dlpack(CUBE, "stream")
    with pytest.raises(BufferError, match="int does not support any data exchange protocol"):
        View.from_any_interface(3)
    with pytest.raises(AttributeError, match="__cuda_array_interface__"):
        View.from_cuda_array_interface(CUBE)
    for keywords in [{"copy": True}, {"dl_device": (2, 0)}, {"max_version": 1}, {"stream": -2}]:
        with pytest.raises(BufferError):
            View.from_dlpack(CUBE).__dlpack__(**keywords)


@pytest.mark.parametrize("make", CONSTRUCTORS)
def test_masks_and_objects_are_refused(make):
    with pytest.raises(BufferError, match="mask"):
        make(np.ma.masked_less(CUBE, 3))
    for dtype in [object, [("a", "i4"), ("b", object)], np.dtypes.StringDType()]:
        with pytest.raises(BufferError, match="not plain data"):
            make(np.empty(2, dtype))


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"mask": CUBE}, BufferError, "mask"),
        ({"typestr": "|O"}, BufferError, "not plain data"),
        ({"typestr": "|V8", "descr": [("a", "|O")]}, BufferError, "not plain data"),
        ({"shape": (-1,)}, ValueError, "non-negative"),
        ({"shape": (2**62, 2**62)}, OverflowError, "more bytes"),
        ({"shape": (1,) * 65}, ValueError, "at most 64"),
        ({"strides": (4,)}, ValueError, "same length"),
        ({"strides": (48, 16, 3)}, ValueError, "divisible"),
        ({"data": (0, False)}, BufferError, "null pointer"),
        ({"data": bytes(95)}, BufferError, "does not fit"),
        ({"shape": None}, TypeError, "shape"),
    ],
)
def test_a_damaged_interface_is_refused(changes, error, cause):
    with pytest.raises(error, match=cause):
        View.from_any_interface(interface_of(CUBE, **changes))


def test_an_interface_may_give_its_data_as_bytes():
    data = bytearray(range(8))
    view = View.from_array_interface(interface_of(np.zeros(3, "u1"), data=data, offset=2))
    assert np.from_dlpack(view).tolist() == [2, 3, 4]
    with pytest.raises(BufferError):
        data.clear()


@pytest.mark.parametrize("dtype", [RECORD, ">i4", "U3", "M8[s]", np.longdouble])
def test_types_that_dlpack_lacks_come_through_the_interface(dtype):
    array = np.zeros(3, dtype)
    both = Wrapper(array)
    both.__array_interface__ = array.__array_interface__
    for source in [array, both, interface_of(array)]:
        view = View.from_any_interface(source)
        assert (view.ptr, view.shape, view.dtype) == (array.ctypes.data, (3,), array.dtype)
        assert view.view(view._layout[1:]).dtype.names == array.dtype.names
        with pytest.raises(BufferError, match="dtype"):
            view.__dlpack__()
    with pytest.raises(BufferError):
        View.from_dlpack(array)


def test_other_refusals_of_dlpack_stand():
    def refuse(**_):
        raise BufferError("it awaits conjugation")

    array = Wrapper(CUBE)
    array.__dlpack__, array.__array_interface__ = refuse, CUBE.__array_interface__
    with pytest.raises(BufferError, match="conjugation"):
        View.from_any_interface(array)


@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [("bfloat16", 4, 16), ("float8_e4m3fn", 10, 8), ("float8_e5m2", 12, 8), ("float4_e2m1fn", 17, 4)],
)
def test_the_types_of_ml_dtypes(name, code, bits):
    array = np.ones(4, getattr(pytest.importorskip("ml_dtypes"), name))
    described = interface_of(array)
    described.dtype = array.dtype
    for view in [make(array) for make in CONSTRUCTORS] + [View.from_any_interface(described)]:
        assert view.dtype == View.from_dlpack(Wrapper(view)).dtype == array.dtype
        capsule = view.__dlpack__(max_version=(1, 1))
        managed = abi.Versioned.from_address(abi.capsule_pointer(capsule, b"dltensor_versioned"))
        assert (managed.tensor.code, managed.tensor.bits, managed.flags) == (code, bits, 4 * (bits < 8))


def test_only_the_dtype_needs_numpy_and_ml_dtypes():
    script = """
        import sys
        from cupria.core.utils import StridedMemoryView
        assert "numpy" not in sys.modules
        sys.modules["ml_dtypes"] = None
        from helpers.dlpack_abi import Producer
        view = StridedMemoryView.from_dlpack(Producer(code=4, bits=16))
        assert "bfloat16" in repr(view)
        view.dtype
    """
    assert "install a recent ml_dtypes" in run_script(script).stderr


@pytest.mark.parametrize("form", [abi.Versioned, abi.Unversioned])
def test_a_deleter_runs_once_after_the_last_view(form):
    producer = abi.Producer(form, byte_offset=4, ndim=1)
    view = View.from_dlpack(producer)
    assert abi.capsule_name(producer.capsule).startswith(b"used_")
    assert (view.shape, view.strides) == ((2,), None)
    array = np.from_dlpack(view.view(dtype="f4"))
    unused = view.__dlpack__()
    del view, unused
    assert (array.tolist(), producer.deletions) == ([1, 2], 0)
    del array
    assert producer.deletions == 1


@pytest.mark.parametrize(
    "flaw", [{"major": 2}, {"device_type": 4}, {"ndim": -1}, {"shape": None}, {"bits": 0}, {"bits": 4}]
)
def test_a_refused_tensor_is_deleted_once(flaw):
    producer = abi.Producer(**flaw)
    with pytest.raises(BufferError):
        View.from_dlpack(producer)
    assert producer.deletions == 1


def test_a_deleter_may_run_while_an_exception_is_raised():
    producer = abi.Producer()
    with pytest.raises(ZeroDivisionError):
        print(View.from_dlpack(producer), 1 / 0)
    assert producer.deletions == 1


def test_producers_from_before_dlpack_1():
    old = Wrapper(CUBE)
    old.__dlpack__ = lambda stream=None: CUBE.__dlpack__()
    assert View.from_dlpack(old).shape == CUBE.shape
    old.__dlpack__ = lambda stream=None: "capsule"
    with pytest.raises(BufferError, match="not an unused DLPack capsule"):
        View.from_dlpack(old)


@pytest.mark.parametrize(("given", "passed"), [(None, 1), (0, 1), (2, 2), (-1, -1), (4096, 4096)])
def test_a_device_array_is_told_the_stream(given, passed):
    producer = abi.Producer(device_type=2, device_id=3, flags=1)
    view = View.from_dlpack(producer, given)
    assert (view.device_id, view.is_device_accessible, view.readonly) == (3, True, True)
    assert producer.streams == [passed]


@pytest.mark.parametrize("given", [None, -1])
def test_an_export_of_a_view_tells_the_array_the_consumers_stream(stream, given):
    producer = abi.Producer(device_type=2, device_id=0)
    View.from_dlpack(producer, given).__dlpack__(stream=int(stream.handle))
    assert producer.streams == ([-1] if given == -1 else [1, int(stream.handle)])


def test_a_producer_may_insist_on_ordering():
    class Insistent(abi.Producer):
        def __dlpack__(self, *, stream=None, max_version=None):
            if stream == -1:
                raise RuntimeError("no such stream")
            return super().__dlpack__(stream=stream)

    assert View.from_dlpack(Insistent(device_type=2), -1).exporting_obj.streams == [None]


def test_the_exchange_api_exports_and_imports():
    api, array = abi.exchange_api(View), CUBE[:, 1].copy().T
    view, before = View.from_dlpack(array), sys.getrefcount(array)
    tensor, managed, stream = abi.Tensor(), ctypes.POINTER(abi.Versioned)(), ctypes.c_void_p(5)
    assert api.borrow(view, tensor) == api.export(view, managed) == api.current_stream(2, 0, stream) == 0
    assert (tensor.data, tensor.shape[:2], tensor.strides[:2], stream.value) == (
        view.ptr,
        [4, 2],
        [1, 4],
        None,
    )
    del view
    assert np.from_dlpack(abi.adopted(api, managed)).tolist() == array.tolist()
    assert sys.getrefcount(array) == before - 1
    with pytest.raises(BufferError, match="dtype"):
        api.export(View.from_any_interface(np.zeros(1, RECORD)), managed)


def test_the_exchange_api_allocates():
    api, managed, errors = abi.exchange_api(View), ctypes.POINTER(abi.Versioned)(), []
    set_error = abi.SetError(lambda _, kind, message: errors.append((kind, message)))
    assert api.allocate(abi.Producer().managed.tensor, managed, None, set_error) == 0
    array = np.from_dlpack(abi.adopted(api, managed))
    array[:] = 2
    assert (array.shape, array.dtype, array.sum()) == ((2, 3), np.float32, 12)
    assert api.allocate(abi.Producer(device_type=4).managed.tensor, managed, None, set_error) == -1
    assert errors == [(b"ValueError", b"cannot allocate memory of DLPack type 4")]


def test_another_librarys_exchange_api_is_used():
    def export(producer, out):
        out[0] = ctypes.pointer(producer.managed)
        return 0

    class Fast(abi.Producer):
        table = abi.ExchangeApi.from_buffer_copy(abi.exchange_api(View))
        table.export, table.borrow = type(table.export)(export), type(table.borrow)()
        __dlpack_c_exchange_api__ = abi.offer(table)

    producer = Fast(flags=1)
    assert View.from_any_interface(producer).readonly
    assert (producer.streams, producer.deletions) == ([], 1)


def test_a_view_of_a_view_stays_within_the_array():
    view = View.from_dlpack(CUBE)
    layout = view._layout
    assert view.view() is view
    row = view.view(layout[1, ::-1, 2])
    assert np.from_dlpack(row).tolist() == CUBE[1, ::-1, 2].tolist()
    assert np.from_dlpack(row.view(layout[0, 1])).tolist() == CUBE[0, 1].tolist()
    assert np.from_dlpack(view.view(layout.repacked(8), "c8")).tolist() == CUBE.view("c8").tolist()
    with pytest.raises(ValueError, match="too small"):
        View.from_dlpack(CUBE[0]).view(layout)
    with pytest.raises(ValueError, match="itemsize"):
        view.view(dtype="f8")
    with pytest.raises(ValueError, match="itemsize"):
        view.view(layout.repacked(8))
    with pytest.raises(BufferError, match="not plain data"):
        view.view(layout.repacked(8), object)


def test_the_decorator():
    @args_viewable_as_strided_memory((1,))
    def shape_of(label, array, stream=None):
        """Documented."""
        return label, array.view(stream).shape, array.obj is CUBE

    assert shape_of("a", CUBE, stream=-1) == ("a", CUBE.shape, True)
    assert (shape_of.__name__, shape_of.__doc__) == ("shape_of", "Documented.")
    with pytest.raises(BufferError, match="protocol"):
        shape_of("a", 3)
    with pytest.raises(IndexError, match="by position"):
        shape_of("a", array=CUBE)


def test_subclasses_and_the_deprecated_constructor():
    class Named(View):
        def __init__(self, obj, stream_ptr):
            super().__init__(obj, stream_ptr)
            self.name = "mine"

    assert type(Named.from_dlpack(CUBE)) is type(Named.from_array_interface(CUBE).view(dtype="i4")) is Named
    assert type(View.from_dlpack(CUBE)) is View
    with pytest.warns(DeprecationWarning, match="from_any_interface"):
        assert (Named(CUBE, -1).name, View(CUBE).shape, View().ptr) == ("mine", CUBE.shape, 0)


@pytest.mark.parametrize("make", CONSTRUCTORS)
def test_a_cycle_through_the_exporter_is_collected(make):
    class Remembering(np.ndarray):
        pass

    array = Remembering(3)
    array.views = [make(array), make(array).view(dtype="i8")]
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is None


def test_memory_stays_flat_over_many_views():
    script = """
        import resource, sys, types, numpy as np
        from cupria.core.utils import StridedMemoryView as View
        array = np.zeros((2,) * 6)
        other = types.SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
        def peak(count):
            for _ in range(count):
                View.from_dlpack(array).__dlpack__()
                np.from_dlpack(View.from_dlpack(other))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, sys.getrefcount(array)
        before, after = peak(1000), peak(20_000)
        print(after[0] - before[0] < 300, after[1] - before[1])
    """
    assert run_script(script).stdout == "True 0\n"


@pytest.mark.parametrize("dtype", ["f4", "f4,i4"])
def test_a_long_chain_of_views_is_freed_without_recursion(dtype):
    script = f"""
        import threading, weakref, numpy as np
        from cupria.core.utils import StridedMemoryView
        def chain():
            view = np.zeros(1, {dtype!r})
            array = weakref.ref(view)
            for _ in range(20_000):
                view = StridedMemoryView.from_any_interface(view, -1)
            del view
            print(array())
        threading.stack_size(1 << 19)
        threading.Thread(target=chain).start()
    """
    assert output_of(script) == "None"


def test_the_exchange_api_has_its_earlier_name_and_refuses_null_pointers():
    assert View.__c_dlpack_exchange_api__ is View.__dlpack_c_exchange_api__
    address = ctypes.cast(abi.exchange_api(View).allocate, ctypes.c_void_p).value
    with pytest.raises(NotImplementedError, match="error callback"):
        ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(address)(None, None, None, None)
