"""Mistakes in the order of streams, graph nodes and copies, each beside its correct twin."""

import contextlib
import gc
import time
import weakref

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.graph_support import k
from helpers.support import ONE, kernel, output_of, pinned, read

from cupria import testing
from cupria.bindings import driver as cu
from cupria.core import (
    Buffer,
    CUDAError,
    DeviceMemoryResource,
    LaunchConfig,
    LegacyPinnedMemoryResource,
    Program,
    ProgramOptions,
    host_launch,
    launch,
)
from cupria.core.graph import GraphDefinition

WARP, SIZE = LaunchConfig(grid=1, block=32), 128
PUT = 'extern "C" __global__ void k(int *to, int value) { to[threadIdx.x] = value; }'
ADD = 'extern "C" __global__ void k(int *to, const int *from) { to[threadIdx.x] = from[threadIdx.x] + 1; }'
COUNT = 'extern "C" __global__ void k(int *count) { atomicAdd(count, 1); }'
SIGNAL = """extern "C" __global__ void k(int *data, volatile int *flag, bool fences) {
    for (int i = 0; i < 32; i++) data[i] = 6;
    if (fences) __threadfence();
    *flag = 1; }"""
AWAIT = """extern "C" __global__ void k(int *to, const int *data, volatile int *flag) {
    while (!*flag) {}
    __threadfence();
    to[threadIdx.x] = data[threadIdx.x] + 1; }"""


class Owner:
    pass


class Scene:
    """Two streams, and two zeroed arrays. Each scenario leaves sevens in `y`."""

    def __init__(self, device, pause, cleanup):
        self.device, self.pause, self.cleanup = device, pause, cleanup
        self.a, self.b = device.create_stream(), device.create_stream()
        self.x, self.y, self.flag = (device.allocate(SIZE, stream=self.a) for _ in range(3))
        for buffer in (self.x, self.y, self.flag):
            buffer.fill(0, stream=self.a)
        # Loading code may wait for the device.
        for source in (PUT, ADD, COUNT, SIGNAL, AWAIT):
            kernel(source).attributes.num_regs  # noqa: B018
        k("choose").attributes.num_regs  # noqa: B018
        device.sync()

    def pass_through(self, stream, address):
        launch(stream, WARP, kernel(PUT), int(address), 6)
        launch(stream, WARP, kernel(ADD), self.y, int(address))

    def produce(self, stream, value=6):
        launch(stream, WARP, kernel(PUT), self.x, value)
        time.sleep(self.pause)

    def consume(self, stream):
        launch(stream, WARP, kernel(ADD), self.y, self.x)
        time.sleep(self.pause)


def a_missing_wait(s, bug):
    s.produce(s.a)
    if not bug:
        s.b.wait(s.a)
    s.consume(s.b)


def a_missing_wait_among_launches_on_host_arrays(s, bug):
    s.produce(s.a)
    for _ in range(3 * (testing.backend() == "cpu")):
        launch(s.a, WARP, kernel(PUT), np.zeros(32, np.int32), 1)
        time.sleep(s.pause)
    if not bug:
        s.a.sync()
    s.consume(s.b)


def a_write_over_what_is_being_read(s, bug):
    s.produce(s.a)
    s.consume(s.a)
    if not bug:
        s.b.wait(s.a)
    s.produce(s.b, 9)


def an_event_recorded_too_early(s, bug):
    early = s.a.record()
    s.produce(s.a)
    s.b.wait(early if bug else s.a.record())
    s.consume(s.b)


def a_wait_for_one_of_two_readers(s, bug):
    third = s.device.create_stream()
    s.produce(s.a)
    third.wait(s.a)
    launch(third, WARP, kernel(ADD), s.flag, s.x)
    s.consume(s.a)
    s.b.wait(s.a)
    if not bug:
        s.b.wait(third)
    s.produce(s.b, 9)


def a_query_in_place_of_a_wait(s, bug):
    s.produce(s.a)
    done = (s.b if bug else s.a).record()
    while not done.is_done:
        pass
    s.consume(s.b)


def a_copy_on_the_default_stream(s, bug):
    host = np.zeros(32, np.int32)
    s.produce(s.a, 7)
    if not bug:
        s.a.sync()
    ok(cu.cuMemcpyDtoH(host.ctypes.data, s.x.handle, SIZE))
    s.y.copy_from(host, stream=s.b)


def a_copy_of_a_count_on_another_stream(s, bug):
    host = pinned(1, np.int32)
    launch(s.a, LaunchConfig(grid=1, block=6), kernel(COUNT), s.flag)
    ok(cu.cuMemcpyAsync(host.ctypes.data, s.flag.handle, 4, (s.b if bug else s.a).handle))
    s.device.sync()
    s.produce(s.a, int(host[0]))
    s.consume(s.a)


def an_upload_on_another_stream(s, bug):
    host = np.full(32, 6, np.int32)
    ok(cu.cuMemcpyHtoDAsync(s.x.handle, host.ctypes.data, SIZE, (s.b if bug else s.a).handle))
    time.sleep(s.pause)
    s.consume(s.a)


def a_fill_on_another_stream(s, bug):
    s.x.fill(np.int32(6), stream=s.b if bug else s.a)
    time.sleep(s.pause)
    s.consume(s.a)


def a_free_on_another_stream(s, bug):
    address = ok(cu.cuMemAllocAsync(SIZE, s.a.handle))
    s.pass_through(s.a, address)
    time.sleep(s.pause)
    if not bug:
        s.b.wait(s.a)
    ok(cu.cuMemFreeAsync(address, s.b.handle))


def a_use_before_a_stream_ordered_allocation(s, bug):
    if s.pause:
        host_launch(s.a, lambda: time.sleep(3 * s.pause))
    address = ok(cu.cuMemAllocAsync(SIZE, s.a.handle))
    s.cleanup.callback(cu.cuMemFree, address)
    if not bug:
        s.b.wait(s.a)
    s.pass_through(s.b, address)


def a_free_before_its_allocation(s, bug):
    if s.pause:
        host_launch(s.a, lambda: time.sleep(s.pause))
    address = ok(cu.cuMemAllocAsync(SIZE, s.a.handle))
    if not bug:
        s.b.wait(s.a)
    ok(cu.cuMemFreeAsync(address, s.b.handle))
    s.produce(s.b)
    s.consume(s.b)


def a_graphs_allocation_before_the_free_of_its_last(s, bug):
    definition = GraphDefinition()
    block = definition.allocate(SIZE)
    block.launch(WARP, kernel(PUT), block.dptr, 6).launch(WARP, kernel(ADD), s.y, block.dptr)
    graph = definition.instantiate()
    if bug:
        # The fault may come before the last free, and a graph's memory outlives the graph.
        s.cleanup.callback(cu.cuMemFree, block.dptr)
    for _ in range(2):
        graph.launch(s.a)
        s.b.wait(s.a)
        ok(cu.cuMemFreeAsync(block.dptr, s.b.handle))
        time.sleep(s.pause)
        if not bug:
            s.a.wait(s.b)


def a_plain_free_of_a_pools_memory_with_no_wait(s, bug):
    address = ok(cu.cuMemAllocAsync(SIZE, s.a.handle))
    s.pass_through(s.a, address)
    time.sleep(s.pause)
    if not bug:
        s.a.sync()
    cu.cuMemFree(address)


def a_flag_between_kernels_with_no_fence(s, bug):
    launch(s.a, ONE, kernel(SIGNAL), s.x, s.flag, not bug)
    launch(s.b, WARP, kernel(AWAIT), s.y, s.x, s.flag)


def a_stream_value_written_too_early(s, bug):
    flag = s.host_flag = pinned(1, np.int32)
    if not bug:
        s.produce(s.a)
    ok(cu.cuStreamWriteValue32(s.a.handle, flag.ctypes.data, 1, 0))
    if bug:
        s.produce(s.a)
    ok(cu.cuStreamWaitValue32(s.b.handle, flag.ctypes.data, 1, 0))
    s.consume(s.b)
    # The host too can set this flag, so the wait follows whatever the host has waited for by then.
    s.b.sync()


def a_missing_edge(s, bug):
    graph = GraphDefinition()
    first = graph.launch(WARP, kernel(PUT), s.x, 6)
    (graph if bug else first).launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def a_missing_edge_to_a_child_graph(s, bug):
    graph, child = GraphDefinition(), GraphDefinition()
    child.launch(WARP, kernel(PUT), s.x, 6)
    first = graph.embed(child)
    (graph if bug else first).launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def a_missing_edge_from_an_allocation_node(s, bug):
    graph = GraphDefinition()
    block = graph.allocate(SIZE)
    first = (graph if bug else block).launch(WARP, kernel(PUT), block.dptr, 6)
    block.join(first).launch(WARP, kernel(ADD), s.y, block.dptr).deallocate(block.dptr)
    graph.instantiate().launch(s.a)


def a_missing_edge_to_a_conditional(s, bug):
    s.produce(s.a)
    graph = GraphDefinition()
    condition, start = graph.create_condition(0), graph.empty()
    # The oldest node that is ready runs first.
    branch = start.if_then(condition) if s.pause else None
    chosen = start.launch(ONE, k("choose"), condition, s.x)
    branch = branch or start.if_then(condition)
    if not bug:
        branch.pred.add(chosen)
    branch.then.launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def a_condition_that_two_kernels_set(s, bug):
    s.produce(s.a)
    graph = GraphDefinition()
    condition = graph.create_condition(0)
    first = graph.launch(ONE, k("choose"), condition, s.x)
    second = (graph if bug else first).launch(ONE, k("choose"), condition, s.x)
    first.join(second).if_then(condition).then.launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def a_missing_edge_across_an_event_node(s, bug):
    graph = GraphDefinition()
    first = graph.launch(WARP, kernel(PUT), s.x, 6).record(s.device.create_event())
    (graph if bug else first).launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def an_event_node_on_the_wrong_branch(s, bug):
    graph, event = GraphDefinition(), s.device.create_event()
    first = graph.launch(WARP, kernel(PUT), s.x, 6)
    (graph if bug else first).record(event)
    graph.instantiate().launch(s.a)
    time.sleep(s.pause)
    s.b.wait(event)
    s.consume(s.b)


def a_wait_node_on_the_wrong_branch(s, bug):
    s.produce(s.b)
    graph = GraphDefinition()
    first = graph.wait(s.b.record())
    (graph if bug else first).launch(WARP, kernel(ADD), s.y, s.x)
    graph.instantiate().launch(s.a)


def a_graph_beside_a_stream(s, bug):
    with s.device.create_graph_builder() as builder:
        launch(builder, WARP, kernel(PUT), s.x, 6)
    builder.complete().launch(s.a)
    s.consume(s.b if bug else s.a)


def a_graph_that_is_dropped_after_its_launch(s, bug):
    definition = GraphDefinition()
    definition.launch(WARP, kernel(PUT), s.x, 6)
    graph = definition.instantiate()
    graph.launch(s.a)
    time.sleep(s.pause)
    del graph, definition
    s.consume(s.b if bug else s.a)


def a_missing_wait_beside_a_drop_of_pinned_memory(s, bug):
    staging = LegacyPinnedMemoryResource().allocate(SIZE)
    s.flag.copy_to(staging, stream=s.a)
    s.produce(s.a)
    del staging
    s.consume(s.b if bug else s.a)


def a_missing_wait_beside_the_release_of_an_owner(s, bug):
    launch(s.a, WARP, kernel(PUT), s.x, 6)
    Buffer.from_handle(s.flag.handle, SIZE, owner=s.flag).fill(0, stream=s.a)
    time.sleep(s.pause)
    s.device.allocate(SIZE, stream=s.b)
    s.consume(s.b if bug else s.a)


def a_missing_wait_beside_a_garbage_collection(s, bug):
    cycle = []
    borrowed = Buffer.from_handle(s.flag.handle, SIZE, owner=cycle)
    cycle.append(borrowed)
    borrowed.fill(0, stream=s.a)
    s.produce(s.a)
    del cycle, borrowed
    gc.collect()
    s.consume(s.b if bug else s.a)


RACES = [function for name, function in list(globals().items()) if name.startswith(("a_", "an_"))]


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("scenario", RACES)
def test_the_twin_is_right(device, cleanup, scenario):
    scene = Scene(device, 0, cleanup)
    scenario(scene, False)
    device.sync()
    assert read(scene.y, scene.a, np.int32) == [7] * 32


@pytest.mark.cpu_device
@pytest.mark.parametrize("pause", [0, 0.03])
@pytest.mark.parametrize("scenario", RACES)
def test_the_mistake_is_found_whichever_runs_first(device, cleanup, scenario, pause):
    scene = Scene(device, pause, cleanup)
    with pytest.raises(CUDAError, match=r"a race.*one must wait for the other|freed allocation"):
        with contextlib.suppress(AssertionError):
            scenario(scene, True)
        device.sync()
    testing.clear_fault()


@pytest.mark.cpu_device
def test_an_allocation_gets_the_memory_of_finished_graphs_that_nothing_has_waited_for(device, stream):
    pool = DeviceMemoryResource(device, {"max_size": 128 << 20})
    for value in range(5):
        deadline, buffer = time.monotonic() + 20, None
        while buffer is None:
            try:
                buffer = pool.allocate(48 << 20, stream=stream)
            except CUDAError:
                # The graphs may still be running. These are too few retries to reach the limit on polls.
                assert time.monotonic() < deadline
                time.sleep(0.5)
        with stream.create_graph_builder() as builder:
            launch(builder, WARP, kernel(PUT), buffer, value)
        builder.complete().launch(stream)
    assert read(buffer[:SIZE], stream, np.int32) == [4] * 32


@pytest.mark.cpu_device
@pytest.mark.no_reuse
def test_one_sync_lets_go_of_owners_whose_own_buffers_are_freed_on_the_stream(device, stream):
    owners = weakref.WeakSet()
    for _ in range(5):
        owner, definition = Owner(), GraphDefinition()
        owner.memory = device.allocate(SIZE, stream=stream)
        owners.add(owner)
        definition.launch(WARP, kernel(PUT), Buffer.from_handle(owner.memory.handle, SIZE, owner=owner), 1)
        definition.instantiate().launch(stream)
    del owner, definition
    stream.sync()
    assert not owners


def test_a_program_that_never_waits_gets_its_memory_back_and_may_reuse_it(device, stream):
    memory, other = device.allocate(SIZE, stream=stream), device.create_stream()
    device.sync()
    owner = Owner()
    alive = weakref.ref(owner)
    launch(stream, WARP, kernel(PUT), Buffer.from_handle(memory.handle, SIZE, owner=owner), 1)
    del owner
    deadline = time.monotonic() + 20
    while alive() is not None:
        assert time.monotonic() < deadline
        device.allocate(SIZE, stream=other)
    launch(other, WARP, kernel(PUT), memory, 2)
    assert read(memory, other, np.int32) == [2] * 32


@pytest.mark.cpu_device
@pytest.mark.no_reuse
def test_uninitialised_memory_is_followed_through_copies_to_the_host(device, stream):
    first, second = (device.allocate(256, stream=stream) for _ in range(2))
    launch(stream, WARP, kernel(PUT), first, 7)
    second.copy_from(first, stream=stream)
    assert read(second[:SIZE], stream, np.int32) == [7] * 32
    with pytest.raises(CUDAError, match="reads 128 bytes of uninitialised memory at offset 128 of"):
        read(second, stream)


def test_padding_may_be_copied_to_the_host(device, stream):
    source = """struct Pair { char tag; double value; };
        extern "C" __global__ void k(void *pairs) {
            Pair *pair = (Pair *)pairs + threadIdx.x; pair->tag = 1; pair->value = 2; }"""
    pairs = device.allocate(16 * 32, stream=stream)
    launch(stream, WARP, kernel(source), pairs)
    assert read(pairs, stream, np.float64)[1::2] == [2] * 32


def test_registers_limit_a_block(device, stream):
    source = """extern "C" __global__ void k(float *x, int n) {
        float own[100];
        for (int i = 0; i < 100; i++) own[i] = x[i];
        for (int turn = 0; turn < n; turn++)
            for (int i = 0; i < 100; i++) own[i] = own[i] * own[(i + 1) % 100] + 1;
        for (int i = 0; i < 100; i++) if (threadIdx.x == n) x[i] = own[i]; }""".replace(
        "for (int i", '_Pragma("unroll") for (int i'
    )
    hungry = Program(source, "c++", ProgramOptions(max_register_count=128)).compile("cubin").get_kernel("k")
    x = pinned(100, np.float32)
    assert 100 < hungry.attributes.num_regs <= 128
    assert hungry.attributes.max_threads_per_block == 512
    blocks = [hungry.occupancy.max_active_blocks_per_multiprocessor(size, 0) for size in (32, 96, 160, 256)]
    assert blocks == [16, 5, 3, 2]
    launch(stream, LaunchConfig(grid=1, block=512), hungry, x, 999)
    with pytest.raises(CUDAError, match=r"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES.*512"):
        launch(stream, LaunchConfig(grid=1, block=513), hungry, x, 999)


@pytest.mark.cpu_device
@pytest.mark.no_reuse
def test_the_wait_for_an_allocation_hides_no_missing_wait(device):
    first, second = device.create_stream(), device.create_stream()
    buffer = device.allocate(SIZE, stream=first)
    launch(first, WARP, kernel(PUT), buffer, 1)
    launch(second, WARP, kernel(PUT), buffer, 2)
    with pytest.raises(CUDAError, match="race"):
        device.sync()
    testing.clear_fault()


@pytest.mark.cpu_device
@pytest.mark.parametrize("is_kernel", [True, False])
def test_a_report_names_the_streams_and_the_node(device, stream, is_kernel):
    buffer, definition = device.allocate(SIZE, stream=stream), GraphDefinition()
    definition.launch(WARP, kernel(PUT), device.allocate(SIZE, stream=stream), 1)
    definition.launch(WARP, kernel(PUT), buffer, 1)
    device.sync()
    with pytest.raises(CUDAError, match="a race") as caught:
        definition.instantiate().launch(stream)
        if is_kernel:
            launch(device.default_stream, WARP, kernel(PUT), buffer, 2)
        else:
            buffer.fill(0, stream=device.default_stream)
        device.sync()
    testing.clear_fault()
    assert f"in node 1 of a graph on stream {int(stream.handle):#x}" in str(caught.value)
    assert "on the legacy default stream" in str(caught.value)


@pytest.mark.cpu_device
def test_races_of_fills_that_differ_in_size_each_get_a_warning(device):
    script = """
        import warnings
        from cupria.core import Device
        device = Device()
        streams = device.create_stream(), device.create_stream()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for size in 64, 64, 128:
                buffer = device.allocate(size, stream=streams[0])
                for stream in streams:
                    buffer.fill(0, stream=stream)
                device.sync()
        print(len(caught))
    """
    assert output_of(script, CUPRIA_CPU_CHECK="warn", CUPRIA_REUSE_BUFFERS="0") == "2"
