"""From a kernel's second launch on, its arguments go to the driver as one block, with no context entered."""

import random

import numpy as np
import pytest
from helpers.support import ONE, STORE, in_thread, kernel, pinned, read

from cupria import testing
from cupria.bindings import driver
from cupria.core import CUDAError, PreparedLaunch, launch

VALUES = {
    "bool": [True, False, np.True_],
    "signed char": [-128, 127, 1, np.int8(-3)],
    "short": [-32768, 300, 0, np.int16(-7)],
    "int": [-(2**31), 2**31 - 1, -1, np.int32(-9), np.int64(5)],
    "unsigned": [2**32 - 1, np.uint32(2**31)],
    "long long": [-(2**40), 2**52, -1, np.int32(-2)],
    "float": [2.5, -3, np.float32(0.25), np.float64(8), float("inf")],
    "double": [1e300, 7, np.float32(-1.5)],
}


@pytest.mark.parametrize("count", [1, 3, 9, 31, 32])
def test_any_mix_of_parameters_arrives(device, stream, count):
    choose = random.Random(count).choice
    types = [choose(list(VALUES)) for _ in range(count)]
    parameters = "".join(f", {c_type} p{index}" for index, c_type in enumerate(types))
    body = "".join(f"out[{index}] = p{index};" for index in range(count))
    echo = kernel(f'extern "C" __global__ void k(double *out{parameters}) {{ {body} }}')
    out = device.allocate(8 * count, stream=stream)
    for _ in range(12):
        values = [choose(VALUES[c_type]) for c_type in types]
        launch(stream, ONE, echo, out, *values)
        assert read(out, stream, np.float64) == [float(value) for value in values]
        out.fill(0, stream=stream)
        PreparedLaunch(stream, ONE, echo, out, *values).launch()
        assert read(out, stream, np.float64) == [float(value) for value in values]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((), TypeError), ((1, 2), TypeError), ((1.0,), TypeError), ((2**32,), OverflowError)],
)
def test_a_later_launch_is_checked_like_the_first(device, stream, arguments, error):
    out = device.allocate(4, stream=stream)
    launch(stream, ONE, kernel(STORE), out, 7)
    with pytest.raises(error, match="kernel k"):
        launch(stream, ONE, kernel(STORE), out, *arguments)
    assert read(out, stream, np.int32) == [7]


@pytest.fixture(params=["launch", "prepared", "copy"])
def store_seven(request, device, stream):
    """A call that has been made before, and what it leaves 7 in."""
    source, out = device.allocate(4, stream=stream), device.allocate(4, stream=stream)
    launch(stream, ONE, kernel(STORE), source, 7)
    call = {
        "launch": lambda: launch(stream, ONE, kernel(STORE), out, 7),
        "prepared": PreparedLaunch(stream, ONE, kernel(STORE), out, 7).launch,
        "copy": lambda: out.copy_from(source, stream=stream),
    }[request.param]
    call()
    out.fill(0, stream=stream)
    return call, out


def test_a_thread_needs_no_context_and_gets_none(stream, store_seven):
    call, out = store_seven
    assert int(in_thread(lambda: call() or driver.cuCtxGetCurrent()[1])) == 0
    assert read(out, stream, np.int32) == [7]


@pytest.mark.parametrize("kind", ["green", "own"])
def test_another_context_may_be_current(device, stream, store_seven, kind):
    call, out = store_seven
    if kind == "green":
        green = device.create_context({"resources": [device.resources.sm.split({"count": 8})[0][0]]})
    context = green.handle if kind == "green" else driver.cuCtxCreate(None, 0, 0)[1]
    driver.cuCtxSetCurrent(context)
    call()
    assert int(driver.cuCtxGetCurrent()[1]) == int(context)
    device.set_current()
    assert read(out, stream, np.int32) == [7]
    if kind == "own":
        driver.cuCtxDestroy(context)


@pytest.mark.cpu_device
@pytest.mark.parametrize("store_seven", ["launch", "prepared"], indirect=True)
def test_a_driver_that_wants_the_context_current_is_asked_again(stream, store_seven):
    call, out = store_seven

    def refused_once():
        # The launch follows the questions about a reset and a capture.
        testing.fail_call(3, driver.CUresult.CUDA_ERROR_INVALID_CONTEXT)
        call()
        return int(driver.cuCtxGetCurrent()[1])

    with pytest.raises(CUDAError, match="INVALID_CONTEXT"):
        refused_once()
    assert read(out, stream, np.int32) == [0]
    assert in_thread(refused_once) == 0
    assert read(out, stream, np.int32) == [7]


def test_another_librarys_capture_gets_a_copy_of_the_arguments(stream):
    out = pinned(2, np.int32)
    launch(stream, ONE, kernel(STORE), out.ctypes.data, 1)
    driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    for index in range(2):
        launch(stream, ONE, kernel(STORE), out[index:].ctypes.data, 5 + index)
    graph = driver.cuStreamEndCapture(stream.handle)[1]
    executable = driver.cuGraphInstantiate(graph, 0)[1]
    driver.cuGraphLaunch(executable, stream.handle)
    stream.sync()
    driver.cuGraphExecDestroy(executable)
    driver.cuGraphDestroy(graph)
    assert out.tolist() == [5, 6]
