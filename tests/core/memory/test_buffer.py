import array
import ctypes
import gc
import pickle
import time
import weakref

import numpy as np
import pytest
from helpers.support import read

from cupria.bindings import driver
from cupria.core import (
    Buffer,
    CUDAOutOfMemoryError,
    CUDAWarning,
    DeviceMemoryResource,
    LegacyPinnedMemoryResource,
    MemoryResource,
    host_launch,
)
from cupria.core.utils import CopyOptions


class Counting(MemoryResource):
    is_device_accessible, is_host_accessible, device_id = True, False, 0

    def __init__(self, inner):
        self.inner, self.live, self.freed_on = inner, {}, []

    def allocate(self, size, *, stream):
        backing = self.inner.allocate(size, stream=stream)
        self.live[backing.handle] = backing
        return Buffer.from_handle(backing.handle, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        self.live.pop(ptr).close(stream)
        self.freed_on.append(stream)


def describe(buffer):
    return (
        buffer.device_id,
        buffer.is_device_accessible,
        buffer.is_host_accessible,
        buffer.__dlpack_device__(),
    )


def test_buffers_know_where_they_are(device, stream):
    on_device, pinned = device.allocate(64, stream=stream), LegacyPinnedMemoryResource().allocate(64)
    assert type(on_device.memory_resource) is DeviceMemoryResource
    assert isinstance(on_device.memory_resource.handle, driver.CUmemoryPool)
    for buffer, expected in [(on_device, (0, True, False, (2, 0))), (pinned, (-1, True, True, (3, 0)))]:
        view = Buffer.from_handle(buffer.handle, 64)
        assert (describe(buffer), describe(view)) == (expected, (0, *expected[1:]))
        assert (view, hash(view), view.is_managed) == (buffer, hash(buffer), False)
    array = np.zeros(4)
    assert describe(Buffer.from_handle(array.ctypes.data, 32, owner=array)) == (-1, False, True, (1, 0))


@pytest.mark.parametrize(
    ("value", "expected"), [(7, [7] * 4), (b"\1\2", [1, 2, 1, 2]), (np.float32(1), [0, 0, 128, 63])]
)
def test_fill_and_copy(device, stream, value, expected):
    first, last = device.allocate(8, stream=stream), DeviceMemoryResource(0).allocate(8, stream=stream)
    first.fill(value, stream=stream)
    last.copy_from(first.copy_to(stream=stream), stream=stream)
    assert read(last, stream) == expected * 2


def test_empty_buffers(device, stream):
    empty = device.allocate(0, stream=stream)
    empty.fill(0, stream=stream)
    assert (empty.handle, read(empty, stream)) == (0, [])


def test_bad_input_changes_nothing(device, stream):
    buffer = device.allocate(6, stream=stream)
    buffer.fill(9, stream=stream)
    for error, message, call in [
        (OverflowError, "256", lambda: buffer.fill(256, stream=stream)),
        (ValueError, "1, 2 or 4", lambda: buffer.fill(b"abc", stream=stream)),
        (ValueError, "divisible by 4", lambda: buffer.fill(b"abcd", stream=stream)),
        (TypeError, "float", lambda: buffer.fill(1.0, stream=stream)),
        (TypeError, "default_stream", lambda: buffer.fill(0, stream=None)),
        (ValueError, "mismatch", lambda: buffer.copy_from(device.allocate(8, stream=stream), stream=stream)),
        (
            ValueError,
            "no memory resource",
            lambda: Buffer.from_handle(buffer.handle, 6).copy_to(stream=stream),
        ),
        (ValueError, "both", lambda: Buffer.from_handle(8, 8, device.memory_resource, owner=1)),
        (ValueError, "end of memory", lambda: Buffer.from_handle(2**64 - 1, 8)),
        (OverflowError, "size.*-1", lambda: device.allocate(-1, stream=stream)),
        (TypeError, "needs a stream", lambda: device.memory_resource.allocate(1, stream=None)),
        (TypeError, "subclasses", lambda: MemoryResource().allocate(1, stream=stream)),
        (BufferError, "copy", lambda: buffer.__dlpack__(copy=True)),
        (BufferError, "max_version", lambda: buffer.__dlpack__(max_version=1)),
        (RuntimeError, "IPC", lambda: pickle.dumps(buffer)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert read(buffer, stream) == [9] * 6


def test_running_out_of_memory(device, stream):
    with pytest.raises(CUDAOutOfMemoryError, match=rf"^CUDA_ERROR_OUT_OF_MEMORY.* {2**50} bytes") as caught:
        device.allocate(2**50, stream=stream)
    assert pickle.loads(pickle.dumps(caught.value)).code is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def test_an_export_keeps_the_memory_after_close(device):
    class Noting(LegacyPinnedMemoryResource):
        def deallocate(self, ptr, size, *, stream=None):
            freed.append(size)
            super().deallocate(ptr, size, stream=stream)

    freed = []
    with Noting().allocate(4) as buffer:
        array, unused = np.from_dlpack(buffer), buffer.__dlpack__()
    array[:] = 5
    assert (buffer.is_closed, array.tolist(), freed) == (True, [5] * 4, [])
    del array
    assert freed == []
    del unused
    assert freed == [4]


def test_a_resource_written_in_python(device, stream):
    default, other = device.memory_resource, device.create_stream()
    device.memory_resource = counting = Counting(default)
    try:
        first, second = device.allocate(8, stream=stream), device.allocate(8, stream=stream)
    finally:
        device.memory_resource = default
    assert (first.memory_resource, len(counting.live), describe(first)) == (
        counting,
        2,
        (0, True, False, (2, 0)),
    )
    del first
    second.close(other)
    assert (counting.live, counting.freed_on) == ({}, [stream, other])


def test_a_failed_free_is_a_warning_and_keeps_the_exception_in_flight(device, stream):
    def doomed():
        buffer = counting.allocate(8, stream=stream)
        counting.live.clear()
        return buffer

    counting = Counting(device.memory_resource)
    with (
        pytest.warns(CUDAWarning, match="could not release a buffer: KeyError"),
        pytest.raises(ZeroDivisionError),
    ):
        [doomed(), 1 / 0]


def test_an_owner_lives_as_long_as_its_buffer_even_in_a_cycle():
    class Owner:
        pass

    owner = Owner()
    owner.buffer = buffer = Buffer.from_handle(4096, 8, owner=owner)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert buffer.owner is alive() is not None
    del buffer
    gc.collect()
    assert alive() is None


def test_a_copy_with_ordinary_memory_waits_for_the_legacy_stream(device):
    blocking, array = device.create_stream(options={"nonblocking": False}), np.zeros(4, np.uint8)
    buffer, host = device.allocate(4, stream=blocking), Buffer.from_handle(array.ctypes.data, 4, owner=array)
    blocking.sync()
    for value, copy in [(1, buffer.copy_to), (2, buffer.copy_from)]:
        host_launch(device.default_stream, lambda: time.sleep(0.05))
        buffer.fill(value, stream=device.default_stream)
        copy(host, stream=blocking)
        assert array.tolist() == read(buffer, blocking) == [1] * 4


def test_a_slice_shares_its_parent_and_keeps_it_alive(device, stream):
    pool = DeviceMemoryResource(device, {"max_size": 1 << 20})
    whole = pool.allocate(8, stream=stream)
    whole.fill(1, stream=stream)
    part = whole[2:-2]
    part[1:][:2].fill(2, stream=stream)
    assert (part.handle - whole.handle, part.size, part.memory_resource, whole[8:].size) == (2, 4, pool, 0)
    assert read(whole, stream) == [1, 1, 1, 2, 2, 1, 1, 1]
    for key, error in [
        (slice(0, 9), IndexError),
        (slice(-9, None), IndexError),
        (slice(4, 2), IndexError),
        (slice(0, 8, 2), ValueError),
        (slice(0.5, 2), TypeError),
        (3, TypeError),
    ]:
        with pytest.raises(error):
            whole[key]
    for options in [None, CopyOptions()]:
        with pytest.raises(ValueError, match="overlap"):
            whole[:4].copy_from(whole[3:7], stream=stream, options=options)
    with pytest.raises(ValueError, match="multiple of 4"):
        whole[1:5].fill(b"abcd", stream=stream)
    whole.close()
    assert (read(part, stream), pool.attributes.used_mem_current) == ([1, 2, 2, 1], 8)
    part.close()
    assert pool.attributes.used_mem_current == 0


NUMBERS = np.arange(24, dtype=np.int16)


@pytest.mark.parametrize(
    "make",
    [
        lambda: NUMBERS.copy(),
        lambda: np.repeat(NUMBERS, 2)[::2],
        lambda: np.asfortranarray(NUMBERS.reshape(4, 6)),
        lambda: NUMBERS[::-1].copy()[::-1],
        lambda: NUMBERS.copy().view("datetime64[s]"),
        lambda: NUMBERS.copy().view([("a", "i2"), ("Other", "f2")]),
        lambda: np.pad(NUMBERS.reshape(2, 3, 4), 1)[1:-1, 1:-1, 1:-1],
        lambda: memoryview(np.repeat(NUMBERS, 2))[::2],
        lambda: np.rec.fromarrays([NUMBERS, NUMBERS], "i1,i2")["f1"],
        lambda: memoryview(np.rec.fromarrays([NUMBERS, NUMBERS], "i1,i2")["f1"]),
        lambda: bytearray(NUMBERS),
        lambda: array.array("h", NUMBERS),
        lambda: (ctypes.c_int16 * 24)(*NUMBERS),
    ],
)
def test_copies_with_any_host_array(device, stream, make):
    host, buffer = make(), device.allocate(NUMBERS.nbytes, stream=stream)
    buffer.copy_from(host, stream=stream)
    assert read(buffer, stream, np.int16) == NUMBERS.tolist()
    buffer.copy_from(NUMBERS[::-1].tobytes(), stream=stream)
    assert buffer.copy_to(host, stream=stream) is host
    assert np.asarray(host).tobytes() == NUMBERS[::-1].tobytes()


def test_a_refused_host_copy_changes_nothing(device, stream):
    buffer, short = device.allocate(8, stream=stream), np.ones(7, np.uint8)
    buffer.fill(5, stream=stream)
    for copy, host, error, text in [
        (buffer.copy_to, short, ValueError, "mismatch"),
        (buffer.copy_from, short, ValueError, "mismatch"),
        (buffer.copy_to, bytes(8), ValueError, "read-only"),
        (buffer.copy_to, np.array([None]), (TypeError, BufferError), "object"),
        (buffer.copy_from, np.array([None]), (TypeError, BufferError), "object"),
        (buffer.copy_from, np.ma.array([1.0], mask=[True]), (TypeError, BufferError), "mask"),
        (buffer.copy_to, np.array(["a"], "T"), BufferError, "plain data"),
        (buffer.copy_to, (ctypes.py_object * 1)(), BufferError, "object"),
        (buffer.copy_to, np.lib.stride_tricks.as_strided(short, [8], [0]), ValueError, "broadcast"),
        (buffer.copy_from, [0] * 8, TypeError, "list"),
    ]:
        with pytest.raises(error, match=text):
            copy(host, stream=stream)
    assert (read(buffer, stream), short.tolist()) == ([5] * 8, [1] * 7)
