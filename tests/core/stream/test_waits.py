"""No wait hangs a process for good: not through Ctrl-C, in a host function or at exit."""

import textwrap

import pytest
from helpers.support import output_of, run_script

pytestmark = pytest.mark.usefixtures("device")

PRELUDE = """
import os, signal, threading, time
import numpy as np
from helpers.support import ONE, kernel, pinned
from cupria.core import *

signal.signal(signal.SIGINT, signal.default_int_handler)
device = Device(0)
device.set_current()
stream, flag = device.create_stream(), pinned(1, np.int32)
buffer = device.allocate(4, stream=stream)
SPIN = kernel('extern "C" __global__ void k(volatile int *flag) { while (!*flag) {} }')

def interrupt_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
"""


def after_prelude(source):
    return PRELUDE + textwrap.dedent(source)


WAITS = [
    "stream.sync()",
    "stream.record().sync()",
    "stream.record(options={'blocking_sync': True}).sync()",
    "device.sync()",
    "buffer.copy_to(bytearray(4), stream=stream)",
]


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_for_a_kernel_that_has_not_ended(wait):
    script = f"""
        launch(stream, ONE, SPIN, flag)
        interrupt_soon()
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        flag[0] = 1
        os._exit(0)
    """
    assert output_of(after_prelude(script)) == "interrupted"


def test_a_handler_that_does_not_raise_runs_during_the_wait_which_goes_on():
    script = """
        signal.signal(signal.SIGINT, lambda *_: flag.fill(1))
        launch(stream, ONE, SPIN, flag)
        interrupt_soon()
        stream.sync()
        print(flag[0])
    """
    assert output_of(after_prelude(script)) == "1"


@pytest.mark.cpu_device
def test_ctrl_c_ends_the_wait_of_another_thread():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        launch(stream, ONE, SPIN, flag)
        interrupt_soon()
        try:
            with ThreadPoolExecutor() as pool:
                (waiting := pool.submit(stream.sync)).result()
        except KeyboardInterrupt:
            print(waiting.exception().code.name, flush=True)
        os._exit(0)
    """
    assert output_of(after_prelude(script)) == "CUDA_ERROR_LAUNCH_TIMEOUT"


@pytest.mark.parametrize("wait", ["stream.sync", "event.sync", "device.sync"])
def test_a_sync_in_a_host_function_is_an_error(wait):
    script = f"""
        def wait():
            recorded.wait()
            try:
                {wait}()
            except CUDAError as error:
                print(error.code.name)
        recorded = threading.Event()
        host_launch(stream, wait)
        event = stream.record()
        recorded.set()
        stream.sync()
    """
    assert output_of(after_prelude(script)) == "CUDA_ERROR_NOT_PERMITTED"


LATE = {
    "host function": "host_launch(stream, lambda: print('ran'))",
    "printf": "launch(stream, ONE, speaker, True)",
    "graph": "graph.launch(stream)",
    "beside a capture": "host_launch(stream, lambda: print('ran')); open = builder().begin_building()",
}


@pytest.mark.parametrize("late", LATE.values(), ids=LATE)
def test_what_is_pending_at_exit_still_runs(late):
    script = f"""
        speaker = kernel('extern "C" __global__ void k(bool speaks) {{ if (speaks) printf("ran"); }}')
        builder = device.create_graph_builder
        # The first launch of a kernel that prints may wait for the device.
        launch(stream, ONE, speaker, False)
        with builder() as building:
            building.callback(lambda: print("ran"))
        graph = building.complete()
        launch(stream, ONE, SPIN, flag)
        {late}
        timer = threading.Timer(0.5, flag.fill, [1])
        timer.daemon = True
        timer.start()
    """
    assert output_of(after_prelude(script)) == "ran"


def test_what_does_not_run_within_the_limit_at_exit_is_a_warning():
    script = """
        host_launch(stream, lambda: time.sleep(5.5))
        host_launch(stream, lambda: print("ran"))
    """
    result = run_script(after_prelude(script))
    assert (result.returncode, result.stdout) == (0, "")
    assert "CUDAWarning: work was still pending 5 seconds after the program ended" in result.stderr


def test_an_exit_handler_that_was_registered_before_the_import_may_run_host_functions():
    script = """
        import atexit
        atexit.register(lambda: (graph.launch(stream), host_launch(stream, lambda: print("second"))))
        from cupria.core import Device, host_launch
        stream = Device().create_stream()
        with Device().create_graph_builder() as builder:
            builder.callback(lambda: print("first"))
        graph = builder.complete()
    """
    assert output_of(script).split() == ["first", "second"]
