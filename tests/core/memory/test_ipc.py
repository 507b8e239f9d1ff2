"""Pools, buffers and events in more than one process."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest
from helpers.support import held_back, output_of, read

from cupria import testing
from cupria.core import Buffer, CUDAError, Device, DeviceMemoryResource, Event, PinnedMemoryResource

SHARED = {"ipc_enabled": True, "max_size": 32 << 20}
SPAWN = multiprocessing.get_context("spawn")
KEPT = []


@pytest.fixture(params=["device", "pinned"])
def pool(request, device):
    return DeviceMemoryResource(device, SHARED) if request.param == "device" else PinnedMemoryResource(SHARED)


@pytest.fixture(scope="module")
def workers():
    """Two other processes, each behind a queue."""
    with SPAWN.Pool(1) as first, SPAWN.Pool(1) as second:
        yield first, second


@pytest.fixture
def elsewhere(device, workers):
    yield lambda function, *arguments: workers[0].apply_async(function, arguments).get(60)
    for worker in workers:
        worker.apply_async(forget).get(60)


def forget():
    KEPT.clear()
    gc.collect()


def filled(pool, stream, value, size=64):
    buffer = pool.allocate(size, stream=stream)
    buffer.fill(value, stream=stream)
    stream.sync()
    return buffer


def swap(buffer, value):
    """Returns the buffer's first byte and what it says of itself, and fills it."""
    stream = Device().create_stream()
    before = read(buffer, stream)[0]
    buffer.fill(value, stream=stream)
    stream.sync()
    return before, buffer.size, buffer.is_mapped, buffer.memory_resource.is_mapped


def map_again(pool, handle):
    device = (0,) if isinstance(pool, DeviceMemoryResource) else ()
    return type(pool).from_allocation_handle(*device, handle)


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def test_a_buffer_or_a_slice_goes_through_a_process_pool(pool, stream, elsewhere):
    pool.allocate(300, stream=stream)
    buffer = filled(pool, stream, 1)
    assert elsewhere(swap, buffer, 2) == (1, 64, True, True)
    assert elsewhere(swap, buffer[8:12], 3) == (2, 4, True, True)
    assert read(buffer, stream) == [2] * 8 + [3] * 4 + [2] * 52
    assert elsewhere(getattr, pool.allocate(0, stream=stream), "size") == 0
    assert not (buffer.is_mapped or pool.is_mapped)


def swap_all(pool, first, queue):
    swap(first, 5)
    second = queue.get(timeout=60)
    assert second.memory_resource is first.memory_resource is pool
    swap(second, 6)


def test_process_arguments_and_queues(pool, stream):
    first, second, queue = filled(pool, stream, 1), filled(pool, stream, 1), SPAWN.Queue()
    process = SPAWN.Process(target=swap_all, args=(pool, first, queue))
    process.start()
    queue.put(second)
    process.join(60)
    assert (process.exitcode, read(first, stream)[0], read(second, stream)[0]) == (0, 5, 6)


def import_by_hand(kind, handle, descriptor, plain_pickle):
    stream = Device().create_stream()
    arguments = (0,) if kind is DeviceMemoryResource else ()
    pool = kind.from_allocation_handle(*arguments, int(handle))
    handle.close()
    assert pool.uuid is None
    seen = swap(Buffer.from_ipc_descriptor(pool, descriptor, stream=stream), 2)
    with pytest.raises(RuntimeError, match="was not found"):
        pickle.loads(plain_pickle)
    assert pool.register(handle.uuid) is pool is kind.from_registry(handle.uuid)
    with pytest.raises(TypeError, match="mapped from another process"):
        pool.allocate(4, stream=stream)
    with pytest.raises(CUDAError, match="process that created it"):
        pool.trim()
    return seen, swap(pickle.loads(plain_pickle), 3)


def test_handles_descriptors_and_the_registry(pool, stream, elsewhere):
    buffer = filled(pool, stream, 1)
    handle, descriptor = pool.allocation_handle, buffer.ipc_descriptor
    assert (handle is pool.allocation_handle, descriptor is buffer.ipc_descriptor) == (True, True)
    assert (handle.uuid, descriptor.size, os.get_inheritable(int(handle))) == (pool.uuid, 64, False)
    seen = elsewhere(import_by_hand, type(pool), handle, descriptor, pickle.dumps(buffer))
    assert (seen, read(buffer, stream)[0]) == (((1, 64, True, True), (2, 64, True, True)), 3)


def keep_and_pickle(*things):
    KEPT.extend(things)
    return bytes(ForkingPickler.dumps(things))


def swap_pickled(data, value):
    buffer, event = pickle.loads(data)
    event.sync()
    return swap(buffer, value)


def test_an_importer_can_export_again(pool, stream, workers, elsewhere):
    buffer, event = filled(pool, stream, 1), stream.record(options={"ipc_enabled": True})
    passed_on = elsewhere(keep_and_pickle, buffer[16:], event)
    assert workers[1].apply_async(swap_pickled, (passed_on, 4)).get(60) == (1, 48, True, True)
    assert read(buffer, stream) == [1] * 16 + [4] * 48


@pytest.mark.parametrize("is_registered", [False, True])
def test_a_buffer_and_an_event_can_come_home(pool, stream, elsewhere, is_registered):
    if is_registered:
        pool.register(pool.uuid)
    buffer, event = filled(pool, stream, 1), stream.record(options={"ipc_enabled": True})
    returned, same_event = pickle.loads(elsewhere(keep_and_pickle, buffer, event))
    assert swap(returned, 2) == (1, 64, not is_registered, not is_registered)
    assert (read(buffer, stream)[0], same_event) == (2, event)


def test_a_descriptor_that_comes_home_late_is_refused(pool, stream):
    descriptor = filled(pool, stream, 1).ipc_descriptor
    with pytest.raises(RuntimeError, match="has been freed"):
        Buffer.from_ipc_descriptor(pool, descriptor, stream=stream)


def import_from_threads(pool, descriptor):
    def work(_):
        stream, seen = Device().create_stream(), set()
        for index in range(500):
            with Buffer.from_ipc_descriptor(pool, descriptor, stream=stream) as buffer:
                if index % 10 == 0:
                    seen.update(buffer.copy_to(bytearray(64), stream=stream))
                    buffer.fill(9, stream=stream)
        stream.sync()
        return seen

    with testing.allow("memset"), ThreadPoolExecutor(4) as threads:
        return set().union(*threads.map(work, range(4)))


def test_an_ipc_pointer_is_imported_once_for_each_process(pool, stream, elsewhere):
    buffer = filled(pool, stream, 9)
    assert elsewhere(import_from_threads, pool, buffer.ipc_descriptor) == {9}


def test_an_import_stays_mapped_until_its_work_has_run(pool, stream):
    buffer, mapped = filled(pool, stream, 1), map_again(pool, int(pool.allocation_handle))
    with held_back(stream):
        with Buffer.from_ipc_descriptor(mapped, buffer.ipc_descriptor, stream=stream) as first:
            first.fill(2, stream=stream)
        second = Buffer.from_ipc_descriptor(mapped, buffer.ipc_descriptor, stream=stream)
    stream.sync()
    assert read(second, stream) == read(buffer, stream) == [2] * 64


def wait_then_read(buffer, event):
    assert (event.is_ipc_enabled, event.is_blocking_sync, event.is_timing_enabled) == (True, True, False)
    stream = Device().create_stream()
    stream.wait(event)
    KEPT.extend(
        [
            stream,
            buffer,
            event,
            buffer.copy_to(PinnedMemoryResource().allocate(64, stream=stream), stream=stream),
        ]
    )
    return event.is_done


def finish_reading():
    return read(KEPT[-1], KEPT[0])[0]


def test_an_event_orders_work_across_processes(device, stream, elsewhere):
    buffer = filled(DeviceMemoryResource(device, SHARED), stream, 1)
    event = device.create_event({"ipc_enabled": True, "blocking_sync": True})
    assert event.ipc_descriptor == pickle.loads(pickle.dumps(event.ipc_descriptor))
    elsewhere(swap, buffer, 1)
    with held_back(stream):
        buffer.fill(2, stream=stream)
        stream.record(event)
        was_done = elsewhere(wait_then_read, buffer, event)
    assert (was_done, elsewhere(finish_reading)) == (False, 2)


@pytest.mark.parametrize("optimise", ["", "1"])
def test_a_refused_registration_changes_nothing(device, optimise):
    script = f"""
        import uuid
        from cupria.core import *

        def outcome(call, *arguments):
            try:
                return call(*arguments) is pool
            except Exception as error:
                return type(error).__name__

        for make in [lambda options: DeviceMemoryResource(0, options), PinnedMemoryResource]:
            pool, plain = make({SHARED}), make({{"max_size": 1 << 20}})
            own, other = pool.uuid, uuid.uuid4()
            print(outcome(pool.register, other), outcome(plain.register, other), outcome(pool.register, "x"))
            print(pool.uuid == own, plain.uuid, *(outcome(pool.from_registry, key) for key in (own, other)))
            print(outcome(pool.register, own), outcome(pool.from_registry, own))
            pool.close()
            print(outcome(pool.from_registry, own))
    """
    expected = [
        "ValueError RuntimeError ValueError",
        "True None RuntimeError RuntimeError",
        "True True",
        "RuntimeError",
    ]
    assert output_of(script, PYTHONOPTIMIZE=optimise).splitlines() == expected * 2


def test_damaged_descriptors_are_refused(pool, stream):
    buffer, mapped = filled(pool, stream, 1), map_again(pool, int(pool.allocation_handle))
    rebuild, (data, size) = buffer.ipc_descriptor.__reduce__()
    flipped = [data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [b"", data[:8], data[:-1], data + b"\0", *flipped]:
        with pytest.raises(ValueError, match="IPC descriptor"):
            Buffer.from_ipc_descriptor(mapped, rebuild(damaged, size), stream=stream)
    with pytest.raises(ValueError, match="claims 65 bytes"):
        Buffer.from_ipc_descriptor(mapped, rebuild(data, size + 1), stream=stream)
    with pytest.raises(ValueError, match=f"from pool {pool.uuid}"):
        Buffer.from_ipc_descriptor(DeviceMemoryResource(0, SHARED), buffer.ipc_descriptor, stream=stream)
    assert read(Buffer.from_ipc_descriptor(mapped, rebuild(data, 3), stream=stream), stream) == [1] * 3

    rebuild, (data,) = stream.record(options={"ipc_enabled": True}).ipc_descriptor.__reduce__()
    with pytest.raises(ValueError, match="damaged"):
        Event.from_ipc_descriptor(rebuild(data[:20]))


def test_what_cannot_be_shared_says_why(device, pool, stream):
    plain, buffer, handle = device.allocate(4, stream=stream), filled(pool, stream, 1), pool.allocation_handle
    descriptor = buffer.ipc_descriptor
    handle.close()
    assert (handle.is_closed, pool.allocation_handle.is_closed) == (True, False)
    with open(os.devnull) as not_a_pool:
        for work, error, text in [
            (lambda: plain.ipc_descriptor, RuntimeError, "not IPC-enabled"),
            (lambda: pickle.dumps(plain), RuntimeError, "not IPC-enabled"),
            (lambda: device.memory_resource.allocation_handle, RuntimeError, "not IPC-enabled"),
            (
                lambda: Buffer.from_ipc_descriptor(device.memory_resource, descriptor, stream=stream),
                RuntimeError,
                "not IPC-enabled",
            ),
            (lambda: stream.record().ipc_descriptor, RuntimeError, "not IPC-enabled"),
            (lambda: pickle.dumps(stream.record()), TypeError, "not IPC-enabled"),
            (lambda: pickle.dumps(pool.allocation_handle), TypeError, "multiprocessing"),
            (lambda: map_again(pool, handle), RuntimeError, "closed"),
            (lambda: map_again(pool, -1), OSError, "Bad file descriptor"),
            (lambda: map_again(pool, not_a_pool.fileno()), CUDAError, "not that of a pool"),
            (lambda: pool.from_registry(uuid.uuid4()), RuntimeError, "was not found"),
            (lambda: Buffer._unpickle(2, pool, descriptor), ValueError, "newer cupria"),
            (
                lambda: (pool.close(), Buffer.from_ipc_descriptor(pool, descriptor, stream=stream)),
                RuntimeError,
                "closed",
            ),
            (lambda: (buffer.close(), buffer.ipc_descriptor), RuntimeError, "closed"),
        ]:
            with pytest.raises(error, match=text):
                work()


def resources():
    Device().sync()
    return open_files(), testing.live_handles() if testing.backend() == "cpu" else None


def test_no_file_descriptor_or_handle_leaks(device, stream, elsewhere):
    def share():
        buffer = filled(DeviceMemoryResource(device, SHARED), stream, 1)
        event = stream.record(options={"ipc_enabled": True})
        assert elsewhere(swap_pickled, bytes(ForkingPickler.dumps((buffer, event))), 2)[0] == 1
        return elsewhere(resources)

    share()
    there, here = share(), resources()
    for _ in range(5):
        latest = share()
    assert (latest, resources()) == (there, here)


def export_and_hang(connection):
    stream = Device().create_stream()
    buffer, late = (filled(DeviceMemoryResource(0, SHARED), stream, 7) for _ in range(2))
    events = [stream.record(options={"ipc_enabled": True}) for _ in range(2)]
    second = filled(buffer.memory_resource, stream, 8)
    connection.send((buffer, events[0], second.ipc_descriptor, events[1].ipc_descriptor))
    connection.send(late)
    connection.send(None)
    signal.pause()


def test_an_exporter_that_dies_leaves_its_importers_whole(device, stream):
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=export_and_hang, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    buffer, event, late_buffer, late_event = ours.recv()
    late_pickle, _ = ours.recv_bytes(), ours.recv()
    process.kill()
    process.join()

    with pytest.raises(RuntimeError, match="the process that sent it has ended"):
        pickle.loads(late_pickle)
    # Whether these two still work is up to the driver.
    with contextlib.suppress(CUDAError):
        assert (
            read(Buffer.from_ipc_descriptor(buffer.memory_resource, late_buffer, stream=stream), stream)[0]
            == 8
        )
    with contextlib.suppress(CUDAError):
        Event.from_ipc_descriptor(late_event).sync()
    event.sync()
    assert swap(buffer, 1)[0] == 7


def use_and_die(buffer):
    swap(buffer, 2)
    os.kill(os.getpid(), signal.SIGKILL)


def test_an_importer_that_dies_leaves_the_exporter_whole(pool, stream):
    buffer = filled(pool, stream, 1)
    process = SPAWN.Process(target=use_and_die, args=(buffer,))
    process.start()
    process.join(60)
    assert (process.exitcode, read(buffer, stream)[0]) == (-signal.SIGKILL, 2)
    buffer.close()
    assert pool.attributes.used_mem_current == 0


def as_a_device_pool(handle, descriptor):
    stream = Device().create_stream()
    pool = DeviceMemoryResource.from_allocation_handle(0, handle)
    buffer = Buffer.from_ipc_descriptor(pool, descriptor, stream=stream)
    KEPT.append(buffer)
    return read(buffer, stream)[0]


def test_a_pinned_pool_can_be_imported_as_a_device_pool(stream, elsewhere):
    pool = PinnedMemoryResource(SHARED)
    KEPT.append(buffer := filled(pool, stream, 5))
    assert elsewhere(as_a_device_pool, pool.allocation_handle, buffer.ipc_descriptor) == 5
    elsewhere(forget)
    forget()


def place_of(event):
    return event.device, event.context


def test_an_imported_event_has_no_device_and_no_context(stream, elsewhere):
    event = stream.record(options={"ipc_enabled": True})
    assert elsewhere(place_of, event) == (None, None)
