"""Launches that are repeated go as graphs, and nothing but their cost shows it."""

import gc
import os
import sys

import numpy as np
import pytest
from helpers.ordering import busy, unshared_kernel, value_of
from helpers.support import ONE, STORE, Census, kernel, output_of, run_command, run_script

from cupria import testing
from cupria.core import CUDAError, LaunchConfig, launch

OFTEN = 100
OPERATIONS = os.environ.get("CUPRIA_TEST_OPERATIONS", "9000")
COUNT_GRAPHS = """
    from cupria import testing, zeros, jit
    add, total = jit("__global__ void add(int *total, int step) { *total += step; }"), zeros(1, "int32")
    for step in range(100):
        add(total, step, elements=1, block=1)
    print(total.numpy()[0], testing.live_handles()["executable_graphs"])
"""


def graph_count():
    return testing.live_handles()["executable_graphs"] if testing.backend() == "cpu" else 0


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUPRIA_TEST_SEEDS", "2"))))
def test_random_programs_give_the_same_values_on_every_route(device, seed):
    def output(replay, *options):
        command = [sys.executable, "-m", "helpers.launch_programs", str(seed), OPERATIONS, *options]
        result = run_command(command, CUPRIA_REPLAY=replay)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert output("0") == output("1") == output("1", "batches")


@pytest.mark.cpu_device
@pytest.mark.parametrize(
    ("variables", "graphs"),
    [
        ({"CUPRIA_REPLAY": "1"}, 1),
        ({"CUPRIA_REPLAY": "0"}, 0),
        ({"CUPRIA_REPLAY": ""}, 0),
        ({"CUPRIA_REPLAY": "1", "CUPRIA_DEBUG": "1"}, 0),
    ],
)
def test_the_environment_chooses_the_route(device, variables, graphs):
    assert output_of(COUNT_GRAPHS, **variables) == f"4950 {graphs}"


def test_any_other_value_of_the_variable_is_an_error(device):
    assert "CUPRIA_REPLAY must be 0 or 1" in run_script(COUNT_GRAPHS, CUPRIA_REPLAY="off").stderr


@pytest.mark.replay
def test_a_kernel_whose_grid_keeps_changing_gets_one_graph(device, stream):
    out, before = device.allocate(4, stream=stream), graph_count()
    count = kernel('extern "C" __global__ void k(int *blocks) { atomicAdd(blocks, 1); }')
    out.fill(0, stream=stream)
    for grid in range(1, OFTEN):
        launch(stream, LaunchConfig(grid=grid, block=1), count, out)
    with pytest.raises(CUDAError, match=r"65,?535"):
        launch(stream, LaunchConfig(grid=(1, 1 << 16), block=1), count, out)
    assert value_of(out, stream) == sum(range(OFTEN)) and graph_count() <= before + 1


@pytest.mark.cpu_device
def test_the_graphs_are_bounded_and_go_to_the_launches_in_use(device):
    script = """
        import time
        from cupria.core import launch
        from helpers.support import *
        Device().set_current()
        streams = [Device().create_stream() for _ in range(300)]
        array, most = pinned(1, "int32"), 0
        out = array.ctypes.data
        for stream in streams:
            for value in range(20):
                launch(stream, ONE, kernel(STORE), out, value)
            stream.sync()
            most = max(most, testing.live_handles()["executable_graphs"])
        for _ in range(3):
            time.sleep(0.03)
            for value in range(40):
                launch(stream, ONE, kernel(STORE), out, value)
        testing.fail_call(4)
        launch(stream, ONE, kernel(STORE), out, 39)
        print(most, testing.failed_call())
    """
    assert output_of(script, CUPRIA_REPLAY="1") == "160 cuGraphLaunch"


@pytest.mark.cpu_device
@pytest.mark.replay
def test_a_graph_keeps_no_code_or_memory_and_goes_with_its_stream(device):
    census = Census()
    device.allocate(4, stream=device.create_stream()).close()
    gc.collect()
    before, stream = census.take(), device.create_stream()
    store, out = unshared_kernel(STORE), device.allocate(4 << 20, stream=stream)
    for value in range(OFTEN):
        launch(stream, ONE, store, out, value)
    del store, out
    during = census.take()
    assert (during["libraries"], during["allocations"]) == (before["libraries"], before["allocations"])
    assert during["executable_graphs"] == before["executable_graphs"] + 1
    stream.close()
    assert census.take()["executable_graphs"] == before["executable_graphs"]


@pytest.mark.cpu_device
@pytest.mark.parametrize("call", ["cuGraphExecKernelNodeSetParams", "cuGraphLaunch"])
def test_a_launch_is_made_once_when_its_graph_fails(device, call):
    script = """
        import sys
        from cupria import core, testing, zeros, jit
        core.Device().set_current()
        add, total = jit("__global__ void add(int *total, int step) { *total += step; }"), zeros(1, "int32")
        for step in range(50):
            add(total, step, elements=1, block=1)
        before = testing.call_count()
        add(total, 50, elements=1, block=1)
        testing.fail_call(testing.call_count() - before - (sys.argv[1] != "cuGraphLaunch"))
        add(total, 51, elements=1, block=1)
        print(testing.failed_call(), total.numpy()[0])
    """
    assert output_of(script, call, CUPRIA_REPLAY="1") == f"{call} {sum(range(52))}"


def test_no_launch_waits_for_a_stream_that_is_held_up(device, stream):
    held, out = device.create_stream(), device.allocate(4, stream=stream)
    launch(stream, ONE, kernel(STORE), out, 0)
    stream.sync()
    with busy(held):
        for grid in np.repeat(range(1, 80), 20).tolist():
            launch(stream, LaunchConfig(grid=grid, block=1), kernel(STORE), out, grid)
        assert value_of(out, stream) == 79


def test_no_launch_waits_for_another_librarys_stream_that_is_held_up(device):
    script = """
        from helpers.ordering import busy, value_of
        from helpers.second_library import Library
        from helpers.support import STORE, kernel
        from cupria.core import Device, LaunchConfig, launch
        Device().set_current()
        store, library = kernel(STORE), Library()
        streams = [Device().create_stream() for _ in range(4)]
        out = Device().allocate(4, stream=streams[0])
        launch(streams[0], LaunchConfig(grid=1, block=1), store, out, 0)
        Device().sync()
        with busy(library.current):
            for stream in streams:
                for size in range(1, 50):
                    for _ in range(20):
                        launch(stream, LaunchConfig(grid=1, block=1, shmem_size=size), store, out, size)
                        stream.sync()
            print(value_of(out, stream))
    """
    assert output_of(script, CUPRIA_REPLAY="1") == "49"


def test_printf_prints_each_launch_in_order(device):
    script = r"""
        from cupria.core import jit, Device
        show = jit(r'__global__ void show(int value) { printf("%d\n", value); }')
        for value in range(100):
            show(value, grid=1, block=1)
        Device().sync()
    """
    assert output_of(script, CUPRIA_REPLAY="1").split() == list(map(str, range(100)))
