"""The handle classes of cupria.bindings, against upstream's."""

import copy
import ctypes
import gc
import inspect
import operator
import pickle
import sys

import numpy as np
import pytest
from cuda.bindings import driver as their_driver
from cuda.bindings import nvrtc as their_nvrtc

from cupria.bindings import driver, nvrtc
from cupria.bindings.driver import CUdevice, CUdeviceptr, CUevent, CUstream

HANDLES = [
    (ours, name, theirs)
    for ours, upstream in [(driver, their_driver), (nvrtc, their_nvrtc)]
    for name, theirs in vars(upstream).items()
    if isinstance(theirs, type) and hasattr(theirs, "getPtr") and hasattr(theirs, "__int__")
]


@pytest.fixture(params=HANDLES, ids=lambda case: case[1])
def classes(request):
    module, name, theirs = request.param
    return getattr(module, name), theirs


def outcome(make):
    try:
        handle = make()
    except (TypeError, OverflowError) as error:
        return type(error)
    return repr(handle), int(handle), bool(handle)


def test_values_match_upstream(classes):
    ours, theirs = classes
    values = [0, 1, True, np.uint8(7), 2**31 - 1, 2**32, 2**64 - 1, 2**64, None, "1", ctypes.c_void_p(1)]
    if ours is not driver.EGLint:  # signed in C, unsigned upstream
        values += [-1, -(2**31), -(2**31) - 1, 2**31, 2**32 - 1]
    for value in [*values, theirs(9)]:
        assert outcome(lambda v=value: ours(v)) == outcome(lambda v=value: theirs(v)), value
    assert outcome(ours) == outcome(theirs)
    assert outcome(lambda: ours(init_value=ours(3), _ptr=0)) == outcome(lambda: theirs(3))


@pytest.mark.parametrize("init_value", [0, 5])
def test_views_touch_the_bytes_that_upstream_touches(classes, init_value):
    def observe(cls):
        memory = (ctypes.c_uint8 * 16)(*range(1, 17))
        handle = cls(init_value, ctypes.addressof(memory))
        assert handle.getPtr() == ctypes.addressof(memory)
        before = int(handle)
        memory[0] = 99
        return before, int(handle), bytes(memory)

    assert observe(classes[0]) == observe(classes[1])


def test_storage_is_stable_and_writable(classes):
    handle = classes[0](1)
    address = handle.getPtr()
    ctypes.c_uint32.from_address(address).value = 77
    assert (int(handle), operator.index(handle), handle.getPtr()) == (77, 77, address)


def test_handles_compare_by_class_and_value(classes):
    cls = classes[0]
    assert cls(4) == cls(4)
    assert cls(4) != cls(5)
    assert cls(4) != 4
    assert cls(4) != (CUevent if cls is CUstream else CUstream)(4)
    with pytest.raises(TypeError):
        operator.lt(cls(4), cls(5))


@pytest.mark.parametrize(
    "handle", [CUstream(0), CUstream(2**64 - 1), CUdeviceptr(2**61), CUdevice(-1)], ids=repr
)
def test_hash_is_that_of_the_value(handle):
    assert hash(handle) == hash(int(handle))


def test_subclasses_keep_their_attributes_and_equal_their_base():
    class Named(CUstream):
        def __init__(self, init_value):
            super().__init__(init_value)
            self.cycle = self

    stream = Named(init_value=3)
    assert (type(stream), stream.cycle, repr(stream)) == (Named, CUstream(3), "<CUstream 0x3>")
    assert CUstream(3) == stream
    del stream
    gc.collect()
    assert not any(type(survivor) is Named for survivor in gc.get_objects())


def test_one_class_cannot_be_two_handles():
    with pytest.raises(TypeError):
        type("Both", (CUstream, CUdevice), {})


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (("1",), {}, TypeError, "init_value: expected an integer, got str"),
        ((np.float32("nan"),), {}, ValueError, "init_value: .*NaN"),
        ((0, "x"), {}, TypeError, "_ptr: expected an integer, got str"),
        ((-1,), {}, OverflowError, "init_value is out of range"),
        ((0, -1), {}, OverflowError, "_ptr is out of range"),
        ((1, 0, 0), {}, TypeError, "at most 2 arguments"),
        ((1,), {"init_value": 1}, TypeError, "multiple values for argument 'init_value'"),
        ((), {"value": 1}, TypeError, "unexpected keyword argument 'value'"),
    ],
)
def test_bad_arguments_are_named(arguments, keywords, error, message):
    for cls in CUstream, type("Subclass", (CUstream,), {}):
        with pytest.raises(error, match=message):
            cls(*arguments, **keywords)


def test_handles_do_not_leave_the_process():
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        with pytest.raises(TypeError):
            pickle.dumps(CUstream(1), protocol)
    with pytest.raises(TypeError):
        copy.copy(CUstream(1))
    assert pickle.loads(pickle.dumps(CUstream)) is CUstream


def test_no_reference_leaks():
    value = 2**40
    gc.collect()  # With no GIL, a collection adds up the counts that threads keep for a class.
    before = sys.getrefcount(CUstream), sys.getrefcount(value)
    for _ in range(100):
        assert CUstream(value) == CUstream(init_value=value) == CUstream.__new__(CUstream, value)
    gc.collect()
    after = sys.getrefcount(CUstream), sys.getrefcount(value)
    assert after == before


def test_signature():
    assert str(inspect.signature(CUstream)) == "(init_value=0, _ptr=0)"
