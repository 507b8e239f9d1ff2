import ctypes
import gc
import sys
import threading
import weakref

import pytest
from helpers.support import held_back, in_thread, run_script

from cupria.bindings import driver
from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    PER_THREAD_DEFAULT_STREAM,
    CUDAError,
    EventOptions,
    Stream,
    StreamOptions,
    host_launch,
)

HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Foreign:
    def __init__(self, answer):
        self.answer = answer

    def __cuda_stream__(self):
        return self.answer


def test_options(device, stream):
    assert (stream.is_nonblocking, stream.priority, stream.device) == (True, 0, device)
    urgent = device.create_stream(options=StreamOptions(nonblocking=False, priority=-1))
    assert (urgent.is_nonblocking, urgent.priority) == (False, -1)
    assert not device.create_stream(options={"nonblocking": False}).is_nonblocking
    with pytest.raises(ValueError, match="priority=-99 is out of range"):
        device.create_stream(options={"priority": -99})
    with pytest.raises(ValueError, match="both"):
        device.create_stream(stream, StreamOptions())


def test_the_stream_protocol_works_both_ways(device, stream):
    assert isinstance(stream.handle, driver.CUstream)
    foreign = Foreign(stream.__cuda_stream__())
    assert foreign.answer == (0, int(stream.handle))
    wrapped, alive = device.create_stream(foreign), weakref.ref(foreign)
    del foreign
    assert wrapped == stream == Stream.from_handle(stream.handle)
    assert (hash(wrapped), wrapped.context) == (hash(stream), stream.context)
    assert alive() is not None
    wrapped.close()
    assert alive() is None
    stream.sync()


def test_a_cycle_through_a_foreign_stream_is_collected(device, stream):
    foreign = Foreign(stream.__cuda_stream__())
    foreign.wrapped, alive = device.create_stream(foreign), weakref.ref(foreign)
    del foreign
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("answer", [(1, 0), (0,), "no", (0, 0, 0)])
def test_a_broken_stream_protocol_is_refused(device, answer):
    with pytest.raises(RuntimeError, match="__cuda_stream__ must give"):
        device.create_stream(Foreign(answer))


@pytest.mark.parametrize("default", [LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM])
def test_default_streams_follow_the_current_context(device, default):
    default.close()
    default.record().sync()
    assert (default.context, default.is_nonblocking) == (device.context, False)
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_INVALID_CONTEXT.*set_current"):
        in_thread(default.sync)


def test_the_environment_chooses_the_default_stream(device, monkeypatch):
    assert device.default_stream is LEGACY_DEFAULT_STREAM
    monkeypatch.setenv("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
    script = "from cupria.core import *; print(Device().default_stream is PER_THREAD_DEFAULT_STREAM)"
    assert run_script(script).stdout == "True\n"


@pytest.mark.parametrize("by", ["event", "stream", "protocol"])
def test_wait_orders_streams(device, stream, by):
    other = device.create_stream()
    with held_back(other):
        stream.wait(
            {"event": other.record(), "stream": other, "protocol": Foreign(other.__cuda_stream__())}[by]
        )
        event = stream.record()
        assert not event.is_done
    event.sync()
    assert event.is_done


def test_only_events_and_streams_are_waited_for(stream):
    with pytest.raises(ValueError, match="got int"):
        stream.wait(3)


def test_events_measure_time(device, stream):
    start, end = (device.create_event(EventOptions(timing_enabled=True)) for _ in range(2))
    assert (start.is_timing_enabled, start.is_blocking_sync, start.device) == (True, False, device)
    with pytest.raises(RuntimeError, match="must be recorded"):
        end - start
    assert stream.record(start) is start
    with held_back(stream):
        stream.record(end)
        with pytest.raises(RuntimeError, match="not completed"):
            end - start
    end.sync()
    assert end - start == -(start - end) > 0
    with pytest.raises(RuntimeError, match="timing enabled"):
        stream.record() - start


def test_host_functions_run_in_order_on_another_thread(stream):
    calls = []
    for index in range(100):
        host_launch(
            stream,
            lambda index=index: calls.append((index, threading.current_thread() is threading.main_thread())),
        )
    stream.sync()
    assert calls == [(index, False) for index in range(100)]


def test_a_host_function_is_released_off_the_drivers_thread(stream):
    released_on = []

    class Function:
        def __call__(self):
            pass

        def __del__(self):
            released_on.append(threading.current_thread())

    host_launch(stream, Function())
    stream.sync()
    assert released_on == [threading.main_thread()]


def test_what_a_host_function_raises_is_reported(stream, monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    host_launch(stream, lambda: 1 / 0)
    stream.sync()
    assert reports == [ZeroDivisionError]


def test_c_host_functions_get_their_data(stream):
    seen, data = [], bytearray(b"abc")
    with held_back(stream):
        host_launch(
            stream, HOST_FUNCTION(lambda address: seen.append(ctypes.string_at(address, 3))), user_data=data
        )
        host_launch(stream, HOST_FUNCTION(seen.append), user_data=42)
        data[:] = b"xyz"
    stream.sync()
    assert seen == [b"abc", 42]


@pytest.mark.parametrize(
    ("function", "user_data", "error"),
    [
        (3, None, TypeError),
        (print, 1, ValueError),
        (ctypes.CFUNCTYPE(ctypes.c_int)(int), None, TypeError),
        (HOST_FUNCTION(), None, ValueError),
    ],
)
def test_bad_host_functions(stream, function, user_data, error):
    with pytest.raises(error):
        host_launch(stream, function, user_data=user_data)


@pytest.mark.parametrize("held", ["legacy", "other"])
@pytest.mark.parametrize(
    ("kind", "waits"), [("blocking", True), ("per thread", True), ("nonblocking", False)]
)
def test_the_legacy_stream_and_blocking_streams_wait_for_each_other(device, held, kind, waits):
    other = device.create_stream(options={"nonblocking": kind == "nonblocking"})
    first, second = LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM if kind == "per thread" else other
    if held == "other":
        first, second = second, first
    with held_back(first):
        event = second.record()
        if not waits:
            event.sync()
        assert event.is_done != waits
    event.sync()
