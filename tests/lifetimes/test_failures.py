"""The lifetime rules, proved with the CPU device's hooks."""

import gc
import sys
import warnings

import pytest
from helpers.support import ONE, STORE, compiled, run_command, run_script

from cupria import testing
from cupria.bindings import driver
from cupria.core import (
    CUDAError,
    CUDAWarning,
    ObjectCode,
    host_launch,
    launch,
)

pytestmark = pytest.mark.cpu_device


def handles():
    gc.collect()
    testing.clear_fault()
    return testing.live_handles()


@pytest.mark.parametrize(("reuse", "options"), [("0", []), ("1", ["--own-context"])])
def test_a_failure_at_any_call_is_reported_and_leaks_nothing(device, reuse, options):
    command = [sys.executable, "-m", "helpers.failure_sweep", *options]
    result = run_command(command, CUPRIA_REUSE_BUFFERS=reuse, CUPRIA_LINKER="driver")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("library", ["nvrtc", "nvJitLink", "nvvm", "nvml"])
def test_so_is_a_failure_in_another_library(device, library):
    result = run_command([sys.executable, "-m", "helpers.library_sweep", library])
    assert (result.returncode, result.stderr) == (0, "")


def test_the_hooks_name_a_failed_call_and_count_a_double_free(device):
    _, address = driver.cuMemAlloc(4)
    before = testing.refused_release_count()
    testing.fail_call(1)
    assert testing.failed_call() is None
    driver.cuMemFree(address)
    assert (testing.failed_call(), testing.refused_release_count()) == ("cuMemFree", before)
    driver.cuMemFree(address)
    assert testing.refused_release_count() == before + 1


def test_a_failure_in_lazy_set_up_can_be_retried(device):
    script = """
        from cupria import testing
        from cupria.core import *
        for n in range(1, 12):
            testing.fail_call(n)
            try:
                Device().allocate(4, stream=Device().create_stream())
            except CUDAError:
                pass
        testing.fail_call(0)
        print(Device().allocate(4, stream=Device().create_stream()).size, end=" ")
        print(sum(testing.live_handles().values()))
    """
    assert run_script(script).stdout == "4 1\n"


@pytest.mark.no_reuse
def test_each_handle_lives_exactly_as_long_as_something_needs_it(device):
    def extra():
        return {kind: count - before[kind] for kind, count in handles().items() if count != before[kind]}

    before = handles()
    stream = device.create_stream()
    buffer, event = device.allocate(4, stream=stream), stream.record()
    kernel = ObjectCode.from_ptx(compiled(STORE, "ptx").code).get_kernel("k")
    capsule = buffer.__dlpack__(stream=-1)
    stream.close()
    buffer.close()
    # One event marks the allocation.
    assert extra() == {"streams": 1, "allocations": 1, "events": 2, "libraries": 1}
    del capsule
    assert extra() == {"events": 1, "libraries": 1}
    del event, kernel
    assert extra() == {"libraries": 1}
    device.sync()
    assert extra() == {}


def test_closed_objects_and_bad_arguments_make_no_driver_call(device, stream):
    closed, kernel = device.create_stream(), compiled(STORE).get_kernel("k")
    closed.close()
    start = testing.call_count()
    for error, call in [
        (RuntimeError, closed.sync),
        (RuntimeError, lambda: launch(closed, ONE, kernel, None, 1)),
        (TypeError, lambda: launch(stream, ONE, kernel, None, 1.5)),
    ]:
        with pytest.raises(error):
            call()
    assert testing.call_count() == start


@pytest.mark.parametrize(("call", "name"), [("7", "cuEventCreate"), ("10", "cuEventRecord")])
@pytest.mark.no_reuse
def test_the_wait_for_a_use_that_cannot_be_noted_runs_no_destructor(call, name):
    script = """
        import sys, time
        from cupria import testing
        from cupria.bindings import driver
        from cupria.core import *
        from cupria.core.graph import GraphDefinition
        device, definition = Device(), GraphDefinition()
        device.set_current()
        definition.callback(lambda: None)
        graph, theirs = definition.instantiate(), Stream.from_handle(int(driver.cuStreamCreate(1)[1]))
        class Job:
            def __call__(self):
                time.sleep(0.05)
            def __del__(self):
                graph.launch(theirs)
                print("launched")
        graph.launch(theirs)
        host_launch(theirs, Job())
        testing.fail_call(int(sys.argv[1]))
        graph.launch(theirs)
        theirs.sync()
        print(testing.failed_call())
    """
    assert run_script(script, call).stdout.split() == ["launched", name]


@pytest.mark.no_reuse
def test_a_failed_release_warns_unless_the_driver_has_shut_down(stream):
    first, second = stream.record(), stream.record()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # The first call of a release asks whether the device has been reset.
        testing.fail_call(2, driver.CUresult.CUDA_ERROR_DEINITIALIZED)
        first.close()
        testing.fail_call(2)
        second.close()
    assert [(each.category, str(each.message)[:46]) for each in caught] == [
        (CUDAWarning, "could not release an event: CUDA_ERROR_UNKNOWN")
    ]


def test_a_host_function_may_not_call_the_driver(stream):
    def call():
        with pytest.raises(CUDAError) as caught:
            stream.sync()
        codes.append(caught.value.code)

    codes = []
    host_launch(stream, call)
    stream.sync()
    assert codes == [driver.CUresult.CUDA_ERROR_NOT_PERMITTED]
