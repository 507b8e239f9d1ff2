"""Low-level programs through `cupria.bindings.driver`. They hold on a GPU and on the CPU device alike."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest
from helpers.driver_calls import DEVICE, HOST, error, ok, struct
from helpers.support import output_of, pinned

from cupria.bindings import driver as cu
from cupria.bindings import utils
from cupria.core import Program, ProgramOptions

pytestmark = pytest.mark.usefixtures("device")

SOURCE = """
__managed__ int shared_count = 7;
__device__ int private_count;
extern "C" __global__ void add(int *out, int value) { *out += value; }
extern "C" __global__ void grab(int *out, int size) {
    void *block = malloc(size);
    *out = block != nullptr;
    shared_count += ++private_count;
    free(block);
}
"""
HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def download(address, shape, dtype=np.uint8):
    array = np.zeros(shape, dtype)
    ok(cu.cuMemcpyDtoH(array, address, array.nbytes))
    return array


def ints(handles):
    return [int(handle) for handle in handles]


def ptx():
    return bytes(Program(SOURCE, "c++", ProgramOptions(arch="compute_80")).compile("ptx").code)


def launch(function, out, value):
    arguments = (out.ctypes.data, value), (ctypes.c_void_p, ctypes.c_int)
    ok(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0))
    ok(cu.cuCtxSynchronize())


@pytest.fixture
def context(own, device):
    """A context of the test's own, whose settings end with it."""
    return own(cu.cuCtxCreate(None, cu.CUctx_flags.CU_CTX_SCHED_YIELD, device.device_id), cu.cuCtxDestroy)


@pytest.fixture
def queue(own):
    return own(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING), cu.cuStreamDestroy)


@pytest.fixture
def module(own):
    return own(cu.cuModuleLoadData(ptx()), cu.cuModuleUnload)


@pytest.fixture
def graph(own):
    return own(cu.cuGraphCreate(0), cu.cuGraphDestroy)


@pytest.fixture
def run(queue):
    def run(executable):
        ok(cu.cuGraphLaunch(executable, queue))
        ok(cu.cuStreamSynchronize(queue))

    return run


@contextlib.contextmanager
def blocked(queue):
    flag = pinned(1, np.uint32)
    ok(cu.cuStreamWaitValue32(queue, flag.ctypes.data, 1, 0))
    try:
        yield
    finally:
        flag[0] = 1
        ok(cu.cuStreamSynchronize(queue))


def test_error_names():
    assert ok(cu.cuGetErrorName(cu.CUresult.CUDA_ERROR_NOT_READY)) == b"CUDA_ERROR_NOT_READY"
    assert error(cu.cuGetErrorName(12345)) == "INVALID_VALUE"


def test_entry_points_are_found_by_name_and_version():
    found = cu.CUdriverProcAddressQueryResult
    address, status = ok(cu.cuGetProcAddress(b"cuDriverGetVersion", 12000, 0))
    version = ctypes.c_int()
    assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(int(address))(ctypes.byref(version)) == 0
    assert (status, version.value) == (found.CU_GET_PROC_ADDRESS_SUCCESS, ok(cu.cuDriverGetVersion()))
    assert ok(cu.cuGetProcAddress(b"cuNothing", 12000, 0)) == [0, found.CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND]
    too_old = ok(cu.cuGetProcAddress(b"cuStreamGetId", 11030, 0))
    assert too_old == [0, found.CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT]
    old, new = (ok(cu.cuGetProcAddress(b"cuCtxGetDevice", version, 0))[0] for version in (12000, 13000))
    assert 0 != old != new != 0
    assert error(cu.cuGetProcAddress(b"cuInit", 99000, 0)) == "INVALID_VALUE"


def test_device_queries(device):
    index = device.device_id
    assert tuple(ok(cu.cuDeviceComputeCapability(index))) == tuple(device.compute_capability)
    bus = ok(cu.cuDeviceGetPCIBusId(32, index)).split(b"\0")[0]
    assert int(ok(cu.cuDeviceGetByPCIBusId(bus))) == index
    assert error(cu.cuDeviceGetByPCIBusId(b"7777:77:17.0")) == "INVALID_DEVICE"
    access = cu.CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED
    assert error(cu.cuDeviceGetP2PAttribute(access, index, index)) == "INVALID_DEVICE"
    ok(cu.cuProfilerStart())
    ok(cu.cuProfilerStop())


@pytest.mark.cpu_device
def test_peers_and_the_flags_of_a_primary_context():
    script = """
        from cupria.bindings import driver as cu
        cu.cuInit(0)
        cu.cuDevicePrimaryCtxSetFlags(1, 4)
        cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(1)[1])
        print(cu.cuCtxGetFlags()[1], cu.cuDevicePrimaryCtxGetState(0)[1:], end=" ")
        print(cu.cuDeviceGetP2PAttribute(2, 0, 1)[1], int(cu.cuDeviceGetByPCIBusId(b"01:00.0")[1]))
    """
    assert output_of(script, CUPRIA_CPU_DEVICES="2") == "4 (0, 0) 1 1"


def test_context_settings(context, device):
    flags, split = cu.CUctx_flags, cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_SHARED
    assert ok(cu.cuCtxGetFlags()) & flags.CU_CTX_SCHED_MASK == flags.CU_CTX_SCHED_YIELD
    ok(cu.cuCtxSetFlags(flags.CU_CTX_SCHED_SPIN))
    assert ok(cu.cuCtxGetFlags()) & flags.CU_CTX_SCHED_MASK == flags.CU_CTX_SCHED_SPIN
    assert error(cu.cuCtxSetFlags(1 << 20)) == "INVALID_VALUE"
    ok(cu.cuCtxSetCacheConfig(split))
    assert ok(cu.cuCtxGetCacheConfig()) == split
    ok(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 2048))
    assert ok(cu.cuCtxGetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE)) == 2048
    assert ok(cu.cuCtxGetApiVersion(context)) == 3020
    assert int(ok(cu.cuCtxGetDevice_v2(context))) == device.device_id
    ok(cu.cuCtxSynchronize_v2(context))


@pytest.mark.parametrize(("heap", "fits"), [(8 << 20, 0), (64 << 20, 1)])
def test_the_heap_has_the_size_that_was_set(heap, fits):
    out, limit = pinned(1, np.int32), cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
    context = ok(cu.cuCtxCreate(None, 0, 0))
    try:
        ok(cu.cuCtxSetLimit(limit, heap))
        assert ok(cu.cuCtxGetLimit(limit)) == heap
        launch(ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(ptx())), b"grab")), out, 20 << 20)
        assert out[0] == fits
        assert error(cu.cuCtxSetLimit(limit, 2 * heap)) == "INVALID_VALUE"
    finally:
        ok(cu.cuCtxDestroy(context))


def test_a_context_records_and_waits_for_events(own, queue):
    context, event = ok(cu.cuCtxGetCurrent()), own(cu.cuEventCreate(0), cu.cuEventDestroy)
    other, out = own(cu.cuStreamCreate(1), cu.cuStreamDestroy), pinned(1, np.uint32)
    with blocked(queue):
        ok(cu.cuCtxRecordEvent(context, event))
        assert error(cu.cuEventQuery(event)) == "NOT_READY"
        ok(cu.cuCtxWaitEvent(context, event))
        ok(cu.cuStreamWriteValue32(other, out.ctypes.data, 5, 0))
        assert not threading.Event().wait(0.02) and out[0] == 0
    ok(cu.cuStreamSynchronize(other))
    assert out[0] == 5


def test_a_module_from_a_file(own, tmp_path):
    path, out = tmp_path / "a café.ptx", pinned(1, np.int32)
    path.write_bytes(ptx().rstrip(b"\0"))
    module = own(cu.cuModuleLoad(bytes(path)), cu.cuModuleUnload)
    functions = ok(cu.cuModuleEnumerateFunctions(ok(cu.cuModuleGetFunctionCount(module)), module))
    named = {ok(cu.cuFuncGetName(function)): function for function in functions}
    add = named[b"add"]
    assert sorted(named) == [b"add", b"grab"] and ok(cu.cuFuncGetModule(add)) == module
    ok(cu.cuFuncLoad(add))
    assert ok(cu.cuFuncIsLoaded(add)) == cu.CUfunctionLoadingState.CU_FUNCTION_LOADING_STATE_LOADED
    ok(cu.cuFuncSetCacheConfig(add, cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1))
    launch(add, out, 3)
    assert out[0] == 3
    assert isinstance(ok(cu.cuModuleGetLoadingMode()), cu.CUmoduleLoadingMode)
    assert error(cu.cuModuleLoad(bytes(tmp_path / "none.ptx"))) == "FILE_NOT_FOUND"


def test_a_library_from_a_file(own, tmp_path, device):
    path = tmp_path / "code.ptx"
    path.write_bytes(ptx())
    library = own(cu.cuLibraryLoadFromFile(bytes(path), [], [], 0, [], [], 0), cu.cuLibraryUnload)
    kernels = ok(cu.cuLibraryEnumerateKernels(ok(cu.cuLibraryGetKernelCount(library)), library))
    assert sorted(ok(cu.cuKernelGetName(kernel)) for kernel in kernels) == [b"add", b"grab"]
    assert ok(cu.cuKernelGetLibrary(kernels[0])) == library
    ok(cu.cuKernelSetCacheConfig(kernels[0], cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1, device.device_id))
    ok(cu.cuLibraryGetModule(library))
    address, size = ok(cu.cuLibraryGetManaged(library, b"shared_count"))
    assert (ctypes.c_int.from_address(int(address)).value, size) == (7, 4)
    assert error(cu.cuLibraryGetManaged(library, b"private_count")) == "NOT_FOUND"


def test_a_module_from_a_fatbin(own):
    code, out = ptx().rstrip(b"\0") + b"\0", pinned(1, np.int32)
    fatbin = pytest.importorskip("cuda.bindings.nvfatbin", reason="needs nvFatbin")
    handle = fatbin.create(["-compress=false"], 1)
    fatbin.add_ptx(handle, code, len(code), "80", "code", "")
    image = bytearray(fatbin.size(handle))
    fatbin.get(handle, image)
    fatbin.destroy(handle)
    launch(
        ok(cu.cuModuleGetFunction(own(cu.cuModuleLoadFatBinary(image), cu.cuModuleUnload), b"add")), out, 4
    )
    assert out[0] == 4


def test_occupancy_with_flags(module):
    add = ok(cu.cuModuleGetFunction(module, b"add"))
    blocks = ok(cu.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(add, 128, 0, 0))
    assert blocks == ok(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(add, 128, 0)) > 0
    assert ok(cu.cuOccupancyMaxPotentialBlockSizeWithFlags(add, 0, 0, 256, 0))[1] == 256


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_pitched_fills(queue, bits):
    address, pitch = ok(cu.cuMemAllocPitch(100, 4, 4))
    assert pitch >= 100 and pitch % 256 == 0
    ok(cu.cuMemsetD8(address, 0, 4 * pitch))
    ok(getattr(cu, f"cuMemsetD2D{bits}")(address, pitch, 9, 5, 3))
    ok(cu.cuCtxSynchronize())
    ok(getattr(cu, f"cuMemsetD2D{bits}Async")(address, pitch, 1, 2, 2, queue))
    ok(cu.cuStreamSynchronize(queue))
    expected = np.zeros((4, pitch * 8 // bits), f"uint{bits}")
    expected[:3, :5], expected[:2, :2] = 9, 1
    assert (download(address, expected.shape, expected.dtype) == expected).all()
    assert error(cu.cuMemsetD2D8(address, pitch, 0, 100, 1 << 16)) == "INVALID_VALUE"
    ok(cu.cuMemFree(address))
    assert error(cu.cuMemAllocPitch(100, 4, 3)) == "INVALID_VALUE"


def upload_of(kind, array, address, **fields):
    ends = {
        "srcMemoryType": HOST,
        "srcHost": array.ctypes.data,
        "dstMemoryType": DEVICE,
        "dstDevice": address,
    }
    return struct(kind, **ends, **fields)


@pytest.mark.parametrize("call", ["cuMemcpy2D", "cuMemcpy2DUnaligned", "cuMemcpy2DAsync"])
def test_rectangles(own, queue, call):
    source, address = np.arange(60, dtype=np.uint8).reshape(6, 10), own(cu.cuMemAlloc(2048), cu.cuMemFree)
    ok(cu.cuMemsetD8(address, 0, 2048))
    ok(cu.cuCtxSynchronize())
    places = {"srcXInBytes": 2, "srcY": 1, "srcPitch": 10, "dstXInBytes": 4, "dstY": 1, "dstPitch": 512}
    copy = upload_of(cu.CUDA_MEMCPY2D, source, address, WidthInBytes=5, Height=3, **places)
    expected = np.zeros((4, 512), np.uint8)
    expected[1:, 4:9] = source[1:4, 2:7]
    ok(getattr(cu, call)(copy, *[queue] * call.endswith("Async")))
    ok(cu.cuCtxSynchronize())
    assert (download(address, (4, 512)) == expected).all()
    copy.srcPitch = 4
    assert error(cu.cuMemcpy2D(copy)) == "INVALID_VALUE"


@pytest.mark.cpu_device
def test_rows_of_pageable_memory_are_read_during_the_call_and_bounds_are_exact(own, queue):
    source, address = np.arange(12, dtype=np.uint8).reshape(3, 4), own(cu.cuMemAlloc(6), cu.cuMemFree)
    copy = upload_of(cu.CUDA_MEMCPY2D, source, address, WidthInBytes=2, Height=3, srcPitch=4, dstPitch=2)
    with blocked(queue):
        ok(cu.cuMemcpy2DAsync(copy, queue))
        source[:] = 0
    assert download(address, 6).tolist() == [0, 1, 4, 5, 8, 9]
    copy.dstDevice = int(address) + 1
    assert error(cu.cuMemcpy2D(copy)) == "INVALID_VALUE"


@pytest.mark.parametrize(
    "call", ["cuMemcpy3D", "cuMemcpy3DAsync", "cuMemcpy3DPeer", "cuMemcpy3DPeerAsync", "node"]
)
def test_boxes(own, queue, graph, run, call):
    source, context = np.arange(240, dtype=np.uint8).reshape(4, 6, 10), ok(cu.cuCtxGetCurrent())
    here, there = (own(cu.cuMemAlloc(240), cu.cuMemFree) for _ in range(2))
    ok(cu.cuMemcpyHtoD(here, source, 240))
    ok(cu.cuMemsetD8(there, 0, 240))
    ok(cu.cuCtxSynchronize())
    copy = (
        struct(cu.CUDA_MEMCPY3D_PEER, srcContext=context, dstContext=context)
        if "Peer" in call
        else cu.CUDA_MEMCPY3D()
    )
    copy.srcMemoryType, copy.srcDevice, copy.srcPitch, copy.srcHeight = DEVICE, here, 10, 6
    copy.dstMemoryType, copy.dstDevice, copy.dstPitch, copy.dstHeight = DEVICE, there, 8, 5
    copy.srcXInBytes, copy.srcY, copy.srcZ, copy.dstZ = 3, 2, 1, 2
    copy.WidthInBytes, copy.Height, copy.Depth = 4, 3, 2
    if call == "node":
        node = ok(cu.cuGraphAddMemcpyNode(graph, [], 0, copy, context))
        assert ok(cu.cuGraphMemcpyNodeGetParams(node)).Depth == 2
        run(own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy))
    else:
        ok(getattr(cu, call)(copy, *[queue] * call.endswith("Async")))
    ok(cu.cuCtxSynchronize())
    expected = np.zeros((6, 5, 8), np.uint8)
    expected[2:4, :3, :4] = source[1:3, 2:5, 3:7]
    assert (download(there, (6, 5, 8)) == expected).all()


def test_a_peer_copy(own):
    context, (here, there) = ok(cu.cuCtxGetCurrent()), (own(cu.cuMemAlloc(4), cu.cuMemFree) for _ in range(2))
    ok(cu.cuMemsetD8(here, 6, 4))
    ok(cu.cuMemcpyPeer(there, context, here, context, 4))
    assert download(there, 4).tolist() == [6] * 4


def test_attributes_of_memory(own, queue):
    host = own(cu.cuMemHostAlloc(64, cu.CU_MEMHOSTALLOC_WRITECOMBINED), cu.cuMemFreeHost)
    assert ok(cu.cuMemHostGetFlags(host)) & cu.CU_MEMHOSTALLOC_WRITECOMBINED
    assert error(cu.cuMemHostGetFlags(np.zeros(4))) == "INVALID_VALUE"
    address, syncs = (
        own(cu.cuMemAlloc(64), cu.cuMemFree),
        cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
    )
    ok(cu.cuPointerSetAttribute(True, syncs, address))
    assert ok(cu.cuPointerGetAttribute(syncs, address))
    managed, single = (
        own(cu.cuMemAllocManaged(64, 1), cu.cuMemFree),
        cu.CUmemAttach_flags.CU_MEM_ATTACH_SINGLE,
    )
    ok(cu.cuStreamAttachMemAsync(queue, managed, 0, single))
    ok(cu.cuStreamSynchronize(queue))
    assert error(cu.cuStreamAttachMemAsync(queue, address, 0, single)) == "INVALID_VALUE"


def test_stream_queries_and_attributes(own, queue, device):
    other = own(cu.cuStreamCreate(0), cu.cuStreamDestroy)
    assert len({ok(cu.cuStreamGetId(stream)) for stream in (queue, other, 0, queue, 0)}) == 3
    assert int(ok(cu.cuStreamGetDevice(queue))) == device.device_id
    assert ints(ok(cu.cuStreamGetCtx_v2(queue))) == [int(ok(cu.cuCtxGetCurrent())), 0]
    names, spin = cu.CUstreamAttrID, cu.CUsynchronizationPolicy.CU_SYNC_POLICY_SPIN
    policy = names.CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY
    ok(cu.cuStreamSetAttribute(queue, policy, struct(cu.CUstreamAttrValue, syncPolicy=spin)))
    ok(cu.cuStreamCopyAttributes(other, queue))
    assert ok(cu.cuStreamGetAttribute(other, policy)).syncPolicy == spin
    urgent = own(cu.cuStreamCreateWithPriority(0, -1), cu.cuStreamDestroy)
    assert ok(cu.cuStreamGetAttribute(urgent, names.CU_LAUNCH_ATTRIBUTE_PRIORITY)).priority == -1


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(
    ("until", "before", "value", "after"),
    [("GEQ", -2, -1, 1), ("EQ", 6, 5, 5), ("AND", 3, 4, 6), ("NOR", -1, 1, -3)],
)
def test_a_stream_waits_for_a_value(queue, bits, until, before, value, after):
    words = pinned(2, f"int{bits}")
    words[0], condition = before, cu.CUstreamWaitValue_flags[f"CU_STREAM_WAIT_VALUE_{until}"]
    ok(getattr(cu, f"cuStreamWaitValue{bits}")(queue, words.ctypes.data, value % 2**bits, condition))
    ok(getattr(cu, f"cuStreamWriteValue{bits}")(queue, words[1:].ctypes.data, 2 ** (bits - 2), 0))
    threading.Event().wait(0.01)
    early, words[0] = words[1], after
    ok(cu.cuStreamSynchronize(queue))
    assert (early, words[1]) == (0, 2 ** (bits - 2))


def test_an_external_record_is_captured_as_a_node(own, queue, run):
    event, external = (
        own(cu.cuEventCreate(0), cu.cuEventDestroy),
        cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL,
    )
    ok(cu.cuEventRecordWithFlags(event, queue, 0))
    assert error(cu.cuEventRecordWithFlags(event, queue, external)) in ("INVALID_VALUE", "ILLEGAL_STATE")
    ok(cu.cuStreamBeginCapture(queue, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    ok(cu.cuEventRecordWithFlags(event, queue, external))
    (node,), _ = ok(cu.cuGraphGetNodes(own(cu.cuStreamEndCapture(queue), cu.cuGraphDestroy), 1))
    assert ok(cu.cuGraphEventRecordNodeGetEvent(node)) == event


def adding(module, address, value):
    shape = dict.fromkeys([f"{level}Dim{axis}" for level in ("grid", "block") for axis in "XYZ"], 1)
    arguments = (int(address), value), (ctypes.c_void_p, ctypes.c_int)
    return struct(
        cu.CUDA_KERNEL_NODE_PARAMS,
        func=ok(cu.cuModuleGetFunction(module, b"add")),
        kernelParams=arguments,
        **shape,
    )


def filling(address, value):
    return struct(cu.CUDA_MEMSET_NODE_PARAMS, dst=address, value=value, elementSize=4, width=1, height=1)


def fetching(array, address):
    ends = {
        "srcMemoryType": DEVICE,
        "srcDevice": address,
        "dstMemoryType": HOST,
        "dstHost": array.ctypes.data,
    }
    return struct(cu.CUDA_MEMCPY3D, **ends, WidthInBytes=4, Height=1, Depth=1)


def test_typed_nodes_are_added_and_changed(own, module, graph, run):
    context, address, out = ok(cu.cuCtxGetCurrent()), own(cu.cuMemAlloc(4), cu.cuMemFree), pinned(3, np.int32)
    seen = []
    note = HOST_FUNCTION(seen.append)

    def noting(data):
        return struct(cu.CUDA_HOST_NODE_PARAMS, fn=ctypes.cast(note, ctypes.c_void_p).value, userData=data)

    fill = ok(cu.cuGraphAddMemsetNode(graph, [], 0, filling(address, 10), context))
    kernel = ok(cu.cuGraphAddKernelNode(graph, [fill], 1, adding(module, address, 1)))
    copy = ok(cu.cuGraphAddMemcpyNode(graph, [kernel], 1, fetching(out, address), context))
    host = ok(cu.cuGraphAddHostNode(graph, [copy], 1, noting(1)))
    executable = own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)
    run(executable)

    ok(cu.cuGraphExecMemsetNodeSetParams(executable, fill, filling(address, 20), context))
    ok(cu.cuGraphExecKernelNodeSetParams(executable, kernel, adding(module, address, 2)))
    ok(cu.cuGraphExecMemcpyNodeSetParams(executable, copy, fetching(out[1:], address), context))
    ok(cu.cuGraphExecHostNodeSetParams(executable, host, noting(2)))
    run(executable)

    ok(cu.cuGraphMemsetNodeSetParams(fill, filling(address, 30)))
    ok(cu.cuGraphKernelNodeSetParams(kernel, adding(module, address, 3)))
    ok(cu.cuGraphMemcpyNodeSetParams(copy, fetching(out[2:], address)))
    ok(cu.cuGraphHostNodeSetParams(host, noting(3)))
    run(own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy))
    assert (out.tolist(), seen) == ([11, 22, 33], [1, 2, 3])
    assert error(cu.cuGraphMemsetNodeSetParams(kernel, filling(address, 0))) == "INVALID_VALUE"


def test_child_and_event_nodes(own, module, graph, run):
    out = pinned(1, np.int32)
    children = [own(cu.cuGraphCreate(0), cu.cuGraphDestroy) for _ in range(2)]
    for child, value in zip(children, (1, 10), strict=True):
        ok(cu.cuGraphAddKernelNode(child, [], 0, adding(module, out.ctypes.data, value)))
    first, second, third = (own(cu.cuEventCreate(0), cu.cuEventDestroy) for _ in range(3))
    wait = ok(cu.cuGraphAddEventWaitNode(graph, [], 0, second))
    child = ok(cu.cuGraphAddChildGraphNode(graph, [wait], 1, children[0]))
    record = ok(cu.cuGraphAddEventRecordNode(graph, [child], 1, third))
    ok(cu.cuGraphEventWaitNodeSetEvent(wait, third))
    ok(cu.cuGraphEventRecordNodeSetEvent(record, first))
    assert ok(cu.cuGraphEventWaitNodeGetEvent(wait)) == third
    executable = own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)
    run(executable)
    ok(cu.cuGraphExecChildGraphNodeSetParams(executable, child, children[1]))
    ok(cu.cuGraphExecEventWaitNodeSetEvent(executable, wait, first))
    ok(cu.cuGraphExecEventRecordNodeSetEvent(executable, record, second))
    run(executable)
    assert out[0] == 11 and ok(cu.cuEventElapsedTime(first, second)) > 0


def test_memory_nodes(own, graph, run, device):
    context, out = ok(cu.cuCtxGetCurrent()), pinned(1, np.int32)
    request = struct(cu.CUDA_MEM_ALLOC_NODE_PARAMS, bytesize=4)
    request.poolProps.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    request.poolProps.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    request.poolProps.location.id = device.device_id
    node = ok(cu.cuGraphAddMemAllocNode(graph, [], 0, request))
    node = ok(cu.cuGraphAddMemsetNode(graph, [node], 1, filling(request.dptr, 8), context))
    node = ok(cu.cuGraphAddMemcpyNode(graph, [node], 1, fetching(out, request.dptr), context))
    node = ok(cu.cuGraphAddMemFreeNode(graph, [node], 1, request.dptr))
    assert error(cu.cuGraphAddMemFreeNode(graph, [node], 1, request.dptr)) == "INVALID_VALUE"
    flag = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
    executable = own(cu.cuGraphInstantiate(graph, flag), cu.cuGraphExecDestroy)
    run(executable)
    assert (out[0], int(ok(cu.cuGraphExecGetFlags(executable)))) == (8, flag)


def test_the_shape_of_a_graph_and_its_clone(own, graph):
    left, right = (ok(cu.cuGraphAddEmptyNode(graph, [], 0)) for _ in range(2))
    last = ok(cu.cuGraphAddEmptyNode(graph, [left, right], 2))
    roots, count = ok(cu.cuGraphGetRootNodes(graph, 3))
    assert (sorted(ints(roots[:2])), int(roots[2]), count) == (sorted(ints([left, right])), 0, 2)
    assert ok(cu.cuGraphGetEdges(graph))[-1] == 2
    starts, ends, _, count = ok(cu.cuGraphGetEdges(graph, 2))
    assert (sorted(ints(starts)), ends, count) == (sorted(ints([left, right])), [last, last], 2)
    clone = own(cu.cuGraphClone(graph), cu.cuGraphDestroy)
    twin = ok(cu.cuGraphNodeFindInClone(last, clone))
    assert twin != last and ok(cu.cuGraphGetEdges(clone, 2))[1] == [twin, twin]
    assert (
        error(cu.cuGraphNodeFindInClone(ok(cu.cuGraphAddEmptyNode(graph, [], 0)), clone)) == "INVALID_VALUE"
    )


def test_graph_mistakes(own, graph, queue):
    assert error(cu.cuGraphLaunch(0, queue)) == error(cu.cuGraphExecDestroy(0)) == "INVALID_VALUE"
    flags = cu.CUgraphInstantiate_flags
    clash = (
        flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
        | flags.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
    )
    assert error(cu.cuGraphInstantiate(graph, clash)) == "INVALID_VALUE"
    context, address, out = (
        ok(cu.cuCtxGetCurrent()),
        own(cu.cuMemAlloc(64), cu.cuMemFree),
        pinned(16, np.int32),
    )
    node = ok(cu.cuGraphAddMemcpyNode(graph, [], 0, fetching(out, address), context))
    executable = own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)
    rows, inward = fetching(out, address), fetching(out, address)
    rows.Height, rows.srcPitch, rows.dstPitch = 2, 16, 16
    inward.dstMemoryType, inward.dstDevice = DEVICE, int(address) + 32
    for copy in (rows, inward):
        assert error(cu.cuGraphExecMemcpyNodeSetParams(executable, node, copy, context)) == "INVALID_VALUE"


def test_a_user_object_lasts_until_its_last_reference_goes():
    destroyed = threading.Event()
    handle = ok(cu.cuUserObjectCreate(None, lambda _: destroyed.set(), 1, 1))
    ok(cu.cuUserObjectRetain(handle, 2))
    ok(cu.cuUserObjectRelease(handle, 2))
    assert not destroyed.wait(0.02)
    ok(cu.cuUserObjectRelease(handle, 1))
    assert destroyed.wait(10)


@pytest.mark.cpu_device
def test_what_the_cpu_device_lacks_is_missing():
    assert utils._function_address("driver", "cuMulticastCreate") == 0
