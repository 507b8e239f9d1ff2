"""cupria.Array, against NumPy."""

import copy
import pickle
import random

import ml_dtypes
import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.ordering import busy, delay
from helpers.support import held_back, output_of

import cupria
from cupria.bindings import driver
from cupria.core.utils import StridedMemoryView

RECORD = np.dtype([("a", "i2"), ("b", "f8", 2), ("c", "u1")])
ADD = "template <class T> __global__ void add(T *x, T by) { x[threadIdx.x] += by; }"

pytestmark = pytest.mark.usefixtures("device")


def same(array, expected):
    values = array.numpy()
    return (values.dtype, values.shape, values.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


def noise(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(size).integers(0, 100, size, np.uint8).view(dtype).reshape(shape)


def test_importing_cupria_loads_none_of_it():
    script = """
        import sys, cupria
        print("cupria.core" in sys.modules, cupria.jit is cupria.core.jit, "numpy" in sys.modules)
    """
    assert output_of(script) == "False True False"


@pytest.mark.parametrize("dtype", ["u1", "f2", "i4", "f8", "c16", ml_dtypes.bfloat16, RECORD])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 4)])
def test_values_come_back_as_they_went(dtype, shape):
    host = noise(shape, dtype)
    array = cupria.asarray(host)
    facts = ["shape", "dtype", "size", "nbytes", "ndim", "itemsize"]
    assert [getattr(array, name) for name in facts] == [getattr(host, name) for name in facts]
    assert all(
        same(other, host)
        for other in [array, array.copy(), copy.deepcopy(array), pickle.loads(pickle.dumps(array))]
    )
    assert same(cupria.zeros(shape, dtype), np.zeros(shape, dtype))
    assert same(cupria.zeros_like(array), np.zeros_like(host))
    assert (cupria.empty_like(host, "i1").dtype, cupria.empty(shape).shape) == (np.int8, shape)


def test_what_asarray_takes(device, stream):
    array, matrix = cupria.asarray([1, 2]), noise((3, 4), "i4")
    assert cupria.asarray(array) is array is cupria.asarray(array, np.int64)
    assert same(cupria.asarray(array, "float32"), np.array([1, 2], "f4"))
    assert same(cupria.asarray(matrix.T[::-1]), matrix.T[::-1])
    assert same(cupria.asarray(matrix.astype(">i4")), matrix)
    assert same(cupria.asarray(2.5), np.array(2.5))
    buffer = device.allocate(8, stream=stream)
    cupria.asarray(buffer, np.float32)[:] = 3
    assert buffer.copy_to(np.zeros(2, "f4"), stream=stream).tolist() == [3, 3]
    cupria.asarray(StridedMemoryView.from_any_interface(array))[0] = 9
    assert array.numpy().tolist() == [9, 2]


def random_key(generator, shape):
    def part(extent):
        if extent and generator.random() < 0.3:
            return generator.randrange(-extent, extent)
        ends = [generator.choice([None, None, generator.randint(-extent - 1, extent + 1)]) for _ in range(2)]
        return slice(*ends, generator.choice([None, 1, 2, -1, -3]))

    key = [part(extent) for extent in shape]
    start = generator.randint(0, len(key))
    key[start : generator.randint(start, len(key))] = [...]
    if generator.random() < 0.3:
        key.insert(generator.randint(0, len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "c16", RECORD])
def test_indexing_and_assignment_agree_with_numpy(dtype):
    generator, host = random.Random(1), noise((4, 4, 5), dtype)
    array = cupria.asarray(host)
    for _ in range(60):
        key = random_key(generator, host.shape)
        assert same(array[key], host[key]), key
        assert same(array[key].reshape(-1), host[key].reshape(-1)), key
        shape = host[key].shape
        kind = generator.randrange(4)
        if kind == 0 and shape:
            array[key], host[key] = array[key][::-1], host[key][::-1].copy()
        else:
            value = noise([shape, (), shape[1:], shape[-1:]][kind], dtype)
            array[key], host[key] = cupria.asarray(value) if kind == 2 else value, value
        assert same(array, host), key


def test_views_share_the_memory():
    array = cupria.zeros((2, 4), "u1")
    array.reshape(8).view("u4")[1] = 0x04030201
    array.view(np.int8)[0, :] = [-1, 2.9, True, 0]
    assert array.numpy().tolist() == [[255, 2, 1, 0], [1, 2, 3, 4]]
    assert [row.shape for row in array] == [(4,)] * len(array)
    assert (array[1, 2] == 3, int(array[1, 3]), float(array[0, 1]), bool(array[0, 3])) == (
        True,
        4,
        2.0,
        False,
    )
    assert (array[:, ::-2].strides, array[:0].view("u2").shape) == ((4, -2), (0, 2))


def test_an_element_is_a_copy_as_in_numpy():
    x = cupria.asarray([0, 1, 2], "i4")
    x[0], x[1] = x[1], x[0]
    assert ([int(value) for value in reversed(x)], x[x[0]].item(), f"{x[2]:03}", 2 in x) == (
        [2, 0, 1],
        0,
        "002",
        True,
    )
    with pytest.raises(TypeError, match="read-only"):
        cupria.jit(ADD)(x[0], 1, grid=1, block=1)
    cupria.jit(ADD)(x[0, ...], 1, grid=1, block=1)
    assert x.reshape(1, 3).T.numpy().tolist() == [[2], [0], [2]]


def test_its_repr_shows_the_values():
    assert repr(cupria.asarray([1.5, 2], "f4")) == "Array([1.5, 2. ], shape=(2,), dtype=float32)"
    host = np.arange(6000).reshape(20, 3, 100)
    assert np.array2string(host, separator=", ", prefix="Array(") in repr(cupria.asarray(host))


@pytest.mark.parametrize(
    ("work", "error", "text"),
    [
        (lambda x: x[2], IndexError, "out of bounds for axis 0"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[..., ...], IndexError, "one ellipsis"),
        (lambda x: x[[0, 1]], IndexError, "not list"),
        (lambda x: x[True], IndexError, "not bool"),
        (lambda x: x.reshape(4), ValueError, "number of elements"),
        (lambda x: x.view("f8"), ValueError, "whole items"),
        (lambda x: x.__setitem__(0, [1, 2]), ValueError, r"broadcast the shape \[2\] to \[3\]"),
        (lambda x: x.view("i4").__setitem__(0, np.int64(2**40)), OverflowError, "out of bounds"),
        (lambda x: np.asarray(x).fill(1), ValueError, "read-only"),
        (lambda x: bool(x), ValueError, "one element"),
        (lambda x: cupria.jit(ADD)(x[:, 0], 1, elements=1), ValueError, "argument 1 .*not contiguous"),
        (lambda x: cupria.asarray([object()]), TypeError, "numbers"),
        (lambda x: cupria.asarray(np.ma.masked_array([1], [True])), TypeError, "mask"),
        (lambda x: cupria.empty(-1), ValueError, "non-negative"),
        (lambda x: cupria.empty((1.5, 2)), TypeError, "shape"),
        (lambda x: cupria.empty(range(2**40)), ValueError, "shape"),
        (lambda x: cupria.empty(1, "nonsense"), TypeError, "dtype"),
        (lambda x: cupria.empty(2**50, "u1"), MemoryError, "allocate"),
        (lambda x: cupria.Array(), TypeError, "asarray"),
    ],
)
def test_bad_input_is_refused(work, error, text):
    with pytest.raises(error, match=text):
        work(cupria.zeros((2, 3), "f4"))


def test_its_own_work_is_ordered_with_kernels_on_any_stream(device, stream):
    add, other = cupria.jit(ADD), device.create_stream()
    x = cupria.zeros(2, "i4")
    add(x, 0, grid=1, block=1, stream=other)
    x[::-1].copy().numpy()
    with held_back(stream):
        with stream:
            x[:] = 5
            y = x.copy()
        add(x, 1, grid=1, block=2, stream=other)
        add(y, 2, grid=1, block=1, stream=other)
        z = x[::-1].copy()
    assert [array.numpy().tolist() for array in (x, y, z)] == [[6, 6], [7, 5], [6, 6]]


def test_a_builder_captures_its_work(device, stream):
    x = cupria.zeros(4, "f8")
    with device.create_graph_builder() as builder:
        scratch = cupria.zeros_like(x)
        scratch[::2] = 0.1
        cupria.jit(ADD)(x, 1, grid=1, block=2)
        scratch[1::2] = x[:2]
        x[2:] = scratch[:2]
        assert repr(x).startswith("Array(..., ")
    del scratch
    graph = builder.complete()
    assert not x.numpy().any()
    graph.launch(stream)
    graph.launch(stream)
    assert x.numpy().tolist() == [2, 2, 0.1, 2]
    x[:] = 5
    graph.launch(stream)
    assert x.numpy().tolist() == [6, 6, 0.1, 6]


def graph_that_adds_one(device, x):
    with device.create_graph_builder() as builder:
        cupria.jit(ADD)(x, 1, grid=1, block=1)
    return builder.complete()


def test_an_array_of_a_graph_waits_for_its_launches_and_no_other_work(device, stream):
    x, other = cupria.zeros(1, "int32"), device.create_stream()
    graph = graph_that_adds_one(device, x)
    with busy(other):
        for value in 5, 7:
            x[:] = value
            graph.launch(stream)
            assert x.numpy()[0] == value + 1


def test_an_array_waits_for_a_graph_that_is_launched_through_its_handle(device, stream):
    x = cupria.zeros(1, "int32")
    graph = graph_that_adds_one(device, x)
    device.sync()
    delay(stream)
    ok(driver.cuGraphLaunch(graph.handle, stream.handle))
    assert x.numpy()[0] == 1


def test_an_array_over_a_variable_is_ordered_with_the_kernels_that_use_it(stream):
    double = cupria.jit("__device__ int value; __global__ void twice() { value *= 2; }")
    value = cupria.asarray(double.object_code.get_variable("value"), "int32")
    for start in 3, 4:
        value[:] = start
        delay(stream)
        double(grid=1, block=1, stream=stream)
        assert value.numpy()[0] == 2 * start


def test_both_protocols_describe_it():
    class Interface:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    host = noise((3, 4), "i2")
    array = cupria.asarray(host)[::-1, 1:]
    exporter = type(
        "Exporter", (), {"__dlpack__": array.__dlpack__, "__dlpack_device__": array.__dlpack_device__}
    )
    assert all(same(cupria.asarray(other), host[::-1, 1:]) for other in [Interface(array), exporter()])
    assert array.__cuda_array_interface__["strides"] == (-8, 2)
