"""The lifetime machine beside three other libraries, whose arrays only cupria orders with its own streams."""

import ctypes
import functools
from types import SimpleNamespace

from cupria.bindings import driver as cu
from cupria.core import PreparedLaunch, Stream, launch
from cupria.core.utils import StridedMemoryView
from helpers.driver_calls import ok
from helpers.lifetime_machine import MOST_OF_A_KIND, Machine, Word
from helpers.ordering import ARRIVALS, COPY, filled, overwrite_freed_blocks, unshared_kernel
from helpers.second_library import CopyingArray, DefaultStreamArray, DLPackArray, InterfaceArray
from helpers.support import ONE, kernel

# As a host function, it takes its data for microseconds and needs no GIL.
SLEEP = cu.CUhostFn(ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value)
# In global mode, another thread's sync would break the capture.
THREAD_LOCAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


def assign(target, source):
    target.value = source.value


class LibraryMachine(Machine):
    """`library` is like PyTorch, `on_default_stream` like Numba, and `immutable` like JAX."""

    def __init__(self, seed, mail, cycles, libraries):
        super().__init__(seed, mail, cycles)
        self.library, self.on_default_stream, self.immutable = libraries
        more = ("their_array", "default_array", "constant", "repeated")
        self.kinds += more
        self.objects |= {kind: [] for kind in more}
        self.their_graphs = []

    def run(self, count):
        super().run(count)
        for entry in self.objects["their_array"] + self.objects["default_array"]:
            self.check_array(entry)
        return self

    def check_array(self, entry):
        assert entry.it.read() % 2**32 == entry.word.value

    def new_word(self):
        return Word(self.random.getrandbits(31))

    def pick_array(self):
        return self.pick(self.random.choice(["their_array"] * 3 + ["default_array"]))

    def perhaps_busy(self, stream):
        """What should wait for the stream, and does not, then overtakes it."""
        if self.random.random() < 0.4:
            ok(cu.cuLaunchHostFunc(int(stream.handle), SLEEP, 2000))
        return stream

    def our_stream(self):
        return self.perhaps_busy(self.pick("stream").it)

    def their_stream(self):
        arrive = self.random.choice(list(ARRIVALS.values()))
        return arrive(self.device, self.perhaps_busy(self.library.current))

    def any_stream(self):
        return self.random.choice([self.our_stream] * 3 + [self.their_stream])()

    def step_new_their_array(self):
        word = self.new_word()
        self.add("their_array", self.library.array(word.value), word=word)

    def step_new_default_array(self):
        word = self.new_word()
        self.add("default_array", self.on_default_stream.array(word.value, DefaultStreamArray), word=word)

    def step_new_constant(self):
        word, kind = self.new_word(), self.random.choice([DLPackArray, CopyingArray])
        self.perhaps_busy(self.immutable.current)
        self.add("constant", self.immutable.array(word.value, kind), word=word)

    def step_new_repeated(self):
        """A prepared launch or a graph of ours, on one of their arrays."""
        array, mix, step = self.pick_array(), self.pick("kernel").it, self.random.getrandbits(16)
        stream = self.device.create_stream()
        if self.random.random() < 0.5:
            run = PreparedLaunch(stream, ONE, mix, array.it, step).launch
        else:
            with self.device.create_graph_builder() as builder:
                launch(builder, ONE, mix, array.it, step)
            run = functools.partial(builder.complete().launch, stream)
        self.add("repeated", run, stream=stream, word=array.word, step=step)

    def step_repeat(self):
        repeated = self.pick("repeated")
        self.perhaps_busy(repeated.stream)
        repeated.it()
        repeated.word.mix(repeated.step)

    def step_change_their_stream(self):
        library, former = self.library, self.library.current
        has_room = len(library.streams) < MOST_OF_A_KIND
        is_new = has_room and self.random.random() < 0.5
        library.current = (
            library.new_stream() if is_new else self.random.choice([*library.streams, library.default_stream])
        )
        library.current.wait(self.perhaps_busy(former))
        if former not in (library.current, library.default_stream) and self.random.random() < 0.5:
            library.destroy_stream(former)

    def step_they_write(self):
        array = self.pick_array()
        assign(array.word, self.new_word())
        self.perhaps_busy(array.it.stream)
        array.it.fill(array.word.value)

    def step_they_copy(self):
        source = self.pick("their_array")
        self.add("their_array", self.library.clone(source.it), word=Word(source.word.value))

    def step_they_read(self):
        self.check_array(self.pick_array())

    def step_launch_on_an_array(self):
        array, mix, step = self.pick_array(), self.pick("kernel").it, self.random.getrandbits(16)
        launch(self.any_stream(), ONE, mix, array.it, step)
        array.word.mix(step)

    def step_copy_between_libraries(self):
        target = self.pick_array()
        source = self.pick("constant") if self.random.random() < 0.5 else self.pick_array()
        if source is target or self.random.random() < 0.5:
            launch(self.any_stream(), ONE, kernel(COPY), target.it, source.it)
        else:
            stream = self.our_stream()
            views = [StridedMemoryView.from_any_interface(each.it, stream) for each in (target, source)]
            views[0].copy_from(views[1], stream)
        assign(target.word, source.word)

    def step_pass_a_temporary_array(self):
        target, word = self.pick_array(), self.new_word()
        library, kind = self.random.choice(
            [
                (self.library, InterfaceArray),
                (self.on_default_stream, DefaultStreamArray),
                (self.immutable, DLPackArray),
                (self.immutable, CopyingArray),
            ]
        )
        stream, source = self.any_stream(), library.array(word.value, kind)
        launch(stream, ONE, kernel(COPY), target.it, source)
        del source
        library.overwrite_freed_blocks(kind)
        assign(target.word, word)

    def step_pass_a_temporary_buffer(self):
        """It is allocated on one stream, and used only on another."""
        target, word, home, used_on = self.pick_array(), self.new_word(), self.our_stream(), self.any_stream()
        buffer = self.device.allocate(4, stream=home)
        buffer.fill(word.value.to_bytes(4, "little"), stream=used_on)
        launch(used_on, ONE, kernel(COPY), target.it, buffer)
        del buffer
        overwrite_freed_blocks(home)
        assign(target.word, word)

    def step_export_a_temporary_buffer(self):
        target, word, home = self.pick("their_array"), self.new_word(), self.our_stream()
        taken = self.library.from_dlpack(filled(word.value, home))
        self.perhaps_busy(self.library.current)
        target.it.copy_from(taken)
        if self.random.random() < 0.3:
            self.step_change_their_stream()
        del taken
        overwrite_freed_blocks(home)
        assign(target.word, word)

    def step_they_write_to_an_export(self):
        source, target = self.pick("their_array"), self.pick(self.random.choice(["buffer", "view"]))
        theirs = Stream.from_handle(self.perhaps_busy(self.library.current).handle)
        self.enqueue(lambda _: self.library.from_dlpack(target.it).copy_from(source.it), theirs)
        assign(target.word, source.word)

    def step_they_capture(self):
        """Only the graph holds the code and the source. The library's own arrays are its user's to keep."""
        target, seen, step = self.pick("their_array"), self.pick("their_array"), self.random.getrandbits(16)
        word, ours, mix = self.new_word(), self.pick("stream").it, self.pick("kernel").it
        if self.random.random() < 0.5:
            source, written_on = filled(word.value, ours), ours
        else:
            source, written_on = self.immutable.array(word.value, DLPackArray), self.immutable.current
        self.library.current.wait(written_on)
        copy = unshared_kernel()
        with self.library.capture(THREAD_LOCAL) as graph:
            streams = [self.library.current, ours, self.device.default_stream]
            launch(self.random.choice(streams), ONE, copy, target.it, source)
            del copy, source
            self.step_drop()
            launch(self.random.choice(streams), ONE, mix, target.it, step)
            if seen is not target:
                seen.it.copy_from(target.it)
        overwrite_freed_blocks(ours)
        self.immutable.overwrite_freed_blocks()
        if len(self.their_graphs) == MOST_OF_A_KIND:
            self.step_they_destroy_a_graph()
        self.their_graphs.append(SimpleNamespace(it=graph, target=target, seen=seen, word=word, step=step))

    def step_they_replay(self):
        if not self.their_graphs:
            self.step_they_capture()
        graph = self.random.choice(self.their_graphs)
        self.perhaps_busy(self.library.current)
        graph.it.replay()
        assign(graph.target.word, graph.word)
        graph.target.word.mix(graph.step)
        assign(graph.seen.word, graph.target.word)

    def step_they_destroy_a_graph(self):
        if self.their_graphs:
            self.their_graphs.pop(self.random.randrange(len(self.their_graphs))).it.destroy()
