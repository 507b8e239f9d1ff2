"""Every way to write a tensor tells autograd. `jit` kernels have more tests in test_pytorch_graphs.py."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from helpers.support import ONE, compiled, kernel

import cupria
from cupria.core import LaunchConfig, ObjectCode, PreparedLaunch, launch
from cupria.core.graph import GraphDefinition
from cupria.core.texture import OpaqueArrayOptions

torch = pytest.importorskip("torch", reason="needs PyTorch")

from helpers.gradients import (  # noqa: E402
    COPY,
    PAIR,
    WAYS,
    assert_is_refused,
    on_cuprias_device,  # noqa: F401
    view,
)
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

TAKES_MAP = """struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void k(const float *, const __grid_constant__ Map map) {}"""


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def copy(request, stream):
    def run(x, y):
        request.param(stream, x, y)
        stream.sync()
        return y

    return run


def test_a_gradient_is_not_dropped_in_silence(copy):
    x = torch.ones(2, requires_grad=True)
    y = copy(x * 2, torch.zeros(2))
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"no gradient for (kernel k|a copy)"):
        (x + y).sum().backward()


def test_a_saved_tensor_may_be_read_but_not_written(copy):
    weight, x = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    loss = (weight * x).sum()
    copy(x, torch.zeros(2))
    loss.backward(retain_graph=True)
    assert weight.grad.tolist() == [3, 3]
    copy(torch.zeros(2), x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_function_gives_its_own_gradient(copy):
    class Copied(torch.autograd.Function):
        forward = staticmethod(lambda context, x: copy(x, torch.empty_like(x)))
        backward = staticmethod(lambda context, gradient: copy(gradient.contiguous(), gradient.new_empty(2)))

    x = torch.ones(2, requires_grad=True)
    Copied.apply(x.exp2()).sum().backward()
    assert x.grad.tolist() == pytest.approx([2 * np.log(2)] * 2)


def test_work_that_needs_no_gradient_leaves_no_history(copy):
    x = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        assert not copy(x, torch.zeros(2)).requires_grad
    assert not copy(x.detach(), torch.zeros(2)).requires_grad


def test_an_inference_tensor_does_not_drop_a_gradient(copy):
    with torch.inference_mode():
        y = torch.zeros(2)
    assert copy(torch.ones(2), y).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="may write to an inference tensor"):
        copy(torch.zeros(2, requires_grad=True), y)
    assert y.tolist() == [1, 1]


@pytest.mark.parametrize("qualifier", ["const", ""])
def test_a_leaf_among_other_outputs_does_not_drop_a_gradient(stream, qualifier):
    both = kernel(
        f'extern "C" __global__ void k({qualifier} float *x, float *y, float *z) {{ *y = *z = *x; }}'
    )
    x, y = torch.ones(1, requires_grad=True), torch.zeros(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="may write to a leaf"):
        launch(stream, ONE, both, x, y, torch.zeros(1))
    weight = torch.nn.Parameter(torch.zeros(1))
    launch(stream, ONE, both, x * 1, weight, torch.zeros(1))
    stream.sync()
    assert weight.tolist() == [1] and weight.is_leaf


def test_a_tangent_is_not_dropped_in_silence(copy):
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode autograd"):
        copy(forward_ad.make_dual(torch.ones(2), torch.ones(2)), torch.zeros(2))


@pytest.mark.parametrize("is_opaque", [False, True])
def test_a_copy_from_cuprias_memory_changes_the_version(device, stream, is_opaque):
    options = OpaqueArrayOptions(shape=(2,), format="float32", num_channels=1)
    source = device.create_opaque_array(options) if is_opaque else device.allocate(8, stream=stream)
    x, y = torch.ones(2), torch.zeros(2)
    source.copy_from(x, stream=stream)
    source.copy_to(y, stream=stream)
    stream.sync()
    assert (y.tolist(), x._version) == ([1, 1], 0) and y._version > 0


def test_each_prepared_launch_is_a_write_and_preparing_is_none(stream):
    x, y = torch.ones(2), torch.zeros(2)
    prepared, versions = PreparedLaunch(stream, PAIR, kernel(COPY), x, y), []
    for _ in range(2):
        versions.append(y._version)
        prepared.launch()
    assert (versions, y._version, x._version) == ([0, 1], 2, 0)


def captured(device, *launches):
    with device.create_graph_builder() as builder:
        for arguments in launches:
            launch(builder, PAIR, kernel(COPY), *arguments)
    return builder.complete()


def defined(device, *launches):
    last = definition = GraphDefinition()
    for arguments in launches:
        last = last.launch(PAIR, kernel(COPY), *arguments)
    return definition.instantiate()


def defined_backwards(device, *launches):
    definition = GraphDefinition()
    nodes = [definition.launch(PAIR, kernel(COPY), *arguments) for arguments in reversed(launches)]
    for later, earlier in itertools.pairwise(nodes):
        earlier.succ.add(later)
    return definition.instantiate()


def captured_copies(device, *copies):
    with device.create_graph_builder() as builder:
        for source, destination in copies:
            view(destination).copy_from(view(source), builder, blocking=False)
    return builder.complete()


@pytest.mark.parametrize("build", [captured, defined, captured_copies])
def test_each_launch_of_a_graph_is_a_write(device, stream, build):
    weight, x, y = torch.ones(2, requires_grad=True), torch.ones(2), torch.zeros(2)
    with torch.no_grad():
        graph = build(device, (x, y))
    losses = (weight * x).sum(), (weight * y).sum()
    graph.launch(stream)
    stream.sync()
    losses[0].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[1].backward()


def test_a_graph_that_is_refused_changes_nothing(device, stream):
    x, y, leaf = torch.ones(2), torch.zeros(2), torch.zeros(2)
    graph = defined(device, (x, y), (x, leaf))
    x.requires_grad_(), leaf.requires_grad_()
    version = y._version
    with pytest.raises(RuntimeError, match="may write to a leaf"):
        graph.launch(stream)
    stream.sync()
    assert (y.tolist(), y._version, y.requires_grad) == ([0, 0], version, False)


@pytest.mark.parametrize("build", [captured, defined, defined_backwards, captured_copies])
@pytest.mark.parametrize("make_middle", [torch.zeros, lambda size: cupria.zeros(size, "float32")])
def test_a_graphs_input_may_come_to_require_a_gradient(device, stream, build, make_middle):
    source, x, y = torch.ones(2, requires_grad=True), torch.ones(2), torch.zeros(2)
    first, second = make_middle(2), make_middle(2)
    graph = build(device, (x, first), (first, second), (second, y))
    x.copy_(source * 2)
    with torch.no_grad():
        graph.launch(stream)
    assert not y.requires_grad
    graph.launch(stream)
    stream.sync()
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"no gradient for (kernel k|a copy)"):
        (source + y).sum().backward()


@pytest.mark.parametrize("build", [captured, defined])
def test_a_graph_that_is_built_with_no_gradient_needs_none(device, stream, build):
    y = torch.zeros(2)
    with torch.no_grad():
        graph = build(device, (torch.nn.Parameter(torch.ones(2)), y))
    graph.launch(stream)
    stream.sync()
    assert y.tolist() == [1, 1] and not y.requires_grad


def test_a_graph_writes_the_tensors_of_its_latest_update(stream):
    x, old, new = torch.ones(2), torch.zeros(2), torch.zeros(2)
    definitions = GraphDefinition(), GraphDefinition()
    for definition, y in zip(definitions, (old, new), strict=True):
        definition.launch(PAIR, kernel(COPY), x, y)
    graph = definitions[0].instantiate()
    graph.launch(stream)
    graph.update(definitions[1])
    before = old._version, new._version
    graph.launch(stream)
    assert (old._version - before[0], new._version - before[1]) == (0, 1)


def test_a_leaf_that_only_cxx_holds_is_remembered_through_many_kernels(stream):
    whole = torch.ones(4, requires_grad=True)
    part, first, second = whole[:2], torch.zeros(2), torch.zeros(2)
    launch(stream, PAIR, kernel(COPY), whole * 2, first)
    del whole
    for _ in range(40):
        launch(stream, PAIR, kernel(COPY), first, second)
        first, second = second, first
    assert_is_refused(stream, part, first)


def test_a_cycle_through_a_prepared_launch_is_collected(device, stream):
    x = torch.ones(2)
    x.launch = PreparedLaunch(stream, PAIR, kernel(COPY), x, torch.zeros(2))
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_tensor_that_keeps_its_own_tensor_map_is_collected(stream):
    x = torch.ones(16, 16)
    x.map = view(x).as_tensor_map((8, 8))
    launch(stream, PAIR, kernel(TAKES_MAP), None, x.map)
    reference = weakref.ref(x)
    del x
    stream.sync()
    gc.collect()
    assert reference() is None


def test_a_launch_that_is_refused_changes_nothing(stream):
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    with pytest.raises(Exception, match="block"):
        launch(stream, LaunchConfig(grid=1, block=4096), kernel(COPY), x, y)
    assert (y._version, y.requires_grad) == (0, False)


def test_a_kernel_with_no_types_drops_no_gradient_and_raises_no_false_alarm(stream):
    untyped = ObjectCode.from_ptx(bytes(compiled(COPY, "ptx").code)).get_kernel("k")
    x, y = torch.ones(2, requires_grad=True), torch.zeros(2)
    saved = x.exp2()
    with torch.no_grad():
        launch(stream, PAIR, untyped, saved, y)
    saved.sum().backward()
    assert x.grad.tolist() == pytest.approx([2 * np.log(2)] * 2)
    stream.sync()
    launch(stream, PAIR, untyped, x, y)
    stream.sync()
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        (x + y).sum().backward()


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_kernel_may_write_through_a_tensor_map(stream):
    x, y = torch.ones(2, requires_grad=True), torch.zeros(16, 16)
    launch(stream, PAIR, kernel(TAKES_MAP), x, view(y).as_tensor_map((8, 8)))
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        (x.sum() + y.sum()).backward()


def test_an_input_with_a_history_is_remembered_through_many_kernels(stream):
    hidden = torch.ones(2, requires_grad=True) * 2
    first, second = torch.zeros(2), torch.zeros(2)
    launch(stream, PAIR, kernel(COPY), hidden, first)
    for _ in range(100):
        launch(stream, PAIR, kernel(COPY), first, second)
        first, second = second, first
    stream.sync()
    with pytest.raises(RuntimeError, match="no gradient for kernel k"):
        torch.autograd.grad((first + hidden).sum(), hidden)


def test_a_launch_on_views_is_not_left_out_of_a_trace(stream):
    with pytest.raises(RuntimeError, match="PyTorch is tracing"):
        make_fx(lambda x, y: WAYS["launch on views"](stream, x, y))(torch.ones(2), torch.zeros(2))
