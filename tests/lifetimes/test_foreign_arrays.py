"""Work on another library's array behaves as if it ran on that array's stream, or else holds the array."""

import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from helpers.driver_calls import ok
from helpers.ordering import (
    COPIES,
    COPY,
    PASSINGS,
    PATIENCE,
    busy,
    by_launch,
    by_prepared_launch,
    directly,
    filled,
    jitted_copy,
    value_of,
)
from helpers.second_library import CopyingArray, DefaultStreamArray, DLPackArray, InterfaceArray
from helpers.support import ONE, in_thread, kernel, pinned

from cupria.bindings import driver as cu
from cupria.core import launch
from cupria.core.utils import StridedMemoryView

WITH_A_STREAM = [InterfaceArray, DefaultStreamArray]
KINDS = [*WITH_A_STREAM, DLPackArray, CopyingArray]


@pytest.mark.parametrize("kind", WITH_A_STREAM)
@pytest.mark.parametrize("prepare", COPIES)
class TestBothDirections:
    @pytest.fixture
    def work(self, device, stream, library, kind, prepare):
        out, source = library.array(0, kind), library.array(7, kind)
        copy = prepare(stream, out, source)
        device.sync()
        return SimpleNamespace(out=out, source=source, copy=copy)

    def test_our_work_sees_what_the_library_wrote_before(self, stream, work):
        with busy(work.source.stream):
            work.source.fill(8)
            work.copy()
        stream.sync()
        assert work.out.read() == 8

    def test_the_library_may_read_the_result_at_once(self, stream, library, work):
        with busy(stream):
            work.copy()
            seen = library.clone(work.out)
        assert seen.read() == 7

    def test_the_library_may_overwrite_the_input_at_once(self, stream, work):
        with busy(stream):
            work.copy()
            work.source.fill(-1)
        stream.sync()
        assert work.out.read() == 7


@pytest.mark.parametrize("kind", [DLPackArray, CopyingArray])
def test_a_launch_waits_for_an_array_that_tells_no_stream(stream, library, kind):
    out = filled(0, stream)
    with busy(library.current):
        directly(stream, out, lambda: library.array(7, kind))
    assert value_of(out, stream) == 7


def test_a_launch_is_ordered_with_the_stream_of_each_array(stream, library, third_library):
    out, source = library.array(0), third_library.array(0)
    with busy(source.stream):
        source.fill(7)
        launch(stream, ONE, kernel(COPY), out, source)
        seen = library.clone(out)
        source.fill(-1)
    assert seen.read() == 7


def test_a_prepared_launch_asks_for_the_librarys_stream_each_time(device, stream, library):
    out, source = library.array(0), library.array(0)
    copy = by_prepared_launch(stream, out, source)
    for value in 1, 2, 3:
        device.sync()
        with library.on(library.new_stream()) as current:
            with busy(current):
                source.fill(value)
                copy()
                seen = library.clone(out)
            assert seen.read() == value
        library.destroy_stream(current)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pass_array", PASSINGS)
def test_an_array_may_be_dropped_as_soon_as_it_is_passed(stream, library, kind, pass_array):
    out = filled(0, stream)
    with busy(stream):
        pass_array(stream, out, lambda: library.array(7, kind))
        library.overwrite_freed_blocks(kind)
    assert value_of(out, stream) == 7


def test_memory_that_only_a_capsule_owns_is_kept_though_its_array_lives(stream, library):
    out, source = filled(0, stream), library.array(7, CopyingArray)
    with busy(stream):
        launch(stream, ONE, kernel(COPY), out, source)
        library.overwrite_freed_blocks()
    assert value_of(out, stream) == 7


NOTICES = {
    "a sync of the stream": lambda device, stream, out: stream.sync(),
    "a sync of the device": lambda device, stream, out: device.sync(),
    "an allocation": lambda device, stream, out: device.allocate(4, stream=stream),
    "a launch that holds another": lambda device, stream, out: by_launch(stream, pinned(1, "i4"), out)(),
}


@pytest.mark.parametrize("kind", [*WITH_A_STREAM, DLPackArray])
@pytest.mark.parametrize("notice", NOTICES.values(), ids=NOTICES)
def test_an_array_is_held_until_a_later_call_finds_its_work_done(device, stream, library, kind, notice):
    out, source = filled(0, stream), library.array(7, kind)
    alive = weakref.ref(source)
    with busy(stream):
        launch(stream, ONE, kernel(COPY), out, source)
        del source
        device.allocate(4, stream=stream)
        assert alive() is not None
    ok(cu.cuCtxSynchronize())
    notice(device, stream, out)
    assert alive() is None
    assert value_of(out, stream) == 7


def test_a_stream_for_each_job_leaves_no_arrays_behind(library):
    held = weakref.WeakSet()
    for value in range(60):
        with library.on(library.new_stream()) as theirs:
            held.add(source := library.array(value))
            out = library.array(-1)
            launch(theirs, ONE, kernel(COPY), out, source)
            assert out.read() == value
    assert len(held) < 20


class LargeArray:
    """Has memory of its own, which is never touched beyond the first element."""

    def __init__(self, own, mebibytes, value):
        address = int(own(cu.cuMemAlloc(mebibytes << 20), cu.cuMemFree))
        ok(cu.cuMemsetD32(address, value, 1))
        described = {"shape": (mebibytes << 18,), "typestr": "<i4", "data": (address, False)}
        self.__cuda_array_interface__ = described | {"version": 3, "stream": None}


@pytest.mark.cpu_device
@pytest.mark.parametrize(("mebibytes", "free_launches"), [(100, 5), (600, 2)])
def test_past_512_mib_of_held_arrays_a_launch_waits_for_the_oldest(own, stream, mebibytes, free_launches):
    arrays = [LargeArray(own, mebibytes, value) for value in range(free_launches + 2)]
    outs = [filled(-1, stream) for _ in arrays]
    copies = [by_launch(stream, out, array) for out, array in zip(outs, arrays, strict=True)]
    with ThreadPoolExecutor(1, initializer=stream.device.set_current) as pool:
        with busy(stream):
            for copy in copies[:free_launches]:
                copy()
            later = [pool.submit(copy) for copy in copies[free_launches:]]
            assert wait(later, timeout=0.3).not_done
        for launched in later:
            launched.result(PATIENCE)
    assert [value_of(out, stream) for out in outs] == list(range(len(arrays)))


@pytest.mark.cpu_device
@pytest.mark.parametrize("mebibytes", [300, 520])
def test_an_array_counts_once_however_many_launches_hold_it(own, stream, mebibytes):
    out, array = filled(0, stream), LargeArray(own, mebibytes, 7)
    with busy(stream):
        for _ in range(20):
            launch(stream, ONE, kernel(COPY), out, array)
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
@pytest.mark.parametrize("passed_as", ["an address", "a view made with -1"])
def test_those_who_order_streams_themselves_get_no_wait(device, stream, library, passed_as):
    out, array = filled(0, stream), library.array(7)
    source = array.address if passed_as == "an address" else StridedMemoryView.from_any_interface(array, -1)
    device.sync()
    with busy(library.current):
        launch(stream, ONE, kernel(COPY), out, source)
        assert value_of(out, stream) == 7
    with busy(stream):
        launch(stream, ONE, kernel(COPY), out, source)
        assert array.read() == 7


@pytest.mark.parametrize("handle", [0, 1])
@pytest.mark.parametrize("call", ["launch", "jit"])
def test_a_new_thread_may_launch_on_the_librarys_default_stream(library, handle, call):
    out, source = library.array(0, DefaultStreamArray), library.array(7, DefaultStreamArray)
    theirs = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    if call == "launch":
        in_thread(by_launch(theirs, out, source))
    else:
        in_thread(lambda: jitted_copy()(out, source, config=ONE, stream=theirs))
    assert out.read() == 7
