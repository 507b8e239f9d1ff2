"""A buffer's uses come after its allocation and before its free, on whichever library's stream they are."""

import contextlib
import threading
import time
import weakref

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.ordering import (
    ARRIVALS,
    PATIENCE,
    busy,
    by_defined_graph,
    by_jit,
    by_launch,
    by_prepared_launch,
    delay,
    filled,
    overwrite_freed_blocks,
    raised_afterwards,
    value_of,
)
from helpers.second_library import Stream
from helpers.support import ONE, STORE, kernel, output_of, pinned

import cupria
from cupria import testing
from cupria.bindings import driver as cu
from cupria.core import (
    Buffer,
    DeviceMemoryResource,
    MemoryResource,
    PinnedMemoryResource,
    host_launch,
    launch,
)
from cupria.core.graph import GraphDefinition
from cupria.core.utils import StridedMemoryView

EXPORTED_AS = {
    "itself": lambda buffer: buffer,
    "a slice": lambda buffer: buffer[:4],
    "a view": lambda buffer: StridedMemoryView.from_buffer(buffer, (1,), dtype="int32"),
}


@pytest.mark.parametrize("exported_as", EXPORTED_AS.values(), ids=EXPORTED_AS)
@pytest.mark.parametrize("consumer", ["default stream", "side stream", "destroyed stream"])
def test_an_exported_buffer_is_freed_after_the_consumers_work(device, stream, library, consumer, exported_as):
    if consumer == "default stream":
        library.current = library.default_stream
    theirs, buffer = library.current, filled(7, stream)
    with busy(theirs):
        taken = library.from_dlpack(exported_as(buffer))
        seen = library.clone(taken)
        if consumer == "destroyed stream":
            library.destroy_stream(theirs)
        del buffer, taken
        overwrite_freed_blocks(stream)
    device.sync()
    assert seen.read() == 7


@pytest.mark.parametrize("exported_as", EXPORTED_AS.values(), ids=EXPORTED_AS)
@pytest.mark.parametrize("is_late", ["producer", "consumer"])
def test_pinned_memory_is_ordered_with_a_consumer_that_names_a_stream(
    device, stream, library, exported_as, is_late
):
    pool = PinnedMemoryResource({"max_size": 64 << 20})
    filled(-1, stream, pool).close()
    stream.sync()
    with busy(stream if is_late == "producer" else library.current):
        seen = library.clone(library.from_dlpack(exported_as(filled(7, stream, pool))))
        overwrite_freed_blocks(stream, pool)
    assert seen.read() == 7


def test_a_capture_does_not_begin_in_the_middle_of_another_threads_free(device, stream):
    is_freeing, seen = threading.Event(), []

    class Slow(MemoryResource):
        is_device_accessible, is_host_accessible, device_id = True, False, 0

        def allocate(self, size, *, stream):
            return Buffer.from_handle(
                ok(cu.cuMemAllocAsync(size, stream.handle)), size, mr=self, stream=stream
            )

        def deallocate(self, address, size, *, stream):
            is_freeing.set()
            time.sleep(0.03)
            seen.append(cu.cuMemFreeAsync(address, stream.handle)[0])

    closing = threading.Thread(target=Slow().allocate(4, stream=stream).close)
    closing.start()
    assert is_freeing.wait(PATIENCE)
    with stream.create_graph_builder() as builder:
        builder.callback(lambda: None)
        closing.join()
    assert seen == [cu.CUresult.CUDA_SUCCESS]


def test_an_exported_buffer_is_freed_after_each_of_its_consumers(device, stream, library, third_library):
    buffer = filled(7, stream)
    with busy(library.current):
        seen = [each.clone(each.from_dlpack(buffer)) for each in (library, third_library)]
        buffer.close()
        overwrite_freed_blocks(stream)
    assert [each.read() for each in seen] == [7, 7]


def test_the_owner_of_an_exported_buffer_outlives_the_consumers_work(device, library):
    owner = library.array(7)
    buffer, alive = Buffer.from_handle(owner.address, 4, owner=owner), weakref.ref(owner)
    with busy(library.current):
        seen = library.clone(library.from_dlpack(buffer))
        del owner, buffer
        assert alive() is not None
    device.sync()
    assert (alive(), seen.read()) == (None, 7)


@pytest.mark.cpu_device
@pytest.mark.filterwarnings("error")
def test_exported_buffers_do_not_pile_up(device, stream, library):
    device.sync()
    before, refused = testing.live_handles()["allocations"], testing.refused_release_count()

    def large(value):
        buffer = device.allocate(32 << 20, stream=stream)
        buffer[:4].fill(value.to_bytes(4, "little"), stream=stream)
        return buffer

    for value in range(30):
        with library.on(library.new_stream()) as theirs:
            taken = library.from_dlpack(large(value))
            assert taken.read() == value
        library.destroy_stream(theirs)
        del taken
        # 256 MiB may wait, and the one that passes that bound.
        assert testing.live_handles()["allocations"] - before <= 8 + 1
    device.sync()
    assert (testing.live_handles()["allocations"], testing.refused_release_count()) == (before, refused)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arrive", ARRIVALS.values(), ids=ARRIVALS)
@pytest.mark.parametrize("prepare", [by_launch, by_jit, by_prepared_launch])
@pytest.mark.parametrize("is_destroyed", [False, True], ids=["kept", "destroyed"])
def test_a_free_follows_a_use_on_another_librarys_stream(
    device, stream, library, arrive, prepare, is_destroyed
):
    out, source, theirs = filled(0, stream), filled(7, stream), library.current
    stream.sync()
    with busy(theirs):
        prepare(arrive(device, theirs), out, source)()
        if is_destroyed:
            library.destroy_stream(theirs)
        del source
        overwrite_freed_blocks(stream)
    device.sync()
    assert value_of(out, stream) == 7


FIRST_USES = {
    "fill": lambda new, other, stream: new.fill(0xFF, stream=stream),
    "slice": lambda new, other, stream: new[:4].fill(0xFF, stream=stream),
    "copy": lambda new, other, stream: new.copy_from(other, stream=stream),
    "launch": lambda new, other, stream: by_launch(stream, new, other)(),
    "prepared launch": lambda new, other, stream: by_prepared_launch(stream, new, other)(),
    "graph": lambda new, other, stream: by_defined_graph(stream, new, other)(),
}


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("use", FIRST_USES.values(), ids=FIRST_USES)
def test_a_first_use_on_another_stream_waits_for_the_allocation(device, stream, use):
    second, out, old, other = device.create_stream(), filled(0, stream), filled(7, stream), filled(-1, stream)
    stream.sync()
    with busy(stream):
        out.copy_from(old, stream=stream)
        del old
        new = device.allocate(4, stream=stream)
        use(new, other, second)
    assert (value_of(out, stream), value_of(new, second)) == (7, -1)


@pytest.mark.filterwarnings("ignore:.*graph is empty")
def test_a_first_use_waits_for_the_allocation_while_its_stream_is_capturing(device, stream):
    second, out, old = device.create_stream(), filled(0, stream), filled(7, stream)
    stream.sync()
    with busy(stream):
        out.copy_from(old, stream=stream)
        del old
        new = device.allocate(4, stream=stream)
        with stream.create_graph_builder():
            new.fill(np.int32(-1), stream=second)
    assert (value_of(out, stream), value_of(new, second)) == (7, -1)


SPIN = """extern "C" __global__ void k(volatile int *flag, volatile int *give_up) {
    while (!*flag && !*give_up) __nanosleep(1000);
}"""
RAISE = STORE.replace("int *out", "volatile int *out")
ORDERINGS = {
    "a sync of the stream": lambda first, second: first.sync(),
    "a sync of the device": lambda first, second: first.device.sync(),
    "a sync of an event": lambda first, second: first.record().sync(),
    "a wait for the stream": lambda first, second: second.wait(first),
    "a wait for an event": lambda first, second: second.wait(first.record()),
}


@pytest.mark.parametrize("order", ORDERINGS.values(), ids=ORDERINGS)
def test_a_first_use_that_is_already_ordered_waits_for_nothing_more(device, stream, order):
    second, raised = device.create_stream(), pinned(1, np.int32)
    launch(stream, ONE, kernel(RAISE), raised, 1)
    launch(stream, ONE, kernel(SPIN), raised, raised)
    stream.sync()
    flag = filled(0, stream)
    order(stream, second)
    with raised_afterwards() as give_up:
        launch(stream, ONE, kernel(SPIN), flag, give_up)
        launch(second, ONE, kernel(RAISE), flag, 7)
        assert value_of(flag, stream) == 7


@contextlib.contextmanager
def by_a_kernel(device, stream):
    with raised_afterwards() as flag:
        launch(stream, ONE, kernel(SPIN), flag, flag)
        yield


@contextlib.contextmanager
def by_a_graph(device, stream):
    with raised_afterwards() as flag:
        definition = GraphDefinition()
        definition.launch(ONE, kernel(SPIN), flag, flag)
        definition.instantiate().launch(stream)
        yield


@contextlib.contextmanager
def by_a_wait(device, stream):
    with busy(other := device.create_stream()):
        stream.wait(other)
        yield


@contextlib.contextmanager
def by_a_host_function(device, stream):
    go_on, was_told = threading.Event(), []
    host_launch(stream, lambda: was_told.append(go_on.wait(PATIENCE)))
    yield
    go_on.set()
    stream.sync()
    assert was_told == [True]


def by_another_library(device, stream):
    return busy(stream)


def load_spinning_kernel(stream):
    raised = pinned(1, np.int32)
    raised[0] = 1
    launch(stream, ONE, kernel(SPIN), raised, raised)
    stream.sync()


@contextlib.contextmanager
def by_a_wait_for_a_kernel(device, stream):
    with by_a_kernel(device, other := device.create_stream()):
        stream.wait(other)
        yield


@contextlib.contextmanager
def by_a_batch(device, stream):
    raised = pinned(1, np.int32)
    raised[0] = 1
    with raised_afterwards() as flag:
        for address in [raised.ctypes.data] * 4 + [flag]:
            device.sync()
            with stream.batch():
                launch(stream, ONE, kernel(SPIN), address, address)
        yield


@contextlib.contextmanager
def by_a_wait_that_cupria_does_not_see(device, stream):
    with by_a_kernel(device, other := device.create_stream()):
        ok(cu.cuStreamWaitEvent(stream.handle, (event := other.record()).handle, 0))
        yield event


@pytest.mark.parametrize(
    "held_up",
    [by_a_kernel, by_a_graph, by_a_batch, by_a_wait_for_a_kernel, by_a_wait_that_cupria_does_not_see],
)
@pytest.mark.parametrize("is_used_first", [True, False])
def test_a_free_does_not_hold_up_its_stream_behind_a_spinning_kernel(device, held_up, is_used_first):
    first, second = device.create_stream(), device.create_stream()
    load_spinning_kernel(first)
    out, source = filled(0, first), filled(7, first)
    first.sync()
    if is_used_first:
        out.copy_from(source, stream=second)
    with held_up(device, second):
        if not is_used_first:
            out.copy_from(source, stream=second)
        del source
        overwrite_freed_blocks(first)
        assert value_of(filled(3, first), first) == 3
    assert value_of(out, second) == 7


@pytest.mark.parametrize("sync", ["device", "stream"])
def test_a_free_is_enqueued_once_its_use_has_finished(device, stream, sync):
    pool, second = DeviceMemoryResource(0, {"max_size": 64 << 20}), device.create_stream()
    buffer = pool.allocate(2 << 20, stream=stream)
    load_spinning_kernel(second)
    with by_a_kernel(device, second):
        buffer.fill(1, stream=second)
        buffer.close()
        assert pool.attributes.used_mem_current == 2 << 20
    (device if sync == "device" else second).sync()
    assert pool.attributes.used_mem_current == 0
    if sync == "device":
        pool.trim()
        assert pool.attributes.reserved_mem_current == 0


def test_a_pool_that_is_full_does_not_hurry_the_frees_of_another(device, stream):
    full, second = DeviceMemoryResource(0, {"max_size": 32 << 20}), device.create_stream()
    load_spinning_kernel(second)
    buffer = device.allocate(4, stream=stream)
    device.sync()
    with by_a_kernel(device, second):
        buffer.fill(1, stream=second)
        buffer.close()
        with pytest.raises(MemoryError):
            full.allocate(1 << 30, stream=stream)
        assert value_of(filled(3, stream), stream) == 3


@pytest.mark.parametrize(("size", "max_size", "most_used"), [(96, 1024, 192), (24, 64, 48), (288, 1024, 0)])
def test_a_free_waits_in_its_stream_when_memory_is_short(device, stream, size, max_size, most_used):
    pool, second = DeviceMemoryResource(0, {"max_size": max_size << 20}), device.create_stream()
    outs = [filled(0, stream) for _ in range(5)]
    # The driver may wait for the device to grow a pool.
    pool.allocate(min(max_size, 3 * size) << 20, stream=stream).close()
    load_spinning_kernel(second)
    with by_a_kernel(device, second):
        for value, out in enumerate(outs):
            source = filled(value, stream, pool, size << 20)
            second.wait(stream)
            out.copy_from(source[:4], stream=second)
            source.close()
            assert pool.attributes.used_mem_current <= most_used << 20
    device.sync()
    assert [value_of(out, stream) for out in outs] == [0, 1, 2, 3, 4]
    assert pool.attributes.used_mem_current == 0


@pytest.mark.parametrize(
    "held_up", [by_a_kernel, by_a_graph, by_a_wait, by_a_host_function, by_another_library]
)
def test_a_first_use_does_not_wait_for_what_holds_up_the_stream_after_the_allocation(device, held_up):
    first, second = device.create_stream(), device.create_stream()
    load_spinning_kernel(second)
    # The stream has never been held up before the first allocation, and has before the second.
    for value in 1, 2:
        buffer = device.allocate(4, stream=first)
        with held_up(device, first):
            buffer.fill(np.int32(value), stream=second)
            assert value_of(buffer, second) == value


@pytest.mark.parametrize("is_default", [False, True])
def test_nor_does_it_on_a_stream_that_another_library_has(device, stream, library, is_default):
    theirs = library.default_stream if is_default else library.current
    buffer = device.allocate(4, stream=theirs)
    with busy(theirs):
        buffer.fill(np.int32(7), stream=stream)
        assert value_of(buffer, stream) == 7


def test_a_first_use_waits_for_the_allocation_while_another_library_captures_its_stream(device, library):
    first, second, theirs = device.create_stream(), device.create_stream(), library.current
    out, old = filled(0, first), filled(7, first, size=4 << 20)
    first.sync()
    with busy(theirs):
        first.wait(theirs)
        out.copy_from(old[:4], stream=first)
        del old
        new = device.allocate(4 << 20, stream=first)
        ok(cu.cuStreamBeginCapture(first.handle, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        new.fill(np.int32(-1), stream=second)
        ok(cu.cuGraphDestroy(ok(cu.cuStreamEndCapture(first.handle))))
    assert (value_of(out, first), value_of(new, second)) == (7, -1)


@pytest.mark.parametrize("order", ORDERINGS.values(), ids=ORDERINGS)
def test_a_free_or_a_read_that_is_already_ordered_waits_for_nothing_more(device, stream, order):
    second = device.create_stream()
    with second:
        dropped, kept = cupria.zeros(1, "int32"), cupria.zeros(1, "int32")
    launch(stream, ONE, kernel(STORE), dropped, 7)
    launch(stream, ONE, kernel(STORE), kept, 7)
    order(stream, second)
    with busy(stream), second:
        del dropped
        assert kept.numpy()[0] == 7


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("order", ORDERINGS.values(), ids=ORDERINGS)
@pytest.mark.parametrize("prepare", [by_launch, by_prepared_launch, by_defined_graph])
def test_a_free_still_follows_a_use_that_comes_after_the_ordering(device, stream, order, prepare):
    second = device.create_stream()
    out, source = filled(0, second), filled(7, second)
    second.sync()
    copy = prepare(stream, out, source)
    copy()
    out.fill(0, stream=stream)
    order(stream, second)
    with busy(stream):
        copy()
        del copy, source
        overwrite_freed_blocks(second)
    assert value_of(out, stream) == 7


@pytest.mark.usefixtures("library")
def test_an_event_that_another_library_has_recorded_again_orders_nothing(device, stream):
    second = device.create_stream()
    out, source = filled(0, second), filled(7, second)
    second.sync()
    with busy(stream):
        by_launch(stream, out, source)()
        event = stream.record()
        ok(cu.cuEventRecord(event.handle, second.handle))
        event.sync()
        del source
        overwrite_freed_blocks(second)
    assert value_of(out, stream) == 7


@pytest.mark.usefixtures("library")
def test_an_event_that_a_graph_has_recorded_again_orders_nothing(device, stream):
    second, event, definition = device.create_stream(), device.create_event(), GraphDefinition()
    definition.record(event)
    graph, out, source = definition.instantiate(), filled(0, second), filled(7, second)
    second.sync()
    with busy(stream):
        by_launch(stream, out, source)()
        stream.record(event)
        graph.launch(second)
        second.sync()
        event.sync()
        del source
        overwrite_freed_blocks(second)
    assert value_of(out, stream) == 7


def test_an_array_waits_for_its_consumers_work_after_a_sync(device, stream, library):
    array = cupria.zeros(1, "int32")
    with library.on(Stream(int(stream.handle))):
        taken = library.from_dlpack(array)
    device.sync()
    delay(stream)
    ok(cu.cuMemsetD32Async(taken.address, 7, 1, stream.handle))
    assert array.numpy()[0] == 7


@pytest.mark.cpu_device
def test_only_the_first_use_on_a_stream_waits(device, stream):
    second, buffer = device.create_stream(), device.allocate(4, stream=stream)
    buffer.fill(1, stream=second)
    with busy(stream):
        buffer.fill(np.int32(7), stream=second)
        assert value_of(buffer, second) == 7


@pytest.mark.cpu_device
@pytest.mark.parametrize("copied_on", ["home", "None", "Device(0).default_stream"])
def test_a_copy_between_two_devices_waits_for_its_source(copied_on):
    script = f"""
        from helpers.ordering import busy, filled, value_of
        from cupria.core import Device
        from cupria.core.utils import StridedMemoryView
        Device(0).set_current()
        home, away = Device(0).create_stream(), Device(1).create_stream()
        out, source = filled(0, home), filled(0, away, Device(1))
        home.sync(), away.sync()
        with busy(away):
            source.fill(1, stream=away)
            views = [StridedMemoryView.from_buffer(each, (4,), dtype="uint8") for each in (out, source)]
            views[0].copy_from(views[1], {copied_on}, blocking=False)
        Device(0).sync()
        print(hex(value_of(out, home)))
    """
    assert output_of(script, CUPRIA_CPU_DEVICES="2") == "0x1010101"


class Pageable(MemoryResource):
    is_device_accessible, is_host_accessible, device_id = False, True, -1

    def __init__(self):
        self.arrays = {}

    def allocate(self, size, *, stream):
        array = np.zeros(size, np.uint8)
        self.arrays[array.ctypes.data] = array
        return Buffer.from_handle(array.ctypes.data, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        del self.arrays[ptr]


# Were it let through, the fault would end a GPU's context.
@pytest.mark.cpu_device
@pytest.mark.parametrize("prepare", [by_launch, by_jit, by_prepared_launch, by_defined_graph])
@pytest.mark.parametrize("is_sliced", [False, True], ids=["whole", "sliced"])
def test_a_buffer_that_no_device_can_reach_is_refused(stream, prepare, is_sliced):
    out, source = filled(7, stream), Pageable().allocate(8, stream=stream)
    with pytest.raises(ValueError, match="argument 2 of kernel k"):
        prepare(stream, out, source[4:] if is_sliced else source)()
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
def test_a_buffer_of_another_device_is_refused_unless_its_pool_gives_access():
    script = """
        import pytest
        from helpers.ordering import by_launch, filled, value_of
        from cupria.core import Device, DeviceMemoryResource
        home, away = Device(0).create_stream(), Device(1).create_stream()
        pool = DeviceMemoryResource(1, {"max_size": 1 << 25})
        out, source = filled(0, home), filled(7, away, pool)
        away.sync()

        def check_is_refused(buffer):
            with pytest.raises(ValueError, match="argument 2 of kernel k"):
                by_launch(home, out, buffer)()

        check_is_refused(source)
        check_is_refused(filled(7, away, Device(1)))
        pool.peer_accessible_by.add(0)
        by_launch(home, out, source)()
        print(value_of(out, home))
        pool.peer_accessible_by.discard(0)
        check_is_refused(source)
    """
    assert output_of(script, CUPRIA_CPU_DEVICES="2") == "7"
