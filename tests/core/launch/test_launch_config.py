import inspect

import numpy as np
import pytest
from helpers.support import ONE, STORE, kernel, pinned

from cupria.bindings import driver
from cupria.core import CUDAError, LaunchConfig, launch


@pytest.mark.parametrize(
    ("grid", "expected"),
    [(4, (4, 1, 1)), (np.int64(4), (4, 1, 1)), ([2, 2], (2, 2, 1)), ((1, np.uint8(2), 3), (1, 2, 3))],
)
def test_extents(grid, expected):
    assert LaunchConfig(grid=grid, block=1).grid == LaunchConfig(1, None, grid).block == expected


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("grid", bad) for bad in [None, 0, -1, 2**32, 2**80, 1.0, "1", (1, 1, 1, 1), (1, 0)]),
        ("block", 0),
        ("cluster", 0),
        ("shmem_size", -1),
        ("cluster_scheduling_policy_preference", "x"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(field, value):
    with pytest.raises(ValueError, match=f"LaunchConfig.{field} must be"):
        LaunchConfig(**{"grid": 1, "block": 1, field: value})
    config = LaunchConfig(grid=1, block=1)
    with pytest.raises(ValueError, match=f"LaunchConfig.{field} must be"):
        setattr(config, field, value)
    assert (config, hash(config)) == (ONE, hash(ONE))


def test_bad_calls():
    for call in [
        lambda: LaunchConfig(1, grid=1),
        lambda: LaunchConfig(size=1),
        lambda: LaunchConfig(*[1] * 9),
    ]:
        with pytest.raises(TypeError, match="LaunchConfig"):
            call()


def test_assigning_and_subclassing():
    class Covering(LaunchConfig):
        def __init__(self, count):
            super().__init__(grid=-(-count // 32), block=32)

    config = Covering(100)
    config.shmem_size, config.cluster = 16, (2,)
    assert config == LaunchConfig(**{"".join(["gr", "id"]): 4}, cluster=2, block=32, shmem_size=16) != ONE
    assert eval(repr(config)) == config
    assert list(inspect.signature(LaunchConfig).parameters)[:3] == ["grid", "cluster", "block"]


def test_every_thread_runs(stream):
    source = """extern "C" __global__ void k(int *out) {
        atomicAdd(out, 1); out[1] = gridDim.y; out[2] = blockDim.z; }"""
    out = pinned(3, np.int32)
    config = LaunchConfig(grid=(2, 3, 4), block=(5, 6, 7), priority=-1)
    launch(stream=stream, config=ONE, kernel=kernel('extern "C" __global__ void k() {}'))
    launch(stream, config, kernel(source), out)
    stream.sync()
    assert out.tolist() == [24 * 210, 3, 7]


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"grid": 1, "block": 2048}, "limit of 1024"),
        ({"grid": 1, "block": (1, 1, 128)}, "max_block_dim_z"),
        ({"grid": (1, 2**16), "block": 1}, "max_grid_dim_y"),
        ({"grid": 1, "block": 1, "shmem_size": 2**30}, "shared memory exceed the limit"),
    ],
)
def test_a_broken_limit_is_named(stream, fields, limit):
    with pytest.raises(CUDAError, match=f"^CUDA_ERROR_INVALID_VALUE.*{limit}") as caught:
        launch(stream, LaunchConfig(**fields), kernel(STORE), None, 1)
    assert caught.value.code is driver.CUresult.CUDA_ERROR_INVALID_VALUE


def test_a_kernel_is_opted_in_to_large_shared_memory(device, stream):
    if device.properties.max_shared_memory_per_block_optin < 100_000:
        pytest.skip("needs 100,000 bytes of shared memory for a block")
    source = """extern "C" __global__ void k(int *out) {
        extern __shared__ volatile int shared[]; shared[24999] = 5; *out = shared[24999]; }"""
    out = pinned(1, np.int32)
    launch(stream, LaunchConfig(grid=1, block=1, shmem_size=100_000), kernel(source), out)
    stream.sync()
    assert out[0] == 5


def test_cooperative_launch(stream):
    source = """#include <cooperative_groups.h>
        extern "C" __global__ void k(int *out) {
            atomicAdd(out, 1); cooperative_groups::this_grid().sync();
            atomicMin(out + 1, *(volatile int *)out); }"""
    out = pinned(2, np.int32)
    out[1] = 1000
    launch(stream, LaunchConfig(grid=4, block=32, is_cooperative=True), kernel(source), out)
    stream.sync()
    assert out.tolist() == [128, 128]
    with pytest.raises(ValueError, match="exceeds the limit"):
        launch(stream, LaunchConfig(grid=10**6, block=32, is_cooperative=True), kernel(source), out)


@pytest.mark.hopper
def test_a_grid_counts_clusters(stream):
    source = """#include <cooperative_groups.h>
        extern "C" __global__ void k(int *out) {
            out[0] = gridDim.x; out[1] = cooperative_groups::this_cluster().num_blocks(); }"""
    out = pinned(2, np.int32)
    config = LaunchConfig(
        3, 2, 32, programmatic_stream_serialization=True, cluster_scheduling_policy_preference="SPREAD"
    )
    launch(stream, config, kernel(source), out)
    stream.sync()
    assert out.tolist() == [6, 2]
    assert kernel(source).occupancy.max_active_clusters(config, stream=stream) > 0
    assert kernel(source).occupancy.max_potential_cluster_size(LaunchConfig(64, None, 32), stream=stream) >= 2
