"""`cupria.bindings.runtime` and cubins from NVRTC's own calls, on either device."""

import ctypes

import numpy as np
import pytest
from helpers.support import output_of

from cupria.bindings import driver, nvrtc, runtime
from cupria.bindings._v2 import nvrtc as nvrtc_v2

SOURCE = b'extern "C" __global__ void add(int *p, int n) { p[threadIdx.x] += n; }'
Kind = runtime.cudaMemcpyKind


def ok(result):
    status, *values = result
    assert status == 0, status
    return values[0] if values else None


def cubin_from_nvrtc(source, option):
    program = ok(nvrtc.nvrtcCreateProgram(source, b"add.cu", 0, [], []))
    ok(nvrtc.nvrtcCompileProgram(program, 1, [option]))
    cubin = bytearray(ok(nvrtc.nvrtcGetCUBINSize(program)))
    ok(nvrtc.nvrtcGetCUBIN(program, cubin))
    ok(nvrtc.nvrtcDestroyProgram(program))
    return bytes(cubin)


def cubin_from_nvrtc_v2(source, option):
    program = nvrtc_v2.create_program(source.replace(b"+= n", b"-= -n + (n >> 20)"), b"add.cu")
    nvrtc_v2.compile_program(program, [option])
    cubin = nvrtc_v2.get_cubin(program)
    nvrtc_v2.destroy_program(program)
    return cubin


@pytest.mark.parametrize("compile", [cubin_from_nvrtc, cubin_from_nvrtc_v2])
def test_a_cubin_from_nvrtc_runs_on_the_runtimes_memory(compile, device, own, tmp_path):
    cubin = compile(SOURCE, f"-arch=sm_{device.arch}".encode())
    (tmp_path / "add.cubin").write_bytes(cubin)
    modules = [driver.cuModuleLoadData(cubin), driver.cuModuleLoad(str(tmp_path / "add.cubin"))]
    functions = [
        ok(driver.cuModuleGetFunction(own(module, driver.cuModuleUnload), b"add")) for module in modules
    ]
    library = own(runtime.cudaLibraryLoadData(cubin, [], [], 0, [], [], 0), runtime.cudaLibraryUnload)
    functions.append(int(ok(runtime.cudaLibraryGetKernel(library, b"add"))))

    stream = own(runtime.cudaStreamCreate(), runtime.cudaStreamDestroy)
    data, values = own(runtime.cudaMalloc(16), runtime.cudaFree), np.arange(4, dtype=np.int32)
    ok(runtime.cudaMemcpy(data, values, 16, Kind.cudaMemcpyHostToDevice))
    for function in functions:
        arguments = (data, 10), (ctypes.c_void_p, ctypes.c_int)
        ok(driver.cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, stream, arguments, 0))
    seen = []
    ok(runtime.cudaMemcpyAsync(values, data, 16, Kind.cudaMemcpyDeviceToHost, stream))
    ok(runtime.cudaLaunchHostFunc(stream, lambda data: seen.append(data), 5))
    ok(runtime.cudaStreamSynchronize(stream))
    assert (values.tolist(), seen) == ([30, 31, 32, 33], [5])


def test_the_runtime_has_the_cores_device(device):
    properties = ok(runtime.cudaGetDeviceProperties(0))
    assert properties.name.decode() == device.name
    assert (properties.major, properties.minor) == device.compute_capability
    assert (
        runtime.cudaSetDevice(99)
        == runtime.cudaGetLastError()
        == (runtime.cudaError_t.cudaErrorInvalidDevice,)
    )


@pytest.mark.parametrize("is_per_thread", ["0", "1"])
def test_the_null_stream_can_be_the_threads_own(is_per_thread, device):
    script = """
        from cupria.bindings import driver, runtime
        runtime.cudaFree(0)
        getters = runtime.cudaStreamGetId, driver.cuStreamGetId
        print([int(get(0)[1]) == int(get(2)[1]) for get in getters])
    """
    expected = [is_per_thread == "1"] * 2
    assert output_of(script, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=is_per_thread) == str(expected)
