import ctypes
import enum
import pickle
import struct
import weakref

import numpy as np
import pytest
from helpers.support import ONE, STORE, compiled, held_back, kernel, pinned, read

from cupria import testing
from cupria.bindings import driver
from cupria.core import ObjectCode, launch

PRELUDE = """#include <cuda_fp16.h>
struct Pair { int first; float second; };
struct Big { char bytes[2000]; };
struct alignas(64) Aligned { int values[16]; };
"""
PAIR = np.dtype([("first", "i4"), ("second", "f4")])


class Pair(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_float))


class Colour(enum.IntEnum):
    RED = 3


def echo(c_type):
    return (
        PRELUDE
        + f"""typedef {c_type} T;
        extern "C" __global__ void k(char pad, T value, void *out) {{ *(T *)out = value; }}"""
    )


def received(stream, function, value):
    out = pinned(function.arguments_info[1].size, np.uint8)
    launch(stream, ONE, function, 0, value, out)
    stream.sync()
    return out.tobytes()


class Interface:
    def __init__(self, address, **entries):
        defaults = {"version": 3, "shape": (1,), "typestr": "<i4", "data": (address, False), "stream": None}
        self.__cuda_array_interface__ = defaults | entries


class Exporter:
    """Offers DLPack alone, and only in its unversioned form."""

    def __init__(self, buffer):
        self.__dlpack_device__, self.buffer = buffer.__dlpack_device__, buffer

    def __dlpack__(self, stream=None):
        return self.buffer.__dlpack__(stream=stream)


@pytest.mark.parametrize(
    ("c_type", "layout", "expected", "values"),
    [
        (
            "float",
            "f",
            [2],
            [2.0, 2, np.float64(2), np.float16(2), np.int8(2), ctypes.c_double(2), ctypes.c_int(2)],
        ),
        ("double", "d", [2], [2.0, 2, np.float32(2), np.uint64(2), ctypes.c_float(2)]),
        ("double", "d", [2.0**200], [2**200]),
        (
            "int",
            "i",
            [-1],
            [-1, np.int64(-1), np.int8(-1), np.uint32(2**32 - 1), ctypes.c_long(-1)],
        ),
        ("short", "h", [3], [Colour.RED, np.uint8(3)]),
        ("bool", "?", [True], [True, np.True_, ctypes.c_bool(True), 1]),
        ("size_t", "Q", [2**64 - 1], [2**64 - 1, np.int64(-1), np.uint64(2**64 - 1)]),
        ("void *", "Q", [4096], [4096, ctypes.c_void_p(4096), driver.CUdeviceptr(4096), np.intp(4096)]),
        ("void *", "Q", [0], [None, ctypes.POINTER(ctypes.c_int)(), Interface(0, shape=(0,))]),
        ("__half", "e", [1.5], [np.float16(1.5), struct.pack("e", 1.5)]),
        ("float2", "ff", [1, 2], [np.complex64(1 + 2j), (ctypes.c_float * 2)(1, 2)]),
        ("double2", "dd", [1, 2], [1 + 2j, np.complex128(1 + 2j)]),
        ("Pair", "if", [1, 2.5], [Pair(1, 2.5), np.array((1, 2.5), PAIR), np.array([(1, 2.5)], PAIR)[0]]),
        ("Big", "2000s", [b"xy" * 1000], [b"xy" * 1000, bytearray(b"xy" * 1000)]),
        ("Aligned", "16i", range(16), [(ctypes.c_int * 16)(*range(16))]),
    ],
)
def test_values_arrive_as_the_parameters_type(stream, c_type, layout, expected, values):
    for value in values:
        assert received(stream, kernel(echo(c_type)), value) == struct.pack(layout, *expected), value


@pytest.mark.parametrize(
    ("c_type", "error", "values"),
    [
        ("int", OverflowError, [2**32 + 1, -(2**31) - 1, np.int64(2**40), 2**200]),
        ("char", OverflowError, [256, -129]),
        ("float", OverflowError, [1e300, 2**200]),
        ("int", TypeError, [2.0, np.float32(2), None, "2", b"abcd", 1j, object(), [1]]),
        ("double", TypeError, [None, 1j, ctypes.c_void_p(8)]),
        ("float2", TypeError, [2.0, 2, np.float32(2), b"short"]),
        ("void *", TypeError, [1.0, Pair(), np.ma.zeros(2), np.zeros(2, object), np.zeros(2, ">f4")]),
        ("void *", TypeError, [Interface(8, mask=1), Interface(8, typestr="|O8")]),
        (
            "void *",
            ValueError,
            [np.zeros(4)[::2], np.zeros((2, 3)).T, Interface(8, shape=(2,), strides=(8,))],
        ),
    ],
)
def test_mistakes_name_the_kernel_and_the_position(stream, c_type, error, values):
    for value in values:
        with pytest.raises(error, match="argument 2 of kernel k: "):
            launch(stream, ONE, kernel(echo(c_type)), 0, value, None)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_count_is_checked(stream, count):
    with pytest.raises(TypeError, match=f"kernel k takes 2 arguments, but got {count}"):
        launch(stream, ONE, kernel(STORE), *[0] * count)


def test_the_first_three_are_checked(stream):
    for arguments in [(None, ONE, kernel(STORE)), (stream, 1, kernel(STORE)), (stream, ONE, "k"), (stream,)]:
        with pytest.raises(TypeError):
            launch(*arguments)


def test_many_arguments(stream):
    names = [f"a{index}" for index in range(200)]
    source = f"""extern "C" __global__ void k(int *out, int {", int ".join(names)}) {{
        *out = {"+".join(names)}; }}"""
    out = pinned(1, np.int32)
    launch(stream, ONE, kernel(source), out, *range(200))
    stream.sync()
    assert out[0] == sum(range(200))


def test_signatures_survive_pickling_and_come_from_ptx(stream):
    from_ptx = ObjectCode.from_ptx(
        b".version 7.0\r\n.target sm_70\r\n.address_size 64\r\n.entry k(.param .u32 n) { ret; }"
    )
    with pytest.raises(TypeError, match="expected an integer"):
        launch(stream, ONE, from_ptx.get_kernel("k"), 1.0)
    restored = pickle.loads(pickle.dumps(compiled(echo("float")))).get_kernel("k")
    assert received(stream, restored, 2) == struct.pack("f", 2)


@pytest.mark.gpu
def test_a_bare_cubin_is_checked_by_size(stream):
    bare = ObjectCode.from_cubin(compiled(echo("float")).code).get_kernel("k")
    assert received(stream, bare, 2.0) == struct.pack("f", 2)
    with pytest.raises(OverflowError, match="does not fit in a value of 4 bytes"):
        launch(stream, ONE, bare, 0, 2**32, None)


def test_ordinary_host_memory_is_refused_where_the_device_cannot_reach_it(device, stream):
    array = np.zeros(1, np.int32)
    if device.properties.pageable_memory_access or testing.backend() == "cpu":
        launch(stream, ONE, kernel(STORE), array, 1)
        stream.sync()
        assert array[0] == 1
    else:
        with pytest.raises(ValueError, match=r"argument 1 of kernel k: .*ordinary host memory"):
            launch(stream, ONE, kernel(STORE), array, 1)


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_a_launch_comes_after_the_producers_stream(device, stream, protocol):
    increment = kernel('extern "C" __global__ void k(void *x) { ++*(int *)x; }')
    producer = device.create_stream()
    buffer = device.allocate(4, stream=producer)
    array = (
        Interface(buffer.handle, stream=int(producer.handle)) if protocol == "interface" else Exporter(buffer)
    )
    buffer.fill(0, stream=producer)
    launch(producer, ONE, increment, buffer)
    with held_back(producer):
        buffer.fill(np.int32(41), stream=producer)
        launch(stream, ONE, increment, array)
        assert not stream.record().is_done
    assert read(buffer, stream, np.int32) == [42]


def test_an_address_serves_for_a_struct_that_wraps_a_pointer(device, stream):
    source = 'struct Wrapper { int *p; }; extern "C" __global__ void k(Wrapper w) { ++*w.p; }'
    buffer = device.allocate(4, stream=stream)
    buffer.fill(0, stream=stream)
    for address in (buffer, buffer.handle):
        launch(stream, ONE, kernel(source), address)
    assert read(buffer, stream, np.int32) == [2]


def test_a_temporary_array_lives_until_its_launch_is_over(stream):
    def temporary():
        view = array[:]
        watched.append(weakref.ref(view))
        return view

    array, watched = pinned(1, np.int32), []
    launch(stream, ONE, kernel(STORE), array, 0)
    with held_back(stream):
        launch(stream, ONE, kernel(STORE), temporary(), 1)
        assert watched[0]() is not None
    stream.sync()
    assert (watched[0](), array[0]) == (None, 1)


def test_an_array_with_elements_but_no_memory_is_refused(stream):
    class Lazy:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (1,), "typestr": "<i4", "data": (0, False), "version": 3}

    with pytest.raises(ValueError, match="has elements, but a null pointer"):
        launch(stream, ONE, kernel(STORE), Lazy(), 1)
