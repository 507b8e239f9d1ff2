"""Compiling and linking with the versions of NVIDIA's wheels that PyTorch pins."""

import numpy as np
import pytest
from helpers.support import ONE, kernel, pinned

from cupria.bindings import nvrtc
from cupria.core import Linker, LinkerOptions, Program, ProgramOptions, launch

torch = pytest.importorskip("torch", reason="needs PyTorch")

pytestmark = pytest.mark.cpu_device

WITH_HEADERS = """
#include <cooperative_groups.h>
#include <cuda/std/array>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void k(float *out) {
    cuda::std::array<float, 2> parts{__half2float(__float2half(1.5f)), __bfloat162float(__float2bfloat16(2))};
    *out = parts[0] + parts[1] + cooperative_groups::this_thread_block().size();
}"""
CALLER = '__device__ float twice(float); extern "C" __global__ void k(float *out) { *out = twice(4); }'
CALLEE = "__device__ float twice(float x) { return 2 * x; }"


def result(stream, function):
    out = pinned(1, np.float32)
    launch(stream, ONE, function, out)
    stream.sync()
    return out[0]


def test_nvrtc_is_of_pytorchs_cuda_release():
    _, major, minor = nvrtc.nvrtcVersion()
    assert f"{major}.{minor}" == torch.version.cuda


def test_a_kernel_includes_cudas_headers(stream):
    assert result(stream, kernel(WITH_HEADERS)) == 4.5


@pytest.mark.parametrize("target", ["ptx", "ltoir"])
def test_two_programs_are_linked(stream, target):
    is_lto = target == "ltoir"
    options = ProgramOptions(relocatable_device_code=True, link_time_optimization=is_lto)
    parts = [Program(source, "c++", options).compile(target) for source in (CALLER, CALLEE)]
    linked = Linker(*parts, options=LinkerOptions(link_time_optimization=is_lto)).link("cubin")
    assert result(stream, linked.get_kernel("k")) == 8
