"""Virtual memory: allocation, growth and access."""

import dataclasses
import gc
import pickle
import threading
import warnings

import numpy as np
import pytest
from helpers.support import ONE, STORE, in_thread, kernel, run_script
from helpers.virtual_memory import UNIT, chunks

from cupria import testing
from cupria.core import (
    Buffer,
    CUDAError,
    CUDAOutOfMemoryError,
    CUDAWarning,
    VirtualMemoryBuffer,
    VirtualMemoryResource,
    VirtualMemoryResourceOptions,
    host_launch,
    launch,
)
from cupria.core.typing import VirtualMemoryAccessType, VirtualMemoryHandleType

Options = VirtualMemoryResourceOptions


def test_options_behave_as_a_dataclass():
    options = Options(peers=(peer for peer in [1, 2]), granularity="minimum")
    assert options.handle_type is VirtualMemoryHandleType.POSIX_FD
    assert options.self_access is VirtualMemoryAccessType.READ_WRITE
    assert (options.peers, Options().peers) == ((1, 2), ())
    assert pickle.loads(pickle.dumps(options)) == options != dataclasses.replace(options, peers=[1])
    with pytest.raises(ValueError, match="allocation_type: 'managed'"):
        Options(allocation_type="managed")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"handle_type": "fd"}, "handle_type: 'fd'; it takes 'posix_fd'"),
        ({"self_access": "w"}, "self_access"),
        ({"addr_align": 3}, "power of two"),
        ({"peers": [99]}, "device_id"),
        ({"numa_id": 0}, "only for location_type='host_numa'"),
        ({"location_type": "host"}, "handle_type=None"),
        ({"location_type": "host_numa"}, "requires numa_id"),
        ({"location_type": "host_numa", "numa_id": -1}, "non-negative"),
        ({"location_type": "host_numa_current"}, "host_numa_current"),
    ],
)
def test_bad_options_are_refused_by_name(device, fields, message):
    options = Options(**fields)
    with pytest.raises(CUDAError if {"addr_align", "peers"} & set(fields) else ValueError, match=message):
        VirtualMemoryResource(device, options).allocate(1)


def test_a_buffer_is_rounded_up_and_works(device, stream):
    resource = VirtualMemoryResource(0, {"addr_align": 8 * UNIT})
    buffer = in_thread(lambda: resource.allocate(100))
    assert type(buffer) is VirtualMemoryBuffer and buffer.memory_resource is resource
    assert (buffer.size, buffer.handle % (8 * UNIT), buffer.device_id, resource.device) == (
        UNIT,
        0,
        0,
        device,
    )
    assert buffer.is_device_accessible and not (buffer.is_host_accessible or buffer.is_mapped)
    assert repr(resource) == f"<VirtualMemoryResource device={device!r}>"
    launch(stream, ONE, kernel(STORE), buffer.handle + UNIT - 4, 0x07000000)
    assert chunks(buffer, stream) == chunks(buffer.copy_to(stream=stream), stream) == [7]
    with pytest.raises(OverflowError):
        resource.allocate(2**64 - 1)
    with pytest.raises(CUDAOutOfMemoryError):
        resource.allocate(1 << 42)


@pytest.mark.parametrize("place", [{"location_type": "host"}, {"location_type": "host_numa", "numa_id": 0}])
def test_host_memory_reaches_the_devices_that_are_its_peers(device, stream, place):
    alone = VirtualMemoryResource(device, Options(handle_type=None, **place))
    assert (alone.device, alone.device_id, alone.is_ipc_enabled) == (None, -1, False)
    assert alone.is_host_accessible and not alone.is_device_accessible
    buffer = VirtualMemoryResource(device, Options(handle_type=None, peers=[device], **place)).allocate(4)
    launch(stream, ONE, kernel(STORE), buffer, 9)
    stream.sync()
    assert buffer.is_device_accessible and np.from_dlpack(buffer)[0] == 9


def test_growth_is_in_place_while_the_next_addresses_are_free(device, stream):
    resource = VirtualMemoryResource(device)
    with resource.allocate(4 * UNIT) as room:
        resource.config.addr_hint = room.handle
    small = resource.allocate(UNIT)
    assert small.handle == resource.config.addr_hint
    in_place, moved = resource.modify_allocation(small, UNIT + 1), resource.modify_allocation(small, 3 * UNIT)
    assert (in_place.handle, in_place.size, moved.size) == (small.handle, 2 * UNIT, 3 * UNIT)
    assert moved.handle != small.handle
    for value, buffer in enumerate([moved, in_place, small], 1):
        buffer.fill(value, stream=stream)
    small.close()
    assert (chunks(in_place, stream), chunks(moved, stream)) == ([3, 2], [3, 1, 1])


def test_growth_to_no_more_is_an_alias(device, stream):
    resource = VirtualMemoryResource(device)
    empty = resource.allocate(0)
    buffer = resource.modify_allocation(empty, 1)
    alias = resource.modify_allocation(buffer, 5)
    assert (empty.handle, empty.size, alias.handle, alias.size) == (0, 0, buffer.handle, UNIT)
    alias.fill(6, stream=stream)
    alias.close()
    assert chunks(buffer, stream) == [6]


def test_refused_growth_leaves_the_buffer_whole(device, stream):
    resource = VirtualMemoryResource(device)
    buffer, closed = resource.allocate(UNIT), resource.allocate(UNIT)
    buffer.fill(4, stream=stream)
    closed.close()
    for error, arguments in [
        (TypeError, (device.allocate(4, stream=stream), UNIT)),
        (TypeError, (VirtualMemoryResource(device).allocate(1), UNIT)),
        (RuntimeError, (closed, UNIT)),
        (ValueError, (buffer, 2 * UNIT, Options(handle_type=None))),
        (ValueError, (buffer, 2 * UNIT, Options(location_type="host_numa", numa_id=0))),
        (OverflowError, (buffer, 2**64 - 1)),
        (CUDAOutOfMemoryError, (buffer, 1 << 42)),
    ]:
        with pytest.raises(error):
            resource.modify_allocation(*arguments)
    assert chunks(buffer, stream) == [4]


def test_each_chunk_keeps_its_access_when_it_moves(device, stream):
    resource = VirtualMemoryResource(device)
    writable = resource.allocate(UNIT)
    writable.fill(8, stream=stream)
    mixed = resource.modify_allocation(writable, 2 * UNIT, Options(self_access="r"))
    for buffer in [resource.modify_allocation(mixed, 3 * UNIT) for _ in range(2)]:
        first, second, third = (Buffer.from_handle(buffer.handle + n * UNIT, UNIT) for n in range(3))
        third.copy_from(second, stream=stream)
        third.copy_from(first, stream=stream)
        with pytest.raises(CUDAError, match="CUDA_ERROR_INVALID_VALUE"):
            second.fill(0, stream=stream)
        assert chunks(buffer, stream)[::2] == [8, 8]


@pytest.mark.cpu_device
def test_peers_get_the_access_that_was_asked_for():
    script = """
        from cupria import testing
        from cupria.core import *
        source = 'extern "C" __global__ void k(volatile int *p, int writes) { if (writes) *p = 1; else *p; }'
        kernel, stream = Program(source, "c++").compile("cubin").get_kernel("k"), Device(1).create_stream()
        for options in [{"peers": [0, 1, 1]}, {"peers": [1], "peer_access": "r"}, {}]:
            buffer = VirtualMemoryResource(0, options).allocate(4)
            for writes in [0, 1]:
                try:
                    launch(stream, LaunchConfig(grid=1, block=1), kernel, buffer, writes)
                    stream.sync()
                    print("ok")
                except CUDAError:
                    print("fault")
                    testing.clear_fault()
                except ValueError:
                    print("refused")
    """
    assert (
        run_script(script, CUPRIA_CPU_DEVICES="2").stdout.split() == ["ok"] * 3 + ["fault"] + ["refused"] * 2
    )


def test_a_mapping_holds_its_allocation_and_range(device, stream):
    buffer = VirtualMemoryResource(device, Options(handle_type=None)).allocate(1)
    grown = buffer.memory_resource.modify_allocation(buffer, 2 * UNIT)
    buffer.fill(5, stream=stream)
    del buffer
    gc.collect()
    assert chunks(grown, stream)[0] == 5


@pytest.mark.parametrize("is_named", [True, False])
def test_unmapping_waits_for_the_work_on_a_buffer(device, stream, is_named):
    buffer, gate = (
        VirtualMemoryResource(device).allocate(1, stream=stream if is_named else None),
        threading.Event(),
    )
    store = kernel(STORE)
    launch(stream, ONE, store, buffer.handle, 0)
    host_launch(stream, lambda: gate.wait(20))
    launch(stream, ONE, store, buffer.handle if is_named else buffer, 1)
    threading.Timer(0.05, gate.set).start()
    buffer.close()
    assert gate.is_set()
    stream.sync()


@pytest.mark.cpu_device
@pytest.mark.no_reuse
def test_a_failure_at_any_call_leaks_nothing(device, stream):
    def job():
        small = resource.allocate(1, stream=stream)
        grown = [resource.modify_allocation(small, 2 * UNIT) for _ in range(2)]
        return Buffer.from_ipc_descriptor(resource, grown[1].ipc_descriptor, stream=stream).size

    resource = VirtualMemoryResource(device)
    job()
    gc.collect()
    device.sync()
    before, start, outcomes = testing.live_handles(), testing.call_count(), set()
    job()
    device.sync()
    for n in range(1, testing.call_count() - start + 5):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CUDAWarning)
            testing.fail_call(n)
            try:
                outcomes.add(job())
                device.sync()
            except CUDAError:
                outcomes.add("error")
            testing.fail_call(0)
            device.sync()
        assert testing.live_handles() == before, f"call {n}"
    assert outcomes == {2 * UNIT, "error"}


@pytest.mark.gpu
def test_deallocate_takes_over_a_range_that_was_mapped_elsewhere(device):
    driver = pytest.importorskip("cuda.bindings.driver")
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    (_, handle), (_, address) = (
        driver.cuMemCreate(UNIT, properties, 0),
        driver.cuMemAddressReserve(UNIT, 0, 0, 0),
    )
    assert driver.cuMemMap(address, UNIT, 0, handle, 0) == driver.cuMemRelease(handle) == (0,)
    Buffer.from_handle(int(address), UNIT, mr=VirtualMemoryResource(device)).close()
    assert driver.cuMemAddressFree(address, UNIT) != (0,)


def test_a_slice_copies_to_a_new_buffer_of_its_own_size(device, stream):
    part = VirtualMemoryResource(device).allocate(1)[:8]
    part.fill(4, stream=stream)
    assert part.copy_to(stream=stream).copy_to(bytearray(8), stream=stream) == bytes([4] * 8)


@pytest.mark.parametrize("access", ["r", "rw"])
def test_read_only_host_memory_is_exported_as_read_only(device, access):
    resource = VirtualMemoryResource(
        device, Options(location_type="host", handle_type=None, self_access=access)
    )
    assert np.from_dlpack(resource.allocate(100)).flags.writeable == (access == "rw")
