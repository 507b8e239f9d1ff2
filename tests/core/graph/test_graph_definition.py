"""Graphs that are built node by node, edited, and updated."""

import ctypes
import gc
import time
import weakref

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.graph_support import cell, k, run
from helpers.ordering import raised_afterwards
from helpers.support import ONE, held_back, kernel, output_of, pinned, read, real_driver

from cupria import core, testing
from cupria.bindings import driver
from cupria.core import CUDAError, DeviceMemoryResource, LaunchConfig, pack_host_copy_args
from cupria.core.graph import GraphDebugPrintOptions, GraphDefinition, IfElseNode


def digits(out, *values):
    graph = node = GraphDefinition()
    return graph, *[node := node.launch(ONE, k("append"), out, value) for value in values]


def test_every_kind_of_node(device, stream):
    graph, out, event, seen = GraphDefinition(), cell(), device.create_event(), []
    rows = device.allocate(16, stream=stream)
    rows.fill(0, stream=stream)
    allocation = graph.allocate(4)
    fill = allocation.memset(allocation.dptr, np.int32(4), 1)
    copy = fill.memcpy(out.ctypes.data, allocation.dptr, 4, dst_owner=out)
    free = copy.deallocate(allocation.dptr)
    child = free.join(graph.memset(rows, 1, 2, 3, 4)).embed(digits(out, 5)[0])
    record = child.record(event)
    wait = record.wait(event)
    callback = wait.callback(note := lambda: seen.append(int(out[0])))
    assert (allocation.bytesize, allocation.device_id, allocation.memory_type, allocation.peer_access) == (
        4,
        0,
        "device",
        (),
    )
    assert (fill.value, fill.element_size, copy.src, free.dptr) == (4, 4, allocation.dptr, allocation.dptr)
    assert (record.event, wait.event, callback.callback, child.graph) == (event, event, note, graph)
    assert [node.kernel for node in child.child_graph.nodes()] == [k("append")]
    assert (fill.type.name, len(graph.nodes()), len(graph.edges())) == ("CU_GRAPH_NODE_TYPE_MEMSET", 10, 9)
    assert (run(graph.instantiate(), stream, out), seen) == (45, [45])
    assert read(rows, stream) == [1, 1, 0, 0] * 3 + [0] * 4


def test_conditionals_nest(stream):
    graph, out, left = GraphDefinition(), cell(), cell(3)
    again = graph.create_condition(1)
    loop = graph.while_loop(again)
    more = loop.body.create_condition()
    step = (
        loop.body.launch(ONE, k("count_down"), again, left).launch(ONE, k("choose"), more, left).if_else(more)
    )
    step.then.launch(ONE, k("append"), out, 1)
    step.else_.launch(ONE, k("append"), out, 2)
    assert (loop.cond_type, loop.condition, step.branches) == ("while", again, (step.then, step.else_))
    assert IfElseNode in map(type, loop.body.nodes())
    assert run(graph.instantiate(), stream, out) == 112
    inner = step.then
    loop.destroy()
    assert not (inner.is_valid or step.is_valid)
    with pytest.raises(RuntimeError, match="no longer valid"):
        inner.empty()


def test_edges_and_nodes_can_be_edited(stream):
    out = cell()
    graph, a, b, c = digits(out, 1, 2, 3)
    a.succ.clear()
    c.succ.add(a)
    assert (graph.edges(), a.pred, b in c.pred) == ({(b, c), (c, a)}, {c}, True)
    before = graph.instantiate()
    c.destroy()
    c.destroy()
    a.pred = [b]
    assert (c.is_valid, c.handle, set(c.pred), graph.nodes()) == (False, None, set(), {a, b})
    assert (run(before, stream, out), run(graph.instantiate(), stream, out)) == (231, 21)
    b.pred |= {a}
    with pytest.raises(RuntimeError, match="cycle"):
        graph.instantiate()


def test_bad_input_changes_nothing(device, stream):
    out, buffer = cell(), device.allocate(8, stream=stream)
    (graph, first, gone), (other, stranger) = digits(out, 1, 2), digits(out, 3)
    executable = graph.instantiate()
    gone.destroy()
    for work, error, text in [
        (lambda: first.join(stranger), CUDAError, "another graph"),
        (lambda: first.succ.add(stranger), ValueError, "same graph"),
        (lambda: first.succ.add(first), CUDAError, "itself"),
        (lambda: first.succ.add(3), TypeError, "GraphNode"),
        (lambda: first.if_then(other.create_condition()), CUDAError, "another graph"),
        (lambda: executable[stranger].disable(), CUDAError, "another graph"),
        (lambda: executable[graph], TypeError, "GraphNode"),
        (lambda: executable[gone], RuntimeError, "destroyed"),
        (lambda: gone.join(), RuntimeError, "destroyed"),
        (lambda: gone.grid, RuntimeError, "destroyed"),
        (lambda: first.succ.add(gone), RuntimeError, "destroyed"),
        (lambda: first.launch(ONE, k("append"), out, 1.5), TypeError, "argument 2"),
        (lambda: first.launch(ONE, k("append"), out), TypeError, "2 arguments"),
        (lambda: first.launch(LaunchConfig(grid=1, block=2048), k("count"), out), CUDAError, "1024"),
        (lambda: first.update(kernel=k("count")), ValueError, "args"),
        (lambda: first.memset(buffer, 0, 9), ValueError, "past the end"),
        (lambda: first.memset(buffer, 0, 4, 2, 5), ValueError, "past the end"),
        (lambda: first.memset(buffer, 0, 1, dst_owner=out), ValueError, "dst_owner"),
        (lambda: first.memcpy(buffer, buffer[4:], 5), ValueError, "past the end"),
        (lambda: first.switch(other.create_condition(), -1), OverflowError, "count"),
        (lambda: first.allocate(4, memory_type="x"), ValueError, "memory_type"),
        (lambda: executable.update(digits(out, 3)[0]), CUDAError, "topology"),
    ]:
        with pytest.raises(error, match=text):
            work()
    assert (graph.nodes(), run(executable, stream, out)) == ({first}, 12)


def test_updates_of_nodes_and_of_executables(device, stream):
    out, seen, (one, two) = cell(), [], (device.allocate(4, stream=stream) for _ in range(2))
    events = [device.create_event({"timing_enabled": True}) for _ in range(2)]
    graph, node = digits(out, 1)
    child = node.embed(digits(out, 2)[0])
    fill = child.memset(one, 1, 4)
    copy = fill.memcpy(two, one, 4)
    callback = copy.callback(lambda: seen.append("old"))
    record = GraphDefinition.record(graph, events[0])
    executable = graph.instantiate()
    executable[node].update(config=ONE, kernel=k("append"), args=[out, 3])
    executable[child].update(digits(out, 4)[0])
    executable[fill].update(dst=two, value=9, width=4)
    executable[copy].update(dst=one, src=two, size=4)
    executable[callback].update(lambda: seen.append("new"))
    executable[record].update(events[1])
    assert (run(executable, stream, out), read(one, stream), seen) == (34, [9] * 4, ["new"])
    assert events[1] - events[1] == 0
    executable[node].disable()
    assert (executable[node].is_enabled, run(executable, stream, out)) == (False, 4)
    executable[node].enable()

    inner = child.child_graph
    node.update(args=(out, 5))
    child.update(digits(out, 6)[0])
    assert (inner.is_valid, run(graph.instantiate(), stream, out), seen[-1]) == (False, 56, "old")


def test_a_buffer_lives_as_long_as_a_node_or_a_launch_needs_it(device, stream):
    pool, out = DeviceMemoryResource(0, {"max_size": 1 << 20}), cell()

    def holding(value):
        buffer = pool.allocate(4, stream=stream)
        buffer.copy_from(np.int32([value]), stream=stream)
        return buffer

    graph, first, second = GraphDefinition(), holding(1), holding(2)
    node = graph.launch(ONE, k("move"), out, first)
    first.close()
    executable = graph.instantiate()
    node.update(args=(out, second))
    second.close()
    with held_back(stream):
        executable.launch(stream)
        executable.update(graph)
        assert pool.attributes.used_mem_current == 8
    stream.sync()
    assert (out[0], pool.attributes.used_mem_current) == (1, 4)
    node.destroy()
    assert run(executable, stream, out) == 2
    executable.close()
    assert pool.attributes.used_mem_current == 0


@pytest.mark.gpu
def test_a_clone_of_the_raw_handle_keeps_the_arguments(stream):
    driver, out, source = real_driver(), cell(), cell(5)
    graph, watched = GraphDefinition(), weakref.ref(source)
    raw = int(graph.handle)
    graph.launch(ONE, k("move"), out, source)
    clone = driver.cuGraphClone(raw)[1]
    del graph, source
    gc.collect()
    executable = driver.cuGraphInstantiate(clone, 0)[1]
    driver.cuGraphLaunch(executable, int(stream.handle))
    stream.sync()
    assert (out[0], watched() is None) == (5, False)
    driver.cuGraphExecDestroy(executable)
    driver.cuGraphDestroy(clone)
    for _ in range(100_000):
        stream.sync()
        if watched() is None:
            break
    assert watched() is None


@pytest.mark.gpu
def test_clusters_cooperation_and_large_shared_memory(device, stream):
    if device.compute_capability < (9, 0):
        pytest.skip("needs clusters")
    source = (
        """extern "C" __global__ void k(int *out) { asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*out)); }"""
    )
    graph, out = GraphDefinition(), cell()
    node = graph.launch(LaunchConfig(grid=2, cluster=4, block=1, shmem_size=100_000), kernel(source), out)
    assert (node.grid, run(graph.instantiate(), stream, out)) == ((8, 1, 1), 4)
    node.update(config=LaunchConfig(grid=2, block=1, is_cooperative=True))
    assert (node.config.is_cooperative, run(graph.instantiate(), stream, out)) == (True, 1)


@pytest.mark.gpu
def test_a_kernel_can_launch_a_graph(stream):
    source = """
        extern "C" __device__ __cudart_builtin__ int cudaGraphLaunch(void *, void *);
        extern "C" __global__ void k(void *graph) { cudaGraphLaunch(graph, (void *)0x0100000000000000); }
    """
    out, outer = cell(), GraphDefinition()
    inner = digits(out, 4, 2)[0].instantiate({"device_launch": True, "upload_stream": stream})
    outer.launch(ONE, kernel(source), inner.handle)
    assert run(outer.instantiate({"device_launch": True}), stream, out) == 42


def test_c_callbacks_and_the_host_copy(stream):
    source, destination, seen = np.arange(4, dtype=np.int32), pinned(4, np.int32), []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: seen.append(ctypes.string_at(data, 2)))
    graph = GraphDefinition()
    node = graph.callback(function, user_data=b"hi")
    graph.callback(core.HOST_COPY_FN, user_data=pack_host_copy_args(destination, source, 12))
    del function
    graph.instantiate().launch(stream)
    stream.sync()
    assert (destination.tolist(), seen, node.callback) == ([0, 1, 2, 0], [b"hi"], None)
    for work, error in [
        (lambda: graph.callback(core.HOST_COPY_FN), ValueError),
        (lambda: pack_host_copy_args(destination, source, 17), ValueError),
        (lambda: pack_host_copy_args(source[1:], source, 8), ValueError),
        (lambda: pack_host_copy_args(bytes(4), source, 4), BufferError),
        (lambda: pack_host_copy_args(destination, np.int64(8), 4), TypeError),
    ]:
        with pytest.raises(error):
            work()


def test_dot_output(device, tmp_path):
    graph, path = digits(cell(), 1, 2)[0], tmp_path / 'un "graphe" é.dot'
    graph.debug_dot_print(path, GraphDebugPrintOptions(verbose=True))
    text = path.read_text()
    assert text.startswith("digraph") and "append" in text and "->" in text
    with pytest.raises(CUDAError, match="missing"):
        graph.debug_dot_print(tmp_path / "missing/g.dot")


def test_memory_stays_flat_over_many_updates(device):
    script = """
        import resource, sys
        from cupria.core import *
        from cupria.core.graph import GraphDefinition
        device, config, graph = Device(), LaunchConfig(grid=1, block=1), GraphDefinition()
        code = Program("__global__ void k(int *) {}", "c++").compile("cubin", ["k"])
        stream, kernel = device.create_stream(), code.get_kernel("k")
        node = graph.launch(config, kernel, None)
        executable = graph.instantiate()

        def resident_after(rounds):
            for index in range(rounds):
                arguments = [device.allocate(4, stream=stream)]
                executable[node].update(config=config, kernel=kernel, args=arguments)
                executable.launch(stream)
                node.update(args=arguments)
                executable.update(graph)
                if index % 200 == 0:
                    stream.sync()
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        warm = resident_after(2000)
        print(resident_after(int(sys.argv[1])) - warm)
    """
    assert int(output_of(script, "100000" if testing.backend() == "gpu" else "5000")) < 2 << 20


def test_updates_let_go_of_arguments_that_the_driver_holds(device):
    graph, watched = GraphDefinition(), []
    node = graph.launch(ONE, k("count"), None)
    assert int(graph.handle) != 0
    for _ in range(200):
        array = cell()
        watched.append(weakref.ref(array))
        node.update(args=[array])
    del array
    # The driver lets go on a thread of its own.
    deadline = time.monotonic() + 10
    while any(reference() is not None for reference in watched) and time.monotonic() < deadline:
        node.update(args=[None])
    assert all(reference() is None for reference in watched)


def graph_with_a_callback(calls, name):
    def callback():
        calls.append(name)

    graph = GraphDefinition()
    graph.callback(callback)
    return graph, weakref.ref(callback)


def goes_with_no_call_of_cupria(reference):
    for _ in range(1000):
        if reference() is None:
            return True
        time.sleep(0.01)
    return False


def test_an_embedded_callback_goes_with_its_node_and_the_others_stay(device, stream):
    calls, outer = [], GraphDefinition()
    (inner, goes), (nested, stays) = graph_with_a_callback(calls, 1), graph_with_a_callback(calls, 2)
    inner.embed(nested)
    child = outer.embed(inner).child_graph
    del inner, nested
    [own] = [node for node in child.nodes() if not hasattr(node, "child_graph")]
    [holder] = child.nodes() - {own}
    assert holder.child_graph.nodes().pop().callback is stays()
    own.destroy()
    assert goes() is None
    outer.instantiate().launch(stream)
    stream.sync()
    assert calls == [2]


def test_a_callback_goes_when_the_driver_destroys_the_last_clone(device):
    graph, reference = graph_with_a_callback([], 1)
    _, clone = driver.cuGraphClone(graph.handle)
    del graph
    assert reference() is not None
    driver.cuGraphDestroy(clone)
    assert goes_with_no_call_of_cupria(reference)


def test_an_update_keeps_what_was_changed_through_the_nodes_handle(device, stream):
    graph, (first, second, third) = GraphDefinition(), [pinned(4, np.uint8) for _ in "123"]
    mark = kernel('extern "C" __global__ void k(char *out, char value) { out[threadIdx.x] += value; }')
    fill = graph.memset(first.ctypes.data, 1, 1)
    marking = fill.launch(LaunchConfig(grid=1, block=4), mark, first, 1)
    copy = marking.memcpy(second.ctypes.data, third.ctypes.data, 4)
    parameters = ok(driver.cuGraphMemsetNodeGetParams(fill.handle))
    parameters.value = 2
    ok(driver.cuGraphMemsetNodeSetParams(fill.handle, parameters))
    parameters = ok(driver.cuGraphKernelNodeGetParams(marking.handle))
    parameters.blockDimX = 1
    ok(driver.cuGraphKernelNodeSetParams(marking.handle, parameters))
    parameters = ok(driver.cuGraphMemcpyNodeGetParams(copy.handle))
    parameters.WidthInBytes = 3
    ok(driver.cuGraphMemcpyNodeSetParams(copy.handle, parameters))
    fill.update(width=4)
    marking.update(args=(first, 5))
    marking.update(config=marking.config)
    copy.update(src=first.ctypes.data)
    graph.instantiate().launch(stream)
    stream.sync()
    assert second.tolist() == [7, 2, 2, 0]


@pytest.mark.cpu_device
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("between", ["empty", "record", "wait"])
def test_a_kernel_may_spin_until_another_branch_sets_a_flag(stream, is_nested, between):
    spin = kernel("""extern "C" __global__ void k(volatile int *flag, volatile int *give_up) {
        while (!*flag && !*give_up) __nanosleep(1000);
    }""")
    store = kernel('extern "C" __global__ void k(volatile int *out, int value) { *out = value; }')
    flag, whole = pinned(1, np.int32), GraphDefinition()
    flag[0] = 0
    with raised_afterwards() as give_up:
        first = GraphDefinition() if is_nested else whole
        first.launch(ONE, spin, flag, give_up).launch(ONE, store, flag, 2)
        if is_nested:
            whole.embed(first)
        events = [] if between == "empty" else [stream.record()]
        getattr(whole, between)(*events).launch(ONE, store, flag, 1)
        whole.instantiate().launch(stream)
        stream.sync()
    assert flag[0] == 2


@pytest.mark.cpu_device
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_wait_node_holds_up_only_its_own_branch(device, stream, is_nested):
    other, done, out = device.create_stream(), device.create_event(), pinned(2, np.int32)
    whole = GraphDefinition()
    first = GraphDefinition() if is_nested else whole
    with held_back(other):
        first.wait(other.record()).launch(ONE, k("count"), out[:1])
        if is_nested:
            whole.embed(first)
        whole.launch(ONE, k("count"), out[1:]).record(done)
        graph = whole.instantiate()
        graph.launch(stream)
        done.sync()
        assert out.tolist() == [0, 1]
    stream.sync()
    assert out.tolist() == [1, 1]


@pytest.mark.cpu_device
def test_a_fault_ends_the_waits_for_a_graphs_later_events(device, stream):
    other, event = device.create_stream(), device.create_event()
    definition = GraphDefinition()
    definition.launch(ONE, k("count"), 8).record(event)
    definition.wait(event)
    graph = definition.instantiate()
    with held_back(stream):
        graph.launch(stream)
        other.wait(event)
    for wait in [event.sync, other.sync, stream.sync]:
        with pytest.raises(CUDAError, match="ILLEGAL_ADDRESS"):
            wait()
    testing.clear_fault()
