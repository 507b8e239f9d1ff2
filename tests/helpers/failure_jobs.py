"""Jobs for failure_sweep.py that, between them, use every kind of resource. Each returns 7."""

import asyncio
import contextlib
import pickle

import numpy as np

from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    PER_THREAD_DEFAULT_STREAM,
    Buffer,
    Device,
    DeviceMemoryResource,
    GraphMemoryResource,
    Host,
    LaunchConfig,
    LegacyManagedMemoryResource,
    LegacyPinnedMemoryResource,
    Linker,
    ManagedMemoryResource,
    MemoryResource,
    ObjectCode,
    PinnedMemoryResource,
    PreparedLaunch,
    VirtualMemoryResource,
    host_launch,
    launch,
)
from cupria.core.graph import GraphBuilder, GraphDefinition
from cupria.core.texture import ResourceDescriptor
from cupria.core.utils import StridedMemoryView, copy_batch, discard_batch, prefetch_batch
from helpers.graph_support import cell, k, run
from helpers.link_support import pair
from helpers.support import ONE, STORE, compiled

JOBS = {}
SHARED = {"ipc_enabled": True, "max_size": 32 << 20}

TEXEL = {"format": "int32", "num_channels": 1}
TEXTURES = """
extern "C" __global__ void fetch(int *out, cudaTextureObject_t t) { *out = tex1Dfetch<int>(t, 0); }
extern "C" __global__ void sample(int *out, cudaTextureObject_t t) { *out = tex2D<int>(t, 0.5f, 0.5f); }
extern "C" __global__ void paint(cudaSurfaceObject_t s, int value) { surf2Dwrite(value, s, 0, 0); }
"""


def job(function):
    JOBS[function.__name__] = function
    return function


def last_byte(buffer, stream):
    return buffer[-1:].copy_to(bytearray(1), stream=stream)[0]


def as_foreign(stream):
    return type("Foreign", (), {"__cuda_stream__": lambda _: stream.__cuda_stream__()})()


@job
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


@job
def shared_device_pool(stream, other):
    return share(
        DeviceMemoryResource(0, SHARED),
        lambda fd: DeviceMemoryResource.from_allocation_handle(0, fd),
        stream,
        other,
    )


@job
def shared_pinned_pool(stream, other):
    return share(PinnedMemoryResource(SHARED), PinnedMemoryResource.from_allocation_handle, stream, other)


@job
def managed(stream, other):
    buffer = ManagedMemoryResource({"preferred_location": 0}).allocate(4096, stream=stream)
    advised = LegacyManagedMemoryResource(0).allocate(4096, stream=stream)
    advised.read_mostly, advised.preferred_location, advised.accessed_by = True, Host(), {Device(0)}
    discard_batch(stream, [buffer])
    buffer.fill(7, stream=stream)
    other.wait(stream)
    prefetch_batch(other, [buffer], Host())
    return last_byte(buffer, other)


@job
def virtual(stream, other):
    resource = VirtualMemoryResource(0)
    small = resource.allocate(1, stream=stream)
    # The second finds the addresses after `small` taken, and maps it again elsewhere.
    grown = [resource.modify_allocation(small, small.size + 1) for _ in "12"]
    grown[1][-1:].fill(7, stream=stream)
    other.wait(stream)
    return last_byte(Buffer.from_ipc_descriptor(resource, grown[1].ipc_descriptor, stream=other), other)


@job
def views(stream, other):
    source = StridedMemoryView.from_any_interface(np.full(8, 7, np.uint8))
    buffer = Device(0).allocate(8, stream=stream)
    view = StridedMemoryView.from_buffer(buffer, (8,), dtype="uint8")
    view.copy_from(source, other, blocking=False)
    StridedMemoryView.from_dlpack(view, stream)
    return last_byte(buffer, other)


@job
def launches(stream, other):
    kernel = ObjectCode.from_ptx(compiled(STORE, "ptx").code).get_kernel("k")
    buffer, host = Device(0).allocate(4, stream=stream), LegacyPinnedMemoryResource().allocate(4)
    array = np.zeros(1, np.int32)
    buffer.fill(0, stream=stream)
    other.wait(stream)
    launch(other, ONE, kernel, buffer, 3)
    launch(other, ONE, kernel, array, 4)
    stream.wait(other.record())
    buffer.copy_to(host, stream=stream)
    stream.sync()
    return np.from_dlpack(host)[0] + array[0]


@job
def streams_and_events(stream, other):
    device = Device(0)
    urgent, timed = device.create_stream(options={"priority": -1}), {"timing_enabled": True}
    start = urgent.record(options=timed)
    # The second round reuses what the first dropped, if reuse is on.
    for _ in "12":
        device.create_event().close()
        buffer = device.allocate(8, stream=urgent)
        buffer.fill(7, stream=urgent)
        stream.wait(urgent.record())
        value = last_byte(buffer, urgent)
        buffer.close()
    end = urgent.record(options=timed)
    end.sync()
    assert end.is_done and end - start >= 0 and urgent.priority == -1
    return value


@job
def default_and_foreign_streams(stream, other):
    foreign = as_foreign(other)
    with Device(0) as device:
        buffer = device.allocate(8, stream=LEGACY_DEFAULT_STREAM)
        PER_THREAD_DEFAULT_STREAM.wait(LEGACY_DEFAULT_STREAM)
        buffer.fill(1, stream=PER_THREAD_DEFAULT_STREAM)
        device.sync()
    buffer.fill(7, stream=foreign)
    buffer.set_deallocation_stream(stream)
    return last_byte(buffer, foreign)


class Delegating(MemoryResource):
    """A resource of the user's own, which passes on another's memory."""

    is_device_accessible = is_host_accessible = True

    def __init__(self):
        self.lent = {}

    def allocate(self, size, *, stream):
        inner = LegacyPinnedMemoryResource().allocate(size)
        self.lent[inner.handle] = inner
        return Buffer.from_handle(inner.handle, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        del self.lent[ptr]


@job
def borrowed_memory(stream, other):
    buffer, owner = Delegating().allocate(4, stream=stream), cell()
    borrowed = Buffer.from_handle(owner.ctypes.data, 4, owner=owner)
    buffer.fill(7, stream=other)
    borrowed.copy_from(buffer, stream=other)
    assert borrowed.is_device_accessible
    return last_byte(borrowed, other)


@job
def dlpack(stream, other):
    buffer = Device(0).allocate(4, stream=stream)
    buffer.__dlpack__(stream=int(other.handle))
    view = StridedMemoryView.from_dlpack(buffer, other)
    buffer.close()
    source = 'extern "C" __global__ void k(char *out, int value) { *out = value; }'
    launch(other, ONE, compiled(source).get_kernel("k"), view, 7)
    out = np.zeros(4, view.dtype)
    view.copy_to(StridedMemoryView.from_any_interface(out), other, blocking=True)
    return out[0]


@job
def object_code(stream, other):
    source = """__device__ int total; extern "C" __global__ void k(int value) { total = value; }"""
    code = ObjectCode.from_ptx(compiled(source, "ptx").code)
    kernel = code.get_kernel("k")
    assert kernel.attributes[0].max_threads_per_block > 0 and kernel.num_arguments == 1
    with Device(0):
        variable = code.get_variable("total")
        assert kernel.occupancy.max_active_blocks_per_multiprocessor(32, 0) > 0
    del code
    launch(stream, LaunchConfig(grid=1, block=1, shmem_size=60_000), kernel, 7)
    return last_byte(variable[:1], stream)


@job
def the_drivers_linker(stream, other):
    out = cell().view(np.float32)
    launch(stream, ONE, Linker(*pair()).link("cubin").get_kernel("k"), out, 3.5)
    stream.sync()
    return out[0]


@job
def prepared_launches(stream, other):
    buffer, array = Device(0).allocate(4, stream=other), np.full(1, 5, np.int32)
    stream.wait(other)
    prepared = [PreparedLaunch(stream, ONE, k("count"), array) for _ in "12"]
    prepared.append(PreparedLaunch(stream, ONE, k("move"), buffer, array))
    for each in prepared:
        each.launch()
    prepared[0].close()
    return last_byte(buffer[:1], stream)


@job
def host_functions(stream, other):
    async def wait():
        await stream

    doomed, seen = [Device(0).allocate(4, stream=other), other.record()], []
    host_launch(stream, doomed.clear)
    host_launch(stream, lambda: seen.append(7))
    asyncio.run(wait())
    return seen[0]


@job
def capture(stream, other):
    out, buffer = cell(), Device(0).allocate(4, stream=stream)
    with other.create_graph_builder() as child:
        launch(child, ONE, k("count"), out)
    with Device(0).create_graph_builder() as builder:
        buffer.fill(b"\5\0\0\0", stream=builder)
        _, fork = builder.split(2)
        launch(fork, ONE, k("count"), buffer)
        builder.callback(lambda: None)
        GraphBuilder.join(builder, fork)
        launch(builder, ONE, k("move"), out, buffer)
        builder.embed(child)
        buffer.close()
    graph = builder.complete()
    graph.upload(stream)
    graph.update(builder)
    return run(graph, stream, out)


@job
def captured_conditional(stream, other):
    out = cell()
    with other.create_graph_builder() as builder, builder.if_then(builder.create_condition(1)) as branch:
        launch(branch, ONE, k("append"), out, 7)
    return run(builder.complete(), stream, out)


@job
def captured_memory(stream, other):
    out = cell()
    with (
        other.create_graph_builder() as builder,
        GraphMemoryResource(0).allocate(4, stream=builder) as scratch,
    ):
        scratch.fill(b"\7\0\0\0", stream=builder)
        launch(builder, ONE, k("move"), out, scratch)
    return run(builder.complete(), stream, out)


@job
def nodes_and_updates(stream, other):
    out, event = cell(), Device(0).create_event()
    first, second = (Device(0).allocate(4, stream=stream) for _ in "12")
    definition, child = GraphDefinition(), GraphDefinition()
    child.launch(ONE, k("count"), second)
    with Device(0):
        fill = definition.memset(first, 0, 4)
        append = fill.launch(ONE, k("append"), first, 1)
        copied = append.memcpy(second, first, 4).embed(child).record(event).wait(event)
        spare = copied.callback(lambda: None)
        copied.launch(ONE, k("move"), out, second)
        spare.destroy()
        graph = definition.instantiate()
        append.update(args=(first, 2))
        graph.update(definition)
        graph.launch(stream)
        graph[append].update(config=ONE, kernel=k("append"), args=(first, 6))
        graph[fill].disable()
        graph[fill].enable()
    return run(graph, stream, out)


@job
def nodes_that_the_driver_holds(stream, other):
    out, definition = cell(), GraphDefinition()
    with Device(0):
        first = definition.launch(ONE, k("count"), cell())
        assert int(definition.handle)
        first.update(args=(cell(),))
        scratch = first.allocate(4)
        choice = scratch.if_then(definition.create_condition(1))
        choice.then.launch(ONE, k("append"), out, 7)
        choice.deallocate(scratch.dptr)
        graph = definition.instantiate()
    return run(graph, stream, out)


def sampled(stream, name, resource, **options):
    out, texture = cell(), Device(0).create_texture_object(resource=resource, options=options)
    launch(stream, ONE, compiled(TEXTURES).get_kernel(name), out, texture)
    texture.close()
    stream.sync()
    return out[0]


@job
def arrays(stream, other):
    array, buffer = Device(0).create_opaque_array({"shape": (1, 1, 1), **TEXEL}), cell()
    array.copy_from(b"\7\0\0\0", stream=stream)
    on_device = array.copy_to(Device(0).allocate(4, stream=stream), stream=stream)
    other.wait(stream)
    array.copy_from(on_device, stream=as_foreign(other))
    on_device.close()
    array.copy_to(buffer, stream=other)
    return buffer[0]


@job
def surfaces_and_textures(stream, other):
    array = Device(0).create_opaque_array({"shape": (1, 1), "is_surface_load_store": True, **TEXEL})
    resource = ResourceDescriptor.from_opaque_array(array)
    with Device(0).create_surface_object(resource=resource) as surface:
        launch(stream, ONE, compiled(TEXTURES).get_kernel("paint"), surface, 7)
    other.wait(stream)
    return sampled(other, "sample", resource)


@job
def mipmaps(stream, other):
    mipmap = Device(0).create_mipmapped_array({"shape": (2, 2), "num_levels": 2, **TEXEL})
    mipmap.get_level(1).copy_from(b"\7\0\0\0", stream=stream)
    levels = {"min_mipmap_level_clamp": 1, "max_mipmap_level_clamp": 1}
    resource = ResourceDescriptor.from_mipmapped_array(mipmap)
    return sampled(other, "sample", resource, normalized_coords=True, **levels)


@job
def textures_of_buffers(stream, other):
    buffer = Device(0).allocate(512, stream=stream)
    buffer.fill(b"\7\0\0\0", stream=stream)
    other.wait(stream)
    rows = ResourceDescriptor.from_pitch2d(buffer, width=2, height=2, pitch_bytes=32, **TEXEL)
    linear = ResourceDescriptor.from_linear(buffer, **TEXEL)
    return sampled(other, "sample", rows) & sampled(other, "fetch", linear)


@job
def captured_textures(stream, other):
    array, out = Device(0).create_opaque_array({"shape": (1, 1), **TEXEL}), cell()
    with other.create_graph_builder() as builder, array:
        array.copy_from(cell(7), stream=builder)
        with Device(0).create_texture_object(resource=ResourceDescriptor.from_opaque_array(array)) as texture:
            launch(builder, ONE, compiled(TEXTURES).get_kernel("sample"), out, texture)
    return run(builder.complete(), stream, out)


@job
def green_contexts(stream, other):
    device = Device(0)
    groups, _ = device.resources.sm.split({"count": [4, 4]})
    first, second = (device.create_context({"resources": [group]}) for group in groups)
    urgent, buffer = first.create_stream(), device.allocate(4, stream=stream)
    assert urgent.resources.sm.sm_count == second.resources.sm.sm_count == 4
    first.close()
    urgent.wait(stream)
    launch(urgent, ONE, compiled(STORE).get_kernel("k"), buffer, 6)
    with device:
        device.set_current(second)
        within = device.create_stream()
        within.wait(urgent.record())
        launch(within, ONE, k("count"), buffer)
    other.wait(within)
    return last_byte(buffer[:1], other)
