"""From source to a callable kernel in one call."""

import asyncio
import copy
import inspect
import pickle
import re
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from helpers.support import held_back, in_thread, output_of, pinned, run_script

import cupria
from cupria.core import CUDAError, CUDAWarning, Device, LaunchConfig, NVRTCError, ProgramOptions, jit, launch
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
    assert (repr(fill).split(":")[0], fill.kernel) == (
        "<JitKernel fill<float>>\n  fill<float>(float*, float, int)",
        fill.object_code.get_kernel("fill<float>"),
    )


def test_bad_calls(stream):
    fill, out = jit(FILL, "fill<int>"), pinned(1, np.int32)
    for work, error, text in [
        (lambda: fill(out, 1, 1, stream=stream), TypeError, "elements"),
        (lambda: fill(out, 1, 1, elements=-1, stream=stream), ValueError, "-1"),
        (lambda: fill(out, 1, 1, grid=1), TypeError, "block="),
        (lambda: fill(out, 1, 1, grid=1, block=1, elements=1), TypeError, "either"),
        (
            lambda: fill(out, 1, 1, config=LaunchConfig(grid=1, block=1), shmem_size=4),
            TypeError,
            "shmem_size",
        ),
        (lambda: fill(out, 1, 1, grid=1, block=0), ValueError, "block"),
        (lambda: fill(out, 1, 1, grid=2**32, block=1), ValueError, "grid"),
        (lambda: fill(out, 1, 1, grid=1.5, block=1), TypeError, "grid"),
        (lambda: fill(out, 1, 1, elements=(1, 1, 1, 1)), ValueError, "up to three"),
        (lambda: fill(out, 1, 1, blocks=1), TypeError, "blocks"),
        (lambda: fill(out, 1.5, 1, elements=0), TypeError, "argument 2"),
        (lambda: fill(out, 1.5, 1, elements=1, stream=stream), TypeError, "fill<int>"),
        (lambda: jit(FILL).kernel, TypeError, r"kernel\[T\]"),
        (lambda: jit(FILL)(0, 1, 1, elements=1), TypeError, "no array of numbers"),
        (lambda: jit(FILL)[float], TypeError, "numpy.float64"),
        (lambda: jit(FILL)[None], TypeError, "template's argument"),
        (lambda: list(jit(FILL)), TypeError, "iter"),
        (lambda: jit(FILL, cache=3), TypeError, "cache"),
        (lambda: jit("__global__ void a() {} __global__ void b() {}").kernel, ValueError, "2 kernels"),
        (lambda: jit(FILL, "missing").kernel, NVRTCError, "missing does not name .* declares fill<T>"),
        (lambda: jit(FILL + "__global__ void a() {}").kernel, ValueError, "name one: fill<T>, a"),
        (lambda: jit("missing.cu"), FileNotFoundError, "missing.cu"),
        (lambda: jit(3), TypeError, "source text"),
    ]:
        with pytest.raises(error, match=text):
            work()


def test_it_is_compiled_once(folder):
    def compile_noisily(**cache):
        jit("__global__ void k() { int unused; }", **cache)(elements=1)

    own = InMemoryProgramCache()
    for cache in [{}, {"cache": own}, {"cache": False}]:
        with pytest.warns(CUDAWarning, match="unused"):
            compile_noisily(**cache)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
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
        jit(path)(elements=1)
    path.write_text("// é", encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        jit(path)(elements=1)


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
        jit(source)(elements=1)
    with pytest.raises(NVRTCError, match=re.escape(f"the source given at test_jit.py:{line + 12}(2)")):
        jit("\n".join(["__global__ void", "k() {" + " no; }"]))(elements=1)


@pytest.mark.cpu_device
def test_a_fault_names_the_line_of_the_python_file(stream):
    line = inspect.currentframe().f_lineno
    jit("__global__ void k(int *out) { out[threadIdx.x] = 1; }")(
        pinned(1, np.int32), elements=2, stream=stream
    )
    with pytest.raises(CUDAError, match=f"test_jit.py:{line + 1}"):
        stream.sync()


SHAPE = """__global__ void shape(unsigned *out) {
    extern __shared__ unsigned tile[];
    if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z) return;
    unsigned all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z, 0};
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(all[6]));
    for (int i = 0; i < 7; i++) out[i] = all[i];
}"""


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"grid": 3, "block": 32}, [3, 1, 1, 32, 1, 1, 0]),
        ({"grid": (1, 2, 3), "block": [4, np.int64(5)], "shmem_size": 64}, [1, 2, 3, 4, 5, 1, 64]),
        ({"elements": 257}, [2, 1, 1, 256, 1, 1, 0]),
        ({"elements": 257, "block": 64}, [5, 1, 1, 64, 1, 1, 0]),
        ({"elements": (33, 9)}, [2, 2, 1, 32, 8, 1, 0]),
        ({"elements": (3, 3, 17)}, [1, 1, 2, 4, 4, 16, 0]),
        ({"elements": (5, 5), "block": (2, 4), "stream": None}, [3, 2, 1, 2, 4, 1, 0]),
        ({"elements": 0}, [0] * 7),
        ({"grid": (4, 0), "block": 1}, [0] * 7),
    ],
)
def test_the_shape_of_a_call(keywords, expected):
    out = np.zeros(7, np.uint32)
    jit(SHAPE)(out, **keywords)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    "dtype",
    ["f2", "f4", "f8", "i1", "u2", "i4", "i8", "u8", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn],
)
def test_a_template_takes_its_type_from_the_arrays(dtype):
    out = cupria.zeros(3, dtype)
    jit(FILL)(out, 3, 2, elements=2)
    assert out.numpy().tolist() == [3, 3, 0]


def test_types_come_from_the_parameters_that_name_them(tmp_path):
    (tmp_path / "gather.cuh").write_text(
        """template <class T> struct Sum { typedef double type; };
        namespace ops { template <class From, class To, int STEP = 1>
        __global__ void gather(const int *at, typename Sum<From>::type *total, const From *x, To *y) {
            *total = *y = x[*at * STEP]; } }"""
    )
    (tmp_path / "k.cu").write_text('#include "gather.cuh"')
    gather, at, total = jit(tmp_path / "k.cu"), np.ones(1, "i4"), np.zeros(1)
    x, y = np.array([0, 2**32 - 1, 7], "u4"), np.zeros(1, "i8")
    for kernel, expected in [
        (gather, 2**32 - 1),
        (gather["unsigned"], 2**32 - 1),
        (gather["unsigned"][np.int64, 2], 7),
    ]:
        kernel(at, total, x, y, elements=1)
        assert (total[0], y[0]) == (expected, expected)
    assert repr(gather[np.float16]) == "<JitKernel ops::gather<__half, To, STEP>>"
    with pytest.raises(TypeError, match=r"argument 3 .* float32 for const float\*, got an array of uint32"):
        gather[np.dtype("f4")](at, total, x, y, elements=1)


@pytest.mark.parametrize(
    ("source", "subscript", "expected"),
    [
        ("template <class T, int N> __global__ void k(T *x) { *x = N; }", 3, 3),
        (
            "template <class T, bool B, int N = 2> __global__ void k(T *x) { *x = B + N; }",
            ("float16", True),
            3,
        ),
        ("namespace { template <class T> __global__ void k(T *x) { *x = __float2half(1'000); } }", (), 1000),
        ("template <class> concept Any = true; template <Any T> __global__ void k(T *x) { *x = 1; }", (), 1),
        ("#define OUT(T) T *\ntemplate <class T> __global__ void k(OUT(T) x) { *x = 1; }", (), 1),
    ],
)
def test_templates_as_people_write_them(source, subscript, expected):
    jit(source, options={"std": "c++20"})[subscript](x := np.zeros(1, "f2"), grid=1, block=1)
    assert x == expected


def test_a_type_that_nobody_chose_gives_no_wrong_number():
    table = jit("template <class T> __global__ void k(T **all, const T *a, const T *b) { **all = *a + *b; }")
    x = cupria.zeros(2, "f4")
    table(np.uint64([x.ptr]), np.float32([1]), np.float32([2]), grid=1, block=1)
    assert x.numpy().tolist() == [3, 0]
    with pytest.raises(TypeError, match=r"argument 3 .*sign"):
        table(None, np.int8([1]), np.uint8([200]), grid=1, block=1)
    jit(FILL)(halves := np.zeros(1, "f2"), np.int16(4), 1, elements=1)
    assert halves == 4


def test_a_kernel_keeps_to_the_headers_that_it_was_made_with(tmp_path, monkeypatch):
    kernels = []
    for value in [1, 2]:
        (tmp_path / f"{value}/include").mkdir(parents=True)
        (tmp_path / f"{value}/include/value.h").write_text(f"#define VALUE {value}")
        monkeypatch.chdir(tmp_path / str(value))
        source = "#include <value.h>\ntemplate <class T> __global__ void k(T *x) { *x = VALUE; }"
        kernels.append(jit(source, options={"include_path": "include"}))
    for value, kernel in enumerate(kernels, 1):
        kernel(x := np.zeros(1), elements=1)
        assert x == value
    (tmp_path / "1/include/value.h").write_text("#define VALUE 33")
    with pytest.raises(RuntimeError, match="header has changed"):
        kernels[0](np.zeros(1, "f4"), elements=1)


def test_a_template_that_the_source_instantiates_needs_no_array(device, stream):
    out = device.allocate(4, stream=stream)
    jit(FILL + "template __global__ void fill<int>(int *, int, int);")(out, 5, 1, elements=1, stream=stream)
    assert out.copy_to(np.zeros(1, "i4"), stream=stream) == 5


VARIABLES = """
__constant__ int table[2] = {1, 2};
namespace stats { __device__ int calls; }
__managed__ int managed;
__device__ int *alias = &stats::calls;
__device__ __noinline__ int look_up(int i) { return table[i] + table[0]; }
__global__ void plain(int *out) { *out = table[1] + stats::calls + managed; }
template <class T> __global__ void generic(T *out, int i) {
    *out = look_up(i); atomicAdd(alias, 1); ++stats::calls; ++managed;
}
"""


@pytest.mark.parametrize("first", ["plain", "generic", "generic<float>"])
@pytest.mark.parametrize("debug", [False, True])
def test_the_kernels_of_a_source_share_its_variables(first, debug, stream):
    source, options = VARIABLES + f"// {first}", {"debug": debug}
    plain, generic = jit(source, "plain", options=options), jit(source, "generic", options=options)
    table = jit(source, first, options=options).object_code.get_variable("table")
    for values, calls in [([10, 20], 9), ([300, 400], 18)]:
        table.copy_from(np.array(values, "i4"), stream=stream)
        for dtype in ["f4", "f8", "i2"]:
            generic(out := np.zeros(1, dtype), 1, grid=1, block=1)
            assert out == sum(values)
        plain(out := np.zeros(1, "i4"), elements=1)
        assert out == values[1] + calls
    calls = generic[np.int16].object_code.get_variable("stats::calls")
    assert calls.copy_to(np.zeros(1, "i4"), stream=stream) == 12
    launch(stream, LaunchConfig(grid=1, block=1), generic["char"].kernel, out := pinned(1, "i1"), 0)
    stream.sync()
    assert out == 600 - 512
    assert calls.copy_to(np.zeros(1, "i4"), stream=stream) == 14


def test_threads_that_start_at_once_compile_once():
    def add(_):
        jit(
            "__device__ int n; __global__ void k(int *out) { int unused; *out = atomicAdd(&n, 1); }",
            cache=False,
        )(out := np.zeros(1, "i4"), elements=1, block=1)
        return out[0]

    with pytest.warns(CUDAWarning) as caught, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(add, range(8))) == list(range(8))
    assert len(caught) == 1


def test_the_same_text_in_another_folder_has_its_own_headers(tmp_path):
    for value in [1, 2]:
        (folder := tmp_path / str(value)).mkdir()
        (folder / "value.h").write_text(f"#define VALUE {value}")
        call = compile(
            "jit('#include \"value.h\"\\n__global__ void k(int *x) { *x = VALUE; }')", folder / "a.py", "eval"
        )
        eval(call)(out := np.zeros(1, "i4"), elements=1)
        assert out == value


def test_a_kernel_is_pickled_with_its_source(tmp_path):
    (path := tmp_path / "k.cu").write_text(
        "template <class T, int N> __global__ void k(T *x) { *x = N * A + B; }"
    )
    options = ProgramOptions(define_macro={"A": 10, "B": 1}, include_path=[tmp_path], max_register_count=32)
    kernel = jit(path, options=options, cache=False)[np.float32, 4]
    assert copy.deepcopy([kernel]) == [kernel] == [pickle.loads(pickle.dumps(kernel))]
    path.unlink()
    script = """
        import pickle, sys, numpy
        pickle.loads(bytes.fromhex(sys.argv[1]))(x := numpy.zeros(1, "f4"), elements=1)
        print(x)
    """
    assert output_of(script, pickle.dumps(kernel).hex()) == "[41.]"


ADD = "__global__ void add(int *x, const int *y) { x[threadIdx.x] += y[threadIdx.x]; }"


def test_numpy_arrays_go_to_the_device_and_back():
    add, x, y = jit(ADD), np.arange(4, dtype="i4"), np.ones(4, "i4")
    y.flags.writeable = False
    add(x, y, grid=1, block=3)
    assert x.tolist() == [1, 2, 3, 3]
    jit("__global__ void k(int *a, const int *b) { a[0] = 7; a[2] = b[1]; }")(x[1:], x, grid=1, block=1)
    assert x.tolist() == [1, 7, 3, 7]
    with pytest.raises(TypeError, match="read-only"):
        add(y, x, grid=1, block=1)
    with pytest.raises(RuntimeError, match=r"argument [12] .*asarray"), Device().create_graph_builder():
        add(x, y, grid=1, block=1)


def test_a_large_array_that_is_copied_again_and_again_warns_once():
    add, x, y = jit(ADD + "// large"), np.zeros(1 << 19, "i4"), np.ones(1, "i4")
    with pytest.warns(CUDAWarning, match="2 MiB.*cupria.asarray") as caught:
        for _ in range(8):
            add(x, y, grid=1, block=1)
    assert (len(caught), x[0]) == (1, 8)


def test_the_innermost_block_gives_the_stream(device, stream):
    fill, out, other = jit(FILL)[np.int32], pinned(3, np.int32), device.create_stream()
    fill(out, 0, 1, elements=1)
    device.sync()
    with held_back(stream), stream:
        fill(out, 1, 1, elements=1)
        with other:
            fill(out[1:], 2, 1, elements=1)
        other.sync()
        in_thread(
            lambda: (fill(out[2:], 3, 1, elements=1), device.set_current(), device.default_stream.sync())
        )
        assert out.tolist() == [0, 2, 3]
    stream.sync()
    assert out[0] == 1


def test_each_task_has_its_own_current_stream(device):
    async def capture(value):
        with device.create_graph_builder() as builder:
            await asyncio.sleep(0)
            fill(out, value, 1, elements=1)
            await asyncio.sleep(0)
        return builder.complete()

    async def both():
        return await asyncio.gather(capture(1), capture(2))

    fill, out = jit(FILL), cupria.zeros(1, np.int32)
    for value, graph in enumerate(asyncio.run(both())):
        assert out.item() == value
        graph.launch(device.default_stream)
    assert out.item() == 2


def test_a_block_that_captures_nothing_warns(device):
    with pytest.warns(CUDAWarning, match="empty"), device.create_graph_builder():
        pass


@pytest.mark.cpu_device
def test_a_call_runs_on_the_device_of_its_arrays():
    script = f"""
        import cupria
        from cupria.core import Device
        with Device(1):
            x = cupria.zeros(2, "int32")
            buffer = Device(1).allocate(4, stream=Device(1).default_stream)
        Device(0).set_current()
        fill = cupria.jit({FILL!r})
        fill(x, 5, 2, elements=2), fill["int"](buffer, 6, 1, elements=1)
        y = cupria.zeros(2, "int32")
        y[::-1] = x[::-1]
        print(x.device.device_id, y.device.device_id, y.numpy(), cupria.asarray(buffer, "int32").numpy())
    """
    assert output_of(script, CUPRIA_CPU_DEVICES="2") == "1 0 [5 5] [6]"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "extern __shared__ int s[]; s[threadIdx.x * 40] = 1; __syncthreads(); *x = s[40];",
            "launched with no shmem_size",
        ),
        ("cooperative_groups::this_grid().sync();", "is_cooperative=True"),
        ("assert(*x);", "An assert failed"),
        ("x[1ll << 40] = 1;", "out of bounds"),
    ],
)
def test_a_fault_on_a_gpu_names_the_kernel_and_the_likely_cause(body, cause):
    source = (
        f"#include <cooperative_groups.h>\nnamespace ops {{ __global__ void broken(int *x) {{ {body} }} }}"
    )
    script = f"""
        import cupria, os
        x = cupria.zeros(1, "int32")
        try:
            cupria.jit({source!r})(x, grid=2, block=256)
            x.numpy()
        except cupria.core.CUDAError as error:
            print(error, flush=True)
        os._exit(0)
    """
    text = run_script(script).stdout
    assert all(part in text for part in ["context is lost", "first: ops::broken", cause, "CUPRIA_DEBUG=1"]), (
        text
    )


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
