"""An object that owns what refers back to it is collected once its work has run, and not before."""

import gc
import weakref

import pytest
from helpers.ordering import COPY, busy, filled, value_of
from helpers.support import ONE, kernel, output_of

from cupria.core import Buffer, Device, MemoryResource, PreparedLaunch, launch
from cupria.core.graph import GraphDefinition
from cupria.core.texture import ResourceDescriptor
from cupria.core.utils import StridedMemoryView

pytestmark = pytest.mark.usefixtures("library")


class Model:
    """Owns a 7, which `run` copies to `out`. It is an array of that 7, too."""

    def __init__(self, stream, out):
        self.stream, self.out, self.weights = stream, out, filled(7, stream)
        described = {"shape": (1,), "typestr": "<i4", "data": (self.weights.handle, False), "version": 3}
        self.__cuda_array_interface__ = described | {"stream": int(stream.handle)}

    def report(self):
        assert self.weights.size == 4

    def borrowed(self):
        return Buffer.from_handle(self.weights.handle, 4, owner=self)

    def capture(self, source, callback=None):
        with self.stream.device.create_graph_builder() as builder:
            launch(builder, ONE, kernel(COPY), self.out, source)
            if callback:
                builder.callback(callback)
        self.graph = builder.complete()
        self.run = lambda: self.graph.launch(self.stream)
        return builder

    def define(self, source, callback=None):
        definition = GraphDefinition()
        node = definition.launch(ONE, kernel(COPY), self.out, source)
        if callback:
            node.callback(callback)
        self.graph = definition.instantiate()
        self.run = lambda: self.graph.launch(self.stream)
        return definition, node

    def prepare(self, source):
        self.run = PreparedLaunch(self.stream, ONE, kernel(COPY), self.out, source).launch

    def keep(self, *sources):
        self.run = lambda: launch(self.stream, ONE, kernel(COPY), self.out, sources[-1])


def view_of(buffer):
    return StridedMemoryView.from_buffer(buffer, (1,), dtype="int32")


def keep_all_of(model, whole):
    model.keep(whole, whole[:4], view_of(whole), view_of(whole[:4]))


GRAPH_CYCLES = {
    "a captured callback": lambda model: model.capture(model.weights, model.report),
    "a captured array": lambda model: model.capture(model),
    "a captured buffer's owner": lambda model: model.capture(model.borrowed()),
    "a node's callback": lambda model: model.define(model.weights, model.report),
    "a node's array": lambda model: model.define(model),
    "a node's buffer's owner": lambda model: model.define(model.borrowed()),
}
CYCLES = GRAPH_CYCLES | {
    f"{name}, and what built the graph": lambda model, tie=tie: setattr(model, "built_by", tie(model))
    for name, tie in GRAPH_CYCLES.items()
}
CYCLES |= {
    "a prepared launch's array": lambda model: model.prepare(model),
    "a prepared launch's buffer's owner": lambda model: model.prepare(model.borrowed()),
    "a buffer's owner": lambda model: model.keep(model.borrowed()),
    "a slice's owner": lambda model: model.keep(model.borrowed()[:4]),
    "a viewed buffer's owner": lambda model: model.keep(view_of(model.borrowed())),
    "the owner of a buffer, a slice and two views": lambda model: keep_all_of(model, model.borrowed()),
}


@pytest.mark.parametrize("tie", CYCLES.values(), ids=CYCLES)
def test_a_cycle_that_did_no_work_is_collected(stream, tie):
    tie(model := Model(stream, filled(0, stream)))
    alive = weakref.ref(model)
    stream.sync()
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tie", CYCLES.values(), ids=CYCLES)
def test_a_cycle_is_collected_once_its_work_has_run_and_not_before(stream, tie):
    out = filled(0, stream)
    tie(model := Model(stream, out))
    alive = weakref.ref(model)
    with busy(stream):
        model.run()
        del model
        gc.collect()
        assert alive() is not None
    stream.sync()
    gc.collect()
    assert (alive(), value_of(out, stream)) == (None, 7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("holds", ["nothing", "a buffer", "an event", "a prepared launch"])
def test_a_cycle_through_a_streams_owner_is_collected(device, stream, library, holds):
    class Wrapper:
        def __cuda_stream__(self):
            return library.current.__cuda_stream__()

    out, owner = library.array(0), Wrapper()
    owner.stream = device.create_stream(owner)
    source = filled(7, owner.stream)
    prepared = PreparedLaunch(owner.stream, ONE, kernel(COPY), out, source)
    prepared.launch()
    owner.held = {"a buffer": source, "an event": owner.stream.record(), "a prepared launch": prepared}.get(
        holds
    )
    alive = weakref.ref(owner)
    del owner, source, prepared
    device.sync()
    gc.collect()
    assert (alive(), out.read()) == (None, 7)


class Lending(MemoryResource):
    """Logs what it frees, and its own end."""

    is_device_accessible, is_host_accessible, device_id = True, False, 0

    def __init__(self, log):
        self.log, self.lent = log, {}

    def allocate(self, size, *, stream):
        inner = stream.device.allocate(size, stream=stream)
        self.lent[inner.handle] = inner
        return Buffer.from_handle(inner.handle, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        self.lent.pop(ptr).close(stream)
        self.log.append("freed")

    def __del__(self):
        self.log.append("ended")


def test_a_collection_leaves_a_live_buffer_on_its_stream(device, library):
    class Noting(Lending):
        def deallocate(self, ptr, size, *, stream):
            self.log.append(int(stream.handle))

    resource, stream = Noting([]), device.create_stream(library.current)
    buffer = resource.allocate(4, stream=stream)
    gc.collect()
    buffer.close()
    assert resource.log == [int(stream.handle)]


def texture_of(buffer):
    resource = ResourceDescriptor.from_linear(buffer, format="int32", num_channels=1)
    return Device().create_texture_object(resource=resource)


def tensor_map_of(buffer):
    return StridedMemoryView.from_buffer(buffer, (4,), dtype="int32").as_tensor_map((4,))


@pytest.mark.parametrize("describe", [texture_of, pytest.param(tensor_map_of, marks=pytest.mark.hopper)])
def test_a_cycle_through_a_description_of_an_owners_memory_is_collected(stream, describe):
    model = Model(stream, filled(0, stream, size=16))
    model.description = held = describe(Buffer.from_handle(model.out.handle, 16, owner=model))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive().description is held
    del held
    gc.collect()
    assert alive() is None


HOLDERS = {
    "the buffer": lambda stream, buffer: buffer,
    "a slice": lambda stream, buffer: buffer[:4],
    "a view": lambda stream, buffer: view_of(buffer),
    "a prepared launch": lambda stream, buffer: PreparedLaunch(stream, ONE, kernel(COPY), buffer, buffer),
    "a texture": lambda stream, buffer: texture_of(buffer),
    "a tensor map": pytest.param(lambda stream, buffer: tensor_map_of(buffer), marks=pytest.mark.hopper),
    "a closure": lambda stream, buffer: lambda: buffer,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_resource_that_holds_its_own_buffer_frees_it_and_then_ends(stream, hold):
    resource = Lending(log := [])
    buffer = filled(7, stream, resource, 16)
    resource.held = hold(stream, buffer)
    del resource
    gc.collect()
    assert (log, value_of(buffer, stream)) == ([], 7)
    del buffer
    gc.collect()
    assert log == ["freed", "ended"]


def test_a_cycle_frees_a_part_before_the_whole_and_both_before_any_finalize(stream):
    class Arena(Lending):
        def allocate(self, size, *, stream):
            return Buffer.from_handle(self.slab.handle, size, mr=self, stream=stream)

        def deallocate(self, ptr, size, *, stream):
            self.log.append(value_of(self.slab, stream))

    older = Lending(log := [])
    weakref.finalize(older, log.append, "finalized")
    arena = Arena(log)
    arena.slab = filled(7, stream, older)
    arena.part = arena.allocate(4, stream=stream)
    del older, arena
    gc.collect()
    assert log == [7, "freed", "finalized", "ended", "ended"]


def test_a_resources_cycle_waits_for_work_on_other_streams(device, stream):
    resource, other, out = Lending(log := []), device.create_stream(), filled(0, stream)
    resource.held = filled(7, stream, resource)
    stream.sync()
    with busy(other):
        launch(other, ONE, kernel(COPY), out, resource.held)
        del resource
        gc.collect()
        assert log == []
    other.sync()
    gc.collect()
    assert (log, value_of(out, other)) == (["freed", "ended"], 7)


@pytest.mark.filterwarnings("error")
def test_a_resources_cycle_is_freed_after_a_capture(stream):
    resource = Lending(log := [])
    resource.held = filled(7, stream, resource)
    with stream.create_graph_builder() as builder:
        builder.callback(lambda: None)
        del resource
        gc.collect()
        assert log == []
    gc.collect()
    assert log == ["freed", "ended"]


@pytest.mark.parametrize(
    ("is_in_cycle", "expected"), [(False, "7"), (True, "freed by the garbage collector")]
)
def test_a_finaliser_reads_a_buffer_unless_that_was_in_its_resources_cycle(stream, is_in_cycle, expected):
    class Reader:
        def __del__(self):
            try:
                seen.append(str(value_of(self.buffer, stream)))
            except RuntimeError as error:
                seen.append(str(error))

    seen, resource, reader = [], Lending(log := []), Reader()
    reader.itself, reader.buffer = reader, filled(7, stream, resource)
    resource.held = reader if is_in_cycle else None
    del resource, reader
    gc.collect()
    assert expected in seen[0] and log == ["freed", "ended"]


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("use", ["a graph", "a kernel"])
def test_a_cycle_that_gains_a_use_as_a_collection_starts_is_kept(stream, use, closes):
    def meanwhile(phase, details):
        """Does what another thread could."""
        if phase == "start" and models:
            buffer = models.pop().buffer
            if use == "a graph":
                definition.memset(buffer, 0, 4)
            else:
                launch(stream, ONE, copy, out, buffer)
            if closes:
                buffer.close()

    out, definition, copy = filled(0, stream), GraphDefinition(), kernel(COPY)
    models = [Model(stream, out)]
    launch(stream, ONE, copy, out, out)
    models[0].buffer, alive = models[0].borrowed(), weakref.ref(models[0])
    with busy(stream):
        gc.callbacks.append(meanwhile)
        try:
            gc.collect()
        finally:
            gc.callbacks.remove(meanwhile)
        assert alive() is not None


def test_a_collection_may_start_in_code_that_has_no_builtins(device):
    script = """
        import gc, weakref
        from cupria.core import Buffer
        owner = type("Owner", (), {})()
        owner.buffer, reference = Buffer.from_handle(0, 0, owner=owner), weakref.ref(owner)
        del owner
        eval("collect()", {"__builtins__": {}, "collect": gc.collect})
        print(reference())
    """
    assert output_of(script) == "None"
