"""A drop never waits and never frees early, and what waits to be released is bounded."""

import gc
import threading

import pytest
from helpers.bindings_work import ok
from helpers.ordering import COPY, busy, filled, load_copy_kernels, unshared_kernel, value_of
from helpers.support import ONE, kernel, output_of

from cupria import testing
from cupria.bindings import driver
from cupria.core import (
    DeviceMemoryResource,
    LegacyManagedMemoryResource,
    LegacyPinnedMemoryResource,
    PinnedMemoryResource,
    VirtualMemoryResource,
    host_launch,
    launch,
)

pytestmark = pytest.mark.filterwarnings("error")

MIB = 1 << 20
SMALL = {"max_size": 32 * MIB}
RESOURCES = {
    "pinned memory": LegacyPinnedMemoryResource,
    "managed memory": lambda: LegacyManagedMemoryResource(0),
    "virtual memory": lambda: VirtualMemoryResource(0),
    "pool": lambda: DeviceMemoryResource(0, SMALL),
    "pinned pool": lambda: PinnedMemoryResource(SMALL),
}
# What the CPU device counts each as, and how many of 4 MiB may wait.
COUNTED = {
    "code": ("libraries", 64),
    "pinned memory": ("allocations", 64),
    "managed memory": ("allocations", 64),
    "virtual memory": ("mappings", 64),
    "pool": ("pools", 32),
    "pinned pool": ("pools", 32),
}


class Job:
    """Copies a 7, with one thing of the given kind that nothing else holds."""

    def __init__(self, kind, stream, size=4):
        self.kernel = unshared_kernel() if kind == "code" else kernel(COPY)
        self.source = filled(7, stream, None if kind == "code" else RESOURCES[kind](), size)

    def run(self, stream, out):
        launch(stream, ONE, self.kernel, out, self.source)


def settled_count(device, name):
    kernel(COPY)
    gc.collect()
    device.sync()
    return testing.live_handles()[name]


@pytest.mark.parametrize("kind", COUNTED)
@pytest.mark.parametrize("is_in_use", [False, True], ids=["idle", "in use"])
def test_a_drop_never_waits_and_never_frees_early(device, stream, kind, is_in_use):
    out, job = filled(0, stream), Job(kind, stream)
    job.run(stream, out)
    out.fill(0, stream=stream)
    device.sync()
    with busy(stream if is_in_use else device.create_stream()):
        job.run(stream, out)
        del job
        # Nor does the next call wait in its stead.
        filled(-1, stream)
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
@pytest.mark.parametrize("kind", COUNTED)
def test_a_sync_of_a_stream_does_not_wait_for_others_to_release_something(device, stream, kind):
    out, job = filled(0, stream), Job(kind, stream)
    device.sync()
    job.run(stream, out)
    with busy(device.create_stream()):
        del job
        stream.sync()
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
@pytest.mark.parametrize("kind", COUNTED)
def test_what_was_dropped_is_released_at_the_next_sync_of_the_device(device, stream, kind):
    (name, _), out = COUNTED[kind], filled(0, stream)
    before, refused = settled_count(device, name), testing.refused_release_count()
    Job(kind, stream).run(stream, out)
    device.sync()
    assert (testing.live_handles()[name], testing.refused_release_count()) == (before, refused)
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
def test_a_pool_is_also_released_by_a_sync_of_the_stream_of_its_frees(device, stream):
    out, before = filled(0, stream), settled_count(device, "pools")
    Job("pool", stream).run(stream, out)
    device.create_stream().sync()
    assert testing.live_handles()["pools"] == before + 1
    stream.sync()
    assert testing.live_handles()["pools"] == before


@pytest.mark.cpu_device
@pytest.mark.parametrize("is_freed", [True, False])
def test_a_pool_that_a_sync_has_not_drained_waits_for_more_syncs(device, stream, is_freed):
    before, pool = settled_count(device, "pools"), DeviceMemoryResource(0, SMALL)
    address = ok(driver.cuMemAllocFromPoolAsync(8, pool.handle, stream.handle))
    pool.close()
    device.sync()
    assert testing.live_handles()["pools"] == before + 1
    if is_freed:
        ok(driver.cuMemFreeAsync(address, stream.handle))
    for _ in range(1 if is_freed else 8):
        device.sync()
    assert testing.live_handles()["pools"] == before
    if not is_freed:
        ok(driver.cuMemFree(address))


@pytest.mark.cpu_device
def test_a_shared_pool_waits_for_a_sync_too(device, stream):
    before, refused = settled_count(device, "pools"), testing.refused_release_count()
    filled(7, stream, DeviceMemoryResource(0, SMALL | {"ipc_enabled": True}))
    device.sync()
    assert (testing.live_handles()["pools"], testing.refused_release_count()) == (before, refused)


def test_many_small_buffers_may_be_dropped_while_the_device_is_busy(device, stream):
    out = filled(0, stream)
    load_copy_kernels(stream)
    # What earlier tests have left must not count towards the bound.
    device.sync()
    with busy(stream):
        for _ in range(200):
            Job("pinned memory", stream).run(stream, out)
    assert value_of(out, stream) == 7


@pytest.mark.cpu_device
@pytest.mark.parametrize("kind", COUNTED)
def test_with_no_sync_only_so_many_releases_wait(device, stream, kind):
    (name, bound), out = COUNTED[kind], filled(0, stream)
    before, refused, most = settled_count(device, name), testing.refused_release_count(), 0
    for _ in range(3 * bound):
        Job(kind, stream, 4 * MIB).run(stream, out)
        most = max(most, testing.live_handles()[name] - before)
    # The drop that passes the bound does not wait either.
    assert most <= bound + 1
    assert (value_of(out, stream), testing.refused_release_count()) == (7, refused)


@pytest.mark.cpu_device
@pytest.mark.parametrize("kind", ["pinned memory", "managed memory", "virtual memory"])
def test_with_no_sync_only_256_mib_wait(device, stream, kind):
    (name, _), resource = COUNTED[kind], RESOURCES[kind]()
    before = settled_count(device, name)
    for _ in range(10):
        resource.allocate(100 * MIB, stream=stream)
        assert testing.live_handles()[name] - before <= 3


@pytest.mark.cpu_device
@pytest.mark.parametrize("kind", ["pinned memory", "managed memory"])
def test_closing_legacy_memory_waits_and_frees_at_once(device, stream, kind):
    out, job = filled(0, stream), Job(kind, stream)
    before, gate = settled_count(device, "allocations"), threading.Event()
    host_launch(stream, lambda: gate.wait(20))
    job.run(stream, out)
    threading.Timer(0.1, gate.set).start()
    job.source.close()
    assert (gate.is_set(), testing.live_handles()["allocations"]) == (True, before - 1)
    assert value_of(out, stream) == 7


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pool_for_each_job_with_a_sync_every_50_jobs(device, threads):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from helpers.ordering import filled, value_of
        from cupria import testing
        from cupria.core import Device, DeviceMemoryResource

        def work(_):
            Device(0).set_current()
            stream = Device(0).create_stream()
            out = filled(0, stream)
            for job in range(1, 301):
                pool = DeviceMemoryResource(0, {"max_size": 1 << 25})
                out.copy_from(filled(job, stream, pool), stream=stream)
                del pool
                if testing.backend() == "cpu":
                    assert testing.live_handles()["pools"] <= 34 * threads
                if job % 50 == 0:
                    stream.sync()
            return value_of(out, stream)

        threads = int(sys.argv[1])
        with ThreadPoolExecutor(threads) as pool:
            print(set(pool.map(work, range(threads))))
    """
    assert output_of(script, str(threads)) == "{300}"


@pytest.mark.cpu_device
def test_an_allocation_costs_no_more_driver_calls_while_many_releases_wait(device, stream, library):
    out = filled(0, stream)

    def calls_for_a_step(steps):
        before = testing.call_count()
        for _ in range(steps):
            scratch = device.allocate(4, stream=stream)
            launch(stream, ONE, kernel(COPY), scratch, library.array(7))
            out.copy_from(scratch, stream=stream)
        return (testing.call_count() - before) / steps

    with busy(stream, patience=60):
        calls_for_a_step(10)
        with_few = calls_for_a_step(20)
        calls_for_a_step(400)
        # Early steps may find spare events, and later ones make their own.
        assert calls_for_a_step(20) <= with_few + 4
    assert value_of(out, stream) == 7


@pytest.mark.parametrize(("streams", "mebibytes"), [(32, [1]), (2, [1, 15])], ids=["dense", "scattered"])
def test_spare_blocks_pin_at_most_256_mib_of_a_pool(device, streams, mebibytes):
    script = f"""
        from helpers.driver_calls import ok
        from cupria.bindings import driver as cu
        from cupria.core import Device
        device = Device(0)
        device.set_current()
        streams = [device.create_stream() for _ in range({streams})]
        sizes = [size << 20 for size in {mebibytes}] * 16
        buffers = [device.allocate(size, stream=stream) for stream in streams for size in sizes]
        buffers.clear()
        # This is all that another library can do when it runs short.
        ok(cu.cuCtxSynchronize())
        pool = ok(cu.cuDeviceGetMemPool(0))
        ok(cu.cuMemPoolTrimTo(pool, 0))
        reserved = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        print(int(ok(cu.cuMemPoolGetAttribute(pool, reserved))))
    """
    assert int(output_of(script, CUPRIA_REUSE_BUFFERS="1")) <= 256 * MIB
