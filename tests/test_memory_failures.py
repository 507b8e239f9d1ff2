"""Each driver call of a job with memory fails in turn, and nothing leaks."""

import contextlib
import gc
import os
import pickle
import warnings

import numpy as np
import pytest
from support import in_thread

from cupria import testing
from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    Buffer,
    CUDAError,
    CUDAWarning,
    Device,
    DeviceMemoryResource,
    Host,
    LegacyManagedMemoryResource,
    ManagedMemoryResource,
    PinnedMemoryResource,
    VirtualMemoryResource,
)
from cupria.core.utils import StridedMemoryView, copy_batch, discard_batch, pool_usage, prefetch_batch

pytestmark = pytest.mark.cpu_device

SHARED = {"ipc_enabled": True, "max_size": 32 << 20}


def last_byte(buffer, stream):
    return buffer[-1:].copy_to(bytearray(1), stream=stream)[0]


def pools(stream, other):
    pool, host = DeviceMemoryResource(0, {"max_size": 32 << 20}), PinnedMemoryResource({"max_size": 32 << 20})
    pool.allocate(8, stream=stream).close()
    first, second = pool.allocate(8, stream=stream), host.allocate(8, stream=stream)
    first.fill(7, stream=stream)
    other.wait(stream)
    copy_batch(other, [first], [second])
    first.close(stream)
    pool.trim()
    pool.close()
    return last_byte(second, other)


def share(pool, map_again, stream, other):
    buffer = pool.allocate(8, stream=stream)
    buffer.fill(7, stream=stream)
    filled = stream.record(options={"ipc_enabled": True})
    other.wait(pickle.loads(pickle.dumps(filled)))
    mapped = map_again(int(pool.allocation_handle))
    first, second = (Buffer.from_ipc_descriptor(mapped, buffer.ipc_descriptor, stream=other) for _ in "12")
    first.close()
    with contextlib.closing(second):
        return last_byte(second, other)


def shared_device_pool(stream, other):
    return share(
        DeviceMemoryResource(0, SHARED),
        lambda fd: DeviceMemoryResource.from_allocation_handle(0, fd),
        stream,
        other,
    )


def shared_pinned_pool(stream, other):
    return share(PinnedMemoryResource(SHARED), PinnedMemoryResource.from_allocation_handle, stream, other)


def managed(stream, other):
    buffer = ManagedMemoryResource({"preferred_location": 0}).allocate(4096, stream=stream)
    advised = LegacyManagedMemoryResource(0).allocate(4096, stream=stream)
    advised.read_mostly, advised.preferred_location, advised.accessed_by = True, Host(), {Device(0)}
    discard_batch(stream, [buffer])
    buffer.fill(7, stream=stream)
    other.wait(stream)
    prefetch_batch(other, [buffer], Host())
    return last_byte(buffer, other)


def virtual(stream, other):
    resource = VirtualMemoryResource(0)
    small = resource.allocate(1, stream=stream)
    # The second finds the addresses after `small` taken, and maps it again elsewhere.
    grown = [resource.modify_allocation(small, small.size + 1) for _ in "12"]
    grown[1][-1:].fill(7, stream=stream)
    other.wait(stream)
    return last_byte(Buffer.from_ipc_descriptor(resource, grown[1].ipc_descriptor, stream=other), other)


def views(stream, other):
    source = StridedMemoryView.from_any_interface(np.full(8, 7, np.uint8))
    buffer = Device(0).allocate(8, stream=stream)
    view = StridedMemoryView.from_buffer(buffer, (8,), dtype="uint8")
    view.copy_from(source, other, blocking=False)
    StridedMemoryView.from_dlpack(view, stream)
    return last_byte(buffer, other)


def holdings(device):
    gc.collect(0)
    testing.clear_fault()
    device.sync()
    return testing.live_handles(), len(os.listdir("/proc/self/fd")), len(pool_usage())


@pytest.mark.parametrize(
    "job",
    [
        pools,
        shared_device_pool,
        shared_pinned_pool,
        pytest.param(managed, marks=pytest.mark.uncapped_pool),
        virtual,
        views,
    ],
)
def test_a_failure_at_any_call_leaks_nothing(device, job):
    def attempt(n):
        """On a new thread, which has no context and must be left with none."""
        start = testing.call_count()
        testing.fail_call(n)
        try:
            outcome = job(device.create_stream(), device.create_stream())
        except CUDAError:
            outcome = "failed"
        calls = testing.call_count() - start
        testing.fail_call(0)
        return outcome, calls, "context=0x0" not in repr(LEGACY_DEFAULT_STREAM)

    gc.collect()
    _, total, _ = in_thread(lambda: attempt(0))
    before, outcomes = holdings(device), set()
    for n in range(1, total + 20):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CUDAWarning)
            outcome, _, kept_a_context = in_thread(lambda n=n: attempt(n))
            assert (holdings(device), kept_a_context) == (before, False), f"call {n} of {total}"
        outcomes.add(outcome)
    assert outcomes == {7, "failed"}
