"""PyTorch, CuPy, JAX and Numba may use or free an array as soon as it has been passed, on a GPU.

Of two rounds, the first loads every kernel. That waits for the device, and would hide a missing order.
"""

import gc
import weakref
from types import SimpleNamespace

import pytest
from helpers.ordering import (
    COPIES,
    COPY,
    PASSINGS,
    by_captured_graph,
    by_jit,
    by_launch,
    by_prepared_launch,
    delay,
    filled,
    jitted_copy,
    overwrite_freed_blocks,
    value_of,
)
from helpers.support import ONE, in_thread, kernel, run_script

from cupria.core import launch

pytestmark = pytest.mark.gpu


ROUNDS = (7, 8)


@pytest.fixture
def torch(device):
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "torch, side stream", "cupy", "cupy, side stream"])
def library(request, device):
    """Its `stream` is current for the test."""
    name, *side = request.param.split(", ")
    module = pytest.importorskip(name)
    if name == "torch":
        where = {"device": "cuda"}
        theirs = module.cuda.Stream() if side else module.cuda.default_stream()
    else:
        where = {}
        theirs = module.cuda.Stream(non_blocking=True) if side else module.cuda.Stream.null
    with theirs:
        yield SimpleNamespace(
            stream=theirs,
            new_stream=lambda: module.cuda.Stream(**({} if name == "torch" else {"non_blocking": True})),
            array=lambda value: module.full((1,), value, dtype=module.int32, **where),
            from_dlpack=module.from_dlpack,
        )
    device.sync()


@pytest.mark.parametrize("prepare", COPIES)
def test_work_is_ordered_with_the_librarys_stream_in_both_directions(device, stream, library, prepare):
    for value in ROUNDS:
        out, source = library.array(0), library.array(0)
        copy = prepare(stream, out, source)
        delay(library.stream)
        source += value
        copy()
        device.sync()
        assert out.tolist() == [value]

        source += 10
        device.sync()
        delay(stream)
        copy()
        seen = out + 0
        source += 100
        device.sync()
        assert (seen.tolist(), out.tolist()) == ([value + 10], [value + 10])


@pytest.mark.parametrize("prepare", [by_prepared_launch, by_captured_graph])
def test_work_that_was_set_up_earlier_follows_the_stream_that_is_current_now(
    device, stream, library, prepare
):
    out, source = library.array(0), library.array(0)
    copy = prepare(stream, out, source)
    for count in 1, 2:
        device.sync()
        current = library.new_stream()
        with current:
            delay(current)
            source += 1
            copy()
            assert (out + 0).tolist() == [count]


@pytest.mark.parametrize("pass_array", PASSINGS)
def test_an_array_is_not_held_and_may_be_dropped_as_soon_as_it_is_passed(stream, library, pass_array):
    out, made = filled(0, stream), []
    for value in ROUNDS:

        def make(value=value):
            made.append(weakref.ref(array := library.array(value)))
            return array

        delay(stream)
        pass_array(stream, out, make)
        assert made[-1]() is None
        others = [library.array(-1) for _ in range(8)]
        assert (value_of(out, stream), others[0].tolist()) == (value, [-1])


def test_temporaries_on_a_side_stream_do_not_pile_up(torch):
    size, side = 1 << 24, torch.cuda.Stream()
    x, out = (torch.ones(count, dtype=torch.int32, device="cuda") for count in (size // 4, 1))
    jitted_copy()(out, x * 2, config=ONE, stream=side)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    delay(side)
    for step in range(60):
        jitted_copy()(out, x * step, config=ONE, stream=side)
    assert torch.cuda.max_memory_allocated() - before <= 2 * size
    assert torch.cuda.memory_allocated() <= before
    assert out.tolist() == [59]


def test_an_exported_buffer_is_freed_after_the_librarys_work(stream, library):
    for value in ROUNDS:
        buffer = filled(value, stream)
        taken = library.from_dlpack(buffer)
        delay(library.stream)
        seen = taken + 0
        del taken, buffer
        overwrite_freed_blocks(stream)
        assert seen.tolist() == [value, 0, 0, 0]


def test_jax_takes_a_buffer_that_is_then_dropped(device, stream):
    jnp = pytest.importorskip("jax.numpy")
    for value in ROUNDS:
        delay(stream)
        seen = jnp.from_dlpack(filled(value, stream)) + 1
        overwrite_freed_blocks(stream)
        assert seen.tolist() == [value + 1, 1, 1, 1]
        device.sync()


@pytest.mark.parametrize("pass_array", PASSINGS)
def test_a_jax_array_is_held_until_its_work_has_run(stream, pass_array):
    jnp, out = pytest.importorskip("jax.numpy"), filled(0, stream)
    for value in ROUNDS:
        delay(stream)
        pass_array(stream, out, lambda value=value: jnp.full(1, value, jnp.int32))
        others = [jnp.full(1, -1, jnp.int32).block_until_ready() for _ in range(8)]
        assert (value_of(out, stream), others[0].tolist()) == (value, [-1])


def test_a_numba_array_is_ordered_with_the_default_stream(device):
    pytest.importorskip("numba_cuda")
    script = """
        import numpy as np
        np.row_stack = np.vstack  # numba-cuda imports this name, which NumPy 2.5 lacks.
        from numba import cuda
        from helpers.ordering import by_launch, delay
        from cupria.core import Device

        @cuda.jit
        def put(array, value):
            array[0] = value

        out, source = (cuda.to_device(np.zeros(1, np.int32)) for _ in "12")
        device = Device(0)
        device.set_current()
        stream = device.create_stream()
        copy = by_launch(stream, out, source)
        for value in 7, 8:
            for slow in device.default_stream, stream:
                delay(slow)
                put[1, 1](source, value)
                copy()
                put[1, 1](source, -1)
                print(out.copy_to_host()[0], end=" ")
                put[1, 1](out, 0)
                device.sync()
    """
    result = run_script(script)
    assert (result.returncode, result.stdout.split()) == (0, ["7", "7", "8", "8"]), result.stderr


@pytest.mark.parametrize("prepare", [by_launch, by_jit])
def test_pytorchs_stream_serves_in_backward_and_in_a_new_thread(torch, prepare):
    def copy(out, source):
        prepare(torch.cuda.current_stream(), out, source)()
        return out

    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.clone()

        @staticmethod
        def backward(_, gradient):
            return copy(torch.empty_like(gradient).view(torch.int32), gradient.view(torch.int32)).view(
                x.dtype
            )

    x = torch.zeros(1, device="cuda", requires_grad=True)
    Identity.apply(x).backward(torch.full((1,), 7.0, device="cuda"))
    assert x.grad.tolist() == [7]
    out, source = (torch.full((1,), value, dtype=torch.int32, device="cuda") for value in (0, 8))
    assert in_thread(lambda: copy(out, source)).tolist() == [8]


def test_a_cycle_through_a_graph_and_a_tensor_is_collected(stream, torch):
    out, source = filled(0, stream), torch.full((1,), 7, dtype=torch.int32, device="cuda")
    with stream.device.create_graph_builder() as builder:
        launch(builder, ONE, kernel(COPY), out, source)
    source.graph, alive = builder.complete(), weakref.ref(source)
    source.graph.launch(stream)
    del source, builder
    assert value_of(out, stream) == 7
    stream.sync()
    gc.collect()
    assert alive() is None
