"""DLPack's C structures through ctypes, to play another library's part."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

Deleter = ctypes.CFUNCTYPE(None, c_void_p)
SetError = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Unversioned(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("previous", c_void_p),
        (
            "allocate",
            ctypes.CFUNCTYPE(c_int, POINTER(Tensor), POINTER(POINTER(Versioned)), c_void_p, SetError),
        ),
        ("export", ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(POINTER(Versioned)))),
        ("adopt", ctypes.PYFUNCTYPE(c_int, POINTER(Versioned), POINTER(ctypes.py_object))),
        ("borrow", ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(Tensor))),
        ("current_stream", ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))),
    )


def python_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
capsule_name = python_function("PyCapsule_GetName", c_char_p, ctypes.py_object)
release = python_function("Py_DecRef", None, ctypes.py_object)


def offer(table):
    """A class's `__dlpack_c_exchange_api__`. The capsule borrows its name from this function."""
    return new_capsule(ctypes.addressof(table), b"dlpack_exchange_api", None)


def exchange_api(cls):
    return ExchangeApi.from_address(capsule_pointer(cls.__dlpack_c_exchange_api__, b"dlpack_exchange_api"))


def adopted(api, managed):
    """The Python object that a library makes of a tensor."""
    made = ctypes.py_object()
    assert api.adopt(managed, made) == 0
    result = made.value
    release(made)
    return result


class Producer:
    """Six float32 values, unless `fields` say otherwise. It counts the calls of its deleter."""

    def __init__(self, form=Versioned, major=1, flags=0, **fields):
        self.array = np.arange(6, dtype=np.float32)
        self.deletions = 0
        self.streams = []
        usual = {
            "data": self.array.ctypes.data,
            "device_type": 1,
            "ndim": 2,
            "code": 2,
            "bits": 32,
            "lanes": 1,
        }
        tensor = Tensor(**usual | {"shape": (c_int64 * 2)(2, 3)} | fields)
        self.managed = form(tensor=tensor, deleter=Deleter(self.delete), version=(major, 0), flags=flags)

    def delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        name = b"dltensor_versioned" if isinstance(self.managed, Versioned) else b"dltensor"
        self.capsule = new_capsule(ctypes.addressof(self.managed), name, None)
        return self.capsule
