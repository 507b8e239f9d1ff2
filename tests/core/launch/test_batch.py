"""`with stream.batch():` changes the cost of launches, and nothing else."""

import asyncio
import contextlib
import weakref

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.ordering import filled, unshared_kernel, value_of
from helpers.second_library import Library
from helpers.support import ONE, in_thread, kernel, pinned

import cupria
from cupria import testing
from cupria.bindings import driver as cu
from cupria.core import CUDAError, LaunchConfig, Stream, StreamOptions, host_launch, launch

APPEND = 'extern "C" __global__ void k(int *digits, int digit) { *digits = *digits * 10 + digit; }'


def append(stream, digits, *new):
    for digit in new:
        launch(stream, ONE, kernel(APPEND), digits, digit)


@pytest.fixture
def digits(stream):
    """Its stream's batches collect the launches that append to it from the first."""
    digits = filled(0, stream)
    with stream.batch():
        append(stream, digits, 0)
    return digits


@pytest.mark.cpu_device
def test_a_run_that_is_repeated_is_one_launch_with_new_arguments(stream, digits):
    for first in range(1, 7):
        digits.fill(0, stream=stream)
        with stream.batch():
            append(stream, digits, first, 2, 3, 4, 5)
            before = testing.call_count()
        calls = testing.call_count() - before
        assert value_of(digits, stream) == first * 10000 + 2345
    # Three calls end the capture, three check the context, one updates a node and one launches.
    assert calls <= 8


def test_the_number_of_launches_may_change(stream, digits):
    for count in [3, 3, 3, 3, 3, 1, 4, 0, 3]:
        digits.fill(0, stream=stream)
        with stream.batch():
            append(stream, digits, *[1] * count)
        assert value_of(digits, stream) == int("0" + "1" * count)


def test_an_exception_still_sends_what_came_before(stream, digits):
    with pytest.raises(KeyError), stream.batch():
        append(stream, digits, 1, 2)
        raise KeyError
    assert value_of(digits, stream) == 12


@pytest.mark.parametrize("config", [{"grid": (1, 1 << 16), "block": 1}, {"grid": 1, "block": 2048}])
def test_a_launch_that_is_refused_raises_at_its_own_line(stream, digits, config):
    with stream.batch():
        append(stream, digits, 1)
        with pytest.raises((CUDAError, ValueError)):
            launch(stream, LaunchConfig(**config), kernel(APPEND), digits, 9)
        append(stream, digits, 2)
    assert value_of(digits, stream) == 12


async def awaited(stream):
    await stream


@pytest.mark.parametrize(
    "wait",
    [
        lambda device, stream: stream.sync(),
        lambda device, stream: device.sync(),
        lambda device, stream: in_thread(stream.sync),
        lambda device, stream: stream.record().sync(),
        lambda device, stream: asyncio.run(awaited(stream)),
        lambda device, stream: ((other := device.create_stream()).wait(stream), other.sync()),
        lambda device, stream: ok(cu.cuStreamSynchronize(stream.handle)),
    ],
)
def test_a_wait_in_the_block_sees_the_launches_before_it(device, stream, digits, wait):
    out = pinned(1, np.int32)
    address = out.ctypes.data
    with stream.batch():
        append(stream, address, 1, 2)
        wait(device, stream)
        assert out[0] == 12
        append(stream, address, 3)
    stream.sync()
    assert out[0] == 123


def test_other_work_keeps_its_place(device, stream, digits):
    seen, copy = [], pinned(1, np.int32)
    with stream.batch():
        append(stream, digits, 1, 2)
        digits.copy_to(copy, stream=stream)
        host_launch(stream, lambda: seen.append(int(copy[0])))
        append(stream, digits, 3)
        digits.fill(np.int32(4), stream=stream)
        append(stream, digits, 5)
        append(stream, filled(0, stream, size=4 << 20), 6)
        in_thread(lambda: append(stream, digits, 7))
        with stream.batch():
            append(stream, digits, 8)
        append(stream, digits, 9)
    assert (value_of(digits, stream), seen) == (45789, [12])


def test_another_librarys_work_keeps_its_place(stream, digits):
    handle = int(stream.handle)
    with stream.batch():
        append(stream, digits, 1, 2)
        ok(cu.cuMemsetD32Async(int(digits.handle), 3, 1, handle))
        append(stream, digits, 4, 5)
    assert value_of(digits, stream) == 345


def test_another_librarys_sync_is_an_error_that_loses_no_launch(stream, digits):
    handle = int(stream.handle)
    with pytest.raises(CUDAError, match="move its calls out of the block"), stream.batch():
        append(stream, digits, 1, 2)
        assert cu.cuStreamSynchronize(handle)[0] != 0
        append(stream, digits, 3)
    assert value_of(digits, stream) == 123


@pytest.mark.parametrize("direction", ["HtoD", "DtoH", ""])
def test_another_librarys_copy_of_pageable_memory_is_an_error(stream, digits, direction):
    handle, host = int(stream.handle), np.zeros(1, np.int32)
    sides = [int(digits.handle), host.ctypes.data][:: -1 if direction == "DtoH" else 1]
    with pytest.raises(RuntimeError, match="pageable host memory") as raised, stream.batch():
        append(stream, digits, 1, 2)
        ok(getattr(cu, f"cuMemcpy{direction}Async")(*sides, 4, handle))
        raise KeyError
    assert value_of(digits, stream) == 12 and isinstance(raised.value.__context__, KeyError)


def test_a_launch_runs_with_the_attributes_that_it_was_made_with(stream, digits):
    own, config = unshared_kernel(APPEND), LaunchConfig(grid=1, block=1, shmem_size=90000)
    with stream.batch():
        for digit in 1, 2, 3:
            launch(stream, config, own, digits, digit)
        own.attributes.max_dynamic_shared_size_bytes = 0
    assert value_of(digits, stream) == 123


def test_it_changes_nothing_on_a_stream_that_another_library_is_capturing(device):
    with contextlib.closing(Library()) as library:
        digits = library.array(0)
        device.sync()
        with library.capture() as graph, (stream := Stream.from_handle(library.current.handle)).batch():
            append(stream, digits, 1, 2)
        graph.replay()
        graph.replay()
        assert digits.read() == 1212


def test_another_librarys_array_lives_until_its_launch_is_sent(device):
    with contextlib.closing(Library()) as library:
        stream = Stream.from_handle(library.current.handle)
        with stream.batch():
            append(stream, library.array(0), 1)
        array = library.array(0)
        reference = weakref.ref(array)
        with stream.batch():
            append(stream, array, 1)
            del array
            assert reference() is not None
        stream.sync()
        assert reference() is None


def test_it_is_the_current_stream_of_its_block(stream):
    add = cupria.jit("__global__ void add(int *total, int step) { *total += step; }")
    with stream.batch():
        total = cupria.zeros(1, "int32")
        for step in range(200):
            add(total, step, grid=1, block=1)
        assert total.numpy()[0] == sum(range(200))


def test_it_changes_nothing_on_a_stream_that_it_cannot_capture(device):
    for stream in device.default_stream, device.create_stream(options=StreamOptions(nonblocking=False)):
        digits = filled(0, stream)
        with stream.batch():
            append(stream, digits, 1, 2, 3)
            ok(cu.cuCtxSynchronize())
        assert value_of(digits, stream) == 123


def test_a_graph_builder_captures_the_launches_of_a_batch(stream, digits):
    builder = stream.create_graph_builder()
    with stream.batch():
        append(stream, digits, 1)
        builder.begin_building()
        append(stream, digits, 2, 3)
        graph = builder.end_building().complete()
        append(stream, digits, 4)
        graph.launch(stream)
    assert value_of(digits, stream) == 1423


def test_a_stream_that_is_closed_in_the_block_runs_its_launches(device):
    stream, out = device.create_stream(), pinned(1, np.int32)
    with stream.batch():
        append(stream, out.ctypes.data, 1, 2, 3)
        stream.close()
    device.sync()
    assert out[0] == 123
    with pytest.raises(RuntimeError, match="closed"), stream.batch():
        pass
