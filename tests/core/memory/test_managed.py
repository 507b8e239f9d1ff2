"""Managed memory: `Host`, advice, prefetches and discards."""

import copy
import pickle
import weakref
from collections.abc import MutableSet

import numpy as np
import pytest
from helpers.support import held_back, in_thread

from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    Buffer,
    CUDAError,
    Host,
    LegacyManagedMemoryResource,
    ManagedBuffer,
    ManagedMemoryResource,
)
from cupria.core.utils import discard_batch, discard_prefetch_batch, prefetch_batch

SIZE = 2 << 20


@pytest.fixture
def allocate(stream):
    def allocate(value=0):
        buffer = LegacyManagedMemoryResource().allocate(SIZE, stream=stream)
        buffer.fill(value, stream=stream)
        stream.sync()
        return buffer

    return allocate


@pytest.mark.parametrize(
    ("host", "text", "numa_id", "is_current"),
    [
        (Host(), "Host()", None, False),
        (Host(1), "Host(numa_id=1)", 1, False),
        (Host.numa_current(), "Host.numa_current()", None, True),
    ],
)
def test_there_is_one_host_for_each_place(host, text, numa_id, is_current):
    assert (repr(host), host.numa_id, host.is_numa_current) == (text, numa_id, is_current)
    assert in_thread(lambda: Host(numa_id, is_numa_current=is_current)) is host
    assert pickle.loads(pickle.dumps(host)) is copy.deepcopy(host) is weakref.ref(host)() is host
    assert host != Host(0)
    unpickle, (version, *state) = host.__reduce__()
    with pytest.raises(ValueError, match="newer cupria"):
        unpickle(version + 1, *state)


def test_a_bad_host_is_refused():
    for numa_id in [-1, True, 1.0, "0", 2**40]:
        with pytest.raises(ValueError, match="numa_id must be a non-negative int"):
            Host(numa_id)
    with pytest.raises(ValueError, match="mutually exclusive"):
        Host(0, is_numa_current=True)


def test_advice_is_read_back(device, allocate):
    buffer = allocate()
    assert type(buffer) is ManagedBuffer and isinstance(buffer, Buffer) and buffer.is_managed
    for value in [True, False]:
        buffer.read_mostly = value
        assert in_thread(lambda: buffer.read_mostly) is value
    for location in [device, Host(), None]:
        buffer.preferred_location = location
        assert buffer.preferred_location is location
    buffer.preferred_location = Host(0)
    # On a host with a single node, the driver ignores a preference for it.
    assert buffer.preferred_location in (Host(0), Host(), None)
    with pytest.raises(TypeError, match="Device or Host"):
        buffer.preferred_location = 0


def test_a_slice_takes_advice_for_its_pages(allocate):
    buffer = allocate()
    front, back = buffer[: SIZE // 2], buffer[SIZE // 2 :]
    front.read_mostly = True
    assert (front.read_mostly, back.read_mostly, buffer.read_mostly) == (True, False, False)


def test_accessed_by_is_a_live_set(device, allocate):
    buffer = allocate()
    users = buffer.accessed_by
    assert isinstance(users, MutableSet) and users == set()
    users.add(device)
    buffer.accessed_by |= {Host()}
    assert users == {device, Host()} and users - {device} == {Host()}
    for stranger in [Host(0), 0, "host"]:
        assert stranger not in users
        users.discard(stranger)
    for error, member in [(ValueError, Host(0)), (TypeError, 0)]:
        with pytest.raises(error):
            users.add(member)
        with pytest.raises(error):
            buffer.accessed_by = [device, member]
    assert len(users) == 2
    buffer.accessed_by = iter([Host()])
    assert repr(users) == "AccessedBySetProxy({Host()})"
    users.clear()
    assert not buffer.accessed_by


def test_prefetches_keep_the_contents(device, stream, allocate):
    buffers = first, second = allocate(1), allocate(2)

    def places():
        stream.sync()
        return [buffer.last_prefetch_location for buffer in buffers]

    first.prefetch(device, stream=stream)
    second.prefetch(Host(0), stream=stream)
    assert places() == [device, Host(0)]
    prefetch_batch(stream, buffers, [Host(), device])
    assert places() == [Host(), device]
    prefetch_batch(LEGACY_DEFAULT_STREAM, buffers, Host())
    LEGACY_DEFAULT_STREAM.sync()
    assert places() == [Host(), Host()]
    assert [set(np.from_dlpack(buffer)[::4096]) for buffer in buffers] == [{1}, {2}]


def test_discarded_memory_can_be_written_again(device, stream, allocate):
    buffers = first, second = allocate(1), allocate(2)
    first.discard(stream=stream)
    discard_batch(stream, buffers)
    discard_prefetch_batch(stream, buffers, device)
    second.discard_prefetch(Host(), stream=stream)
    stream.sync()
    assert [buffer.last_prefetch_location for buffer in buffers] == [device, Host()]
    first.fill(3, stream=stream)
    stream.sync()
    assert np.from_dlpack(first)[-1] == 3
    with pytest.raises(CUDAError, match=r"CUDA_ERROR_INVALID_VALUE.*legacy default stream"):
        first.discard(stream=LEGACY_DEFAULT_STREAM)


def test_a_refused_batch_moves_nothing(device, stream, allocate):
    good, closed, plain = allocate(7), allocate(), device.allocate(8, stream=stream)
    good.prefetch(Host(), stream=stream)
    closed.close()
    for error, message, buffers in [
        (ValueError, "index 1 requires a managed-memory allocation", [good, plain]),
        (ValueError, "empty", []),
        (RuntimeError, "closed", [good, closed]),
        (TypeError, "sequence of Buffers", good),
    ]:
        for call in [prefetch_batch, discard_prefetch_batch, lambda *args: discard_batch(*args[:2])]:
            with pytest.raises(error, match=message):
                call(stream, buffers, device)
    for error, locations in [(ValueError, [device, device]), (ValueError, None), (TypeError, [0])]:
        with pytest.raises(error):
            prefetch_batch(stream, [good], locations)
    stream.sync()
    assert (good.last_prefetch_location, np.from_dlpack(good)[0]) == (Host(), 7)


def test_closed_or_plain_memory_takes_no_advice(device, stream, allocate):
    closed, plain = allocate(), device.allocate(8, stream=stream)
    users = closed.accessed_by
    closed.close()
    with pytest.raises(RuntimeError, match="closed"):
        len(users)
    for buffer, error in [(closed, RuntimeError), (ManagedBuffer.from_handle(plain.handle, 8), ValueError)]:
        for use in [
            lambda buffer: setattr(buffer, "read_mostly", True),
            lambda buffer: setattr(buffer, "preferred_location", device),
            lambda buffer: buffer.accessed_by.add(device),
            lambda buffer: buffer.prefetch(device, stream=stream),
            lambda buffer: buffer.discard(stream=stream),
        ]:
            with pytest.raises(error, match=r"closed|managed-memory"):
                use(buffer)


def test_from_handle_gives_the_class_it_is_called_on(allocate):
    class Tagged(ManagedBuffer):
        pass

    owner = allocate()
    alias = Tagged.from_handle(owner.handle, owner.size, owner=owner)
    alias.read_mostly = True
    assert (type(alias), alias.owner, owner.read_mostly) == (Tagged, owner, True)
    owner.read_mostly = False
    with pytest.raises(RuntimeError, match="cannot be instantiated directly"):
        ManagedBuffer()


def test_an_empty_buffer_has_no_pages(device, stream):
    empty = ManagedBuffer.from_handle(0, 0)
    empty.read_mostly = True
    prefetch_batch(stream, [empty], device)
    assert (empty.read_mostly, empty.last_prefetch_location, set(empty.accessed_by)) == (False, None, set())


@pytest.mark.parametrize("batch", [prefetch_batch, discard_prefetch_batch, None])
def test_a_free_waits_for_a_batch_on_another_stream(device, stream, batch):
    other, buffer = device.create_stream(), ManagedMemoryResource().allocate(SIZE, stream=stream)
    stream.sync()
    with held_back(other):
        batch(other, [buffer], device) if batch else discard_batch(other, [buffer])
        buffer.close()
        assert not stream.record().is_done


def test_a_pools_memory_is_prefetched_and_discarded_but_takes_no_advice(device, stream):
    buffer = ManagedMemoryResource().allocate(SIZE, stream=stream)
    with pytest.raises(CUDAError, match="LegacyManagedMemoryResource"):
        buffer.read_mostly = True
    buffer.discard_prefetch(device, stream=stream)
    buffer.fill(3, stream=stream)
    buffer.prefetch(Host(), stream=stream)
    stream.sync()
    assert type(buffer) is ManagedBuffer and set(np.from_dlpack(buffer)) == {3}
