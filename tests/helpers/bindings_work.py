"""Real work through the bindings of either package. Each function returns plain data, to be compared."""

import ctypes
import importlib

import numpy as np

from helpers.paths import DATA

SAXPY = b"""
struct Pair { int a; double b; };
extern "C" __global__ void saxpy(float a, const float *x, float *y, size_t n) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void mixed(double *out, bool b, signed char c, unsigned short s, long long l, Pair p) {
    out[0] = b; out[1] = c; out[2] = s; out[3] = l; out[4] = p.a; out[5] = p.b;
}
template <int N> __global__ void numbered() {}
"""


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_double))


def library(package, name):
    return importlib.import_module(f"{package}.bindings.{name}")


def ok(result):
    status, *values = result
    assert status == 0, status
    return values[0] if len(values) == 1 else values


def compile_with_nvrtc(package, kind, *options):
    nvrtc = library(package, "nvrtc")
    program = ok(nvrtc.nvrtcCreateProgram(b'#include "k.h"', b"k.cu", 1, [SAXPY], [b"k.h"]))
    ok(nvrtc.nvrtcAddNameExpression(program, b"numbered<3>"))
    ok(nvrtc.nvrtcCompileProgram(program, len(options), list(options)))
    code = b" " * ok(getattr(nvrtc, f"nvrtcGet{kind}Size")(program))
    ok(getattr(nvrtc, f"nvrtcGet{kind}")(program, code))
    lowered = ok(nvrtc.nvrtcGetLoweredName(program, b"numbered<3>"))
    ok(nvrtc.nvrtcDestroyProgram(program))
    return code, lowered


def nvrtc_work(package):
    nvrtc = library(package, "nvrtc")
    broken = ok(nvrtc.nvrtcCreateProgram(b"nonsense", b"broken.cu", 0, [], []))
    (status,) = nvrtc.nvrtcCompileProgram(broken, 0, [])
    log = bytearray(ok(nvrtc.nvrtcGetProgramLogSize(broken)))
    ok(nvrtc.nvrtcGetProgramLog(broken, log))
    return {
        "ptx": compile_with_nvrtc(package, "PTX", b"-arch=compute_80"),
        "cubin": compile_with_nvrtc(package, "CUBIN", b"-arch=sm_80"),
        "failure": (repr(status), ok(nvrtc.nvrtcGetErrorString(status)), bytes(log)),
        "no name": repr(nvrtc.nvrtcGetLoweredName(broken, b"missing")),
        "facts": repr([nvrtc.nvrtcVersion(), nvrtc.nvrtcGetSupportedArchs()]),
    }


def failure_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return type(error).__name__, str(error), error.status
    return None


def nvjitlink_work(package):
    nvjitlink = library(package, "nvjitlink")
    ltoir, _ = compile_with_nvrtc(package, "LTOIR", b"-arch=sm_80", b"-dlto")
    handle = nvjitlink.create(2, ["-arch=sm_80", "-lto"])
    nvjitlink.add_data(handle, nvjitlink.InputType.LTOIR, ltoir, len(ltoir), "k")
    nvjitlink.complete(handle)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(handle))
    nvjitlink.get_linked_cubin(handle, cubin)
    missing = failure_of(nvjitlink.get_linked_ptx_size, handle)
    return {"cubin": bytes(cubin), "no ptx": missing, "end": (nvjitlink.destroy(handle), nvjitlink.version())}


def nvvm_work(package):
    nvvm, source = library(package, "nvvm"), (DATA / "store.ll").read_bytes()
    program = nvvm.create_program()
    nvvm.add_module_to_program(program, source, len(source), "store.ll")
    refused = failure_of(nvvm.compile_program, program, 1, ["-nonsense"])
    nvvm.compile_program(program, 1, ["-arch=compute_80"])
    ptx = bytearray(nvvm.get_compiled_result_size(program))
    nvvm.get_compiled_result(program, ptx)
    nvvm.destroy_program(program)
    return {"ptx": bytes(ptx), "refused": refused, "facts": (nvvm.ir_version(), nvvm.get_error_string(7))}


def nvfatbin_work(package):
    nvfatbin = library(package, "nvfatbin")
    (ptx, _), (cubin, _) = (compile_with_nvrtc(package, kind, b"-arch=sm_80") for kind in ("PTX", "CUBIN"))
    handle = nvfatbin.create(["-compress=false"], 1)
    nvfatbin.add_ptx(handle, ptx, len(ptx), "80", "k.ptx", "")
    nvfatbin.add_cubin(handle, cubin, len(cubin), "80", "k.cubin")
    refused = failure_of(nvfatbin.add_cubin, handle, cubin, len(cubin), "90", "wrong.cubin")
    fatbin = bytearray(nvfatbin.size(handle))
    nvfatbin.get(handle, fatbin)
    nvfatbin.destroy(handle)
    return {"fatbin": bytes(fatbin), "refused": refused, "version": nvfatbin.version()}


def load_module(package):
    driver = library(package, "driver")
    ptx, _ = compile_with_nvrtc(package, "PTX", b"-arch=compute_75")
    log = bytearray(256)
    options = [
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    return ok(driver.cuModuleLoadDataEx(ptx, 2, options, [log, len(log)]))


def launch_work(package):
    """Each form of `kernelParams` adds 2x to y once."""
    driver, module = library(package, "driver"), load_module(package)
    saxpy, mixed = (ok(driver.cuModuleGetFunction(module, name)) for name in (b"saxpy", b"mixed"))
    stream, host = ok(driver.cuStreamCreate(0)), np.arange(12, dtype=np.float32)
    x, y = ok(driver.cuMemAlloc(host.nbytes)), ok(driver.cuMemAlloc(host.nbytes))
    ok(driver.cuMemcpyHtoDAsync(x, host, host.nbytes, stream))
    ok(driver.cuMemsetD32Async(y, 0, 12, stream))
    values = [np.float32([2]), np.uint64([int(x)]), np.uint64([int(y)]), np.uint64([12])]
    pointers = np.uint64([value.ctypes.data for value in values])
    types = (ctypes.c_float, ctypes.c_void_p, None, ctypes.c_size_t)
    for form in (((2.0, int(x), y, 12), types), pointers, pointers.ctypes.data):
        ok(driver.cuLaunchKernel(saxpy, 1, 1, 1, 32, 1, 1, 0, stream, form, 0))
    config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    attribute.id, attribute.value.priority = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PRIORITY, -1
    config.blockDimX, config.hStream, config.attrs, config.numAttrs = 32, stream, [attribute], 1
    ok(
        driver.cuLaunchKernelEx(
            config, saxpy, ((ctypes.c_float(2), x, y, 12), (types[0], None, None, types[3])), 0
        )
    )
    ok(driver.cuMemcpyDtoHAsync(host, y, host.nbytes, stream))
    types = (None, ctypes.c_bool, ctypes.c_byte, ctypes.c_ushort, ctypes.c_longlong, None)
    arguments = ((x, True, -3, 65535, -(2**40), Pair(7, 0.5)), types)
    ok(driver.cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, stream, kernelParams=arguments, extra=0))
    ok(driver.cuStreamSynchronize(stream))
    seen = np.zeros(6)
    ok(driver.cuMemcpyDtoH(seen.ctypes.data, x, seen.nbytes))
    for result in (
        driver.cuMemFree(x),
        driver.cuMemFree(y),
        driver.cuModuleUnload(module),
        driver.cuStreamDestroy(stream),
    ):
        ok(result)
    return {"y": host.tolist(), "mixed": seen.tolist()}


def graph_work(package):
    driver = library(package, "driver")
    stream, memory, calls = ok(driver.cuStreamCreate(1)), ok(driver.cuMemAlloc(8)), []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    ok(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    ok(driver.cuMemsetD8Async(memory, 7, 8, stream))
    state, _, graph, ends, data, count = ok(driver.cuStreamGetCaptureInfo(stream))
    node = driver.CUgraphNodeParams()
    node.type, node.host.userData = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_HOST, 42
    node.host.fn = driver.CUhostFn(_ptr=ctypes.addressof(function))
    last = ok(driver.cuGraphAddNode(graph, ends, None, count, node))
    ok(driver.cuStreamUpdateCaptureDependencies(stream, [last], None, 1, 1))
    graph = ok(driver.cuStreamEndCapture(stream))
    none, total = ok(driver.cuGraphGetNodes(graph))
    nodes, _ = ok(driver.cuGraphGetNodes(graph, numNodes=total))
    executable = ok(driver.cuGraphInstantiateWithParams(graph, driver.CUDA_GRAPH_INSTANTIATE_PARAMS()))
    for _ in range(2):
        ok(driver.cuGraphLaunch(executable, stream))
    ok(driver.cuStreamSynchronize(stream))
    filled = bytearray(8)
    ok(driver.cuMemcpyDtoH(filled, memory, 8))
    return {
        "capture": (state.name, len(ends), [edge.type for edge in data], none),
        "nodes": sorted(ok(driver.cuGraphNodeGetType(node)).name for node in nodes),
        "width": ok(driver.cuGraphMemsetNodeGetParams(ends[0])).width,
        "effects": (bytes(filled), calls),
    }


def attribute_work(package):
    driver = library(package, "driver")
    pointer, pool = driver.CUpointer_attribute, driver.CUmemPool_attribute
    memory, properties = ok(driver.cuMemAlloc(512)), driver.CUmemPoolProps()
    properties.allocType, properties.maxSize = (
        driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED,
        32 << 20,
    )
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    own = ok(driver.cuMemPoolCreate(properties))
    ok(driver.cuMemPoolSetAttribute(own, pool.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, driver.cuuint64_t(2**40)))
    wanted = [
        pointer.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        pointer.CU_POINTER_ATTRIBUTE_IS_MANAGED,
        pointer.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        pointer.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ]
    start = ok(driver.cuPointerGetAttribute(pointer.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, int(memory) + 8))
    found = {
        "pointer": repr(ok(driver.cuPointerGetAttributes(4, wanted, memory))),
        "start": (type(start).__name__, int(start) - int(memory)),
        "pool": repr(ok(driver.cuMemPoolGetAttribute(own, pool.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD))),
        "no device": repr(driver.cuDeviceGet(999)),
    }
    ok(driver.cuMemPoolDestroy(own))
    ok(driver.cuMemFree(memory))
    return found


def device_work(package):
    """What only a GPU can answer."""
    driver = library(package, "driver")
    managed = ok(driver.cuMemAllocManaged(4096, 1))
    place, ranges = driver.CUmemLocation(), driver.CUmem_range_attribute
    place.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    ok(driver.cuMemAdvise(managed, 4096, driver.CUmem_advise.CU_MEM_ADVISE_SET_ACCESSED_BY, place))
    kinds = [ranges.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, ranges.CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY]
    resource = ok(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    groups, count, rest = ok(driver.cuDevSmResourceSplitByCount(2, resource, 0, 8))
    wide, narrow, enum = (
        driver.cuuint64_t,
        driver.cuuint32_t,
        lambda name: getattr(driver, f"CUtensorMap{name}")(0),
    )
    shape = ([wide(32), wide(16)], [wide(128)], [narrow(16), narrow(4)], [narrow(1), narrow(1)])
    modes = map(enum, ("Interleave", "Swizzle", "L2promotion", "FloatOOBfill"))
    status, tensor_map = driver.cuTensorMapEncodeTiled(enum("DataType"), 2, 1 << 40, *shape, *modes)
    dump = driver.CUcoredumpSettings
    return {
        "names": (ok(driver.cuDeviceGetName(64, 0)), ok(driver.cuDeviceGetPCIBusId(20, 0))),
        "uuid": repr(ok(driver.cuDeviceGetUuid(0))),
        "ranges": ok(driver.cuMemRangeGetAttributes([12, 4], kinds, 2, managed, 4096)),
        "split": ([group.sm.smCount for group in groups], count, rest.sm.smCount),
        "tensor map": (int(status), tensor_map and [int(word) for word in tensor_map.opaque[:4]]),
        "dump": [
            ok(driver.cuCoredumpGetAttributeGlobal(key))
            for key in (dump(1), dump.CU_COREDUMP_GENERATION_FLAGS)
        ],
        "freed": repr(driver.cuMemFree(managed)),
    }


def runtime_work(package):
    runtime, kinds = library(package, "runtime"), library(package, "runtime").cudaMemcpyKind
    properties, stream = ok(runtime.cudaGetDeviceProperties(0)), ok(runtime.cudaStreamCreate())
    image, back = np.arange(24, dtype=np.uint8).reshape(4, 6), np.zeros((4, 6), np.uint8)
    memory, pitch = ok(runtime.cudaMallocPitch(6, 4))
    ok(runtime.cudaMemcpy2DAsync(memory, pitch, image, 6, 6, 4, kinds.cudaMemcpyHostToDevice, stream))
    ok(runtime.cudaStreamBeginCapture(stream, runtime.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed))
    ok(runtime.cudaMemsetAsync(memory, 9, 2, stream))
    graph = ok(runtime.cudaStreamEndCapture(stream))
    nodes, count = ok(runtime.cudaGraphGetNodes(graph, 1))
    ok(runtime.cudaGraphLaunch(ok(runtime.cudaGraphInstantiate(graph, 0)), stream))
    # A runtime's stream is a driver's too.
    ok(library(package, "driver").cuStreamSynchronize(stream))
    copy = runtime.cudaMemcpy3DParms()
    copy.srcPtr, copy.dstPtr = (
        runtime.make_cudaPitchedPtr(memory, pitch, 6, 4),
        runtime.make_cudaPitchedPtr(back.ctypes.data, 6, 6, 4),
    )
    copy.extent, copy.kind = runtime.make_cudaExtent(6, 4, 1), kinds.cudaMemcpyDeviceToHost
    ok(runtime.cudaMemcpy3D(copy))
    format_ = ok(
        runtime.cudaCreateChannelDesc(8, 0, 0, 0, runtime.cudaChannelFormatKind.cudaChannelFormatKindUnsigned)
    )
    array = ok(runtime.cudaMallocArray(format_, 6, 4, 0))
    priority = ok(
        runtime.cudaStreamGetAttribute(stream, runtime.cudaStreamAttrID.cudaLaunchAttributePriority)
    )
    return {
        "device": (
            properties.name,
            properties.major,
            properties.maxGridSize,
            properties.uuid.bytes,
            properties.l2CacheSize,
        ),
        "image": back.tolist(),
        "graph": (type(nodes[0]).__name__, count, ok(runtime.cudaGraphMemsetNodeGetParams(nodes[0])).value),
        "array": repr(runtime.cudaArrayGetInfo(array)),
        "pointer": ok(runtime.cudaPointerGetAttributes(memory)).type.name,
        "priority": (type(priority).__name__, priority.priority),
        "errors": repr([runtime.cudaSetDevice(999), runtime.cudaGetLastError(), runtime.cudaGetLastError()]),
        "freed": repr(
            [runtime.cudaFree(memory), runtime.cudaFreeArray(array), runtime.cudaStreamDestroy(stream)]
        ),
    }
