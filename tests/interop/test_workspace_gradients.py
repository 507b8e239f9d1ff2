"""A history passes through memory that is not a tensor's, and ends only when all of that is overwritten."""

import gc
import weakref

import numpy as np
import pytest
from helpers.ordering import filled, is_let_go
from helpers.support import ONE, compiled, kernel, output_of, pinned

import cupria
from cupria import testing
from cupria.core import CUDAError, LaunchConfig, launch
from cupria.core.graph import GraphDefinition
from cupria.core.texture import MipmappedArrayOptions, OpaqueArrayOptions, ResourceDescriptor
from cupria.core.utils import copy_batch

torch = pytest.importorskip("torch", reason="needs PyTorch")

from helpers.gradients import (  # noqa: E402
    COPY,
    PAIR,
    WAYS,
    assert_is_refused,
    on_cuprias_device,  # noqa: F401
    view,
)


def cupy_workspace(stream):
    if testing.backend() != "gpu":
        pytest.skip("needs a GPU for CuPy")
    return pytest.importorskip("cupy", reason="needs CuPy").zeros(4, "float32")


WORKSPACES = {
    "Array": lambda stream: cupria.zeros(4, "float32"),
    "Buffer": lambda stream: cupria.asarray(stream.device.allocate(16, stream=stream), "float32"),
    "NumPy": lambda stream: pinned(4, np.float32),
    "CuPy": cupy_workspace,
}
KERNEL_WAYS = {name: WAYS[name] for name in ("launch", "launch on views", "prepared", "node")}


@pytest.mark.parametrize("make", WORKSPACES.values(), ids=WORKSPACES)
@pytest.mark.parametrize("way", KERNEL_WAYS.values(), ids=KERNEL_WAYS)
def test_a_gradient_is_not_dropped_in_a_workspace(stream, make, way):
    x, y, first, second = torch.ones(2, requires_grad=True), torch.zeros(2), make(stream), make(stream)
    way(stream, x * 2, first[:2])
    way(stream, first[:2], second[2:])
    way(stream, second[2:], y)
    stream.sync()
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        (x + y).sum().backward()
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        torch.autograd.grad((x + y).sum(), x)


def test_a_gradient_is_not_dropped_in_copies_between_workspaces(device, stream):
    x, y, buffer = torch.ones(2, requires_grad=True), torch.zeros(2), device.allocate(8, stream=stream)
    with stream:
        buffer.copy_from(x * 2, stream=stream)
        array, other = cupria.zeros(2, "float32"), device.allocate(8, stream=stream)
        copy_batch(stream, [buffer.copy_to(stream=stream)], [other])
        array[:] = cupria.asarray(cupria.asarray(other, "float32").copy(), "float64")
        launch(stream, PAIR, kernel(COPY), array, y)
    stream.sync()
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        (x + y).sum().backward()


def test_a_gradient_is_not_dropped_in_a_tensor_of_bytes(stream):
    store = kernel('extern "C" __global__ void k(const float *from, void *to) { *(float *)to = *from; }')
    load = kernel('extern "C" __global__ void k(const void *from, float *to) { *to = *(const float *)from; }')
    x, y, scratch = torch.ones(1, requires_grad=True), torch.zeros(1), torch.zeros(8, dtype=torch.uint8)
    launch(stream, ONE, store, x, scratch[4:])
    launch(stream, ONE, load, scratch[4:], y)
    stream.sync()
    assert y.tolist() == [1]
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        (x + y).sum().backward()


def test_a_write_with_no_gradient_ends_the_history_of_a_workspace(stream):
    x, workspace, outputs = torch.ones(2, requires_grad=True), cupria.zeros(2, "float32"), []
    for is_enabled in True, False, True:
        with torch.set_grad_enabled(is_enabled):
            launch(stream, PAIR, kernel(COPY), x, workspace)
        launch(stream, PAIR, kernel(COPY), workspace, y := torch.zeros(2))
        outputs.append(y.requires_grad)
    assert outputs == [True, False, True]


def test_a_workspace_of_integers_or_one_written_with_no_gradient_has_no_history(device, stream):
    to_integers = kernel('extern "C" __global__ void k(const float *from, int *to) { *to = *from; }')
    x, numbers, integers = torch.ones(2, requires_grad=True), *(filled(0, stream, size=8) for _ in range(2))
    with torch.no_grad():
        launch(stream, PAIR, kernel(COPY), x, numbers)
    launch(stream, ONE, to_integers, x, integers)
    for workspace in numbers, integers:
        launch(stream, ONE, kernel(COPY), workspace, y := torch.zeros(1))
        assert not y.requires_grad


@pytest.mark.parametrize("make", WORKSPACES.values(), ids=WORKSPACES)
def test_the_history_of_a_workspace_goes_with_it(device, stream, make):
    x, workspace = torch.ones(2, requires_grad=True), make(stream)
    launch(stream, PAIR, kernel(COPY), x * 2, workspace)
    reference = weakref.ref(x)
    del x
    device.sync()
    assert reference() is not None
    del workspace
    assert is_let_go(reference)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, workspace):
        context.workspace = workspace
        return x * 2

    backward = staticmethod(lambda context, gradient: (gradient * 2, None))


@pytest.mark.parametrize("make", WORKSPACES.values(), ids=WORKSPACES)
def test_a_cycle_through_the_history_of_a_workspace_is_collected(device, stream, make):
    x, workspace = torch.ones(2, requires_grad=True), make(stream)
    launch(stream, PAIR, kernel(COPY), Doubled.apply(x, workspace), workspace)
    reference = weakref.ref(workspace)
    del workspace
    device.sync()
    gc.collect()
    assert is_let_go(reference)


def test_a_collection_keeps_each_tensor_of_a_history_that_is_still_alive(stream):
    leaf, workspace, y = torch.ones(2, requires_grad=True), cupria.zeros(2, "float32"), torch.zeros(2)
    hidden = leaf * 2
    launch(stream, PAIR, kernel(COPY), (hidden * 3).exp(), workspace)
    gc.collect()
    launch(stream, PAIR, kernel(COPY), workspace, y)
    stream.sync()
    for source in leaf, hidden:
        with pytest.raises(RuntimeError, match="no gradient for kernel k"):
            torch.autograd.grad((hidden + y).sum(), source)


def test_a_collection_ends_a_history_whose_tensors_are_gone(stream):
    workspace, y = cupria.zeros(2, "float32"), torch.zeros(2)
    launch(stream, PAIR, kernel(COPY), torch.ones(2, requires_grad=True) * 2, workspace)
    gc.collect()
    launch(stream, PAIR, kernel(COPY), workspace, y)
    assert not y.requires_grad


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_gradient_is_not_dropped_in_a_memcpy_node(device, stream, is_updated):
    first, second, unused = (device.allocate(8, stream=stream) for _ in range(3))
    definition = GraphDefinition()
    node = definition.memcpy(second, unused if is_updated else first, 8)
    graph = definition.instantiate()
    if is_updated:
        graph[node].update(dst=second, src=first, size=8)
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    first.copy_from(x * 2, stream=stream)
    graph.launch(stream)
    second.copy_to(y, stream=stream)
    assert_is_refused(stream, x, y)


TEXTURES = """extern "C" {
__global__ void paint(const float *x, cudaSurfaceObject_t s) {
    surf1Dwrite(x[threadIdx.x], s, 4 * threadIdx.x);
}
__global__ void look(cudaSurfaceObject_t s, float *y) { surf1Dread(y + threadIdx.x, s, 4 * threadIdx.x); }
__global__ void sample(cudaTextureObject_t t, float *y) { y[threadIdx.x] = tex1D<float>(t, threadIdx.x); }
__global__ void fetch(cudaTextureObject_t t, float *y) { y[threadIdx.x] = tex1Dfetch<float>(t, threadIdx.x); }
}"""
TEXEL = {"format": "float32", "num_channels": 1}


@pytest.mark.parametrize("written_by", ["a copy", "a surface"])
@pytest.mark.parametrize("read_by", ["a copy", "a texture"])
def test_a_gradient_is_not_dropped_in_an_opaque_array(device, stream, written_by, read_by):
    array = device.create_opaque_array(OpaqueArrayOptions(shape=(2,), is_surface_load_store=True, **TEXEL))
    resource, code = ResourceDescriptor.from_opaque_array(array), compiled(TEXTURES)
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    surface = device.create_surface_object(resource=resource)
    if written_by == "a copy":
        array.copy_from(x * 2, stream=stream)
    else:
        launch(stream, PAIR, code.get_kernel("paint"), x * 2, surface)
    with torch.no_grad():
        launch(stream, PAIR, code.get_kernel("look"), surface, torch.zeros(2))
    if read_by == "a copy":
        array.copy_to(y, stream=stream)
    else:
        launch(stream, PAIR, code.get_kernel("sample"), device.create_texture_object(resource=resource), y)
    assert_is_refused(stream, x, y)


@pytest.mark.parametrize("levels", [1, 2])
def test_a_copy_to_one_level_of_a_mipmap_leaves_the_history_of_the_others(device, stream, levels):
    mipmap = device.create_mipmapped_array(MipmappedArrayOptions((2,), num_levels=levels, **TEXEL))
    y = torch.zeros(2)
    mipmap.get_level(0).copy_from(torch.ones(2, requires_grad=True), stream=stream)
    with torch.no_grad():
        mipmap.get_level(levels - 1).copy_from(torch.zeros(2), stream=stream)
    mipmap.get_level(0).copy_to(y, stream=stream)
    assert y.requires_grad == (levels > 1)


@pytest.mark.parametrize("count", [2, 4])
def test_a_copy_of_an_opaque_array_ends_the_history_only_of_a_buffer_that_it_fills(device, stream, count):
    array = device.create_opaque_array(OpaqueArrayOptions(shape=(count,), **TEXEL))
    buffer, y = device.allocate(16, stream=stream), torch.zeros(4)
    array.copy_from(torch.zeros(count), stream=stream)
    buffer.copy_from(torch.ones(4, requires_grad=True), stream=stream)
    with torch.no_grad():
        array.copy_to(buffer, stream=stream)
    buffer.copy_to(y, stream=stream)
    assert y.requires_grad == (count < 4)


def test_a_gradient_is_not_dropped_in_a_texture_of_a_buffer(device, stream):
    x, y, buffer = torch.ones(2, requires_grad=True), torch.zeros(2), device.allocate(8, stream=stream)
    texture = device.create_texture_object(resource=ResourceDescriptor.from_linear(buffer, **TEXEL))
    buffer.copy_from(x * 2, stream=stream)
    launch(stream, PAIR, compiled(TEXTURES).get_kernel("fetch"), texture, y)
    assert_is_refused(stream, x, y)


VARIABLES = """
__constant__ float weights[2];
__device__ float stored[2], relayed[2], table[2] = {2, 2};
__device__ unsigned calls, counts[2];
template <class T> __global__ void weigh(T *y) { y[threadIdx.x] = weights[threadIdx.x]; }
template <class T> __global__ void store(const T *x) { stored[threadIdx.x] = x[threadIdx.x]; }
__global__ void relay() { relayed[threadIdx.x] = stored[threadIdx.x]; }
template <class T> __global__ void load(T *y) { y[threadIdx.x] = relayed[threadIdx.x]; }
__global__ void scale(const float *x, float *y) { *y = *x * table[(calls++ + atomicAdd(counts, 1)) % 2]; }
"""


def test_a_gradient_is_not_dropped_in_a_constant_variable(stream):
    x, y, weigh = torch.ones(2, requires_grad=True), torch.zeros(2), cupria.jit(VARIABLES, "weigh")
    weigh[np.float64].object_code.get_variable("weights").copy_from(x * 2, stream=stream)
    weigh(y, grid=1, block=2, stream=stream)
    assert_is_refused(stream, x, y)


def test_a_gradient_is_not_dropped_in_variables_that_kernels_write(stream):
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    for name, *arguments in ("store", x * 2), ("relay",), ("load", y):
        cupria.jit(VARIABLES, name)(*arguments, grid=1, block=2, stream=stream)
    assert_is_refused(stream, x, y)


def test_a_gradient_is_not_dropped_in_a_variable_that_a_debug_build_adds_to(stream):
    source = """__device__ float sum[1];
    __global__ void add(const float *x) { atomicAdd(sum, x[threadIdx.x]); }
    __global__ void load(float *y) { y[threadIdx.x] = *sum; }"""
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    for name, argument in ("add", x), ("load", y):
        cupria.jit(source, name, options={"debug": True})(argument, grid=1, block=2, stream=stream)
    assert_is_refused(stream, x, y)


def test_a_compiled_kernel_refuses_a_variable_that_has_come_to_need_a_gradient(stream):
    # Kernels of one source share its variables, to which another test gives a history.
    weigh = cupria.jit(VARIABLES + "// Only for this test.", "weigh")
    weights = weigh[np.float32].object_code.get_variable("weights")

    @torch.compile(backend="aot_eager", fullgraph=True)
    def weighed(x):
        weigh(y := torch.empty_like(x), grid=1, block=2)
        return y

    def run(values):
        weights.copy_from(values, stream=stream)
        stream.sync()
        return weighed(torch.zeros(2)).tolist()

    x = torch.ones(2, requires_grad=True)
    assert run(x.detach()) == [1, 1]
    with pytest.raises(RuntimeError, match="reads a __constant__ variable"):
        run(x * 2)
    with torch.no_grad():
        assert weighed(torch.zeros(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_a_history_outlives_a_collection_between_two_graphs_of_a_compiled_function(stream):
    copy, workspace = cupria.jit(COPY), cupria.zeros(2, "float32")

    @torch.compile(backend="eager")
    def doubled(x):
        copy(x * 2, workspace, grid=1, block=2)
        gc.collect()
        copy(workspace, y := torch.zeros(2), grid=1, block=2)
        return y

    for _ in range(2):
        x = torch.ones(2, requires_grad=True)
        assert_is_refused(stream, x, doubled(x))


@pytest.mark.parametrize("make", [torch.zeros, lambda size: cupria.zeros(size, "float32")])
def test_two_histories_do_not_keep_each_others_leaves(stream, make):
    first, second, leaves, kept = make(2), make(2), weakref.WeakSet(), torch.ones(2, requires_grad=True)
    launch(stream, PAIR, kernel(COPY), kept * 2, first)
    for _ in range(200):
        leaves.add(x := torch.ones(2, requires_grad=True))
        launch(stream, PAIR, kernel(COPY), x, first)
        launch(stream, PAIR, kernel(COPY), first, second)
    assert len(leaves) <= 50
    launch(stream, PAIR, kernel(COPY), second, y := torch.zeros(2))
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        torch.autograd.grad((kept + y).sum(), kept)


def by_memcpy_node(stream, array, buffer):
    definition = GraphDefinition()
    definition.memcpy(buffer, filled(0, stream), 4)
    definition.instantiate().launch(stream)


PARTIAL_WRITES = {
    "fill": lambda stream, array, buffer: buffer[:4].fill(0, stream=stream),
    "copy": lambda stream, array, buffer: buffer[:4].copy_from(torch.zeros(1), stream=stream),
    "assignment": lambda stream, array, buffer: array.__setitem__(0, 0),
    "memcpy node": by_memcpy_node,
}


@pytest.mark.parametrize("write", PARTIAL_WRITES.values(), ids=PARTIAL_WRITES)
def test_a_copy_to_a_part_of_a_workspace_leaves_its_history(device, stream, write):
    x, y, buffer = torch.ones(2, requires_grad=True), torch.zeros(2), device.allocate(12, stream=stream)
    with stream:
        array = cupria.asarray(buffer, "float32")
        launch(stream, PAIR, kernel(COPY), x * 2, array[1:])
        with torch.no_grad():
            write(stream, array, buffer)
        launch(stream, PAIR, kernel(COPY), array[1:], y)
    assert_is_refused(stream, x, y)


@pytest.mark.parametrize("make", WORKSPACES.values(), ids=WORKSPACES)
@pytest.mark.parametrize("count", [2, 4])
def test_only_a_copy_to_all_of_a_workspace_ends_its_history(stream, make, count):
    workspace, y = make(stream), torch.zeros(2)
    launch(stream, PAIR, kernel(COPY), torch.ones(2, requires_grad=True), workspace[2:])
    with torch.no_grad():
        view(workspace[:count]).copy_from(view(torch.zeros(count)), stream)
    launch(stream, PAIR, kernel(COPY), workspace[2:], y)
    assert y.requires_grad == (count < 4)


def refused_copy(stream, buffer, zeros):
    with pytest.raises(ValueError, match="sizes mismatch"):
        buffer.copy_from(zeros[:4], stream=stream)


def refused_launch(stream, buffer, zeros):
    with pytest.raises(CUDAError):
        launch(stream, LaunchConfig(grid=1, block=4096), kernel(COPY), zeros, buffer)


def captured_fill(stream, buffer, zeros):
    with stream.device.create_graph_builder() as builder:
        buffer.fill(0, stream=builder)
    return builder.complete()


def kernel_node(stream, buffer, zeros):
    definition = GraphDefinition()
    definition.launch(PAIR, kernel(COPY), zeros, buffer)
    return definition.instantiate()


def disabled_node(stream, buffer, zeros):
    definition = GraphDefinition()
    node = definition.memcpy(buffer, zeros, 8)
    graph = definition.instantiate()
    graph[node].disable()
    graph.launch(stream)


def branch_not_taken(stream, buffer, zeros):
    definition = GraphDefinition()
    definition.if_then(definition.create_condition(0)).then.memcpy(buffer, zeros, 8)
    definition.instantiate().launch(stream)


def edited_capture(edit):
    def write(stream, buffer, zeros):
        with stream.device.create_graph_builder() as builder:
            buffer.copy_from(zeros, stream=builder)
        [node] = builder.graph_definition.nodes()
        other = {"dst": stream.device.allocate(8, stream=stream), "src": zeros, "size": 8}
        if edit == "destroy":
            node.destroy()
        elif edit == "update":
            node.update(**other)
        graph = builder.graph_definition.instantiate()
        if edit == "update the executable":
            graph[node].update(**other)
        graph.launch(stream)

    return pytest.param(write, id=edit)


def empty_grid(stream, buffer, zeros):
    cupria.jit(COPY)(zeros, buffer, elements=0, stream=stream)


def with_a_history(stream, x):
    buffer, zeros = stream.device.allocate(8, stream=stream), stream.device.allocate(8, stream=stream)
    zeros.fill(0, stream=stream)
    buffer.copy_from(x * 2, stream=stream)
    return buffer, zeros


@pytest.mark.parametrize(
    "write",
    [
        refused_copy,
        refused_launch,
        captured_fill,
        kernel_node,
        disabled_node,
        branch_not_taken,
        empty_grid,
        *map(edited_capture, ["destroy", "update", "update the executable"]),
    ],
)
def test_a_write_that_does_not_happen_leaves_the_history(stream, write):
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    buffer, zeros = with_a_history(stream, x)
    with torch.no_grad():
        write(stream, buffer, zeros)
    buffer.copy_to(y, stream=stream)
    assert_is_refused(stream, x, y)


@pytest.mark.parametrize("build", [captured_fill, kernel_node])
def test_a_graph_with_no_gradient_ends_a_history_at_each_launch(stream, build):
    x = torch.ones(2, requires_grad=True)
    buffer, zeros = with_a_history(stream, x)
    with torch.no_grad():
        graph = build(stream, buffer, zeros)
    for _ in range(2):
        buffer.copy_from(x * 2, stream=stream)
        graph.launch(stream)
        y = buffer.copy_to(torch.ones(2), stream=stream)
        stream.sync()
        assert (y.tolist(), y.requires_grad) == ([0, 0], False)


@pytest.mark.parametrize("overwritten", [0, 4, 8])
def test_a_copy_follows_the_history_of_a_tensor_of_bytes(stream, overwritten):
    buffer, zeros = with_a_history(stream, torch.ones(2, requires_grad=True))
    raw, y = buffer.copy_to(torch.zeros(8, dtype=torch.uint8), stream=stream), torch.zeros(2)
    if overwritten:
        with torch.no_grad():
            zeros[:overwritten].copy_to(raw[:overwritten], stream=stream)
    zeros.copy_from(raw, stream=stream)
    zeros.copy_to(y, stream=stream)
    assert y.requires_grad == (overwritten < 8)


def test_a_graph_from_before_the_first_tensor_passes_a_history_on():
    script = """
        import sys, cupria
        from cupria.core import Device, LaunchConfig, launch
        from cupria.core.graph import GraphDefinition
        copy, config = cupria.jit(sys.argv[1]), LaunchConfig(grid=1, block=2)
        device = Device()
        device.set_current()
        stream = device.default_stream
        def graphs():
            for how in "kernel", "copy", "node":
                first, second = (device.allocate(8, stream=stream) for _ in range(2))
                second.fill(0, stream=stream)
                if how == "node":
                    definition = GraphDefinition()
                    definition.launch(config, copy.kernel, first, second)
                    yield first, definition.instantiate(), second
                    continue
                with device.create_graph_builder() as builder:
                    if how == "kernel":
                        launch(builder, config, copy.kernel, first, second)
                    else:
                        first.copy_to(second, stream=builder)
                yield first, builder.complete(), second
        built = [*graphs()]
        import torch
        with torch.no_grad():
            built += graphs()
        for first, graph, second in built:
            first.copy_from(torch.ones(2, requires_grad=True), stream=stream)
            graph.launch(stream)
            y = second.copy_to(torch.zeros(2), stream=stream)
            stream.sync()
            assert y.tolist() == [1, 1]
            print(y.requires_grad)
    """
    assert output_of(script, COPY).split() == ["True"] * 3 + ["False"] * 3


def test_a_fill_with_no_gradient_ends_the_history_of_a_buffer(device, stream):
    buffer, y = device.allocate(8, stream=stream), torch.zeros(2)
    buffer.copy_from(torch.ones(2, requires_grad=True), stream=stream)
    with torch.no_grad():
        buffer.fill(0, stream=stream)
    assert not buffer.copy_to(y, stream=stream).requires_grad


def test_a_table_or_a_counter_passes_no_history_on(stream):
    outputs = torch.zeros(1), torch.zeros(1)
    for y, requires_grad in zip(outputs, (True, False), strict=True):
        x = torch.ones(1, requires_grad=requires_grad)
        cupria.jit(VARIABLES, "scale")(x, y, grid=1, block=1, stream=stream)
    assert [y.requires_grad for y in outputs] == [True, False]
