"""Another CUDA library in the same process, written on the driver alone so that it runs on both devices.

Like PyTorch it has a current stream, and an allocator that hands a freed block to its stream's next array at
once. Its arrays hold one int32.
"""

import contextlib
import ctypes
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from cupria.bindings import driver as cu
from helpers import dlpack_abi
from helpers.driver_calls import ok

ARENA, BLOCK = 1 << 20, 256
LEGACY_HANDLE, DLPACK_CUDA = 1, 2
USED_CAPSULE = b"used_dltensor_versioned"
rename_capsule = dlpack_abi.python_function(
    "PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p
)


def order(earlier, later):
    """Makes the stream with one handle wait for the work so far of the stream with another."""
    if earlier != later:
        event = ok(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            ok(cu.cuEventRecord(event, earlier))
            ok(cu.cuStreamWaitEvent(later, event, 0))
        finally:
            ok(cu.cuEventDestroy(event))


def tensor_in(capsule):
    return dlpack_abi.Versioned.from_address(dlpack_abi.capsule_pointer(capsule, b"dltensor_versioned"))


class Stream:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle

    def wait(self, other):
        order(int(other.handle), self.handle)

    def sync(self):
        ok(cu.cuStreamSynchronize(self.handle))


class Array:
    """Its work goes to the library's current stream. It offers no protocol."""

    def __init__(self, library, address):
        self.library, self.address = library, address

    @property
    def stream(self):
        return self.library.current

    def fill(self, value):
        ok(cu.cuMemsetD32Async(self.address, value % 2**32, 1, self.stream.handle))

    def copy_from(self, source):
        ok(cu.cuMemcpyAsync(self.address, source.address, 4, self.stream.handle))

    def read(self):
        host = np.zeros(1, np.int32)
        ok(cu.cuMemcpyAsync(host.ctypes.data, self.address, 4, self.stream.handle))
        self.stream.sync()
        return int(host[0])

    def description(self):
        return {"shape": (1,), "typestr": "<i4", "data": (self.address, False), "version": 3}


class InterfaceArray(Array):
    """Names the current stream, as CuPy's arrays do."""

    @property
    def __cuda_array_interface__(self):
        return self.description() | {"stream": self.stream.handle}


class DefaultStreamArray(Array):
    """Works on the legacy default stream and names none, as Numba's arrays do."""

    @property
    def stream(self):
        return self.library.default_stream

    @property
    def __cuda_array_interface__(self):
        return self.description() | {"stream": None}


class DLPackArray(Array):
    """Never tells its stream, as JAX's arrays do not."""

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def exported(self):
        return self

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        array = self.exported()
        if stream != -1:
            order(self.stream.handle, stream or LEGACY_HANDLE)
        # NumPy makes a capsule that holds the array, and never reads the memory.
        holder = SimpleNamespace(__array_interface__=array.description(), array=array)
        capsule = np.asarray(holder).__dlpack__(max_version=(1, 0))
        tensor_in(capsule).tensor.device_type = DLPACK_CUDA
        return capsule


class CopyingArray(DLPackArray):
    """Exports a copy, whose memory only the capsule owns."""

    def exported(self):
        copy = self.library.empty(Array)
        copy.copy_from(self)
        return copy


class Graph:
    def __init__(self, library):
        self.library, self.executable = library, None

    def replay(self):
        ok(cu.cuGraphLaunch(self.executable, self.library.current.handle))

    def destroy(self):
        self.library.graphs.remove(self)
        ok(cu.cuGraphExecDestroy(self.executable))


class Library:
    """It needs a current context."""

    def __init__(self):
        self.arena = int(ok(cu.cuMemAlloc(ARENA)))
        self.unused = iter(range(self.arena, self.arena + ARENA, BLOCK))
        # By the stream that allocated them, or by the graph if that was capturing.
        self.freed = defaultdict(list)
        self.streams, self.graphs, self.capturing = [], [], None
        self.default_stream = Stream(LEGACY_HANDLE)
        self.current = self.new_stream()

    def close(self):
        # After a fault, which its test has reported, all is still given back.
        cu.cuCtxSynchronize()
        for graph in list(self.graphs):
            graph.destroy()
        for stream in list(self.streams):
            self.destroy_stream(stream)
        ok(cu.cuMemFree(self.arena))

    def new_stream(self):
        self.streams.append(Stream(int(ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))))
        return self.streams[-1]

    def destroy_stream(self, stream):
        """Its work goes on, whoever still has the object or the handle."""
        self.streams.remove(stream)
        ok(cu.cuStreamDestroy(stream.handle))
        if self.current is stream:
            self.current = self.default_stream

    @contextlib.contextmanager
    def on(self, stream):
        former, self.current = self.current, stream
        try:
            yield stream
        finally:
            self.current = former

    def empty(self, kind=InterfaceArray):
        array = kind(self, None)
        freed = self.freed[self.capturing or array.stream]
        array.address = freed.pop() if freed else next(self.unused)
        weakref.finalize(array, freed.append, array.address)
        return array

    def array(self, value, kind=InterfaceArray):
        array = self.empty(kind)
        array.fill(value)
        return array

    def clone(self, source):
        copy = self.empty(type(source))
        copy.copy_from(source)
        return copy

    def overwrite_freed_blocks(self, kind=InterfaceArray):
        """Does what the stream's next arrays would."""
        count = len(self.freed[kind(self, None).stream])
        for array in [self.empty(kind) for _ in range(count)]:
            array.fill(-1)

    def from_dlpack(self, producer):
        """The array gives the memory back as soon as it is dropped, whatever work is pending."""
        capsule = producer.__dlpack__(stream=self.current.handle, max_version=(1, 0))
        managed = tensor_in(capsule)
        rename_capsule(capsule, USED_CAPSULE)
        array = InterfaceArray(self, managed.tensor.data + managed.tensor.byte_offset)
        weakref.finalize(array, managed.deleter, ctypes.addressof(managed)).atexit = False
        return array

    @contextlib.contextmanager
    def capture(self, mode=cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL):
        """Captures on a new stream, which is current in the block and destroyed after it."""
        graph, stream = Graph(self), self.new_stream()
        ok(cu.cuStreamBeginCapture(stream.handle, mode))
        self.capturing = graph
        try:
            with self.on(stream):
                yield graph
        finally:
            ended, self.capturing = cu.cuStreamEndCapture(stream.handle), None
            self.destroy_stream(stream)
        definition = ok(ended)
        graph.executable = ok(cu.cuGraphInstantiate(definition, 0))
        ok(cu.cuGraphDestroy(definition))
        self.graphs.append(graph)
