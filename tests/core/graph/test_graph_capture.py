"""Graphs that are captured from a stream."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.graph_support import cell, k, run
from helpers.support import ONE, STORE, UNDER_SANITIZER, compiled, held_back, kernel, output_of, pinned, read

from cupria.bindings import driver
from cupria.core import (
    CUDAError,
    DeviceMemoryResource,
    GraphMemoryResource,
    LaunchConfig,
    Program,
    host_launch,
    launch,
)
from cupria.core.graph import GraphBuilder, GraphDefinition, IfNode, KernelNode, MemcpyNode, MemsetNode


def test_captured_work_runs_at_each_launch_and_not_before(device, stream):
    out, seen, builder = cell(), [], device.create_graph_builder()
    assert (builder.is_building, builder.begin_building().is_building) == (False, True)
    launch(builder, ONE, k("append"), out, 1)
    builder.callback(lambda: seen.append(int(out[0])))
    launch(builder.stream, ONE, k("append"), out, 2)
    host_launch(builder, lambda: seen.append(int(out[0])))
    graph = builder.end_building().complete({"upload_stream": stream})
    assert (out[0], seen) == (0, [])
    assert [run(graph, stream, out), run(graph, device.default_stream, out), seen] == [12, 12, [1, 12] * 2]


def test_split_join_and_embed(device, stream):
    out = cell()
    with device.create_graph_builder() as child:
        launch(child, ONE, k("append"), out, 7)
    with stream.create_graph_builder() as builder:
        branches = builder.split(3)
        for branch in branches:
            launch(branch, ONE, k("count"), out)
        assert [branch.is_join_required for branch in branches] == [False, True, True]
        assert GraphBuilder.join(*reversed(branches)) is builder
        builder.embed(child)
    child.close()
    definition = builder.graph_definition
    assert (len(definition.nodes()), len(definition.edges()), branches[1].is_closed) == (4, 3, True)
    assert run(builder.complete(), stream, out) == 37


@pytest.mark.parametrize(
    ("kind", "results"), [("if_then", [9, 19]), ("if_else", [29, 19]), ("switch", [19, 29, 39, 9])]
)
def test_conditionals(device, stream, kind, results):
    out, choice = cell(), cell()
    with device.create_graph_builder() as builder:
        condition = builder.create_condition()
        launch(builder, ONE, k("choose"), condition, choice)
        branches = getattr(builder, kind)(condition, *[3] * (kind == "switch"))
        for digit, branch in enumerate([branches] if kind == "if_then" else branches, 1):
            with branch:
                launch(branch, ONE, k("append"), out, digit)
        launch(builder, ONE, k("append"), out, 9)
    graph = builder.complete()
    for choice[0], result in enumerate(results):
        assert run(graph, stream, out) == result
    assert (IfNode in map(type, builder.graph_definition.nodes())) == (kind == "if_then")


@pytest.mark.skipif(UNDER_SANITIZER, reason="needs a conditional loop, on which the sanitizer faults")
def test_a_loop(device, stream):
    out, left = cell(), cell(4)
    with device.create_graph_builder() as builder:
        condition = builder.create_condition(1)
        with builder.while_loop(condition) as body:
            launch(body, ONE, k("append"), out, 5)
            launch(body, ONE, k("count_down"), condition, left)
    assert run(builder.complete(), stream, out) == 5555


def test_a_graph_keeps_alive_what_it_uses(device, stream):
    pool, out, other = DeviceMemoryResource(0, {"max_size": 1 << 20}), cell(), device.create_stream()
    source, staged = pool.allocate(4, stream=stream), pool.allocate(4, stream=stream)
    source.copy_from(np.int32([6]), stream=stream)
    array = cell()
    watched = weakref.ref(array)
    with stream.create_graph_builder() as builder:
        staged.copy_from(source, stream=builder)
        launch(builder, ONE, k("move"), array, staged)
        code = Program('extern "C" __global__ void k(int *a, int *b) { *a = *b + 1; }', "c++").compile(
            "cubin"
        )
        launch(builder, ONE, code.get_kernel("k"), out, array)
        source.close()
    graph = builder.complete()
    builder.close()
    del staged, array, code
    gc.collect()
    with held_back(other):
        graph.launch(other)
        graph.close()
        assert (pool.attributes.used_mem_current, watched() is None) == (8, False)
    other.sync()
    assert (out[0], pool.attributes.used_mem_current, watched()) == (7, 0, None)


def test_captured_nodes_can_be_read_and_changed(device, stream):
    out, (first, second) = cell(), (device.allocate(8, stream=stream) for _ in range(2))
    with device.create_graph_builder() as builder:
        first.fill(b"\1\0\0\0", stream=builder)
        second.copy_from(first, stream=builder)
        launch(builder, LaunchConfig(grid=2, block=3), k("count"), out)
    nodes = {type(node): node for node in builder.graph_definition.nodes()}
    fill, copy, kernel = nodes[MemsetNode], nodes[MemcpyNode], nodes[KernelNode]
    assert (fill.dptr, fill.value, fill.element_size, fill.width) == (first.handle, 1, 4, 2)
    assert (copy.dst, copy.src, copy.size) == (second.handle, first.handle, 8)
    assert (kernel.grid, kernel.block, kernel.kernel) == ((2, 1, 1), (3, 1, 1), k("count"))
    graph = builder.complete()
    second.fill(0, stream=stream)
    kernel.update(config=LaunchConfig(grid=4, block=5))
    fill.update(value=np.int32(8))
    copy.update(size=4)
    graph.update(builder)
    assert (run(graph, stream, out), read(second, stream, np.int32)) == (20, [8, 0])


def test_another_librarys_captured_copies_can_be_changed(device, stream):
    first, second = (device.allocate(8, stream=stream) for _ in range(2))
    first.fill(np.int32(7), stream=stream)
    second.fill(0, stream=stream)
    out = pinned(2, np.int32)
    with device.create_graph_builder() as builder:
        ok(driver.cuMemcpyDtoDAsync(second.handle, first.handle, 8, builder.stream.handle))
        ok(driver.cuMemcpyDtoHAsync(out.ctypes.data, second.handle, 8, builder.stream.handle))
    graph = builder.complete()
    for node in builder.graph_definition.nodes():
        node.update(size=4)
    graph.update(builder)
    out[:] = -1
    graph.launch(stream)
    stream.sync()
    assert (out.tolist(), read(second, stream, np.int32)) == ([7, -1], [7, 0])


@pytest.mark.parametrize(
    ("function", "declared"), [("cuMemcpyAsync", "UNIFIED"), ("cuMemcpyDtoDAsync", "DEVICE")]
)
@pytest.mark.parametrize("new", ["UNIFIED", "DEVICE"])
def test_an_update_cannot_change_a_copys_type_of_memory(device, stream, function, declared, new):
    first, second = (device.allocate(8, stream=stream) for _ in range(2))
    with device.create_graph_builder() as builder:
        ok(getattr(driver, function)(second.handle, first.handle, 8, builder.stream.handle))
    graph, (node,) = builder.complete(), builder.graph_definition.nodes()
    copy = ok(driver.cuGraphMemcpyNodeGetParams(node.handle))
    assert copy.srcMemoryType == driver.CUmemorytype[f"CU_MEMORYTYPE_{declared}"]
    copy.srcMemoryType = copy.dstMemoryType = driver.CUmemorytype[f"CU_MEMORYTYPE_{new}"]
    ok(driver.cuGraphMemcpyNodeSetParams(node.handle, copy))
    status, _ = driver.cuGraphExecUpdate(graph.handle, builder.graph_definition.handle)
    assert status.name == ("CUDA_SUCCESS" if new == declared else "CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE")


def test_graph_memory(device, stream):
    resource, out = GraphMemoryResource(device), cell()
    assert resource is GraphMemoryResource(0) and resource.device_id == 0
    with pytest.raises(RuntimeError, match="capturing"):
        resource.allocate(4, stream=stream)
    with device.create_graph_builder() as builder:
        with pytest.raises(RuntimeError, match="capturing"):
            device.allocate(4, stream=builder)
        with resource.allocate(4, stream=builder) as scratch:
            scratch.fill(np.int32(3), stream=builder)
            launch(builder, ONE, k("move"), out, scratch)
    graph = builder.complete()
    assert ([run(graph, stream, out) for _ in range(2)], len(builder.graph_definition.nodes())) == ([3, 3], 4)
    assert resource.attributes.reserved_mem_high >= resource.attributes.used_mem_high > 0

    with device.create_graph_builder() as builder:
        result = resource.allocate(4, stream=builder)
        result.fill(5, stream=builder)
    lasting = builder.complete({"auto_free_on_launch": True})
    for _ in range(2):
        lasting.launch(stream)
    assert read(result, stream) == [5] * 4
    result.close()
    del graph, lasting, builder
    device.sync()
    resource.trim()
    resource.attributes.used_mem_high = 0
    assert resource.attributes.reserved_mem_current == resource.attributes.used_mem_high == 0


def test_a_block_that_raises_ends_its_capture(stream):
    out = cell()
    with pytest.raises(KeyError), stream.create_graph_builder() as builder:
        builder.split(2)
        with builder.if_then(builder.create_condition()) as body:
            launch(body, ONE, k("count"), out)
            raise KeyError
    launch(stream, ONE, k("append"), out, 4)
    stream.sync()
    assert (out[0], builder.is_closed) == (4, True)


@pytest.mark.parametrize("ending", ["end_building", "close", "drop"])
def test_a_capture_that_a_sync_invalidated(stream, ending):
    builder = stream.create_graph_builder().begin_building()
    launch(builder, ONE, k("count"), cell())
    with pytest.raises(CUDAError, match="CAPTURE"):
        stream.sync()
    if ending != "drop":
        with pytest.raises(CUDAError, match="INVALIDATED"):
            getattr(builder, ending)()
        with pytest.raises(RuntimeError, match=r"failed|closed"):
            builder.complete()
    del builder
    stream.sync()


def test_a_branch_that_a_sync_invalidated(device):
    script = """
        from cupria.core import *
        builder = Device().create_graph_builder().begin_building()
        body = builder.if_then(builder.create_condition()).begin_building()
        for step in [body.stream.sync, body.end_building, builder.end_building, builder.complete]:
            try:
                step()
            except (CUDAError, RuntimeError) as error:
                print(type(error).__name__)
    """
    assert output_of(script).split() == ["CUDAError"] * 3 + ["RuntimeError"]


def test_misuse_of_a_builder(device):
    fresh, building, closed = (device.create_graph_builder() for _ in range(3))
    _, fork = building.begin_building().split(2)
    closed.close()
    for work, error, text in [
        (fresh.end_building, RuntimeError, "not building"),
        (fresh.complete, RuntimeError, "not finished"),
        (fresh.create_condition, RuntimeError, "not building"),
        (lambda: fresh.begin_building("fast"), ValueError, "fast"),
        (building.begin_building, RuntimeError, "already"),
        (building.complete, RuntimeError, "not finished"),
        (lambda: building.split(1), ValueError, "count"),
        (lambda: building.embed(building), ValueError, "not finished"),
        (lambda: GraphBuilder.join(building), ValueError, "two"),
        (lambda: GraphBuilder.join(building, fresh), CUDAError, "split"),
        (fork.end_building, RuntimeError, "join"),
        (lambda: fork.graph_definition, RuntimeError, "forked"),
        (lambda: launch(closed, ONE, k("count"), None), RuntimeError, "closed"),
    ]:
        with pytest.raises(error, match=text):
            work()
    launch(fork, ONE, k("count"), cell())
    with pytest.raises(CUDAError, match="join the builders"):
        building.end_building()


def test_first_use_of_the_default_pool_and_exit_during_a_global_capture(device):
    script = """
        from cupria.core import *
        builder, other = Device().create_graph_builder().begin_building("global"), Device().create_stream()
        Device().allocate(4 << 20, stream=other).close()
        builder.callback(print)
        graph = builder.end_building().complete()
        graph.launch(other)
        other.sync()
        left_open = Device().create_graph_builder().begin_building()
        print("valid")
    """
    assert output_of(script) == "valid"


@pytest.mark.gpu
def test_captured_tensors_are_kept(device, stream):
    torch, out = pytest.importorskip("torch"), cell()
    with device.create_graph_builder() as builder:
        launch(builder, ONE, k("move"), out, torch.full([1], 8, dtype=torch.int32, device="cuda"))
    torch.zeros(1, dtype=torch.int32, device="cuda").cpu()
    assert run(builder.complete(), stream, out) == 8


def memory_that_outlives_its_graph(device, stream):
    with stream.create_graph_builder() as builder:
        memory = GraphMemoryResource(device).allocate(4, stream=builder)
        memory.fill(np.int32(7).tobytes(), stream=builder)
    builder.complete().launch(stream)
    stream.sync()
    return memory


@pytest.mark.parametrize("is_same_stream", [False, True])
def test_freeing_graph_memory_leaves_another_capture_alone(device, stream, is_same_stream):
    memory, out = memory_that_outlives_its_graph(device, stream), cell()
    with (stream if is_same_stream else device).create_graph_builder() as builder:
        launch(builder, ONE, k("count"), out)
        del memory
    assert (len(builder.graph_definition.nodes()), run(builder.complete(), stream, out)) == (1, 1)


def test_a_capture_keeps_the_memory_of_a_finished_graph(device, stream):
    memory, out = memory_that_outlives_its_graph(device, stream), cell()
    with device.create_graph_builder() as builder:
        launch(builder, ONE, k("move"), out, memory)
    del memory
    assert run(builder.complete(), stream, out) == 7


def test_graph_memory_is_closed_while_a_branch_that_uses_it_is_open(device, stream):
    out = cell()
    with device.create_graph_builder() as builder:
        memory = GraphMemoryResource(device).allocate(4, stream=builder)
        memory.fill(np.int32(7).tobytes(), stream=builder)
        with builder.if_then(builder.create_condition(1)) as branch:
            launch(branch, ONE, k("move"), out, memory)
            memory.close()
    graph = builder.complete()
    assert [run(graph, stream, out), run(graph, stream, out)] == [7, 7]


def test_a_capture_keeps_a_struct_that_owns_memory(device):
    class Holder(ctypes.Structure):
        _fields_ = (("pointer", ctypes.c_void_p),)

    kernel = compiled('struct H { int* p; }; extern "C" __global__ void f(H h) { *h.p = 1; }').get_kernel("f")
    array = cell()
    holder, watch = Holder(array.ctypes.data), weakref.ref(array)
    holder.array = array
    with device.create_graph_builder() as builder:
        launch(builder, ONE, kernel, holder)
    del array, holder
    gc.collect()
    assert watch() is not None


def test_an_open_branch_is_given_no_dead_handle(device):
    builder = device.create_graph_builder().begin_building()
    branch = builder.if_then(builder.create_condition(1))
    body = branch.graph_definition
    launch(branch.begin_building(), ONE, k("count"), cell())
    with pytest.raises(RuntimeError, match="while a branch is being captured"):
        next(iter(body.nodes())).destroy()
    fork = builder.split(2)[1]
    launch(fork, ONE, k("count"), cell())
    with pytest.raises(CUDAError, match="UNJOINED"):
        builder.end_building()
    with pytest.raises(RuntimeError, match="its capture has ended"):
        branch.callback(print)


def test_embedding_a_graph_in_itself_over_and_over_keeps_its_arguments(device, stream):
    out, child, parent = cell(), GraphDefinition(), GraphDefinition()
    child.launch(ONE, k("count"), out)
    node = parent.embed(child)
    for _ in range(20_000):
        node.update(GraphDefinition().embed(node.child_graph).child_graph)
    assert run(parent.instantiate(), stream, out) == 1


def test_graph_memory_is_freed_after_the_fork_that_allocated_it_was_joined(device, stream):
    out = cell()
    with device.create_graph_builder() as builder:
        _, fork = builder.split(2)
        memory = GraphMemoryResource(device).allocate(4, stream=fork)
        memory.fill(b"\x07\0\0\0", stream=fork)
        GraphBuilder.join(builder, fork)
        launch(builder, ONE, k("move"), out, memory)
        memory.close()
    graph = builder.complete()
    assert [run(graph, stream, out), run(graph, stream, out)] == [7, 7]


def test_a_fork_or_branch_of_an_abandoned_capture_refuses_work(device, stream):
    out = cell()
    with pytest.raises(ZeroDivisionError), stream.create_graph_builder() as builder:
        branch = builder.if_then(builder.create_condition(1)).begin_building()
        _, fork = builder.split(2)
        launch(fork, ONE, k("count"), out)
        raise ZeroDivisionError
    for left in (fork, branch):
        assert not left.is_building
        with pytest.raises(RuntimeError, match="has ended"):
            launch(left, ONE, k("count"), out)
    device.sync()
    assert out[0] == 0


@pytest.mark.cpu_device
def test_a_captured_node_keeps_its_host_arrays_when_its_config_changes(device, stream):
    out = np.zeros(1, np.int32)
    with device.create_graph_builder() as builder:
        launch(builder, ONE, k("count"), out)
    (node,) = builder.graph_definition.nodes()
    node.update(config=LaunchConfig(grid=3, block=1))
    assert run(builder.complete(), stream, out) == 3


@pytest.mark.filterwarnings("ignore:.*graph is empty")
def test_an_update_from_an_unfinished_builder_is_refused(device):
    graph = GraphDefinition().instantiate()
    with device.create_graph_builder() as builder, pytest.raises(ValueError, match="not finished"):
        graph.update(builder)


def test_a_launch_past_a_limit_leaves_the_capture_valid_where_the_drivers_refusal_does_not(stream):
    out, store = pinned(1, np.int32), kernel(STORE)
    with stream.create_graph_builder() as builder:
        with pytest.raises(CUDAError, match="2048 threads exceeds"):
            launch(stream, LaunchConfig(grid=1, block=2048), store, out, 1)
        launch(stream, ONE, store, out, 7)
    builder.complete().launch(stream)
    stream.sync()
    assert out[0] == 7

    function = driver.cuKernelGetFunction(kernel('extern "C" __global__ void k() {}').handle)[1]
    driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    driver.cuLaunchKernel(function, 1, 1, 1, 2048, 1, 1, 0, stream.handle, 0, 0)
    assert driver.cuStreamEndCapture(stream.handle)[0].name == "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
