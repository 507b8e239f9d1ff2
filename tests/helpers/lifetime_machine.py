"""Creates, uses, closes and drops objects in a seeded order, and checks each result against a model."""

import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from cupria.core import (
    Buffer,
    Device,
    DeviceMemoryResource,
    LegacyManagedMemoryResource,
    LegacyPinnedMemoryResource,
    ObjectCode,
    PinnedMemoryResource,
    PreparedLaunch,
    Program,
    VirtualMemoryResource,
    host_launch,
    launch,
)
from cupria.core.graph import GraphDefinition
from cupria.core.texture import ResourceDescriptor
from cupria.core.utils import StridedMemoryView
from helpers.support import ONE, UNDER_SANITIZER, compiled, pinned

MOST_OF_A_KIND = 6
# The result depends on the order of the steps, so a missed wait shows.
MIX = 'extern "C" __global__ void k(unsigned *word, unsigned step) { *word = *word * 31 + step; }'
IMAGES = """
struct alignas(64) Map { unsigned long long words[16]; };
extern "C" __global__ void take(const __grid_constant__ Map map) {}
extern "C" __global__ void sample(unsigned *word, cudaTextureObject_t t) { *word = tex2D<unsigned>(t, 0, 0); }
extern "C" __global__ void mix(cudaSurfaceObject_t s, unsigned step) {
    surf2Dwrite(surf2Dread<unsigned>(s, 0, 0) * 31 + step, s, 0, 0);
}
"""
TEXEL = {"format": "uint32", "num_channels": 1, "is_surface_load_store": True}
KINDS = ("stream", "event", "pool", "program", "kernel", "buffer", "view", "prepared", "graph")
KINDS += ("green_stream", "array", "texture", "surface")


class Word:
    """The model of an allocation: what its first four bytes hold, once all work so far has run."""

    def __init__(self, value):
        self.value = value

    def mix(self, step):
        self.value = (self.value * 31 + step) % 2**32


class Cycle:
    """An owner or callback that only the garbage collector can free."""

    def __init__(self, *held):
        self.held, self.itself = list(held), self

    def __call__(self):
        self.held.clear()


class Machine:
    """One thread's objects. Each `step_` method makes one move."""

    def __init__(self, seed, mail, cycles):
        """`mail` is a queue that the threads share, and `cycles` gets a weak reference to each cycle."""
        mail.put(None)
        self.random, self.mail, self.cycles, self.device = random.Random(seed), mail, cycles, Device(0)
        self.has_tensor_maps = self.device.compute_capability >= (9, 0)
        self.kinds = KINDS + ("tensor_map",) * self.has_tensor_maps
        self.objects = {kind: [] for kind in self.kinds}
        self.latest = self.device.create_stream().record()
        self.calls = SimpleNamespace(expected=0, made=[])

    def run(self, count):
        self.device.set_current()
        steps = [getattr(type(self), name) for name in dir(self) if name.startswith("step_")]
        for _ in range(count):
            self.random.choice(steps)(self)
        for entry in list(self.objects["buffer"]):
            self.check(entry)
        self.latest.sync()
        assert len(self.calls.made) == self.calls.expected
        return self

    def add(self, kind, thing, **model):
        entries = self.objects[kind]
        if len(entries) == MOST_OF_A_KIND:
            entries.pop(self.random.randrange(MOST_OF_A_KIND))
        entries.append(SimpleNamespace(it=thing, **model))

    def pick(self, kind):
        if not self.objects[kind]:
            getattr(self, f"step_new_{kind}")()
        return self.random.choice(self.objects[kind])

    def cycle(self, *held):
        self.cycles.append(weakref.ref(cycle := Cycle(*held)))
        return cycle

    def enqueue(self, work, stream=None):
        """Orders work after all of this thread's earlier work, on whatever stream. It does not wait."""
        stream = stream or self.pick("stream").it
        stream.wait(self.latest)
        outcome = work(stream)
        self.latest = stream.record()
        return outcome

    def check(self, entry):
        found = self.enqueue(lambda stream: entry.it[:4].copy_to(np.zeros(1, np.uint32), stream=stream))
        assert found[0] == entry.word.value

    def callback(self):
        made = self.calls.made
        return lambda: made.append(None)

    def step_new_stream(self):
        self.add("stream", self.device.create_stream(options={"priority": self.random.choice([0, -1])}))

    def step_new_event(self):
        options = self.random.choice([None, {"timing_enabled": True}, {"blocking_sync": True}])
        self.add("event", self.pick("stream").it.record(options=options))

    def step_new_pool(self):
        capped = {"max_size": 64 << 20}
        is_pinned = self.random.random() < 0.3
        self.add("pool", PinnedMemoryResource(capped) if is_pinned else DeviceMemoryResource(0, capped))

    def step_new_green_stream(self):
        """Only the stream holds its context."""
        whole = self.device.resources.sm
        groups, _ = whole.split({"count": [whole.min_partition_size] * 2})
        context = self.device.create_context({"resources": [self.random.choice(groups)]})
        self.add("green_stream", context.create_stream())

    def step_new_program(self):
        self.add("program", Program(MIX, "c++"))

    def step_new_kernel(self):
        code = ObjectCode.from_ptx(compiled(MIX, "ptx").code)
        if UNDER_SANITIZER:
            # There an unload invalidates every capture, and code whose handle was read stays loaded.
            assert int(code.handle)
        self.add("kernel", code.get_kernel("k"))

    def step_new_buffer(self):
        resource = self.random.choice(
            [self.device] * 4
            + [self.pick("pool").it] * 4
            + [LegacyPinnedMemoryResource(), LegacyManagedMemoryResource(0), VirtualMemoryResource(0)]
        )
        size = self.random.choice([4, 4, 256, 4096])
        self.start(self.enqueue(lambda stream: resource.allocate(size, stream=stream)))

    def step_borrow_from_an_owner_in_a_cycle(self):
        memory = pinned(1, np.uint32)
        owner = self.cycle(memory)
        owner.held.append(Buffer.from_handle(memory.ctypes.data, 4, owner=owner))
        self.start(owner.held[-1])

    def start(self, buffer):
        word = Word(self.random.getrandbits(32))
        self.enqueue(lambda stream: buffer[:4].fill(word.value.to_bytes(4, "little"), stream=stream))
        self.add("buffer", buffer, word=word)

    def step_slice(self):
        whole = self.pick("buffer")
        self.add("buffer", whole.it[:4], word=whole.word)

    def step_new_view(self):
        buffer = self.pick("buffer")
        view = StridedMemoryView.from_buffer(buffer.it, (1,), dtype="uint32")
        if self.random.random() < 0.5:
            view = StridedMemoryView.from_dlpack(view, -1)
        self.add("view", view, word=buffer.word)

    def step_new_array(self):
        if self.random.random() < 0.5:
            array = self.device.create_opaque_array({"shape": (1, 1), **TEXEL})
        else:
            array = self.device.create_mipmapped_array({"shape": (2, 2), "num_levels": 2, **TEXEL}).get_level(
                1
            )
        source = self.pick("buffer")
        self.enqueue(lambda stream: array.copy_from(source.it, stream=stream))
        self.add("array", array, word=Word(source.word.value))

    def step_new_texture(self, kind="texture"):
        array, create = self.pick("array"), getattr(self.device, f"create_{kind}_object")
        self.add(kind, create(resource=ResourceDescriptor.from_opaque_array(array.it)), word=array.word)

    def step_new_surface(self):
        self.step_new_texture("surface")

    def step_new_tensor_map(self):
        if self.has_tensor_maps:
            buffer = self.enqueue(lambda stream: self.device.allocate(256, stream=stream))
            view = StridedMemoryView.from_buffer(buffer, (8, 8), dtype="uint32")
            self.add("tensor_map", view.as_tensor_map((4, 4)))

    def step_new_prepared(self):
        stream, buffer, step = self.device.create_stream(), self.pick("buffer"), self.random.getrandbits(16)
        prepared = PreparedLaunch(stream, ONE, self.pick("kernel").it, buffer.it, step)
        self.add("prepared", prepared, stream=stream, word=buffer.word, step=step)

    def step_new_graph(self):
        buffer, step, definition = self.pick("buffer"), self.random.getrandbits(16), GraphDefinition()
        node = definition.launch(ONE, self.pick("kernel").it, buffer.it, step)
        node.callback(self.callback())
        if self.random.random() < 0.3:
            assert int(definition.handle)
        self.add("graph", definition.instantiate(), node=node, word=buffer.word, step=step)

    def step_capture(self):
        buffer, kernel, step = self.pick("buffer"), self.pick("kernel").it, self.random.getrandbits(16)
        with self.device.create_graph_builder() as builder:
            launch(builder, ONE, kernel, buffer.it, step)
            self.step_drop()
            builder.callback(self.callback())
        self.add("graph", builder.complete(), node=None, word=buffer.word, step=step)

    def step_update_graph(self):
        graph, buffer = self.pick("graph"), self.pick("buffer")
        if graph.node is not None:
            graph.word, graph.step = buffer.word, self.random.getrandbits(16)
            graph.it[graph.node].update(
                config=ONE, kernel=self.pick("kernel").it, args=(buffer.it, graph.step)
            )

    def step_launch(self):
        target, step = self.pick(self.random.choice(["buffer", "view"])), self.random.getrandbits(16)
        self.enqueue(lambda stream: launch(stream, ONE, self.pick("kernel").it, target.it, step))
        target.word.mix(step)

    def step_launch_in_a_green_context(self):
        target, kernel, step = self.pick("buffer"), self.pick("kernel").it, self.random.getrandbits(16)
        self.enqueue(
            lambda stream: launch(stream, ONE, kernel, target.it, step), self.pick("green_stream").it
        )
        target.word.mix(step)

    def launch_with_image(self, name, *arguments):
        self.enqueue(lambda stream: launch(stream, ONE, compiled(IMAGES).get_kernel(name), *arguments))

    def step_sample(self):
        texture, target = self.pick("texture"), self.pick("buffer")
        self.launch_with_image("sample", target.it, texture.it)
        target.word.value = texture.word.value

    def step_write_a_surface(self):
        surface, step = self.pick("surface"), self.random.getrandbits(16)
        self.launch_with_image("mix", surface.it, step)
        surface.word.mix(step)

    def step_launch_with_a_tensor_map(self):
        if self.has_tensor_maps:
            self.launch_with_image("take", self.pick("tensor_map").it)

    def step_copy_from_an_array(self):
        source, target = self.pick("array"), self.pick("buffer")
        self.enqueue(lambda stream: source.it.copy_to(target.it, stream=stream))
        target.word.value = source.word.value

    def step_launch_prepared(self):
        prepared = self.pick("prepared")
        self.enqueue(lambda _: prepared.it.launch(), prepared.stream)
        prepared.word.mix(prepared.step)

    def step_launch_graph(self):
        graph = self.pick("graph")
        self.enqueue(graph.it.launch)
        graph.word.mix(graph.step)
        self.calls.expected += 1

    def step_copy(self):
        source, target = self.pick("buffer"), self.pick("buffer")
        if source.word is not target.word:
            self.enqueue(lambda stream: target.it[:4].copy_from(source.it[:4], stream=stream))
            target.word.value = source.word.value

    def step_check(self):
        self.check(self.pick("buffer"))

    def step_wait(self):
        event, stream = self.pick("event").it, self.pick("stream").it
        stream.wait(event)
        stream.record(event).sync()
        assert event.is_done

    def take(self):
        kind = self.random.choice(self.kinds)
        entry = self.pick(kind)
        self.objects[kind] = [other for other in self.objects[kind] if other is not entry]
        return kind, entry.it

    def step_close(self):
        kind, thing = self.take()
        use = {
            "stream": lambda: thing.sync(),
            "green_stream": lambda: thing.sync(),
            "program": lambda: thing.compile("ptx"),
            "array": lambda: thing.copy_from(bytes(4), stream=self.pick("stream").it),
            "texture": lambda: self.launch_with_image("sample", None, thing),
            "surface": lambda: self.launch_with_image("mix", thing, 0),
            "event": lambda: thing.sync(),
            "pool": lambda: thing.allocate(4, stream=self.pick("stream").it),
            "buffer": lambda: thing.fill(0, stream=self.pick("stream").it),
            "prepared": lambda: thing.launch(),
            "graph": lambda: thing.launch(self.pick("stream").it),
        }
        if kind in use:
            thing.close()
            with pytest.raises(RuntimeError, match="closed"):
                use[kind]()

    def step_drop(self):
        """In a capture too, so it creates nothing."""
        entries = self.objects[self.random.choice(self.kinds)]
        del entries[:1]

    def step_drop_in_a_cycle(self):
        self.cycle(self.take()[1])

    def step_drop_in_a_host_function(self):
        callback = self.cycle(self.take()[1], self.pick("stream").it)
        self.enqueue(lambda stream: host_launch(stream, callback))

    def step_drop_on_another_thread(self):
        self.mail.put(self.take()[1])
        # With one waiting for each thread, what is taken is seldom what was put.
        self.mail.get()
