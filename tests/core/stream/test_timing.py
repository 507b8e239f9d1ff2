"""`cupria.time_it`."""

import time

import numpy as np
import pytest
from helpers.ordering import SLOW
from helpers.support import ONE, kernel, pinned

import cupria
from cupria import time_it
from cupria.bindings import driver
from cupria.core import host_launch, launch, utils

COUNT = 'extern "C" __global__ void k(int *count) { ++*count; }'


def test_timing_warms_up_and_summarises_its_samples(stream):
    count = pinned(1, np.int32)
    timing = time_it(lambda: launch(stream, ONE, kernel(COUNT), count), stream=stream, warmup=3, repeats=10)
    low, middle, high = np.percentile(timing.samples_ms, [25, 50, 75])
    assert (count[0], len(timing.samples_ms)) == (13, 10)
    assert (timing.median_ms, timing.spread_ms) == pytest.approx((middle, high - low))


def test_timing_measures_the_work_on_the_stream(stream):
    timing = time_it(lambda: host_launch(stream, lambda: time.sleep(0.01)), stream=stream, repeats=1)
    assert timing.median_ms > 9
    assert timing.spread_ms == 0


def test_a_graph_can_be_timed_but_not_a_capture(stream):
    count, builder = pinned(1, np.int32), stream.create_graph_builder().begin_building()
    launch(stream, ONE, kernel(COUNT), count)
    with pytest.raises(RuntimeError, match="capturing"):
        time_it(list, stream=stream)
    graph = builder.end_building().complete()
    time_it(lambda: graph.launch(stream), stream=stream)
    assert count[0] == 30


def test_timing_passes_exceptions_on_and_refuses_bad_input(stream):
    with pytest.raises(ZeroDivisionError):
        time_it(lambda: 1 / 0, stream=stream)
    with pytest.raises(TypeError, match="callable"):
        time_it(None, stream=stream)
    for counts in ({"repeats": 0}, {"repeats": 10**9}, {"warmup": -1}):
        with pytest.raises(ValueError, match="repeats"):
            time_it(list, stream=stream, **counts)


def test_the_released_name_is_the_same_function():
    assert utils.time_it is time_it


@pytest.mark.parametrize("where", ["the timer's stream", "another", "both at once", "both in turn"])
def test_work_on_any_stream_is_timed(device, stream, where):
    def nap(stream):
        host_launch(stream, lambda: time.sleep(0.02))

    def both():
        nap(stream)
        if where == "both in turn":
            other.wait(stream)
        nap(other)

    other = device.create_stream()
    work = {"the timer's stream": lambda: nap(stream), "another": lambda: nap(other)}.get(where, both)
    assert time_it(work, stream=stream, warmup=0, repeats=3).median_ms > (30 if "turn" in where else 10)


@pytest.mark.gpu
def test_work_on_a_stream_that_cupria_has_not_seen_is_timed(own):
    raw, slow = own(driver.cuStreamCreate(1), driver.cuStreamDestroy), kernel(SLOW)
    function = driver.cuKernelGetFunction(slow.handle)[1]
    timing = time_it(
        lambda: driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, raw, 0, 0), warmup=1, repeats=3
    )
    assert timing.median_ms > 20


def test_a_function_may_wait_for_the_device_or_take_long_to_enqueue(device):
    count, x = cupria.jit(COUNT), np.zeros(1, np.int32)
    time_it(lambda: count(x, elements=1, block=1), warmup=0, repeats=3, flush_l2=False)
    time_it(lambda: (time.sleep(0.03), count(x, elements=1, block=1), device.sync()), warmup=0, repeats=3)
    assert x[0] == 6


def test_timing_works_inside_a_batch(stream):
    count = pinned(1, np.int32)
    with stream.batch():
        time_it(lambda: launch(stream, ONE, kernel(COUNT), count))
        assert count[0] == 30
