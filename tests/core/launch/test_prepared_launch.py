"""A launch that is packed once, and events that are used again."""

import gc
import weakref

import numpy as np
import pytest
from helpers.graph_support import cell, k, run
from helpers.support import ONE, held_back, in_thread, kernel, output_of, read

from cupria.core import CUDAError, LaunchConfig, PreparedLaunch


def test_each_launch_runs_with_the_same_arguments(stream):
    out = cell()
    prepared = PreparedLaunch(stream, ONE, k("append"), out, 7)
    assert out[0] == 0
    prepared.launch()
    in_thread(prepared.launch)
    stream.sync()
    assert out[0] == 77


def test_large_and_many_arguments_and_a_priority(stream):
    names = [f"a{index}" for index in range(20)]
    source = f"""extern "C" __global__ void k(int *out, int4 wide, int {", int ".join(names)}) {{
        *out = wide.w + {" + ".join(names)}; }}"""
    out, config = cell(), LaunchConfig(grid=1, block=1, priority=-1)
    PreparedLaunch(
        stream, config, kernel(source), out, np.int32([0, 0, 0, 1000]).tobytes(), *range(20)
    ).launch()
    stream.sync()
    assert out[0] == 1190


def test_mistakes_are_refused(stream):
    with pytest.raises(TypeError, match="takes 2 arguments, but got 1"):
        PreparedLaunch(stream, ONE, k("append"), cell())
    with pytest.raises(TypeError, match="argument 2 of kernel append"):
        PreparedLaunch(stream, ONE, k("append"), cell(), 0.5)
    prepared = PreparedLaunch(stream, LaunchConfig(grid=1, block=2048), k("count"), cell())
    with pytest.raises(CUDAError, match="1024"):
        prepared.launch()
    prepared.close()
    with pytest.raises(RuntimeError, match="has been closed"):
        prepared.launch()


def test_it_keeps_its_arguments_until_its_last_launch_is_over(device, stream):
    out, source = cell(), device.allocate(4, stream=stream)
    source.fill(b"\5\0\0\0", stream=stream)
    copy = device.allocate(4, stream=stream)
    first, second = (PreparedLaunch(stream, ONE, k("move"), *pair) for pair in ((out, source), (copy, out)))
    watched = weakref.ref(out)
    source.close()
    with held_back(stream):
        first.launch()
        second.launch()
        del out, first, second
        gc.collect()
        assert watched() is not None
    assert read(copy, stream, np.int32) == [5]
    assert watched() is None


def test_a_graph_keeps_what_a_captured_launch_uses(stream):
    out, source = cell(), cell(9)
    watched, prepared = weakref.ref(source), PreparedLaunch(stream, ONE, k("move"), out, source)
    with stream.create_graph_builder() as builder:
        prepared.launch()
    del source, prepared
    stream.sync()
    assert (watched() is not None, run(builder.complete(), stream, out)) == (True, 9)


def test_a_reused_event_is_like_a_new_one(device):
    script = """
        import threading
        from cupria.bindings import driver
        from cupria.core import *
        device = Device()
        stream, gate = device.create_stream(), threading.Event()
        host_launch(stream, gate.wait)
        pending = repr(stream.record())
        by_handle = device.create_event()
        driver.cuEventRecord(by_handle.handle, stream.handle)
        del by_handle
        unused = repr(device.create_event())
        fresh, recorded = device.create_event(), [stream.record(), stream.record()]
        print(fresh.is_done, repr(fresh) == unused, pending in map(repr, recorded), recorded[0].is_done)
        gate.set()
        stream.sync()
    """
    assert output_of(script, CUPRIA_REUSE_BUFFERS="1") == "True True True False"


@pytest.mark.cpu_device
@pytest.mark.parametrize("make", [lambda stream: None, lambda stream: stream.record()], ids=["new", "used"])
def test_an_event_that_a_capture_has_recorded_is_not_reused(device, stream, make):
    event = make(stream)
    with device.create_graph_builder() as builder:
        device.allocate(4, stream=stream).fill(0, stream=builder)
        event = builder.stream.record(event)
    address = repr(event)
    del event
    assert address not in map(repr, [stream.record() for _ in range(200)])


@pytest.mark.cpu_device
def test_spare_events_end_with_their_context(device):
    script = """
        from cupria.bindings import driver
        from cupria.core import *
        device = Device()
        device.create_event().close()
        driver.cuDevicePrimaryCtxReset(0)
        driver.cuDevicePrimaryCtxRetain(0)
        print(device.create_stream().record(device.create_event()).sync())
    """
    assert output_of(script, CUPRIA_REUSE_BUFFERS="1") == "None"
