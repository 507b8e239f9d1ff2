"""libcu++'s barriers, whose state is opaque, so that only their effects can be compared with a GPU's."""

import numpy as np
import pytest
from helpers.support import pinned, run_script

from cupria import testing
from cupria.core import LaunchConfig, Program, ProgramOptions, launch

SOURCE = """
#include <cuda/barrier>
#pragma nv_diag_suppress static_var_with_dynamic_init
extern "C" __global__ void k(const int *in, int *out) {
    __shared__ alignas(16) int tile[96];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    int t = threadIdx.x, sum = 0;
    if (t == 0) init(&barrier, 96);
    __syncthreads();
    cuda::memcpy_async(tile + t, in + t, cuda::aligned_size_t<4>(4), barrier);
    barrier.wait(barrier.arrive());
    if (t >= 64) return barrier.arrive_and_drop();
    for (int round = 0; round < 3; round++) {
        sum += tile[95 - t];
        barrier.arrive_and_wait();
        tile[t] += 100;
        barrier.arrive_and_wait();
    }
    out[t] = sum;
}
"""


@pytest.mark.parametrize("arch", ["compute_80", "compute_90"])
def test_a_barrier_orders_copies_phases_and_dropped_threads(device, stream, arch):
    if testing.backend() == "gpu" and int(device.arch) < int(arch[-2:]):
        pytest.skip(f"needs a GPU that runs {arch}")
    code = Program(SOURCE, "c++", ProgramOptions(arch=arch)).compile("ptx")
    numbers, out = pinned(96, np.int32), pinned(64, np.int32)
    numbers[:] = range(96)
    launch(stream, LaunchConfig(grid=1, block=96), code.get_kernel("k"), numbers, out)
    stream.sync()
    assert out.tolist() == [3 * (95 - t) + (300 if t >= 32 else 0) for t in range(64)]


def test_the_race_check_knows_that_order():
    script = """
        import sys, numpy as np
        from cupria.core import *
        kernel, stream = Program(sys.argv[1], "c++").compile("ptx").get_kernel("k"), Device().create_stream()
        launch(stream, LaunchConfig(grid=1, block=96), kernel, np.zeros(96, "i4"), np.zeros(64, "i4"))
        stream.sync()
    """
    check = {"CUPRIA_DEVICE": "cpu", "CUPRIA_CPU_CHECK": "race"}
    assert run_script(script, SOURCE, **check).stderr == ""
    broken = SOURCE.replace("barrier.arrive_and_wait();", "", 1)
    assert "CUDA_ERROR_LAUNCH_FAILED" in run_script(script, broken, **check).stderr
