"""The lifetime rules, proved with the CPU device's hooks."""

import gc
import warnings

import numpy as np
import pytest
from support import ONE, STORE, compiled, in_thread, run_script

from cupria import testing
from cupria.bindings import driver
from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    CUDAError,
    CUDAWarning,
    Device,
    LegacyPinnedMemoryResource,
    ObjectCode,
    host_launch,
    launch,
)

pytestmark = pytest.mark.cpu_device


def handles():
    gc.collect()
    testing.clear_fault()
    return testing.live_handles()


def main_job(ptx):
    device = Device(0)
    stream, other = device.create_stream(), device.create_stream(options={"priority": -1})
    kernel = ObjectCode.from_ptx(ptx).get_kernel("k")
    buffer, host = device.allocate(4, stream=stream), LegacyPinnedMemoryResource().allocate(4)
    array = np.zeros(1, np.int32)
    buffer.fill(0, stream=stream)
    other.wait(stream)
    launch(other, ONE, kernel, buffer, 7)
    launch(other, ONE, kernel, array, 8)
    host_launch(other, lambda: None)
    stream.wait(other.record())
    buffer.copy_to(host, stream=stream)
    stream.sync()
    return int(np.from_dlpack(host)[0]), int(array[0])


def has_context():
    return "context=0x0" not in repr(LEGACY_DEFAULT_STREAM)


def test_a_failure_at_any_call_of_the_main_job_leaks_nothing(device):
    def attempt(n):
        """On a new thread, which has no context and must be left with none."""
        start = testing.call_count()
        testing.fail_call(n)
        try:
            outcome = main_job(ptx)
        except CUDAError as error:
            outcome = error.code
        calls = testing.call_count() - start
        testing.fail_call(0)
        return outcome, calls, has_context()

    ptx = compiled(STORE, "ptx").code
    _, total, _ = in_thread(lambda: attempt(0))
    before, outcomes = handles(), set()
    for n in range(1, total + 20):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CUDAWarning)
            outcome, _, kept_a_context = in_thread(lambda n=n: attempt(n))
            assert (handles(), kept_a_context) == (before, False), f"call {n} of {total}"
        outcomes.add(outcome)
    assert outcomes == {(7, 8), driver.CUresult.CUDA_ERROR_UNKNOWN}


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
    assert extra() == {"streams": 1, "allocations": 1, "events": 1, "libraries": 1}
    del capsule
    assert extra() == {"events": 1, "libraries": 1}
    del event, kernel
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


def test_a_launch_makes_two_driver_calls(device, stream):
    buffer, kernel = device.allocate(4, stream=device.create_stream()), compiled(STORE).get_kernel("k")
    launch(stream, ONE, kernel, buffer, 1)
    start = testing.call_count()
    launch(stream, ONE, kernel, buffer, 1)
    assert testing.call_count() - start == 2


def test_a_failed_release_warns_unless_the_driver_has_shut_down(stream):
    first, second = stream.record(), stream.record()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        testing.fail_call(1, driver.CUresult.CUDA_ERROR_DEINITIALIZED)
        first.close()
        testing.fail_call(1)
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
