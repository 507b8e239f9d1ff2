"""Exit, fork, Ctrl-C and a kernel's fault neither hang nor crash a process with every kind of object."""

import os
import textwrap

import pytest
from helpers.support import STORE, output_of, run_script

PRELUDE = """
import faulthandler, gc, os, queue, signal, sys, threading, time, warnings
faulthandler.enable()
import numpy as np
from helpers.lifetime_machine import KINDS, Machine
from helpers.support import ONE, STORE, kernel, pinned
from cupria.bindings import driver
from cupria.core import *

device = Device(0)
stream, machine = device.create_stream(), Machine(0, queue.SimpleQueue(), []).run(150)
for kind in KINDS:
    machine.pick(kind)
SPIN = kernel('extern "C" __global__ void k(volatile int *flag) { while (!*flag) {} }')

def in_background(work):
    def repeat():
        try:
            while True:
                work()
        except RuntimeError as error:
            assert "the interpreter is ending" in str(error)
    threading.Thread(target=repeat, daemon=True).start()

def spin_until(flag):
    # Freeing pinned memory would wait for the kernel, so nothing may be collected or left to free.
    gc.disable()
    device.sync()
    launch(stream, ONE, SPIN, flag)

def clean_up():
    for entries in machine.objects.values():
        for entry in entries[::2]:
            getattr(entry.it, "close", int)()
        entries.clear()
    gc.collect()
    print("cleaned up", flush=True)
"""


def ending(source, **variables):
    result = run_script(PRELUDE + textwrap.dedent(source), **variables)
    return result.returncode, result.stdout.splitlines(), result.stderr


@pytest.mark.parametrize(("how", "status"), [("pass", 0), ("sys.exit(3)", 3)])
def test_exit_amid_daemon_threads_and_pending_callbacks(device, how, status):
    script = f"""
        import asyncio
        busy, slow = Machine(1, queue.SimpleQueue(), []), device.create_stream()
        async def wait():
            host_launch(stream, lambda: None)
            await stream
        in_background(lambda: busy.run(10**9))
        in_background(lambda: asyncio.run(wait()))
        in_background(lambda: driver.cuStreamSynchronize(slow.handle))
        time.sleep(0.3)
        for _ in range(50):
            host_launch(slow, lambda: time.sleep(0.01))
        {how}
    """
    assert ending(script) == (status, [], "")


def test_exit_amid_a_capture_and_work_that_has_not_started(device):
    script = """
        graph = machine.pick("graph").it
        builder = device.create_graph_builder().begin_building()
        fork = builder.split(2)[1]
        machine.pick("buffer").it.fill(0, stream=fork)
        host_launch(stream, lambda: time.sleep(0.5))
        for _ in range(20):
            graph.launch(stream)
    """
    assert ending(script) == (0, [], "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_forked_amid_other_threads_work_are_refused_and_exit_normally(device):
    script = """
        warnings.simplefilter("ignore", DeprecationWarning)
        busy, stop = Machine(1, queue.SimpleQueue(), []), threading.Event()
        def work():
            while not stop.is_set():
                busy.run(20)
        (worker := threading.Thread(target=work)).start()
        handle, graph, buffer = stream.handle, machine.pick("graph").it, machine.pick("buffer").it
        prepared = machine.pick("prepared").it
        calls = [
            lambda: driver.cuStreamSynchronize(handle),
            lambda: driver.cuInit(0),
            stream.sync,
            stream.record,
            device.sync,
            prepared.launch,
            lambda: graph.launch(stream),
            lambda: device.allocate(4, stream=stream),
            lambda: buffer.fill(0, stream=stream),
            lambda: host_launch(stream, print),
        ]
        # So that what is cached or kept for reuse is there for the child to find.
        calls[0](), stream.record(), device.allocate(4, stream=stream)
        for _ in range(4):
            time.sleep(0.05)
            if not (child := os.fork()):
                signal.alarm(30)
                for index, call in enumerate(calls):
                    try:
                        print(index, "gave", call())
                    except Exception as error:
                        assert "spawn" in str(error), error
                clean_up()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        worker.join()
        machine.run(50)
    """
    assert ending(script, CUPRIA_REUSE_BUFFERS="1") == (0, ["cleaned up"] * 4, "")


@pytest.mark.parametrize("wait", ["stream.sync()", "driver.cuStreamSynchronize(stream.handle)"])
def test_ctrl_c_during_a_sync_then_clean_up(device, wait):
    script = f"""
        warnings.simplefilter("ignore", CUDAWarning)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flag = pinned(1, np.int32)
        def interrupt():
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)
            # A GPU's wait ends only with its kernel.
            time.sleep(0.3)
            flag[0] = 1
        try:
            spin_until(flag)
            threading.Thread(target=interrupt).start()
            {wait}
            time.sleep(20)
        except KeyboardInterrupt:
            print("interrupted")
        clean_up()
    """
    assert ending(script) == (0, ["interrupted", "cleaned up"], "")


def test_a_sticky_error_amid_pending_work_then_clean_up(device):
    script = """
        import asyncio
        warnings.simplefilter("ignore", CUDAWarning)
        graph, store, flag = machine.pick("graph").it, kernel(STORE), pinned(1, np.int32)
        launch(stream, ONE, store, flag, 0)
        graph.launch(stream)
        spin_until(flag)
        launch(stream, ONE, store, 8, 1)
        graph.launch(stream)
        host_launch(stream, lambda: None)
        threading.Timer(0.2, flag.fill, [1]).start()
        async def wait():
            await stream
        for call in [lambda: asyncio.run(wait()), stream.sync, device.sync, lambda: machine.run(50)]:
            try:
                call()
            except CUDAError as error:
                print(error.code.name)
        clean_up()
    """
    assert ending(script) == (0, ["CUDA_ERROR_ILLEGAL_ADDRESS"] * 4 + ["cleaned up"], "")


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        ("vars(options)['priority']", "None"),
        ("type(LinkerOptions(name='late')).__name__", "LinkerOptions"),
        ("buffer.copy_to(bytearray(0), stream=stream)", "bytearray(b'')"),
        ("launch(stream, config, store, object(), 0)", "TypeError"),
    ],
)
def test_a_finaliser_that_runs_at_exit_may_make_a_process_s_first_call(device, call, shown):
    script = f"""
        from cupria.core import *
        options, stream, config = StreamOptions(), Device(0).create_stream(), LaunchConfig(grid=1, block=1)
        store = Program({STORE!r}, "c++").compile("cubin").get_kernel("k")
        buffer = Device(0).allocate(0, stream=stream)
        class Late:
            def __del__(self):
                try:
                    print({call})
                except TypeError:
                    print("TypeError")
        late = Late()
    """
    assert output_of(script) == shown
