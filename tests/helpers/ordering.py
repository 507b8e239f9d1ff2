"""What the tests of stream order and lifetimes share: busy streams, and each way to copy one int32."""

import contextlib
import ctypes
import functools
import gc
import itertools
import threading
import time

import numpy as np

from cupria.bindings import driver as cu
from cupria.core import Device, ObjectCode, PreparedLaunch, Stream, jit, launch
from cupria.core.graph import GraphDefinition
from cupria.core.utils import StridedMemoryView
from helpers.driver_calls import ok
from helpers.support import ONE, compiled, kernel

COPY = 'extern "C" __global__ void k(int *out, const int *in) { *out = *in; }'
# Not clock64(), which starts again from 0 when a kernel of another process faults.
SLOW = """__device__ long long now() {
    long long t; asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t)); return t; }
extern "C" __global__ void k() { for (auto start = now(); now() - start < 40000000;); }"""
SLOWER = SLOW.replace("40000000", "100000000")
# Seconds until a wait that should not happen is ended, and fails its test.
PATIENCE = 10
SERIAL_NUMBERS = itertools.count()
# The ways in which another library's stream reaches cupria.
ARRIVALS = {
    "__cuda_stream__": lambda device, theirs: theirs,
    "create_stream": lambda device, theirs: device.create_stream(theirs),
    "from_handle": lambda device, theirs: Stream.from_handle(theirs.handle),
}


@functools.cache
def flags():
    """Never freed, since that would wait for the device."""
    return iter(range(start := int(ok(cu.cuMemAllocHost(1 << 16))), start + (1 << 16), 4))


@contextlib.contextmanager
def raised_afterwards(patience=PATIENCE):
    """The address of a flag that is raised when the block ends. A block that waits for that fails."""
    flag, timed_out = ctypes.c_uint32.from_address(next(flags())), []

    def give_up():
        timed_out.append(True)
        flag.value = 1

    flag.value, watchdog = 0, threading.Timer(patience, give_up)
    watchdog.start()
    try:
        yield ctypes.addressof(flag)
    finally:
        watchdog.cancel()
        flag.value = 1
    assert not timed_out, "the host waited for the device"


@contextlib.contextmanager
def busy(stream, patience=PATIENCE):
    """Keeps any library's stream busy for the block, in which the host must not wait for it."""
    with raised_afterwards(patience) as flag:
        ok(cu.cuStreamWaitValue32(int(stream.handle), flag, 1, 0))
        yield
        # Work that ought to wait for the stream, and does not, gets the time to overtake it.
        time.sleep(0.03)


def delay(stream):
    """Keeps a GPU's stream busy for some 40 ms, whether or not the host waits for it."""
    launch(stream, ONE, kernel(SLOW))


def filled(value, stream, resource=None, size=4):
    buffer = (resource or Device(0)).allocate(size, stream=stream)
    buffer[:4].fill(np.int32(value), stream=stream)
    return buffer


def value_of(buffer, stream):
    return int(buffer[:4].copy_to(np.empty(1, np.int32), stream=stream)[0])


def overwrite_freed_blocks(stream, resource=None):
    """Does what the stream's next buffers would."""
    buffers = [filled(-1, stream, resource) for _ in range(4)]
    buffers.clear()


def unshared_kernel(source=COPY):
    """A kernel that alone holds its code. Each has its own text, since equal code may be shared."""
    text = bytes(compiled(source, "ptx").code).rstrip(b"\0")
    return ObjectCode.from_ptx(text + b"// %d\n" % next(SERIAL_NUMBERS)).get_kernel("k")


def is_let_go(reference):
    """Whether an object goes that the driver lets go of on a thread of its own."""
    for _ in range(100 * PATIENCE):
        Device(0).sync()
        gc.collect(0)
        if reference() is None:
            return True
        time.sleep(0.01)
    return False


@functools.cache
def jitted_copy():
    return jit(COPY, cache=False)


def load_copy_kernels(stream):
    """A GPU loads a kernel at its first launch, and waits for the device to do so."""
    buffer = filled(0, stream)
    launch(stream, ONE, kernel(COPY), buffer, buffer)
    jitted_copy()(buffer, buffer, config=ONE, stream=stream)
    stream.sync()


def by_launch(stream, out, source):
    return lambda: launch(stream, ONE, kernel(COPY), out, source)


def by_jit(stream, out, source):
    return lambda: jitted_copy()(out, source, config=ONE, stream=stream)


def by_prepared_launch(stream, out, source):
    return PreparedLaunch(stream, ONE, kernel(COPY), out, source).launch


def by_launch_with_views(stream, out, source):
    return by_launch(stream, *map(StridedMemoryView.from_any_interface, (out, source)))


def by_copy_between_views(stream, out, source):
    out, source = map(StridedMemoryView.from_any_interface, (out, source))
    return lambda: out.copy_from(source, stream)


def by_captured_graph(stream, out, source):
    with Device(0).create_graph_builder() as builder:
        launch(builder, ONE, kernel(COPY), out, source)
    return functools.partial(builder.complete().launch, stream)


def by_defined_graph(stream, out, source):
    definition = GraphDefinition()
    definition.launch(ONE, kernel(COPY), out, source)
    return functools.partial(definition.instantiate().launch, stream)


# Each takes `(stream, out, source)`, and returns the function that enqueues the copy.
COPIES = [
    by_launch,
    by_jit,
    by_prepared_launch,
    by_launch_with_views,
    by_copy_between_views,
    by_captured_graph,
    by_defined_graph,
]


def directly(stream, out, make):
    launch(stream, ONE, kernel(COPY), out, make())


def through_a_wrapper(stream, out, make):
    def wrapper(*arguments):
        launch(stream, ONE, kernel(COPY), *arguments)

    wrapper(out, make())


def as_a_local_variable(stream, out, make):
    source = make()
    launch(stream, ONE, kernel(COPY), out, source)


def through_jit(stream, out, make):
    source = make()
    jitted_copy()(out, source, config=ONE, stream=stream)


# Each copies from the array that `make` returns, and drops it.
PASSINGS = [directly, through_a_wrapper, as_a_local_variable, through_jit]
