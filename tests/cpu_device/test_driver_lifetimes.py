"""Where NVIDIA's driver would crash, hang or forget something, the CPU device fails, waits or forgets too.

The tests with no mark hold on a GPU as well.
"""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from helpers.driver_calls import error, ok, struct
from helpers.support import STORE, compiled, in_thread, output_of, pinned

from cupria import testing
from cupria.bindings import driver as cu

pytestmark = pytest.mark.usefixtures("device")

GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
MIB = 1 << 20


def new_stream():
    return cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)


@pytest.fixture
def queue(own):
    return own(new_stream(), cu.cuStreamDestroy)


@pytest.fixture
def event(own):
    return own(cu.cuEventCreate(0), cu.cuEventDestroy)


def load_library():
    library = ok(cu.cuLibraryLoadData(bytes(compiled(STORE, "ptx").code), [], [], 0, [], [], 0))
    function = ok(cu.cuKernelGetFunction(ok(cu.cuLibraryGetKernel(library, b"k"))))
    return function, lambda: cu.cuLibraryUnload(library)


def load_module():
    module = ok(cu.cuModuleLoadData(bytes(compiled(STORE, "ptx").code)))
    return ok(cu.cuModuleGetFunction(module, b"k")), lambda: cu.cuModuleUnload(module)


def allocate_plain():
    address = ok(cu.cuMemAlloc(4))
    return address, lambda: cu.cuMemFree(address)


def allocate_pinned():
    address = ok(cu.cuMemAllocHost(4))
    return address, lambda: cu.cuMemFreeHost(address)


WAITING_RELEASES = [load_library, load_module, allocate_plain, allocate_pinned]


def store(function, queue, address, value):
    arguments = (int(address), value), (ctypes.c_void_p, ctypes.c_int)
    return cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, queue, arguments, 0)


@contextlib.contextmanager
def blocked(queue):
    flag = pinned(1, np.uint32)
    ok(cu.cuStreamWaitValue32(queue, flag.ctypes.data, 1, 0))
    try:
        yield
    finally:
        flag[0] = 1
        ok(cu.cuStreamSynchronize(queue))


def explanation(result):
    assert result[0] != 0
    return ok(cu.cuGetErrorString(result[0])).decode()


@pytest.mark.cpu_device
@pytest.mark.parametrize("load", [load_library, load_module])
def test_a_graph_whose_code_was_unloaded_is_refused(own, queue, load):
    (function, unload), out = load(), pinned(1, np.int32)
    ok(cu.cuStreamBeginCapture(queue, GLOBAL))
    ok(store(function, queue, out.ctypes.data, 7))
    graph, outer = (
        own(cu.cuStreamEndCapture(queue), cu.cuGraphDestroy),
        own(cu.cuGraphCreate(0), cu.cuGraphDestroy),
    )
    ok(cu.cuGraphAddChildGraphNode(outer, [], 0, graph))
    executables = [own(cu.cuGraphInstantiate(each, 0), cu.cuGraphExecDestroy) for each in (graph, outer)]
    ok(cu.cuGraphLaunch(executables[0], queue))
    ok(unload())
    assert out[0] == 7
    for each, executable in zip((graph, outer), executables, strict=True):
        assert "`k`, whose code has been unloaded" in explanation(cu.cuGraphLaunch(executable, queue))
        assert "`k`, whose code has been unloaded" in explanation(cu.cuGraphInstantiate(each, 0))


def new_pool(**fields):
    kind = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties = struct(cu.CUmemPoolProps, allocType=kind, maxSize=32 * MIB, **fields)
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return ok(cu.cuMemPoolCreate(properties))


def use(pool, queue):
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocFromPoolAsync(MIB, pool, queue)), queue))


def left_after_trim(pool):
    ok(cu.cuMemPoolTrimTo(pool, 0))
    return int(
        ok(cu.cuMemPoolGetAttribute(pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
    )


@pytest.mark.cpu_device
@pytest.mark.parametrize("synced", ["stream", "event", "follower", "context"])
def test_a_pool_cannot_be_destroyed_or_trimmed_until_a_sync_has_seen_its_frees(own, queue, event, synced):
    pool, other, earlier = (
        new_pool(),
        own(new_stream(), cu.cuStreamDestroy),
        own(cu.cuEventCreate(0), cu.cuEventDestroy),
    )
    ok(cu.cuEventRecord(earlier, queue))
    use(pool, queue)
    ok(cu.cuEventRecord(event, queue))
    for sees_nothing in (
        lambda: cu.cuStreamQuery(queue),
        lambda: cu.cuEventQuery(event),
        lambda: cu.cuEventSynchronize(earlier),
        lambda: cu.cuStreamSynchronize(other),
    ):
        ok(sees_nothing())
        refused = testing.refused_release_count()
        assert left_after_trim(pool) > 0
        assert "frees that no sync has seen" in explanation(cu.cuMemPoolDestroy(pool))
        assert testing.refused_release_count() == refused + 1
    ok(cu.cuStreamWaitEvent(other, event, 0))
    syncs = {
        "stream": lambda: cu.cuStreamSynchronize(queue),
        "event": lambda: cu.cuEventSynchronize(event),
        "follower": lambda: cu.cuStreamSynchronize(other),
        "context": cu.cuCtxSynchronize,
    }
    ok(syncs[synced]())
    assert left_after_trim(pool) == 0
    ok(cu.cuMemPoolDestroy(pool))


def test_a_sync_of_the_context_sees_the_frees_of_a_destroyed_stream():
    pool, queue = new_pool(), ok(new_stream())
    use(pool, queue)
    ok(cu.cuStreamDestroy(queue))
    ok(cu.cuCtxSynchronize())
    assert left_after_trim(pool) == 0
    ok(cu.cuMemPoolDestroy(pool))


@pytest.mark.cpu_device
def test_a_pool_that_can_be_shared_gives_nothing_back(queue):
    pool = new_pool(handleTypes=cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    use(pool, queue)
    assert error(cu.cuMemPoolDestroy(pool)) == "ILLEGAL_STATE"
    ok(cu.cuStreamSynchronize(queue))
    assert left_after_trim(pool) == 32 * MIB
    ok(cu.cuMemPoolDestroy(pool))


@pytest.mark.cpu_device
@pytest.mark.parametrize("make", WAITING_RELEASES)
def test_an_unload_or_a_plain_free_waits_for_unrelated_work(queue, make):
    _, release = make()
    with ThreadPoolExecutor(1) as pool:
        with blocked(queue):
            released = pool.submit(release)
            assert not wait([released], timeout=0.1).done
        ok(released.result())


@pytest.mark.cpu_device
def test_a_plain_free_of_a_pools_memory_waits_for_nothing(queue):
    address = ok(cu.cuMemAllocAsync(4, queue))
    with ThreadPoolExecutor(1) as pool, blocked(queue):
        ok(pool.submit(cu.cuMemFree, address).result(20))


def instantiate():
    graph = ok(cu.cuGraphCreate(0))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphDestroy(graph))
    return executable, lambda: cu.cuGraphExecDestroy(executable)


def allocate_in_order():
    address = ok(cu.cuMemAllocAsync(4, 0))
    return address, lambda: cu.cuMemFreeAsync(address, 0)


@pytest.mark.parametrize("question", ["cuStreamGetFlags", "cuStreamGetId", "cuStreamGetDevice"])
def test_some_questions_about_a_stream_invalidate_its_capture(own, question):
    stream = own(cu.cuStreamCreate(1), cu.cuStreamDestroy)
    ok(cu.cuStreamBeginCapture(stream, RELAXED))
    assert error(getattr(cu, question)(stream)) == "STREAM_CAPTURE_UNSUPPORTED"
    assert error(cu.cuStreamEndCapture(stream)) == "STREAM_CAPTURE_INVALIDATED"


RELEASES_THAT_A_CAPTURE_FORBIDS = [*WAITING_RELEASES, instantiate, allocate_in_order]


@pytest.mark.parametrize("make", RELEASES_THAT_A_CAPTURE_FORBIDS)
def test_a_relaxed_thread_may_unload_and_free_during_a_capture(queue, make):
    _, release = make()
    ok(cu.cuStreamBeginCapture(queue, GLOBAL))
    former = ok(cu.cuThreadExchangeStreamCaptureMode(RELAXED))
    released = release()
    ok(cu.cuThreadExchangeStreamCaptureMode(former))
    ok(cu.cuGraphDestroy(ok(cu.cuStreamEndCapture(queue))))
    ok(released)


@pytest.mark.cpu_device
@pytest.mark.parametrize("make", RELEASES_THAT_A_CAPTURE_FORBIDS)
def test_any_other_thread_breaks_the_capture(queue, make):
    _, release = make()
    ok(cu.cuStreamBeginCapture(queue, GLOBAL))
    outcomes = error(release()), error(cu.cuStreamEndCapture(queue))
    assert outcomes == ("STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_INVALIDATED")
    ok(release())


def test_a_sync_of_the_context_breaks_even_a_relaxed_capture(queue):
    ok(cu.cuStreamBeginCapture(queue, RELAXED))
    former = ok(cu.cuThreadExchangeStreamCaptureMode(RELAXED))
    outcomes = error(cu.cuCtxSynchronize()), error(cu.cuStreamEndCapture(queue))
    ok(cu.cuThreadExchangeStreamCaptureMode(former))
    assert outcomes == ("STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_INVALIDATED")


def test_no_two_streams_ever_have_one_id(own, device):
    def default_ids():
        return [int(ok(cu.cuStreamGetId(each))) for each in (cu.CU_STREAM_LEGACY, cu.CU_STREAM_PER_THREAD)]

    ids = default_ids()
    assert default_ids() == ids and int(ok(cu.cuStreamGetId(0))) == ids[0]
    legacy, per_thread = in_thread(lambda: device.set_current() or default_ids())
    assert legacy == ids[0]
    ids.append(per_thread)
    for _ in range(20):
        queue = ok(new_stream())
        ids.append(int(ok(cu.cuStreamGetId(queue))))
        ok(cu.cuStreamDestroy(queue))
    own(cu.cuCtxCreate(None, 0, 0), cu.cuCtxDestroy)
    ids += default_ids()
    assert len(set(ids)) == len(ids)


@pytest.mark.cpu_device
def test_a_destroyed_streams_handle_stays_an_error(event):
    first = ok(new_stream())
    ok(cu.cuStreamDestroy(first))
    for _ in range(1000):
        later = ok(new_stream())
        assert error(cu.cuStreamGetId(first)) == error(cu.cuEventRecord(event, first)) == "INVALID_HANDLE"
        ok(cu.cuStreamDestroy(later))


def test_a_user_object_given_to_a_capture_lasts_until_the_last_launch_has_finished(queue):
    destroyed, threads, out = threading.Event(), [], pinned(1, np.uint32)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def destructor(_):
        threads.append(threading.get_ident())
        destroyed.set()

    ok(cu.cuStreamBeginCapture(queue, GLOBAL))
    ok(cu.cuMemsetD32Async(out.ctypes.data, 7, 1, queue))
    capturing_into = ok(cu.cuStreamGetCaptureInfo(queue))[2]
    made = ok(cu.cuUserObjectCreate(0, cu.CUhostFn(ctypes.cast(destructor, ctypes.c_void_p).value), 1, 1))
    move = cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    ok(cu.cuGraphRetainUserObject(capturing_into, made, 1, move))
    graph = ok(cu.cuStreamEndCapture(queue))
    assert int(graph) == int(capturing_into)
    clone = ok(cu.cuGraphClone(graph))
    ok(cu.cuGraphDestroy(graph))
    executable = ok(cu.cuGraphInstantiate(clone, 0))
    ok(cu.cuGraphDestroy(clone))
    ok(cu.cuGraphUpload(executable, queue))
    with blocked(queue):
        ok(cu.cuGraphLaunch(executable, queue))
        ok(cu.cuGraphExecDestroy(executable))
        assert not destroyed.wait(0.1)
    ok(cu.cuCtxSynchronize())
    assert destroyed.wait(20) and out[0] == 7 and threads != [threading.get_ident()]


@pytest.mark.cpu_device
def test_a_reset_ends_what_belongs_to_the_context_and_nothing_else():
    script = """
        import ctypes
        import numpy as np
        from helpers.driver_calls import error, ok, struct
        from helpers.support import STORE, compiled
        from cupria import testing
        from cupria.bindings import driver as cu

        ok(cu.cuInit(0))
        context = ok(cu.cuDevicePrimaryCtxRetain(0))
        ok(cu.cuCtxSetCurrent(context))
        ids = lambda: {int(ok(cu.cuCtxGetId(context))), int(ok(cu.cuStreamGetId(0)))}
        old_ids, queue, event = ids(), ok(cu.cuStreamCreate(1)), ok(cu.cuEventCreate(0))
        executable = ok(cu.cuGraphInstantiate(ok(cu.cuGraphCreate(0)), 0))
        plain, host = ok(cu.cuMemAlloc(4)), ok(cu.cuMemAllocHost(4))
        library = ok(cu.cuLibraryLoadData(bytes(compiled(STORE, "ptx").code), [], [], 0, [], [], 0))
        kernel, kind = ok(cu.cuLibraryGetKernel(library, b"k")), cu.CUmemAllocationType(1)
        for_pool = struct(cu.CUmemPoolProps, allocType=kind, maxSize=1 << 25)
        for_block = struct(cu.CUmemAllocationProp, type=kind)
        for_pool.location.type = for_block.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        pool, physical = ok(cu.cuMemPoolCreate(for_pool)), ok(cu.cuMemCreate(1 << 21, for_block, 0))
        pooled = ok(cu.cuMemAllocFromPoolAsync(8, pool, queue))
        mapped = ok(cu.cuMemAddressReserve(1 << 21, 0, 0, 0))
        ok(cu.cuMemMap(mapped, 1 << 21, 0, physical, 0))
        ok(cu.cuMemsetD32Async(pooled, 7, 2, queue))
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocFromPoolAsync(4, pool, queue)), queue))

        ok(cu.cuDevicePrimaryCtxReset(0))
        ok(cu.cuCtxSetCurrent(context))
        assert int(ok(cu.cuCtxGetCurrent())) == int(context)
        for result in cu.cuCtxGetId(context), cu.cuCtxGetId(0), cu.cuMemAlloc(4), cu.cuCtxSynchronize():
            assert error(result) == "CONTEXT_IS_DESTROYED"
        assert int(ok(cu.cuDevicePrimaryCtxRetain(0))) == int(context) and not ids() & old_ids
        assert error(cu.cuStreamQuery(queue)) == error(cu.cuEventQuery(event)) == "INVALID_HANDLE"
        for result in cu.cuGraphLaunch(executable, 0), cu.cuMemFree(plain), cu.cuMemFreeHost(host):
            assert error(result) == "INVALID_VALUE"

        arguments, values = ((int(pooled), 9), (ctypes.c_void_p, ctypes.c_int)), np.zeros(2, np.int32)
        ok(cu.cuLaunchKernel(ok(cu.cuKernelGetFunction(kernel)), 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0))
        ok(cu.cuMemcpyDtoH(values, pooled, 8))
        print(values, sorted(name for name, count in testing.live_handles().items() if count))
        for result in (
            cu.cuMemFree(pooled), cu.cuMemPoolDestroy(pool), cu.cuLibraryUnload(library),
            cu.cuMemUnmap(mapped, 1 << 21), cu.cuMemRelease(physical), cu.cuMemAddressFree(mapped, 1 << 21),
        ):
            ok(result)
    """
    left = ["allocations", "contexts", "graphs", "libraries", "mappings", "physical_allocations", "pools"]
    assert output_of(script) == f"[9 7] {[*left, 'reservations']}"
