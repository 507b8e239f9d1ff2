"""The rules of docs/reference/lifetimes.md, each under its name."""

import gc
import runpy
import threading
import weakref

import numpy as np
import pytest
from helpers.paths import ROOT
from helpers.support import (
    ONE,
    STORE,
    UNDER_SANITIZER,
    held_back,
    kernel,
    pinned,
    read,
    real_driver,
    run_script,
)

from cupria import testing
from cupria.core import (
    PER_THREAD_DEFAULT_STREAM,
    Buffer,
    Device,
    LegacyPinnedMemoryResource,
    Program,
    host_launch,
    launch,
)


def test_a_resource_holds_what_it_needs(device, stream):
    home = device.create_stream()
    buffer = device.allocate(4, stream=home)
    function = Program(STORE, "c++").compile("cubin").get_kernel("k")
    home.sync()
    home.close()
    gc.collect()
    launch(stream, ONE, function, buffer, 3)
    assert read(buffer, stream, np.int32) == [3]
    buffer.close()


def test_close_may_be_repeated_and_makes_later_work_an_error(device, stream):
    closed, event, buffer = device.create_stream(), stream.record(), device.allocate(4, stream=stream)
    for resource in (closed, event, buffer):
        before = hash(resource)
        resource.close()
        resource.close()
        assert (resource.is_closed, int(resource.handle), hash(resource)) == (True, 0, before)
        assert "=0x0" in repr(resource)
    for work in [
        closed.sync,
        closed.record,
        closed.__cuda_stream__,
        event.sync,
        buffer.__dlpack__,
        lambda: stream.wait(closed),
        lambda: stream.record(event),
        lambda: buffer.fill(0, stream=stream),
        lambda: device.allocate(4, stream=closed),
        lambda: launch(closed, ONE, kernel(STORE), None, 1),
        lambda: launch(stream, ONE, kernel(STORE), buffer, 1),
    ]:
        with pytest.raises(RuntimeError, match="has been closed"):
            work()


def test_close_may_race_a_call(device):
    stream, outcomes = device.create_stream(), []

    def wait():
        try:
            stream.sync()
            outcomes.append("waited")
        except RuntimeError:
            outcomes.append("closed")

    with held_back(stream):
        waiter = threading.Thread(target=wait)
        waiter.start()
        waiter.join(0.05)
        stream.close()
    waiter.join()
    assert outcomes in (["waited"], ["closed"])


@pytest.mark.parametrize("kind", ["created", "legacy", "per thread"])
def test_a_free_is_ordered_after_uses_on_other_streams(device, stream, kind):
    other = {
        "created": device.create_stream(),
        "legacy": device.default_stream,
        "per thread": PER_THREAD_DEFAULT_STREAM,
    }[kind]
    first = device.allocate(4, stream=stream)
    launch(stream, ONE, kernel(STORE), first, 0)
    device.sync()
    with held_back(other):
        launch(other, ONE, kernel(STORE), first, 1)
        del first
        second = device.allocate(4, stream=stream)
        launch(stream, ONE, kernel(STORE), second, 2)
        assert not stream.record().is_done
    other.sync()
    assert read(second, stream, np.int32) == [2]


@pytest.mark.skipif(UNDER_SANITIZER, reason="needs cuStreamDestroy not to wait, as it does in the sanitizer")
def test_a_free_outlives_another_librarys_stream(device, stream):
    buffer, theirs = device.allocate(4, stream=stream), device.create_stream()
    foreign = type("Foreign", (), {"__cuda_stream__": theirs.__cuda_stream__})()
    buffer.fill(0, stream=stream)
    device.sync()
    with held_back(theirs):
        for _ in range(40):
            buffer.fill(1, stream=foreign)
        theirs.close()
        buffer.close()
        assert not stream.record().is_done


def test_an_owner_outlives_the_uses_of_its_buffer(stream):
    owner = pinned(1, np.int32)
    buffer, alive = Buffer.from_handle(owner.ctypes.data, 4, owner=owner), weakref.ref(owner)
    launch(stream, ONE, kernel(STORE), buffer, 0)
    with held_back(stream):
        launch(stream, ONE, kernel(STORE), buffer, 1)
        del owner, buffer
        assert alive() is not None
    stream.sync()
    assert alive() is None


@pytest.mark.gpu
def test_the_default_pool_is_asked_for_only_when_used(device):
    real_driver()
    script = """
        from cupria.core import *
        address_space = lambda: int(open("/proc/self/statm").read().split()[0]) * 4096
        Device().create_stream()
        before = address_space()
        Device().memory_resource.device_id, DeviceMemoryResource(0)
        print(address_space() - before < 2**30)
    """
    assert run_script(script).stdout == "True\n"


def test_exit_handlers_and_late_destructors_still_get_answers():
    script = """
        import atexit
        atexit.register(lambda: buffer.close())
        from cupria.core import *
        class Resource(MemoryResource):
            is_device_accessible = False
            def deallocate(self, ptr, size, *, stream):
                print("freed", size)
        class Late:
            def __del__(self, Device=Device):
                try:
                    Device(999)
                except Exception as error:
                    assert not isinstance(error, SystemError)
        buffer, late = Buffer.from_handle(0, 0, Resource()), Late()
    """
    result = run_script(script)
    assert (result.stdout, result.stderr) == ("freed 0\n", "")


def test_a_buffer_lets_go_of_idle_streams_but_not_of_busy_ones(device, stream):
    buffer, busy = device.allocate(4, stream=stream), device.create_stream()
    others = [device.create_stream() for _ in range(40)]
    for other in others:
        buffer.fill(0, stream=other)
        other.sync()
    with held_back(busy), testing.allow("memset"):
        buffer.fill(1, stream=busy)
        for other in others:
            buffer.fill(0, stream=other)
        buffer.close()
        assert not stream.record().is_done


@pytest.mark.gpu
def test_a_free_waits_for_the_end_of_a_capture(device, stream):
    driver = real_driver()
    buffer = device.allocate(1 << 20, stream=stream)
    pool, in_use = (
        int(device.memory_resource.handle),
        driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
    )
    before = int(driver.cuMemPoolGetAttribute(pool, in_use)[1])
    driver.cuStreamBeginCapture(int(stream.handle), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    buffer.close()
    with pytest.raises(RuntimeError, match="capturing"):
        host_launch(stream, print)
    status, graph = driver.cuStreamEndCapture(int(stream.handle))
    assert (status, driver.cuGraphGetNodes(graph)[2]) == (0, 0)
    stream.sync()
    assert int(driver.cuMemPoolGetAttribute(pool, in_use)[1]) <= before - (1 << 20)


@pytest.mark.gpu
def test_lazy_set_up_keeps_a_capture_valid(device):
    real_driver()
    script = """
        from cuda.bindings import driver
        from cupria.core import *
        Device().set_current()
        stream = Device().create_stream()
        code = Program('extern "C" __global__ void k() {}', "c++").compile("cubin")
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        driver.cuStreamBeginCapture(int(stream.handle), mode)
        Device().memory_resource.handle
        launch(stream, LaunchConfig(grid=1, block=1, shmem_size=60_000), code.get_kernel("k"))
        status, graph = driver.cuStreamEndCapture(int(stream.handle))
        print(int(status), driver.cuGraphGetNodes(graph)[2])
    """
    assert run_script(script).stdout == "0 1\n"


@pytest.mark.gpu
def test_work_restores_the_callers_context(device, stream):
    driver = real_driver()
    out = pinned(1, np.int32)
    _, foreign = driver.cuCtxCreate(None, 0, 0)
    try:
        Device().create_stream().close()
        device.allocate(4, stream=stream).close()
        launch(stream, ONE, kernel(STORE), out, 1)
        stream.sync()
        assert (out[0], int(driver.cuCtxGetCurrent()[1])) == (1, int(foreign))
        launch(device.default_stream, ONE, kernel(STORE), out, 2)
        device.default_stream.sync()
        assert (out[0], int(device.default_stream.context.handle)) == (2, int(foreign))
    finally:
        driver.cuCtxDestroy(foreign)


def test_a_host_function_may_drop_resources(device, stream):
    doomed = [device.allocate(4, stream=stream), device.create_stream(), stream.record()]
    host_launch(stream, doomed.clear)
    stream.sync()
    assert doomed == []


def test_blocking_calls_release_the_gil(device, stream):
    calls = []
    memory = pinned(1, np.int32)
    for _ in range(20):
        host_launch(stream, lambda: calls.append(1))
        launch(stream, ONE, kernel(STORE), memory, 1)
    del memory
    device.sync()
    assert len(calls) == 20


def test_closing_a_buffer_with_no_pool_waits_for_the_stream_but_lets_other_threads_run(stream):
    gate, buffer = threading.Event(), LegacyPinnedMemoryResource().allocate(64, stream=stream)
    host_launch(stream, lambda: gate.wait(20))
    threading.Timer(0.1, gate.set).start()
    buffer.close()
    assert gate.is_set()


def test_a_script_may_end_with_live_objects(device):
    script = """
        import threading, time
        from cupria.core import *
        stream = Device().create_stream()
        buffer, event = Device().allocate(64, stream=stream), stream.record()
        host = LegacyPinnedMemoryResource().allocate(64)
        kernel = Program('extern "C" __global__ void k(char *) {}', "c++").compile("cubin").get_kernel("k")
        def work():
            while True:
                launch(stream, LaunchConfig(grid=1, block=1), kernel, buffer)
                stream.sync()
        threading.Thread(target=work, daemon=True).start()
        for _ in range(50):
            host_launch(stream, lambda: time.sleep(0.01))
    """
    result = run_script(script)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_forked_child_frees_nothing_and_is_told_to_spawn(device):
    script = """
        import os, sys, warnings
        import numpy as np
        from cupria.core import *
        warnings.simplefilter("ignore", DeprecationWarning)
        stream = Device().create_stream()
        buffer = Device().allocate(4, stream=stream)
        buffer.fill(7, stream=stream)
        if os.fork() == 0:
            buffer.close()
            Program("", "c++", ProgramOptions(arch="sm_80")).compile("ptx")
            try:
                stream.sync()
            except CUDAError as error:
                print("fork" in str(error), "spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        host = buffer.copy_to(LegacyPinnedMemoryResource().allocate(4), stream=stream)
        stream.sync()
        print(np.from_dlpack(host))
    """
    result = run_script(script)
    assert (result.stdout, result.stderr) == ("True True\n[7 7 7 7]\n", "")


def test_a_kernels_fault_is_an_error_and_clean_up_survives_it(device):
    script = f"""
        from cupria.core import *
        stream = Device().create_stream()
        buffer = Device().allocate(4 << 20, stream=stream)
        kernel = Program({STORE!r}, "c++").compile("cubin").get_kernel("k")
        launch(stream, LaunchConfig(grid=1, block=1), kernel, 8, 1)
        try:
            stream.sync()
        except CUDAError as error:
            print(error.code.name)
        buffer.close()
    """
    result = run_script(script)
    assert (result.returncode, result.stdout) == (0, "CUDA_ERROR_ILLEGAL_ADDRESS\n")
    # A GPU refuses even frees after a fault.
    assert ("CUDAWarning: could not release a buffer" in result.stderr) == (testing.backend() == "gpu")


def test_the_demo(device, capsys):
    runpy.run_path(str(ROOT / "examples/saxpy.py"), run_name="__main__")
    assert f"ran on {device.name}" in capsys.readouterr().out


def test_code_whose_handle_was_read_stays_loaded(device):
    from cupria.bindings import driver

    code = Program(STORE, "c++").compile("cubin")
    library = code.handle
    del code
    assert driver.cuLibraryGetKernel(library, b"k")[0] == 0
    assert driver.cuLibraryUnload(library) == (0,)
