"""cupria's work in PyTorch's and CuPy's graphs, on a GPU. A mistake can crash, so each test has a process."""

import importlib.util
import textwrap

import pytest
from helpers.support import run_script

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
]

PRELUDE = """
    import gc, sys, weakref
    import pytest, torch
    from helpers.ordering import *
    from helpers.support import ONE, STORE, kernel
    from cupria.core import Device, jit, launch

    def tensor(value):
        return torch.full((1,), value, dtype=torch.int32, device="cuda")

    def captured():
        # PyTorch cannot destroy the former `graph` during a capture, so this replaces it first.
        global graph
        graph = torch.cuda.CUDAGraph()
        return torch.cuda.graph(graph)

    out, source = tensor(0) + 0, tensor(7)
    device = Device(0)
    device.set_current()
    stream = device.create_stream()
    device.sync()
"""


def printed_by(script, *arguments):
    """The libraries may have their own say on stderr."""
    source = textwrap.dedent(PRELUDE) + textwrap.dedent(script)
    result = run_script(source, *arguments)
    assert result.returncode == 0 and "CUDAWarning" not in result.stderr, result.stdout + result.stderr
    return result.stdout.splitlines()


def test_pytorchs_graph_keeps_the_code_that_it_captured():
    script = """
        for dropped in "during", "after", "by jit":
            kernels, out = [unshared_kernel()], tensor(0)
            with captured():
                if dropped == "by jit":
                    jit(COPY, cache=False)(out, source, config=ONE)
                else:
                    launch(torch.cuda.current_stream(), ONE, kernels[0], out.data_ptr(), source.data_ptr())
                if dropped == "during":
                    kernels.clear()
            kernels.clear()
            gc.collect()
            device.sync()
            for value in range(3):
                kernels.append(unshared_kernel(STORE))
                launch(stream, ONE, kernels[-1], tensor(0), value)
            before = out.item()
            graph.replay()
            print(dropped, before, out.item(), flush=True)
    """
    assert printed_by(script) == ["during 0 7", "after 0 7", "by jit 0 7"]


def test_pytorchs_graph_keeps_our_buffers_until_it_goes_and_not_its_own_tensors():
    script = """
        from cupria.core import Buffer

        class Owner:
            memory = None

        owner, other = Owner(), tensor(0)
        owner.memory, buffer, alive = filled(8, stream), filled(7, stream), weakref.ref(owner)
        stream.sync()
        with captured():
            temporary = out + 0
            by_launch(torch.cuda.current_stream(), temporary, buffer)()
            out.copy_(temporary)
            borrowed = Buffer.from_handle(owner.memory.handle, 4, owner=owner)
            by_launch(torch.cuda.current_stream(), other, borrowed)()
            own = weakref.ref(temporary)
            del temporary, borrowed, owner
        del buffer
        overwrite_freed_blocks(stream)
        device.sync()
        graph.replay()
        print(out.item(), other.item(), own() is None, alive() is None)
        del graph
        gc.collect()
        print(is_let_go(alive))
    """
    assert printed_by(script) == ["7 8 True False", "True"]


def test_work_on_tensors_is_captured_whichever_stream_it_was_given():
    script = """
        for ours in stream, device.default_stream, torch.cuda.default_stream():
            for prepare in by_launch, by_jit, by_prepared_launch, by_copy_between_views:
                given, source, out, seen = map(tensor, (1, 2, 3, 4))
                copy = prepare(ours, out, source)
                with captured():
                    source.copy_(given)
                    copy()
                    seen.copy_(out)
                device.sync()
                values = [out.item()]
                given.fill_(7)
                graph.replay()
                values.append(seen.item())
                source.fill_(9)
                copy()
                print(*values, out.item(), flush=True)
    """
    assert printed_by(script) == ["3 7 9"] * 12


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_pytorchs_graph_takes_and_keeps_another_librarys_array(name):
    pytest.importorskip(name.split(".")[0])
    script = """
        import importlib
        library = importlib.import_module(sys.argv[1])
        array = library.full(1, 7, library.int32)
        assert array.tolist() == [7]
        with captured():
            jitted_copy()(out, array, config=ONE)
        del array
        device.sync()
        others = [library.full(1, -1, library.int32) for _ in range(8)]
        before = others[-1].tolist(), out.item()
        graph.replay()
        print(*before, out.item())
    """
    assert printed_by(script, name) == ["[-1] 0 7"]


def test_cupys_graph_takes_and_keeps_a_tensor_a_buffer_and_the_code():
    pytest.importorskip("cupy")
    script = """
        import cupy
        outs = [cupy.zeros(1, cupy.int32) for _ in "12"]
        buffer = filled(8, stream)
        device.sync()
        with cupy.cuda.Stream(non_blocking=True) as theirs:
            theirs.begin_capture()
            launch(theirs, ONE, unshared_kernel(), outs[0], source)
            launch(stream, ONE, unshared_kernel(), outs[1], buffer)
            graph = theirs.end_capture()
            del source, buffer
            others = [tensor(-1) for _ in range(8)]
            overwrite_freed_blocks(stream)
            device.sync()
            print(*(out.item() for out in outs))
            graph.launch()
            theirs.synchronize()
            print(*(out.item() for out in outs))
    """
    assert printed_by(script) == ["0 0", "7 8"]


def test_our_graphs_can_be_made_and_dropped_during_pytorchs_capture():
    script = """
        from cupria.core.graph import GraphDefinition

        definition = GraphDefinition()
        definition.empty()
        ours = definition.instantiate()
        with captured():
            ours = definition.instantiate()
            out += 8
        graph.replay()
        print(out.item())
    """
    assert printed_by(script) == ["8"]


def test_a_sync_of_the_device_in_pytorchs_capture_is_an_error_after_which_work_goes_on():
    script = """
        with pytest.raises(Exception, match="captur"), captured():
            with pytest.raises(Exception, match="captur"):
                device.sync()
        device.sync()
        buffer = filled(8, stream)
        print(value_of(buffer, stream))
    """
    assert printed_by(script) == ["8"]


def test_pytorch_works_inside_a_batch():
    script = """
        add = jit("__global__ void add(int *out, const int *in) { *out += *in; }")
        torch.cuda.set_stream(torch.cuda.ExternalStream(int(stream.handle)))
        for _ in range(100):
            with stream.batch():
                add(out, source, grid=1, block=1)
                add(out, source, grid=1, block=1)
                out.remainder_(1000).mul_(3)
                add(out, source, grid=1, block=1)
        expected = 0
        for _ in range(100):
            expected = (expected + 14) % 1000 * 3 + 7
        print(out.item() - expected)
    """
    assert printed_by(script) == ["0"]


def test_a_tensor_outlives_its_launch_in_a_batch_though_pytorch_empties_its_cache():
    script = """
        torch.cuda.set_stream(torch.cuda.ExternalStream(int(stream.handle)))
        for value in range(5):
            large = torch.full((1 << 24,), value, dtype=torch.int32, device="cuda")
            with stream.batch():
                jitted_copy()(out, large, grid=1, block=1)
                del large
                torch.cuda.empty_cache()
            print(out.item())
    """
    assert printed_by(script) == list("01234")


def test_pytorchs_profiler_names_each_launch():
    script = """
        for _ in range(200):
            launch(stream, ONE, kernel(STORE), out, 1)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for value in range(100):
                launch(stream, ONE, kernel(STORE), int(out.data_ptr()), value)
            for _ in range(10):
                with stream.batch():
                    for value in range(10):
                        launch(stream, ONE, kernel(STORE), int(out.data_ptr()), value)
            device.sync()
        print(sum(event.name == "k" for event in profile.events()))
    """
    assert printed_by(script) == ["200"]
