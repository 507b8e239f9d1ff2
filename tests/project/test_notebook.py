"""Cells in a real Jupyter kernel."""

import os
import re
import sys
import sysconfig

import pytest

pytest.importorskip("ipykernel", reason="needs ipykernel")

from jupyter_client.manager import KernelManager

needs_native_output = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="needs ipykernel to forward native output, which it does only with the GIL",
)

CELL = """%%cuda define_macro={"STEP": step}
__global__ void add(int* x) { x[threadIdx.x] += STEP; }
namespace ops { template <class T> __global__ void say(const T* x) { printf("x is %d\\n", int(*x)); } }
"""


@pytest.fixture
def run(device, tmp_path):
    """Runs a cell, and returns all that it shows."""
    # ipykernel does not read the process's own output if it sees pytest's variable.
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    manager = KernelManager(transport="ipc", ip="jupyter", connection_file=str(tmp_path / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        manager.start_kernel(env=variables | {"IPYTHONDIR": ".", "CUPRIA_CACHE_DIR": "cache"})
        client = manager.client()
        client.start_channels()

        def run_cell(code):
            shown = []

            def note(message):
                content = message["content"]
                shown.append(
                    content.get("text")
                    or content.get("evalue")
                    or content.get("data", {}).get("text/plain", "")
                )

            client.execute_interactive(code, output_hook=note, timeout=120)
            return "".join(shown)

        try:
            client.wait_for_ready(120)
            assert run_cell("import cupria; step = 3") == ""
            yield run_cell
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


@needs_native_output
def test_a_cell_defines_kernels_that_print_and_describe_themselves(run):
    assert run(CELL) == ""
    assert run("add").startswith("<JitKernel add>\n  add(int*): 0 bytes of shared memory")
    assert run("x = cupria.zeros(2, 'int32'); add(x, grid=1, block=2); x").startswith("Array([3, 3]")
    for _ in range(5):
        assert run("say(x, grid=1, block=2)") == "x is 3\n" * 2
    assert "say<int>(" in run("say") and ".entry" in run("print(add.ptx)")
    assert run(CELL.replace("+=", "*=")) == ""
    assert run("add(x, grid=1, block=1); x").startswith("Array([9, 3]")


def test_a_mistake_is_shown_under_its_own_cell_and_keeps_the_kernels(run):
    assert run(CELL) == ""
    assert re.search(r'cell\(2\): error: identifier "y" is undefined', run(CELL.replace("x[thr", "y[thr")))
    assert "no __global__ function" in run("%%cuda\n__device__ int f() { return 1; }")
    assert "two kernels named add" in run(CELL + "namespace other { __global__ void add() {} }")
    assert run("add(x := cupria.zeros(1, 'int32'), grid=1, block=1); x.item()") == "3"


def test_a_cell_defines_what_the_compiler_sees(run):
    source = "#define K(name) __global__ void name() {}\nK(made)\n#if 0\n__global__ void step() {}\n#endif"
    assert run("%%cuda # no options\n" + source) == ""
    assert run("made").startswith("<JitKernel made>") and run("step") == "3"
    assert "takes options such as" in run("%%cuda -O3\n" + source)


@needs_native_output
def test_a_capture_outlasts_a_cell_and_a_fault_is_shown_once(run):
    assert run(CELL) + run("x = cupria.zeros(1, 'int32'); stream = x.device.create_stream()") == ""
    assert run("say(x, grid=1, block=1)") == "x is 0\n"
    assert run("builder = stream.create_graph_builder().begin_building()") == ""
    assert run("say(x, grid=1, block=1, stream=builder)") == ""
    assert run("builder.end_building().complete().launch(stream)") == "x is 0\n"
    assert "ILLEGAL_ADDRESS" in run("say['int'](None, grid=1, block=1)")
    assert run("1 + 1") == "2"
