"""`StridedMemoryView` of buffers and device arrays: launches, copies and stream order."""

import ctypes
import gc
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import dlpack_abi as abi
from helpers.support import ONE, STORE, held_back, kernel, pinned, read

from cupria.core import Buffer, LaunchConfig, LegacyPinnedMemoryResource, launch
from cupria.core.utils import StridedMemoryView as View

GATHER = """extern "C" __global__ void k(const int *from, int step, int *to) {
    to[threadIdx.x] = from[step * (int)threadIdx.x];
}"""


def described(buffer, **changes):
    interface = {"version": 3, "shape": (buffer.size // 4,), "typestr": "<i4", "data": (buffer.handle, False)}
    return SimpleNamespace(buffer=buffer, __cuda_array_interface__=interface | changes)


def uploaded(array, device, stream):
    view = View.from_buffer(device.allocate(array.nbytes, stream=stream), array.shape, dtype=array.dtype)
    view.copy_from(View.from_any_interface(array), stream)
    return view


def gathered(view, stream):
    out = pinned(view.size, np.int32)
    launch(stream, LaunchConfig(grid=1, block=view.size), kernel(GATHER), view, view.strides[0], out)
    stream.sync()
    return out.tolist()


def is_waiting(stream):
    marker = stream.record()
    time.sleep(0.02)
    return not marker.is_done


def test_a_view_of_a_buffer(device, stream):
    buffer = device.allocate(24, stream=stream)
    view = View.from_buffer(buffer, (2, 3), dtype=np.int32, is_readonly=True)
    assert (view.ptr, view.shape, view.strides, view.dtype) == (buffer.handle, (2, 3), None, np.int32)
    assert (view.device_id, view.is_device_accessible, view.readonly) == (device.device_id, True, True)
    assert view.exporting_obj is buffer
    assert view.view(dtype="f4").readonly
    assert View.from_buffer(buffer, (3,), (1,), itemsize=8).dtype is None
    assert View.from_dlpack(buffer, stream).shape == (24,)
    host = View.from_buffer(LegacyPinnedMemoryResource().allocate(4), (1,), dtype="i4")
    assert (host.device_id, host.is_device_accessible, host.__dlpack_device__()) == (-1, True, (3, 0))
    assert View.from_dlpack(np.from_dlpack(host)[:]).is_device_accessible


def test_a_view_must_fit_its_buffer(device, stream):
    buffer = device.allocate(24, stream=stream)
    for shape, strides in [((7,), None), ((4,), (2,)), ((2,), (-1,))]:
        with pytest.raises(ValueError, match="too small"):
            View.from_buffer(buffer, shape, strides, dtype="i4")
    with pytest.raises(ValueError, match="itemsize or dtype"):
        View.from_buffer(buffer, (2,))
    with pytest.raises(ValueError, match="does not match"):
        View.from_buffer(buffer, (2,), itemsize=2, dtype="i4")
    part = View.from_buffer(buffer, (1,), dtype="i4")
    assert part.view(part._layout.dense((6,), 4)).size == 6
    assert View.from_buffer(Buffer.from_handle(buffer.handle, 0), (6,), itemsize=4).size == 6
    with pytest.raises(ValueError, match="too small"):
        View.from_buffer(Buffer.from_handle(buffer.handle, 24)[4:4], (6,), itemsize=4)
    buffer.close()
    with pytest.raises(RuntimeError, match="closed"):
        View.from_buffer(buffer, (1,), dtype="i4")


def test_a_view_keeps_the_memory_of_a_closed_buffer(device, stream):
    view = uploaded(np.arange(4, dtype="i4"), device, stream)
    view.exporting_obj.close()
    other = device.allocate(16, stream=stream)
    other.fill(9, stream=stream)
    assert gathered(view.view(view._layout[:]), stream) == [0, 1, 2, 3]


def test_a_free_waits_for_a_launch_with_a_view(device, stream):
    other = device.create_stream()
    view = View.from_buffer(device.allocate(4, stream=stream), (1,), dtype="i4")
    launch(stream, ONE, kernel(STORE), view, 0)
    stream.sync()
    with held_back(other):
        launch(other, ONE, kernel(STORE), view, 1)
        del view
        assert is_waiting(stream)


def test_a_cycle_through_a_closed_buffers_owner_is_collected(device):
    class Owner:
        pass

    owner, array = Owner(), pinned(1, np.int32)
    with Buffer.from_handle(array.ctypes.data, 4, owner=owner) as buffer:
        owner.view = View.from_buffer(buffer, (1,), dtype="i4")
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_the_cuda_array_interface(device, stream):
    buffer = device.allocate(24, stream=stream)
    array = described(buffer, shape=(2, 3), strides=(4, 8), data=(buffer.handle, True), version=2)
    for view in [View.from_cuda_array_interface(array), View.from_any_interface(array, stream.handle)]:
        assert (view.ptr, view.shape, view.strides, view.dtype) == (buffer.handle, (2, 3), (1, 2), np.int32)
        assert (view.device_id, view.readonly, view.__dlpack_device__()) == (0, True, (2, 0))
    records = described(buffer, shape=(3,), typestr="|V8", descr=[("a", "<i4"), ("b", "<f4")])
    assert View.from_any_interface(records).dtype.names == ("a", "b")
    with pytest.raises(BufferError, match="mask"):
        View.from_cuda_array_interface(described(buffer, mask=array))


def test_an_empty_array_may_have_a_null_pointer(device, stream):
    empty = described(device.allocate(0, stream=stream), data=(0, False))
    view = View.from_cuda_array_interface(empty, stream.handle)
    assert (view.ptr, view.shape, view.is_device_accessible) == (0, (0,), True)


@pytest.mark.parametrize("protocol", ["interface", "exchange", "buffer"])
@pytest.mark.parametrize("stream_ptr", ["real", None, -1])
def test_the_consumer_waits_for_the_producer(device, stream, protocol, stream_ptr):
    producer = device.create_stream()
    array = buffer = device.allocate(24, stream=producer)
    if protocol == "interface":
        array = described(buffer, stream=int(producer.handle))
    elif protocol == "exchange":
        array = Exchanging(data=buffer.handle, device_type=2)
        Exchanging.stream = int(producer.handle)
    device.sync()
    with held_back(producer):
        View.from_any_interface(array, int(stream.handle) if stream_ptr == "real" else stream_ptr)
        if stream_ptr == -1:
            stream.sync(), device.default_stream.sync()
        else:
            assert is_waiting(stream if stream_ptr == "real" else device.default_stream)
        assert is_waiting(producer)
    device.sync()


class Exchanging(abi.Producer):
    """A library with the C exchange API, whose current stream is `stream`."""

    stream = None

    def export(self, out):
        out[0] = ctypes.pointer(self.managed)
        return 0

    @staticmethod
    def current_stream(kind, index, out):
        out[0] = Exchanging.stream
        return 0

    table = abi.ExchangeApi(version=(1, 3))
    table.export = type(table.export)(export)
    table.current_stream = type(table.current_stream)(current_stream)
    __dlpack_c_exchange_api__ = abi.offer(table)


@pytest.mark.parametrize("use", ["launch", "copy", "export", "view of the view"])
def test_each_use_of_a_view_waits_for_the_producer(device, stream, use):
    producer = device.create_stream()
    buffer, out = device.allocate(4, stream=producer), pinned(1, np.int32)
    launch(producer, ONE, kernel(STORE), buffer, 1)
    launch(producer, ONE, kernel(GATHER), buffer, 0, out)
    view = View.from_any_interface(described(buffer, stream=int(producer.handle)))
    device.sync()
    with held_back(producer):
        launch(producer, ONE, kernel(STORE), buffer, 2)
        if use == "copy":
            view.copy_to(View.from_dlpack(out), stream, blocking=False)
        elif use == "export":
            view.__dlpack__(stream=int(stream.handle))
            launch(stream, ONE, kernel(GATHER), view.ptr, 0, out)
        else:
            launch(stream, ONE, kernel(GATHER), view if use == "launch" else View.from_dlpack(view), 0, out)
        assert is_waiting(stream)
    stream.sync()
    assert out[0] == 2


def test_a_launch_takes_a_strided_view(device, stream):
    view = uploaded(np.arange(6, dtype="i4"), device, stream)
    assert gathered(view.view(view._layout[::-2]), stream) == [5, 3, 1]
    host = pinned(6, np.int32)
    host[:] = range(6)
    assert gathered(View.from_dlpack(host[1::2]), stream) == [1, 3, 5]
    with pytest.raises(ValueError, match=r"not contiguous.*StridedMemoryView"):
        launch(stream, ONE, kernel(STORE), host[::2], 1)
    with pytest.raises(TypeError, match=r"argument 1 of kernel k.*big-endian"):
        launch(stream, ONE, kernel(STORE), View.from_any_interface(host.view(">i4")), 1)


@pytest.mark.cpu_device
def test_the_cpu_device_reaches_a_reversed_host_array(stream):
    assert gathered(View.from_dlpack(np.arange(6, dtype="i4")[::-2]), stream) == [5, 3, 1]


@pytest.mark.parametrize("dtype", ["i4", "c16", "i2,f8"])
def test_copies_go_there_and_back(device, stream, dtype):
    array = np.arange(6).astype(dtype).reshape(2, 3)
    there, back = uploaded(array, device, stream), np.zeros_like(array)
    other = View.from_buffer(device.allocate(array.nbytes, stream=stream), (2, 3), dtype=dtype)
    there.copy_to(other, stream)
    other.copy_to(View.from_any_interface(back))
    assert back.tolist() == array.tolist()
    columns = np.zeros_like(array.T, order="F")
    View.from_any_interface(columns).copy_from(there.view(there._layout.permuted((1, 0))), stream)
    assert columns.tolist() == array.T.tolist()


def test_a_copy_that_does_not_block_keeps_its_arrays(device, stream):
    view, source = uploaded(np.zeros(4, "i4"), device, stream), pinned(4, np.int32)
    source[:] = 7
    alive = weakref.ref(source)
    with held_back(stream):
        view.copy_from(View.from_dlpack(source), stream, blocking=False)
        del source
        assert alive() is not None
    assert read(view.exporting_obj, stream, np.int32) == [7] * 4
    assert alive() is None


def test_copies_that_are_refused(stream):
    array = np.arange(8, dtype="i4")
    records = np.zeros(4, [("a", "i4")])
    for source, destination, error, cause in [
        (array[:3], array[4:], ValueError, "shape"),
        (array[:4].view("f4"), array[4:], ValueError, "float32 and the destination int32"),
        (records, records.copy().view([("b", "f4")]), ValueError, "holds"),
        (array[:4], np.frombuffer(bytes(16), "i4"), ValueError, "read-only"),
        (array[:4], array[2:6], ValueError, "overlap"),
        (array[:4:2], array[4::2], NotImplementedError, "contiguous"),
        (array[:4].reshape(2, 2).T, array[4:].reshape(2, 2), NotImplementedError, "same order"),
    ]:
        with pytest.raises(error, match=cause):
            View.from_any_interface(source).copy_to(View.from_any_interface(destination), stream)
    assert array.tolist() == list(range(8))


def test_the_exchange_api_allocates_on_a_device(device, stream):
    api, managed = abi.exchange_api(View), ctypes.POINTER(abi.Versioned)()
    assert api.allocate(abi.Producer(device_type=2).managed.tensor, managed, None, abi.SetError(print)) == 0
    view, back = abi.adopted(api, managed), np.zeros((2, 3), "f4")
    view.copy_from(View.from_dlpack(back + 3), stream)
    view.copy_to(View.from_dlpack(back), stream)
    assert (view.device_id, back.sum()) == (0, 18)
