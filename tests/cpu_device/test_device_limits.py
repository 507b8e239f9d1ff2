"""What an H100 refuses of clusters and tensor maps, and what the CPU device can load and allocate."""

import ctypes
import sys

import numpy as np
import pytest
from helpers.driver_calls import ok
from helpers.support import STORE, output_of, pinned, run_command

from cupria import testing
from cupria.bindings import driver as cu
from cupria.core import CUDAError, LaunchConfig, Program, ProgramOptions, launch

CLUSTERS = """
extern "C" __global__ void any(unsigned *out) { if (blockIdx.x == 0) *out = __clusterSizeInBlocks(); }
extern "C" __global__ __cluster_dims__(2) void pairs(unsigned *out) {}
"""


@pytest.mark.hopper
def test_a_cluster_must_suit_the_kernel_and_the_grid(stream):
    code, out = Program(CLUSTERS, "c++").compile("cubin"), pinned(1, np.uint32)
    free, pairs = code.get_kernel("any"), code.get_kernel("pairs")
    for kernel, grid, cluster in [(pairs, 3, None), (pairs, 1, 4), (free, 1, 9)]:
        with pytest.raises(CUDAError, match="CUDA_ERROR_INVALID_CLUSTER_SIZE"):
            launch(stream, LaunchConfig(grid=grid, cluster=cluster, block=1), kernel, out)
    allowed = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
    ok(cu.cuKernelSetAttribute(allowed, 1, free.handle, 0))
    launch(stream, LaunchConfig(grid=1, cluster=16, block=1), free, out)
    stream.sync()
    assert (out[0], pairs.attributes.required_cluster_width) == (16, 2)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"address": 8},
        {"stride": 72},
        {"stride": 2**40},
        {"extent": 0},
        {"box": 3},
        {"box": 260},
        {"box": 16, "swizzle": 1},
        {"step": 9},
        {"fill": 1},
    ],
    ids=str,
)
def test_a_tensor_map_must_keep_the_rules(device, change):
    if device.compute_capability < (9, 0) and testing.backend() == "gpu":
        pytest.skip("needs compute capability 9.0")
    given = {
        "address": 256,
        "stride": 256,
        "extent": 64,
        "box": 8,
        "step": 1,
        "swizzle": 0,
        "fill": 0,
    } | change
    status, _ = cu.cuTensorMapEncodeTiled(
        cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_INT32,
        2,
        given["address"],
        list(map(cu.cuuint64_t, [given["extent"], 4])),
        [cu.cuuint64_t(given["stride"])],
        list(map(cu.cuuint32_t, [given["box"], 4])),
        list(map(cu.cuuint32_t, [1, given["step"]])),
        cu.CUtensorMapInterleave(0),
        cu.CUtensorMapSwizzle(given["swizzle"]),
        cu.CUtensorMapL2promotion(0),
        cu.CUtensorMapFloatOOBfill(given["fill"]),
    )
    assert status == (cu.CUresult.CUDA_ERROR_INVALID_VALUE if change else cu.CUresult.CUDA_SUCCESS)


@pytest.mark.cpu_device
def test_a_stream_writes_no_value_to_a_pools_memory(device, stream, own):
    pooled, plain = device.allocate(4, stream=stream), own(cu.cuMemAlloc(4), cu.cuMemFree)
    statuses = [cu.cuStreamWriteValue32(stream.handle, to, 1, 0)[0] for to in (pooled.handle, plain)]
    assert statuses == [cu.CUresult.CUDA_ERROR_INVALID_VALUE, cu.CUresult.CUDA_SUCCESS]


def test_the_driver_loads_a_cubin_with_line_information(own, stream):
    cubin, out = (
        Program(STORE, "c++", ProgramOptions(lineinfo=True)).compile("cubin").code,
        pinned(1, np.int32),
    )
    function = ok(cu.cuModuleGetFunction(own(cu.cuModuleLoadData(cubin), cu.cuModuleUnload), b"k"))
    arguments = (out.ctypes.data, 7), (ctypes.c_void_p, ctypes.c_int)
    ok(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream.handle, arguments, 0))
    stream.sync()
    assert out[0] == 7


@pytest.mark.cpu_device
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(("gibibytes", "megabytes"), [("16", "64"), ("32", "")])
def test_memory_can_be_had_with_little_address_space(gibibytes, megabytes):
    script = """
        import resource, sys

        resource.setrlimit(resource.RLIMIT_AS, [int(sys.argv[1]) << 30] * 2)
        from cupria.core import Device

        stream = Device().create_stream()
        buffer = Device().allocate(4, stream=stream)
        buffer.fill(7, stream=stream)
        print(list(buffer.copy_to(bytearray(4), stream=stream)))
    """
    assert output_of(script, gibibytes, CUPRIA_CPU_MEMORY_MB=megabytes) == "[7, 7, 7, 7]"


SUITE = """
import numpy as np, pytest
from cupria.core import CUDAError, LaunchConfig, jit

ONE = LaunchConfig(grid=1, block=1)
poke = jit("__global__ void poke(int *x, int at) { x[at] = threadIdx.x; }")

def test_overrun(device, stream):
    poke(device.allocate(4, stream=stream), 1000, config=ONE, stream=stream)

def test_race(device, stream):
    poke(device.allocate(4, stream=stream), 0, elements=2, stream=stream)

def test_expected(device, stream):
    with pytest.raises(CUDAError):
        poke(device.allocate(4, stream=stream), 1000, config=ONE, stream=stream)
        stream.sync()

def test_no_fixture():
    with pytest.raises(CUDAError):
        poke(np.zeros(1, np.int32), 1000, config=ONE)

def test_right(device, stream):
    poke(device.allocate(4, stream=stream), 0, config=ONE, stream=stream)
"""


@pytest.mark.cpu_device
@pytest.mark.parametrize(("check", "failed"), [("", ["overrun", "race"]), ("warn", ["overrun"])])
def test_the_fixture_fails_a_test_on_a_fault_that_it_has_not_seen(tmp_path, check, failed):
    (tmp_path / "test_it.py").write_text(SUITE)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-rEf",
        "-p",
        "cupria.pytest_plugin",
        "--rootdir",
        tmp_path,
        tmp_path,
    ]
    lines = run_command(command, CUPRIA_CPU_CHECK=check).stdout.splitlines()
    assert [
        line.split("::test_")[1].split()[0] for line in lines if line.startswith(("ERROR", "FAILED"))
    ] == failed
    assert any("offset 4000 of an allocation of 4 bytes" in line for line in lines)


@pytest.mark.cpu_device
@pytest.mark.parametrize(("capability", "kib"), [("8.0", 163), ("9.0", 227)])
def test_shared_memory_is_limited_as_on_a_gpu_of_that_capability(capability, kib):
    script = f"""
        import cupria, pytest
        nothing = cupria.jit("__global__ void nothing() {{}}")
        nothing(grid=1, block=1, shmem_size={kib << 10})
        with pytest.raises(cupria.core.CUDAError, match="limit of {kib << 10}"):
            nothing(grid=1, block=1, shmem_size={kib << 10} + 1)
        print(cupria.core.Device().properties.max_shared_memory_per_multiprocessor >> 10)
    """
    assert output_of(script, CUPRIA_CPU_CAPABILITY=capability) == str(kib + 1)
