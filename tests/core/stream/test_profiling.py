"""NVTX and CUPRIA_DEBUG."""

import shutil
import subprocess

import pytest
from helpers.support import output_of, run_script

TOOL = r"""
#include <stdio.h>
struct callbacks { size_t size; int (*table_of)(int, void ****, unsigned *); };
static void mark(const char *name) { printf("mark %s\n", name); }
static int push(const char *name) { return printf("push %s\n", name); }
static int pop(void) { return puts("pop"); }
int InitializeInjectionNvtx2(const void *(*exported)(unsigned)) {
    const struct callbacks *client = exported(1);
    void ***table;
    unsigned size;
    for (int module = 6; module >= 1; module--) {
        if (!client->table_of(module, &table, &size)) return 0;
        for (unsigned i = 1; i < size; i++) *table[i] = NULL;
    }
    *table[2] = mark, *table[9] = push, *table[11] = pop;
    return ACCEPTS;
}
"""
RANGES = """
    from cupria.core.utils import nvtx_mark, nvtx_range
    try:
        with nvtx_range("outer"), nvtx_range("100%s é\\0x"):
            nvtx_mark("here")
            raise KeyError
    except KeyError:
        nvtx_mark("caught")
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("accepts", "seen"),
    [(1, ["push outer", "push 100%s é x", "mark here", "pop", "pop", "mark caught"]), (0, [])],
)
def test_a_tool_sees_ranges_and_marks_unless_it_declines(tmp_path, accepts, seen):
    tool = tmp_path / "the tool.so"
    command = ["cc", "-shared", "-fPIC", f"-DACCEPTS={accepts}", "-xc", "-", "-o", tool]
    subprocess.run(command, input=TOOL, text=True, check=True)
    assert output_of(RANGES, NVTX_INJECTION64_PATH=str(tool)).splitlines() == seen


def test_ranges_need_no_tool_and_a_missing_one_is_reported_once(tmp_path):
    assert output_of(RANGES, NVTX_INJECTION64_PATH="") == ""
    result = run_script(RANGES, NVTX_INJECTION64_PATH=str(tmp_path / "absent.so"))
    assert (result.returncode, result.stderr.count("NVTX_INJECTION64_PATH")) == (0, 1)


FAULT = """\
    import sys
    from cupria.core import *
    Device().set_current()
    stream, one = Device().create_stream(), LaunchConfig(grid=1, block=1)
    code = Program('extern "C" __global__ void stray(int *out) { *out = 1; }', "c++").compile("cubin")
    builder = stream.create_graph_builder().begin_building()
    launch(stream, one, code.get_kernel("stray"), None)
    graph = builder.end_building().complete()
    try:
        if sys.argv[1] == "a graph":
            graph.launch(stream)
        else:
            launch(stream, one, code.get_kernel("stray"), None)
        stream.sync()
    except CUDAError as error:
        print(error)
"""


@pytest.mark.parametrize(("what", "line"), [("kernel stray", 13), ("a graph", 11)])
def test_debugging_names_the_launch_behind_a_fault(device, what, line):
    message = output_of(FAULT, what, CUPRIA_DEBUG="1", PYTHONWARNINGS="ignore")
    assert message.startswith("CUDA_ERROR_ILLEGAL_ADDRESS")
    assert message.endswith(f"while running {what}, launched at <string>:{line}")


def test_without_debugging_a_launch_is_not_waited_for(device):
    message = output_of(FAULT, "kernel", CUPRIA_DEBUG="0", PYTHONWARNINGS="ignore")
    assert message.splitlines()[0].endswith(("(in cuStreamSynchronize)", "(in cuStreamQuery)"))
