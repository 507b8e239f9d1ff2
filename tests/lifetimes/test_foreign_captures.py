"""A capture counts whichever library began it."""

import weakref

import numpy as np
import pytest
from helpers.ordering import (
    ARRIVALS,
    COPY,
    busy,
    by_copy_between_views,
    by_defined_graph,
    by_jit,
    by_launch,
    by_prepared_launch,
    filled,
    is_let_go,
    overwrite_freed_blocks,
    unshared_kernel,
    value_of,
)
from helpers.second_library import DefaultStreamArray, DLPackArray, InterfaceArray
from helpers.support import ONE, Census, kernel, output_of, pinned

from cupria import testing
from cupria.core import PER_THREAD_DEFAULT_STREAM, Buffer, CUDAError, Device, DeviceMemoryResource, launch
from cupria.core.graph import GraphDefinition
from cupria.core.utils import StridedMemoryView


@pytest.mark.parametrize("dropped", ["during", "after", "by jit"])
def test_a_graph_keeps_the_code_that_it_captured(device, dropped):
    script = """
        import gc, sys
        from helpers.ordering import COPY, unshared_kernel
        from helpers.second_library import Library
        from helpers.support import ONE, STORE
        from cupria.core import Device, jit, launch
        Device(0).set_current()
        library, dropped = Library(), sys.argv[1]
        out, source, other = library.array(0), library.array(7), library.array(0)
        kernels = [unshared_kernel()]
        with library.capture() as graph:
            if dropped == "by jit":
                jit(COPY, cache=False)(out, source, config=ONE, stream=library.current)
            else:
                launch(library.current, ONE, kernels[0], out, source)
            if dropped == "during":
                kernels.clear()
        kernels.clear()
        gc.collect()
        Device(0).sync()
        for value in range(3):
            kernels.append(unshared_kernel(STORE))
            launch(library.current, ONE, kernels[-1], other, value)
        before = out.read()
        graph.replay()
        print(before, out.read())
    """
    assert output_of(script, dropped) == "0 7"


COPIES_OF_BUFFERS = {
    "launch": by_launch,
    "jit": by_jit,
    "prepared launch": by_prepared_launch,
    "copy": lambda stream, out, source: lambda: out.copy_from(source, stream=stream),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arrive", ARRIVALS.values(), ids=ARRIVALS)
@pytest.mark.parametrize("prepare", COPIES_OF_BUFFERS.values(), ids=COPIES_OF_BUFFERS)
@pytest.mark.parametrize("dropped", ["during", "after"])
def test_a_graph_keeps_the_buffers_that_it_captured(device, stream, library, arrive, prepare, dropped):
    out, source = filled(0, stream), filled(7, stream)
    stream.sync()
    with library.capture() as graph:
        prepare(arrive(device, library.current), out, source)()
        if dropped == "during":
            source.close()
    source.close()
    overwrite_freed_blocks(stream)
    assert value_of(out, stream) == 0
    graph.replay()
    library.current.sync()
    assert value_of(out, stream) == 7


def test_a_graph_keeps_the_buffer_of_a_fill(device, stream, library):
    target = filled(0, stream)
    stream.sync()
    with library.capture() as graph:
        target.fill(0xFF, stream=library.current)
    del target
    later = filled(7, stream)
    stream.sync()
    graph.replay()
    library.current.sync()
    assert value_of(later, stream) == 7


def test_a_capture_does_not_wait_for_a_new_buffers_allocation(stream, library):
    with busy(stream):
        out, source = filled(0, stream), filled(7, stream)
        with library.capture() as graph:
            launch(library.current, ONE, kernel(COPY), out, source)
    stream.sync()
    graph.replay()
    library.current.sync()
    assert value_of(out, stream) == 7


def test_a_graph_lets_go_once_it_is_destroyed_and_its_last_replay_has_run(stream, library):
    out, owner = library.array(0), pinned(1, np.int32)
    owner[0], alive = 7, weakref.ref(owner)
    with library.capture() as graph:
        launch(library.current, ONE, kernel(COPY), out, Buffer.from_handle(owner.ctypes.data, 4, owner=owner))
    del owner
    stream.device.sync()
    assert alive() is not None
    with busy(library.current):
        graph.replay()
        graph.destroy()
        stream.device.allocate(4, stream=stream)
        assert alive() is not None
    assert out.read() == 7
    assert is_let_go(alive)


@pytest.mark.cpu_device
def test_a_destroyed_graph_leaves_nothing_behind(device, stream, library):
    census = Census()
    before = census.take()
    out, source = filled(0, stream), filled(7, stream)
    stream.sync()
    with library.capture() as graph:
        for _ in range(3):
            launch(library.current, ONE, unshared_kernel(), out, source)
    del source
    device.sync()
    graph.replay()
    library.current.sync()
    assert value_of(out, stream) == 7
    del out
    graph.destroy()
    assert census.take() == before


@pytest.mark.parametrize("kind", [InterfaceArray, DefaultStreamArray, DLPackArray])
def test_a_graph_takes_and_keeps_a_third_librarys_array(device, library, third_library, kind):
    out, source = library.array(0), third_library.array(7, kind)
    alive = weakref.ref(source)
    with busy(source.stream), library.capture() as graph:
        launch(library.current, ONE, kernel(COPY), out, source)
    del source
    device.sync()
    third_library.overwrite_freed_blocks(kind)
    device.sync()
    assert out.read() == 0
    graph.replay()
    assert out.read() == 7
    graph.destroy()
    assert is_let_go(alive)


@pytest.mark.parametrize("launched_on", ["their stream", "our stream"])
def test_a_graph_does_not_hold_the_capturing_librarys_own_arrays(device, stream, library, launched_on):
    out = library.array(0)
    with library.capture() as graph:
        source = library.array(7)
        alive = weakref.ref(source)
        launch(stream if launched_on == "our stream" else library.current, ONE, kernel(COPY), out, source)
        del source
        assert alive() is None
        library.array(-1)
    graph.replay()
    assert out.read() == 7


OUR_STREAMS = {
    "created": lambda stream, library: stream,
    "legacy": lambda stream, library: stream.device.default_stream,
    "per thread": lambda stream, library: PER_THREAD_DEFAULT_STREAM,
    "their default": lambda stream, library: library.default_stream,
}


@pytest.mark.parametrize("choose", OUR_STREAMS.values(), ids=OUR_STREAMS)
@pytest.mark.parametrize("prepare", [by_launch, by_jit, by_prepared_launch, by_copy_between_views])
def test_work_on_a_capturing_librarys_arrays_is_captured(device, stream, library, choose, prepare):
    given, source, out, seen = (library.array(value) for value in (1, 2, 3, 4))
    ours = choose(stream, library)
    copy = prepare(ours, out, source)
    with library.capture() as graph:
        source.copy_from(given)
        copy()
        seen.copy_from(out)
    device.sync()
    assert [each.read() for each in (source, out, seen)] == [2, 3, 4]
    for value in 7, 8:
        given.fill(value)
        graph.replay()
        assert seen.read() == value
    # Our stream has left the capture.
    source.fill(9)
    copy()
    assert out.read() == 9


def test_a_stream_that_joins_a_capture_gives_it_its_buffers(device, stream, library):
    out, source = library.array(0), filled(7, stream)
    stream.sync()
    with library.capture() as graph:
        launch(stream, ONE, kernel(COPY), out, source)
        del source
    overwrite_freed_blocks(stream)
    device.sync()
    assert out.read() == 0
    graph.replay()
    assert out.read() == 7


def test_a_stream_that_has_joined_a_capture_is_joined_back_after_its_further_work(stream, library):
    source, scratch, out = library.array(7), filled(0, stream), filled(0, stream)
    stream.sync()
    with library.capture() as graph:
        launch(stream, ONE, kernel(COPY), scratch, source)
        launch(stream, ONE, kernel(COPY), out, scratch)
        scratch.fill(np.int32(8), stream=stream)
    assert value_of(out, stream) == 0
    graph.replay()
    library.current.sync()
    assert (value_of(out, stream), value_of(scratch, stream)) == (7, 8)


@pytest.mark.parametrize(
    "wrap", [lambda array, _: array, StridedMemoryView.from_dlpack], ids=["array", "view"]
)
def test_a_builders_graph_waits_for_an_array_that_tells_no_stream(device, stream, library, wrap):
    out, source = filled(0, stream), library.array(0, DLPackArray)
    argument = wrap(source, stream)
    with busy(library.current):
        source.fill(7)
        with device.create_graph_builder() as builder:
            launch(builder, ONE, kernel(COPY), out, argument)
        builder.complete().launch(stream)
    assert value_of(out, stream) == 7


def test_a_launch_of_our_graph_is_refused_in_a_capture_and_breaks_nothing(stream, library):
    out, source = library.array(0), library.array(7)
    launch_graph = by_defined_graph(stream, out, source)
    with library.capture() as graph:
        with pytest.raises(CUDAError, match="one of its arrays, is being captured"):
            launch_graph()
        out.fill(3)
    graph.replay()
    assert out.read() == 3


@pytest.mark.cpu_device
def test_a_program_that_only_captures_gets_back_what_its_graphs_held(library, third_library):
    out, held = library.array(0), weakref.WeakSet()
    for value in range(40):
        held.add(source := third_library.array(value))
        third_library.current.sync()
        with library.capture() as graph:
            launch(library.current, ONE, kernel(COPY), out, source)
        graph.replay()
        assert out.read() == value
        graph.destroy()
    assert len(held) < 20


def test_work_that_has_nothing_to_do_with_a_capture_runs_at_once(stream, library):
    out, source, theirs = filled(0, stream), filled(7, stream), library.array(0)
    with library.capture() as graph:
        theirs.fill(1)
        launch(stream, ONE, kernel(COPY), out, source)
        del source
        overwrite_freed_blocks(stream)
    assert (value_of(out, stream), theirs.read()) == (7, 0)
    graph.replay()
    assert theirs.read() == 1


@pytest.mark.parametrize("captured_in", ["builder", "loop's body"])
def test_a_sync_of_the_device_is_refused_during_a_capture_and_breaks_nothing(device, captured_in):
    script = """
        import sys
        import pytest
        from helpers.graph_support import cell, k
        from helpers.support import ONE
        from cupria.core import Device, launch
        device = Device(0)
        device.set_current()
        stream, out, left = device.create_stream(), cell(), cell(3)

        def capture_on(stream):
            launch(stream, ONE, k("append"), out, 1)
            with pytest.raises(Exception, match="captur"):
                device.sync()
            launch(stream, ONE, k("append"), out, 2)

        with device.create_graph_builder() as builder:
            if sys.argv[1] == "builder":
                capture_on(builder)
            else:
                condition = builder.create_condition(1)
                with builder.while_loop(condition) as body:
                    capture_on(body)
                    launch(body, ONE, k("count_down"), condition, left)
        builder.complete().launch(stream)
        device.sync()
        print(out[0])
    """
    assert output_of(script, captured_in) == ("121212" if captured_in == "loop's body" else "12")


@pytest.mark.cpu_device
@pytest.mark.filterwarnings("ignore:.*graph is empty")
def test_a_capture_costs_launches_on_other_streams_no_driver_calls(device, stream, library):
    out, source, theirs = filled(0, stream), filled(7, stream), library.array(0)

    def calls():
        for _ in range(3):
            before = testing.call_count()
            launch(stream, ONE, kernel(COPY), out, source)
        return testing.call_count() - before

    counts = [calls()]
    with device.create_graph_builder():
        counts.append(calls())
    with library.capture():
        launch(library.current, ONE, kernel(COPY), theirs, theirs)
        counts.append(calls())
    assert [*counts, calls()] == [counts[0]] * 4
    assert value_of(out, stream) == 7


@pytest.mark.filterwarnings("error")
def test_a_graph_of_ours_can_be_made_and_dropped_during_the_capture(stream, library):
    out, source = filled(0, stream), filled(7, stream)
    definition = GraphDefinition()
    definition.empty()
    stream.sync()
    with library.capture() as graph:
        definition.instantiate().close()
        by_launch(library.current, out, source)()
    graph.replay()
    Device().sync()
    assert value_of(out, stream) == 7


def export_to_a_stream_that_is_destroyed(library, stream):
    with library.on(library.new_stream()) as theirs:
        taken = library.from_dlpack(filled(1, stream, size=32 << 20))
    library.destroy_stream(theirs)
    return taken


def pool_with_frees_on_two_streams(library, stream):
    pool = DeviceMemoryResource(0, {"max_size": 1 << 26})
    return [filled(1, each, pool, 2 << 20) for each in (stream, Device(0).create_stream())]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [export_to_a_stream_that_is_destroyed, pool_with_frees_on_two_streams])
def test_releases_past_their_bound_leave_a_capture_valid(device, stream, library, make):
    out, source, has_pools = library.array(0), library.array(7), make is pool_with_frees_on_two_streams
    made = [make(library, stream) for _ in range(40)]
    before = testing.live_handles() if testing.backend() == "cpu" else {}
    with library.capture() as graph:
        made.clear()
        device.allocate(4, stream=stream)
        by_launch(library.current, out, source)()
    graph.replay()
    assert out.read() == 7
    assert not before or testing.live_handles()["allocations"] <= before["allocations"] - 30
    assert not before or testing.live_handles()["pools"] <= before["pools"] - 40 * has_pools
