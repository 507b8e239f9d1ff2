"""What the manual's blocks of Python take for granted.

Each function runs before the blocks that `PRELUDES` gives it, in an empty working directory. It returns
more names for the block, and may check the outcome through one called `check`.
"""

import queue
from pathlib import Path

import numpy as np
import pytest

import cupria
from cupria import core
from cupria.core import utils
from helpers.paths import DATA
from helpers.support import ONE, kernel, read

FILL = """template <class T> __global__ void fill(T *x, T value, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = value;
}"""
N = 8


def common(device, stream):
    public = {name: getattr(module, name) for module in (core, utils) for name in module.__all__}
    return public | {"np": np, "cupria": cupria, "device": device, "stream": stream, "config": ONE, "n": N}


def taking(parameters, body=""):
    return kernel(f'extern "C" __global__ void k({parameters}) {{ {body} }}')


def floats(stream, value=1, count=N):
    buffer = stream.device.allocate(4 * count, stream=stream)
    buffer.fill(np.float32(value), stream=stream)
    stream.sync()
    return buffer


def holds(buffer, stream, expected):
    def check(_):
        assert read(buffer, stream, np.float32) == expected

    return check


def scaling(stream):
    scale = taking("float by, float *x, int n", "for (int i = 0; i < n; i++) x[i] *= by;")
    x = floats(stream)
    return {"kernel": scale, "scale": scale, "x": x, "data": x, "check": holds(x, stream, [2] * N)}


def scaling_ten_times(stream):
    names = scaling(stream)
    return names | {"check": holds(names["x"], stream, [1024] * N)}


def pytest_example(stream):
    names = scaling(stream)
    return names | {"check": lambda block: (block["test_scale"](stream), names["check"](block))}


def captured(stream):
    y = floats(stream, 0)
    return scaling(stream) | {"y": y, "check": holds(y, stream, [2] * N)}


def node_by_node(stream):
    x, y = floats(stream), floats(stream, 0)

    def check(block):
        block["graph"].launch(stream)
        assert read(y, stream, np.float32) == [3] + [1] * (N - 1)

    return {"kernel": taking("float *x", "*x = 3;"), "x": x, "y": y, "check": check}


def saxpy_on_tensors():
    def check(block):
        assert block["y"].tolist() == [6] * N

    saxpy = taking("float a, float *x, float *y, int n", "int i = threadIdx.x; if (i < n) y[i] += a * x[i];")
    return {"kernel": saxpy, "config": core.LaunchConfig(grid=1, block=N), "check": check}


def one_launch(stream):
    data = floats(stream, count=1)
    return {"kernel": taking("float *x", "*x = 3;"), "data": data, "check": holds(data, stream, [3])}


def a_source_file():
    def check(block):
        assert (block["x"].numpy() == 1.5).all()

    Path("kernels.cu").write_text(FILL)
    return {"check": check}


def a_matrix(stream):
    import torch

    def check(block):
        assert block["tensor"].tolist() == [[1] * 4] * 2

    names = {"torch": torch, "tensor": torch.ones(2, 4, device="cuda"), "rows": 2, "columns": 4}
    return names | {"kernel": taking("float *, int, int"), "buffer": floats(stream), "check": check}


def nvvm_ir(stream):
    ir = (DATA / "store.ll").read_text()
    return {"ir": ir, "helpers": ir.split("define")[0] + "!nvvmir.version = !{!0}\n!0 = !{i32 2, i32 0}\n"}


def a_queue(stream):
    return {"queue": queue.Queue()}


def a_descriptor(stream):
    exported = core.VirtualMemoryResource(stream.device).allocate(100)
    return {"exported": exported, "descriptor": exported.ipc_descriptor}


def tiles(stream):
    if stream.device.compute_capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    matrix = utils.StridedMemoryView.from_buffer(floats(stream, count=128 * 128), (128, 128), dtype="float32")
    source = """struct alignas(64) Map { char bytes[128]; };
        extern "C" __global__ void k(const __grid_constant__ Map map, float *out) { *out = 3; }"""
    out = floats(stream, count=1)
    return {"matrix": matrix, "kernel": kernel(source), "out": out, "check": holds(out, stream, [3])}


def a_vertex_buffer(stream, gl):
    from ctypes import byref, c_ssize_t, c_uint

    from helpers.opengl import GL_ARRAY_BUFFER, GL_DYNAMIC_DRAW

    vbo = c_uint()
    gl("glGenBuffers", 1, byref(vbo))
    gl("glBindBuffer", GL_ARRAY_BUFFER, vbo)
    gl("glBufferData", GL_ARRAY_BUFFER, c_ssize_t(4), None, GL_DYNAMIC_DRAW)
    return {"vbo": vbo.value, "kernel": taking("float *x", "*x = 3;"), "draw": lambda: gl("glFinish")}


# By a piece of text in the block.
PRELUDES = {
    "def test_scale(": pytest_example,
    "y.copy_from(x, stream=builder)": captured,
    "GraphDefinition()": node_by_node,
    "PreparedLaunch(": scaling_ten_times,
    "launch(side, ": saxpy_on_tensors,
    "await stream": one_launch,
    "nvtx_range(": one_launch,
    'jit("kernels.cu"': a_source_file,
    "tensor[:, 0]": a_matrix,
    'Program(ir, "nvvm"': nvvm_ir,
    "queue.put(": a_queue,
    "Buffer.from_ipc_descriptor(": a_descriptor,
    "as_tensor_map(": tiles,
    "from_gl_buffer(": a_vertex_buffer,
}
