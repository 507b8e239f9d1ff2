"""Virtual memory that is shared between processes."""

import gc
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from multiprocessing import resource_sharer

import pytest
from helpers.support import run_script
from helpers.virtual_memory import UNIT, chunks

from cupria.core import Buffer, CUDAError, Device, VirtualMemoryBuffer, VirtualMemoryResource
from cupria.core._ipc import VirtualMemoryFabricBufferDescriptor as FabricDescriptor
from cupria.core._ipc import VirtualMemoryFdBufferDescriptor as FdDescriptor

spawn = multiprocessing.get_context("spawn")


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def resource(device):
    return VirtualMemoryResource(device)


@pytest.fixture
def buffer(resource, stream):
    """Two chunks, full of ones."""
    buffer = resource.modify_allocation(resource.allocate(1), 2 * UNIT)
    buffer.fill(1, stream=stream)
    stream.sync()
    # A driver may open files of its own at the first import.
    Buffer.from_ipc_descriptor(resource, buffer.ipc_descriptor, stream=stream).close()
    return buffer


def add_one(buffer):
    stream = Device(0).create_stream()
    assert type(buffer) is VirtualMemoryBuffer and buffer.is_mapped
    buffer.fill(chunks(buffer, stream)[-1] + 1, stream=stream)
    stream.sync()


def serve(argument, connection):
    add_one(argument)
    add_one(connection.recv())
    resource, descriptor = connection.recv()
    add_one(Buffer.from_ipc_descriptor(resource, descriptor, stream=Device(0).create_stream()))
    connection.send(resource.allocate(1))
    connection.recv()


def test_buffers_travel_through_multiprocessing(resource, buffer, stream):
    here, there = spawn.Pipe()
    child = spawn.Process(target=serve, args=(buffer, there), daemon=True)
    child.start()
    there.close()
    here.send(buffer)
    here.send((resource, buffer.ipc_descriptor))
    theirs = here.recv()
    assert chunks(buffer, stream) == [4, 4]
    child.kill()
    child.join()
    theirs.fill(9, stream=stream)
    assert chunks(theirs, stream) == [9]


def test_sending_leaves_no_file_open(buffer):
    def files_after(count):
        for _ in range(count):
            here.send(buffer)
            there.recv().close()
        # The sender closes its copies on another thread; stopping that waits for it.
        resource_sharer.stop()
        return open_files()

    here, there = spawn.Pipe()
    assert files_after(1) == files_after(5)


def test_a_slice_from_the_start_is_exported(resource, buffer, stream):
    imported = Buffer.from_ipc_descriptor(resource, buffer[:100].ipc_descriptor, stream=stream)
    assert imported.size == 100 and imported[8:].is_mapped
    with pytest.raises(TypeError, match="slice"):
        pickle.dumps(buffer[8:])


def test_file_descriptors_travel_through_a_socket(buffer, stream):
    script = f"""if True:
        import socket
        from cupria.core import *
        from cupria.core._ipc import VirtualMemoryFdBufferDescriptor
        _, fds, _, _ = socket.recv_fds(socket.socket(fileno=0), 1, 2)
        descriptor = VirtualMemoryFdBufferDescriptor.from_fds(fds, [{UNIT}, {UNIT}], size={UNIT})
        stream = Device().create_stream()
        with Buffer.from_ipc_descriptor(VirtualMemoryResource(0), descriptor, stream=stream) as buffer:
            buffer.fill(2, stream=stream)
    """
    (here, there), descriptor = socket.socketpair(), buffer.ipc_descriptor
    with here, there:
        socket.send_fds(here, [b"."], descriptor.fds)
        subprocess.run([sys.executable, "-c", script], stdin=there, check=True, timeout=60)
    assert chunks(buffer, stream) == [2, 1]


def test_a_descriptor_owns_its_files_and_keeps_the_memory(resource, buffer, stream):
    before, descriptor = open_files(), buffer.ipc_descriptor
    assert (descriptor.size, descriptor.sizes, descriptor.handle_type) == (2 * UNIT, (UNIT, UNIT), "posix_fd")
    assert descriptor.fds == tuple(map(int, descriptor.handles)) and not os.get_inheritable(descriptor.fds[0])
    copied = FdDescriptor.from_fds(descriptor.fds, descriptor.sizes, size=UNIT + 1)
    shared = FdDescriptor.from_fds(copied.handles, copied.sizes)
    assert shared.fds == copied.fds != descriptor.fds and open_files() == before + 4
    buffer.close()
    imported = Buffer.from_ipc_descriptor(resource, copied, stream=stream)
    del descriptor, copied, shared
    assert open_files() <= before and imported.size == UNIT + 1
    for size, count in [(UNIT + 2, 2), (3 * UNIT, 3)]:
        grown = resource.modify_allocation(imported, size)
        assert (grown.size, chunks(grown, stream)[:2], grown.is_mapped) == (count * UNIT, [1, 1], True)
        with pytest.raises(RuntimeError, match="cannot be exported again"):
            grown.ipc_descriptor  # noqa: B018


def test_an_import_takes_the_importers_access(device, buffer, stream):
    reader = VirtualMemoryResource(device, {"self_access": "r"})
    imported = Buffer.from_ipc_descriptor(reader, buffer.ipc_descriptor, stream=stream)
    with pytest.raises(CUDAError):
        imported.fill(0, stream=stream)
    assert chunks(imported, stream) == [1, 1]


def test_an_empty_buffer_travels_too(resource):
    assert pickle.loads(pickle.dumps(resource.allocate(0))).size == 0


def test_a_damaged_descriptor_is_refused_and_leaks_nothing(device, resource, buffer, stream):
    descriptor, private = buffer.ipc_descriptor, VirtualMemoryResource(device, {"handle_type": None})
    fds, before = descriptor.fds, open_files()
    for error, arguments, size in [
        (ValueError, (fds, [UNIT]), None),
        (ValueError, (fds, [UNIT, 0]), None),
        (ValueError, (fds, [UNIT, -UNIT]), None),
        (ValueError, (fds, [UNIT, UNIT]), 2 * UNIT + 1),
        (OSError, ([fds[0], 10**6], [UNIT, UNIT]), None),
        (OSError, ([-1], [UNIT]), None),
    ]:
        with pytest.raises(error):
            FdDescriptor.from_fds(*arguments, size=size)
    closed = FdDescriptor.from_fds(fds, [UNIT, UNIT])
    closed.handles[1].close()
    with open(os.devnull) as null:
        for error, message, importer, damaged in [
            (ValueError, "granularity", resource, FdDescriptor.from_fds(fds, [UNIT, 100])),
            (CUDAError, "the exporter's", resource, FdDescriptor.from_fds(fds, [UNIT, 2 * UNIT])),
            (
                CUDAError,
                "no exported",
                resource,
                FdDescriptor.from_fds([fds[0], null.fileno()], [UNIT, UNIT]),
            ),
            (ValueError, "handle_type", resource, FabricDescriptor.from_handles([bytes(64)], [UNIT])),
            (RuntimeError, "closed", resource, closed),
            (RuntimeError, "not IPC-enabled", private, descriptor),
            (TypeError, "VirtualMemoryResource", device.memory_resource, descriptor),
        ]:
            with pytest.raises(error, match=message):
                Buffer.from_ipc_descriptor(importer, damaged, stream=stream)
    with pytest.raises(RuntimeError, match="not IPC-enabled"):
        pickle.dumps(private.allocate(1))
    with pytest.raises(TypeError):
        pickle.dumps(buffer)
    del closed, damaged
    assert (open_files(), chunks(buffer, stream)) == (before, [1, 1])


def test_a_fabric_descriptor_is_plain_data():
    handles = (bytes(64), bytes(range(64)))
    descriptor = FabricDescriptor.from_handles(iter(handles), [UNIT, UNIT], size=5, owner_uuid="u")
    copy = pickle.loads(pickle.dumps(descriptor))
    assert (copy.handles, copy.sizes, copy.size) == (handles, (UNIT, UNIT), 5)
    assert (copy.owner_uuid, copy.handle_type) == ("u", "fabric")
    assert len({descriptor, copy, FabricDescriptor.from_handles(handles, [UNIT, UNIT])}) == 2
    for arguments in [([bytes(63)], [UNIT]), (["x" * 64], [UNIT]), (handles, [UNIT]), (handles, [UNIT, 1.5])]:
        with pytest.raises(ValueError):
            FabricDescriptor.from_handles(*arguments)


def test_a_later_format_is_refused(resource, buffer):
    for thing in [resource, buffer, buffer.ipc_descriptor, FabricDescriptor.from_handles([], [])]:
        unpickle, (version, *state) = thing.__reduce__()
        with pytest.raises(ValueError, match="newer cupria"):
            unpickle(version + 1, *state)


@pytest.mark.cpu_device
def test_devices_are_named_by_uuid_and_checked_on_import():
    script = """
        import pickle
        from cupria.core import *
        resource = VirtualMemoryResource(1, {"peers": [Device(0)], "peer_access": "r"})
        copy = pickle.loads(pickle.dumps(resource))
        print(copy.device_id, copy.config.peers, copy.config.peer_access)
        print(Device(0).uuid in str(pickle.dumps(copy)))
        descriptor = resource.allocate(1).ipc_descriptor
        Buffer.from_ipc_descriptor(VirtualMemoryResource(0), descriptor, stream=Device(0).create_stream())
    """
    result = run_script(script, CUPRIA_CPU_DEVICES="2")
    assert result.stdout == "1 (0,) r\nTrue\n"
    assert "ValueError: the shared memory is on device 1, but the resource is for device 0" in result.stderr
