"""Each mistake in `kernels/` is found on the CPU device, and its twin gives the right values on any."""

import functools
import re
import time
from pathlib import Path

import numpy as np
import pytest
from helpers.support import kernel, output_of, pinned, read, run_script

from cupria import testing
from cupria.core import CUDAError, LaunchConfig, Program, ProgramOptions, launch
from cupria.pathfinder import find_nvidia_header_directory

SOURCES = Path(__file__).parent / "kernels"
WORDS, BLOCKS, THREADS = 1024, 4, 64
G = np.arange(BLOCKS * THREADS)
T, MIRRORED = G % THREADS, G ^ 63
BLOCKS_RACE, WARPS_RACE, LANES_RACE = "a race.*blocks need", "a race.*warps need", "a race.*__syncwarp"
PASSED, UNWAITED = [0, 7, 7, 7], "a race.*asynchronous write.*must wait for its group"
SKIPPED, NO_LANE = (
    "not all of a block's threads reach this barrier.*went round",
    "has exited or is outside the mask",
)

# For each file's kernels: what the twin writes, and a pattern for the report on the mistake.
CASES = {
    "global": {
        "histogram": (np.bincount(G % 7), "a race on 4-byte element . of argument 2"),
        "sum_from_each_block": ([10], BLOCKS_RACE),
        "two_writers": ([0, 1, 2, 3], "this write with the write"),
        "one_value_from_everyone": ([5], BLOCKS_RACE),
        "stencil_in_place": (2 * G + 1, "a race"),
        "neighbouring_bytes": ([0x01010101] * 64, "a race on 1-byte element"),
        "syncthreads_as_grid_barrier": ((G + 64) % 256, BLOCKS_RACE),
        "global_exchange_in_a_block": (G ^ 32, WARPS_RACE),
        "atomic_and_plain_read": ([64] * 256, "this read with the atomic update"),
        "atomic_of_block_scope": ([256], "at block scope.*the scope must hold both"),
        "missing_threadfence": ([10], BLOCKS_RACE),
        "volatile_without_fence": ([10], "this volatile read.*__threadfence"),
        "fence_of_block_scope": ([10], BLOCKS_RACE),
        "fence_by_every_thread": ([4] * 64, BLOCKS_RACE),
        "fence_before_the_write": (PASSED, BLOCKS_RACE),
        "relaxed_store": (PASSED, BLOCKS_RACE),
        "relaxed_load": (PASSED, BLOCKS_RACE),
        "release_of_block_scope": (PASSED, "at block scope"),
        "spin_lock": ([256], "a race"),
        "lock_for_a_whole_block": ([4] * 64, BLOCKS_RACE),
        "compare_and_swap_loop": ([255], "a race"),
        "look_back": (G, BLOCKS_RACE),
    },
    "block": {
        "reuse_of_a_tile": (3 * (63 - T) + 3, "element .* of `tile`.*warps need"),
        "barrier_for_some_threads": (G, SKIPPED),
        "barrier_for_some_warps": (G, SKIPPED),
        "barrier_in_an_uneven_loop": (2 * T + 64, "not all of a block's threads reach this barrier"),
        "barriers_in_two_branches": (G, "not all of a block's threads.*waits at another"),
        "exit_before_a_barrier": (39 - np.arange(40), "a race|uninitialised"),
        "volatile_for_syncwarp": ([2016] * 4, LANES_RACE),
        "shuffle_for_syncwarp": (T ^ 1, LANES_RACE),
        "syncwarp_of_half_a_warp": (T ^ 1, LANES_RACE),
        "shuffle_from_a_lane_that_left": (np.arange(1, 21), f"reads lane 20, which {NO_LANE}"),
        "shuffle_from_outside_the_mask": ([10] * 16, f"reads lane 20, which {NO_LANE}"),
        "lane_outside_its_mask": (G, "lane 16 .* mask 0x0000ffff leaves it out"),
        "named_barriers": (np.arange(32), WARPS_RACE),
        "uninitialised_vote": (G, "uninitialised.*byte 20 of `flags`"),
        "uninitialised_reduction": ([32] * 4, "uninitialised.*byte 20 of `values`"),
        "uninitialised_through_shared": (MIRRORED, "uninitialised memory at ORIGIN: byte .* of argument 4"),
        "uninitialised_through_local": (G, "uninitialised memory at ORIGIN: byte .* of argument 4"),
        "uninitialised_through_a_logarithm": (G, "uninitialised memory at ORIGIN: .*global memory"),
        "uninitialised_accumulator": ([256], "uninitialised.*updated by an atomic"),
        "copy_without_a_wait": (MIRRORED, UNWAITED),
        "copy_without_a_barrier": (MIRRORED, UNWAITED),
        "copy_without_a_commit": (G, UNWAITED),
        "wait_a_stage_short": (6 * (63 - T) + 960, UNWAITED),
        "pipeline_released_early": (6 * (63 - T) + 960, "a race.*`stages`"),
        "barrier_without_its_wait": (MIRRORED, "a race|uninitialised"),
    },
    "hopper": {
        "ldmatrix_without_a_barrier": (G ^ 32, "a race|uninitialised"),
        "stmatrix_without_a_barrier": (G ^ 32, "a race|uninitialised"),
        "uninitialised_factor": ([32] * 4, "uninitialised.*of `a`"),
        "matrix_without_a_lane": ([32] * 4, "needs all 32 lanes of a warp, and lane 31"),
        "remote_read_without_a_sync": (G ^ 64, "a race|uninitialised"),
        "exit_before_a_remote_read": (G ^ 64, "must wait in a sync of the cluster"),
        "bulk_copy_without_a_wait": (G, "asynchronous write.*`mbarrier` must be waited for"),
        "wait_for_one_phase_only": (G, "a race"),
        "wrong_count_of_bytes": (G, "deadlock.*`barrier`.*still expects 0 arrivals and 256 bytes"),
        "tile_reused_during_a_bulk_store": (
            np.arange(512),
            "asynchronous read.*its group must be waited for",
        ),
        "exit_during_a_bulk_store": (G, "the block's exit.*must wait for the copy's group"),
        "tile_reused_during_a_wgmma": ([80] * 512, "asynchronous read.*its group must be waited for"),
    },
}
CORRECT = {
    "look_back_in_one_word": G + 1,
    "look_back_behind_a_flag": G + 1,
    "reductions_of_part_of_a_block": [1640] * 4,
    "reduction_of_part_of_a_warp": [10] * 4,
    "scan_of_part_of_a_tile": np.arange(150).cumsum(),
    "maths_on_the_unused_end_of_a_tile": [3] * 50,
    "masked_ballot": [31] * 256,
    "early_return_with_the_same_end": [*range(31, -1, -1), *[-1] * 32, *[7] * 32],
    "sorts": np.arange(512) % 128,
    "groups": 2017 + G % 8,
    "semaphore_and_barrier_of_a_device": [16] * 256,
}
KERNELS = [(file, name) for file, kernels in CASES.items() for name in kernels]


@functools.cache
def compiled(file, has_bug, build="lineinfo"):
    options = ProgramOptions(
        name=f"{file}.cu",
        arch="sm_90a" if file == "hopper" else None,
        std="c++17",
        include_path=[SOURCES, *map(find_nvidia_header_directory, ["cudart", "cccl"])],
        define_macro=("BUG", str(has_bug).lower()),
        **{build: True},
    )
    return Program((SOURCES / f"{file}.cu").read_text(), "c++", options).compile("cubin")


def run(stream, code, name):
    numbers, out, zeros, _ = buffers = [stream.device.allocate(4 * WORDS, stream=stream) for _ in range(4)]
    numbers.copy_from(np.arange(WORDS, dtype=np.int32), stream=stream)
    out.fill(0, stream=stream)
    zeros.fill(0, stream=stream)
    block = 128 if name.endswith("wgmma") else THREADS
    config = LaunchConfig(
        grid=BLOCKS, block=block, is_cooperative=name.endswith("grid_barrier") or name in CORRECT
    )
    launch(stream, config, code.get_kernel(name), *buffers)
    return read(out, stream, np.int32)


@pytest.mark.parametrize("build", ["lineinfo", "debug"])
@pytest.mark.parametrize(("file", "name"), KERNELS)
def test_the_twin_is_right(device, stream, file, name, build):
    if file == "hopper" and testing.backend() == "gpu" and device.compute_capability != (9, 0):
        pytest.skip("needs compute capability 9.0")
    expected = list(CASES[file][name][0])
    assert run(stream, compiled(file, False, build), name) == expected + [0] * (WORDS - len(expected))


@pytest.mark.parametrize("build", ["lineinfo", "debug"])
@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_raises_no_false_alarm(stream, name, build):
    expected = list(CORRECT[name])
    assert run(stream, compiled("libraries", False, build), name) == expected + [0] * (WORDS - len(expected))


@pytest.mark.cpu_device
@pytest.mark.no_reuse
def test_every_mistake_is_found(stream):
    missed = {}
    for file, name in KERNELS:
        source = (SOURCES / f"{file}.cu").read_text()
        line = source[: source.find("// origin", source.index(f"KERNEL({name}"))].count("\n") + 1
        pattern = CASES[file][name][1].replace("ORIGIN", rf"\S*{file}\.cu:{line}")
        try:
            missed[name] = run(stream, compiled(file, True), name)[:4]
        except CUDAError as error:
            missed[name] = str(error)
            if re.search(rf"({pattern}).*kernel `{name}`.*{file}\.cu:\d", str(error)):
                del missed[name]
        testing.clear_fault()
    assert not missed, "\n".join(map(str, missed.items()))


RACY = """
namespace counting {
template <int STEP> __global__ void count(const int *bins, int *counts) {
    counts[bins[blockIdx.x]] += STEP;
}
}"""
PRELUDE = f"""
import warnings
import numpy as np
from cupria import testing
from cupria.core import CUDAError, CUDAWarning, Device, LaunchConfig, Program, ProgramOptions, launch

Device().set_current()
stream, name, counts = Device().create_stream(), "counting::count<1>", np.zeros(9, np.int32)
code = Program({RACY!r}, "c++", ProgramOptions(name="my count.cu", lineinfo=True)).compile("cubin", [name])

def count():
    launch(stream, LaunchConfig(grid=2, block=1), code.get_kernel(name), np.full(2, 5, np.int32), counts)

if True:"""


@pytest.mark.cpu_device
def test_a_race_is_by_default_one_warning_that_names_both_sides():
    script = """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(3):
                count()
                stream.sync()
        print(counts[5], *(f"{each.category.__name__}: {each.message}" for each in caught), sep="\\n")
    """
    total, warning = output_of(PRELUDE + script, CUPRIA_CPU_CHECK="", CUPRIA_CPU_THREADS="1").splitlines()
    party = r"kernel `counting::count<1>`, block \({}, 0, 0\), thread \(0, 0, 0\), at .*my count\.cu:4"
    assert total == "6"
    assert re.fullmatch(
        rf"CUDAWarning: a race on 4-byte element 5 of argument 2 .* this read with the write by "
        rf"{party.format(0)}; .*; in {party.format(1)}",
        warning,
    )


@pytest.mark.cpu_device
@pytest.mark.parametrize(
    ("allowed", "is_reported"),
    [
        ("count", False),
        ("x, counting::count<1>", False),
        ("count<1>", False),
        ("my count.cu:4", False),
        ("ount.cu:4, cou", True),
    ],
)
def test_a_race_can_be_allowed_by_kernel_or_line(allowed, is_reported):
    result = run_script(PRELUDE + "\n  count(); stream.sync()", CUPRIA_CPU_ALLOW=allowed)
    assert ("a race" in result.stderr, result.returncode) == (is_reported, int(is_reported))


@pytest.mark.cpu_device
def test_an_allowance_holds_for_the_work_that_is_launched_in_it():
    script = """
        from helpers.support import held_back

        with held_back(stream), testing.allow("count"):
            count()
        stream.sync()
        print("allowed")
        with held_back(stream):
            count()
        with testing.allow("count"):
            stream.sync()
    """
    result = run_script(PRELUDE + script)
    assert (result.stdout, "a race" in result.stderr) == ("allowed\n", True)


@pytest.mark.cpu_device
@pytest.mark.parametrize("check", ["warn", "race"])
def test_a_finding_that_no_call_has_given_is_printed_at_exit(check):
    result = run_script(PRELUDE + "\n  count()", CUPRIA_CPU_CHECK=check)
    assert result.stderr.count("a race on") == 1, result.stderr


def test_a_barrier_may_wait_long_for_a_lane_that_polls_a_flag(stream):
    source = """#include <cuda/barrier>
        #pragma nv_diag_suppress static_var_with_dynamic_init
        extern "C" __global__ void k(volatile int *flags) {
            __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
            if (threadIdx.x == 0) init(&barrier, 64);
            __syncthreads();
            if (threadIdx.x == 0) while (!flags[0]) {}
            barrier.arrive_and_wait();
            if (threadIdx.x == 63) flags[1] = 1; }"""
    flags = pinned(2, np.int32)
    launch(stream, LaunchConfig(grid=1, block=64), kernel(source), flags)
    time.sleep(2.5)
    flags[0] = 1
    stream.sync()
    assert flags[1] == 1


def test_surplus_threads_may_repeat_a_load_that_they_do_not_use(stream):
    source = """extern "C" __global__ void k(int *x) {
        int value, *at = x + threadIdx.x % 32;
        asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(at));
        asm volatile("{ .reg .pred p; setp.lt.u32 p, %2, 32; @p st.global.b32 [%0], %1; }"
                     :: "l"(at), "r"(value + 1), "r"(threadIdx.x)); }"""
    x = pinned(32, np.int32)
    launch(stream, LaunchConfig(grid=1, block=128), kernel(source), x)
    stream.sync()
    assert x.tolist() == [1] * 32
