"""What tests on a device share."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cupria import testing
from cupria.bindings import driver
from cupria.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, host_launch

ONE = LaunchConfig(grid=1, block=1)
STORE = 'extern "C" __global__ void k(int *out, int value) { *out = value; }'
UNDER_SANITIZER = "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ


@functools.cache
def compiled(source, target="cubin"):
    return Program(source, "c++").compile(target)


def kernel(source):
    return compiled(source).get_kernel("k")


def pinned(count, dtype):
    """A zeroed NumPy array that kernels can reach."""
    buffer = LegacyPinnedMemoryResource().allocate(count * np.dtype(dtype).itemsize)
    array = np.from_dlpack(buffer).view(dtype)
    array.view(np.uint8)[:] = 0
    return array


def read(buffer, stream, dtype=np.uint8):
    host = buffer.copy_to(LegacyPinnedMemoryResource().allocate(buffer.size), stream=stream)
    stream.sync()
    return np.from_dlpack(host).view(dtype).tolist()


@contextlib.contextmanager
def held_back(stream):
    """Keeps the stream from running what it is given, until the block ends."""
    gate = threading.Event()
    host_launch(stream, lambda: gate.wait(20))
    try:
        yield
    finally:
        gate.set()


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class Census:
    """Counts the CPU device's handles and refused releases, less what cupria keeps for reuse."""

    def __init__(self):
        self.stream, self.events = Device(0).create_stream(), []
        self.reached = reached = threading.Semaphore(0)
        self.destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: reached.release())

    def take(self):
        Device(0).sync()
        # The device runs the destructors of user objects in order, on a thread of its own.
        destructor = driver.CUhostFn(ctypes.cast(self.destructor, ctypes.c_void_p).value)
        driver.cuUserObjectRelease(driver.cuUserObjectCreate(0, destructor, 1, 1)[1], 1)
        assert self.reached.acquire(timeout=20)
        Device(0).sync()
        # Takes the spare events out of use for good; the first that is new shows that none is left.
        count = testing.live_handles()["events"]
        while (handles := testing.live_handles())["events"] == count:
            self.events.append(self.stream.record())
        handles["events"] -= len(self.events)
        return {"links": 0, "refused releases": testing.refused_release_count()} | handles


def releases_the_gil(work):
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        pytest.skip("needs a Python with a GIL")
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    # With so long an interval, the other thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        work()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()


def run_command(command, **variables):
    """Runs a program with more environment variables."""
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def run_script(source, *arguments, **variables):
    return run_command([sys.executable, "-c", textwrap.dedent(source), *arguments], **variables)


def output_of(source, *arguments, **variables):
    """What a script prints, which must end well and silently."""
    result = run_script(source, *arguments, PYTHONFAULTHANDLER="1", **variables)
    assert (result.returncode, result.stderr) == (0, ""), f"exit status {result.returncode}\n{result.stderr}"
    return result.stdout.strip()


def real_driver():
    """NVIDIA's bindings, for seeing what the driver sees."""
    return pytest.importorskip("cuda.bindings.driver")
