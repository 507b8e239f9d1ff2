"""From source to a callable kernel in one call."""

import inspect
import re
import weakref

import numpy as np
import pytest
from helpers.support import held_back, pinned

from cupria.core import CUDAError, CUDAWarning, LaunchConfig, NVRTCError, jit
from cupria.core.utils import FileStreamProgramCache, InMemoryProgramCache

FILL = """
template <class T> __global__ void __launch_bounds__(96) fill(T *out, T value, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = value;
}
"""


@pytest.fixture(autouse=True)
def folder(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPRIA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_temporary_array_lives_until_its_launch_is_over(stream):
    def temporary():
        view = out[:]
        watched.append(weakref.ref(view))
        return view

    fill, out, watched = jit(FILL, "fill<int>"), pinned(1, np.int32), []
    fill(out, 0, 1, elements=1, stream=stream)
    with held_back(stream):
        fill(temporary(), 7, 1, elements=1, stream=stream)
        assert watched[0]() is not None
    stream.sync()
    assert (watched[0](), out[0]) == (None, 7)


def test_the_grid_comes_from_the_count(stream):
    fill, out = jit(FILL, "fill<float>"), pinned(1001, np.float32)
    fill(out, 3, 1000, elements=1000, stream=stream)
    fill(out, 4, 0, elements=np.int64(0), stream=stream)
    fill(out, 5, 1000, config=LaunchConfig(grid=1, block=2), stream=stream)
    stream.sync()
    assert out.tolist() == [5] * 2 + [3] * 998 + [0]
    assert (repr(fill), fill.kernel) == (
        "<JitKernel fill<float>>",
        fill.object_code.get_kernel("fill<float>"),
    )


def test_bad_calls(stream):
    fill, out = jit(FILL, "fill<int>"), pinned(1, np.int32)
    for work, error, text in [
        (lambda: fill(out, 1, 1, stream=stream), TypeError, "elements"),
        (lambda: fill(out, 1, 1, elements=-1, stream=stream), ValueError, "-1"),
        (lambda: fill(out, 1, 1, elements=1), TypeError, "stream="),
        (lambda: fill(out, 1.5, 1, elements=1, stream=stream), TypeError, "fill<int>"),
        (lambda: jit(FILL), ValueError, "template"),
        (lambda: jit("__global__ void a() {} __global__ void b() {}"), ValueError, "2 kernels"),
        (lambda: jit(FILL, "missing"), NVRTCError, "missing"),
        (lambda: jit("missing.cu"), FileNotFoundError, "missing.cu"),
        (lambda: jit(3), TypeError, "source text"),
    ]:
        with pytest.raises(error, match=text):
            work()


def test_it_is_compiled_once(folder):
    def compile_noisily(**cache):
        jit("__global__ void k() { int unused; }", **cache)

    own = InMemoryProgramCache()
    for cache in [{}, {"cache": own}, {"cache": False}]:
        with pytest.warns(CUDAWarning, match="unused"):
            compile_noisily(**cache)
    assert (len(FileStreamProgramCache(folder)), len(own)) == (1, 1)


@pytest.mark.filterwarnings("error")
def test_a_file_as_users_save_it(stream, tmp_path):
    path, out = tmp_path / "mes noyaux é/k.cu", pinned(1, np.int32)
    path.parent.mkdir()
    path.write_bytes(
        '\ufeff#include "value.h"\r\n// é\r\n__global__ void k(int *out) { *out = VALUE; }\r\n'.encode()
    )
    for source, value in [(path, 1), (str(path), 2)]:
        (path.parent / "value.h").write_text(f"#define VALUE {value}")
        jit(source)(out, elements=1, stream=stream)
        stream.sync()
        assert out[0] == value
    path.write_text("\n__global__ void k() { oops; }")
    with pytest.raises(NVRTCError, match=re.escape(f"{path}(2)")):
        jit(path)
    path.write_text("// é", encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        jit(path)


def test_an_error_names_the_line_of_the_python_file():
    line, name = inspect.currentframe().f_lineno, "k"
    source = f"""
        __global__ void {name}(int *out) {{
            int fine = 1;
            *out = fine + not_declared;
            *out += 2;
            *out *= 3;
        }}
    """
    with pytest.raises(NVRTCError, match=re.escape(f"test_jit.py({line + 4})")):
        jit(source)
    with pytest.raises(NVRTCError, match=re.escape(f"the source given at test_jit.py:{line + 12}(2)")):
        jit("\n".join(["__global__ void", "k() {" + " no; }"]))


@pytest.mark.cpu_device
def test_a_fault_names_the_line_of_the_python_file(stream):
    line = inspect.currentframe().f_lineno
    jit("__global__ void k(int *out) { out[threadIdx.x] = 1; }")(
        pinned(1, np.int32), elements=2, stream=stream
    )
    with pytest.raises(CUDAError, match=f"test_jit.py:{line + 1}"):
        stream.sync()


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_it_runs_on_the_current_stream_of_its_arrays(library):
    module = pytest.importorskip(library)
    late = jit("__global__ void k(float *x) { for (int i = 0; i < 100; i++) __nanosleep(1000000); *x += 1; }")
    own = (
        module.cuda.stream(module.cuda.Stream())
        if library == "torch"
        else module.cuda.Stream(non_blocking=True)
    )
    with own:
        x = module.ones(1, device="cuda") if library == "torch" else module.ones(1, "float32")
        late(x, config=LaunchConfig(grid=1, block=1))
        assert float((x * 2)[0]) == 4
