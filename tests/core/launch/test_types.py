"""A launch checks its arguments against the kernel's C++ types."""

import ctypes
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from helpers.support import ONE, pinned

from cupria.core import Linker, LinkerOptions, ObjectCode, PreparedLaunch, Program, ProgramOptions, launch
from cupria.core.graph import GraphDefinition
from cupria.core.utils import FileStreamProgramCache, InMemoryProgramCache, StridedMemoryView

HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bf": "cuda_bf16.h",
    "__nv_fp8": "cuda_fp8.h",
    "complex": "cuda/std/complex",
    "byte": "cuda/std/cstddef",
}
PRELUDE = "struct Pair { int a; float b; }; struct Opaque; enum Colour { RED = 3 }; typedef float real;\n"
PAIR = np.dtype([("a", "i4"), ("b", "f4")])
FLOATS = 'extern "C" __global__ void k(float *x) { *x = 1; }'


def build(source, target="cubin", names=(), cache=None, **options):
    return Program(source, "c++", ProgramOptions(**options)).compile(target, names, cache=cache)


def with_prelude(source):
    includes = "".join(f"#include <{header}>\n" for word, header in HEADERS.items() if word in source)
    return build(includes + PRELUDE + source).get_kernel("k")


def aligned(dtype, count=12):
    return pinned(count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def is_typed(stream, kernel):
    """Whether the kernel, which writes 1 to a float, refuses a double."""
    x = aligned("f4")
    launch(stream, ONE, kernel, x)
    stream.sync()
    assert x[0] == 1
    try:
        launch(stream, ONE, kernel, aligned("f8"))
    except TypeError as error:
        return "expected an array of float32 for float*, got an array of float64" in str(error)
    return False


@pytest.mark.parametrize(
    ("parameter", "taken", "refused"),
    [
        ("real *", ["f4"], ["f8", "f2", "i4", "u1", "c8", PAIR]),
        ("const int *__restrict__", ["i4", "u4"], ["i8", "f4", "i2"]),
        ("size_t *", ["u8", "i8"], ["f8", "u4"]),
        ("bool *", ["?"], ["u1"]),
        ("unsigned char *", ["u1", "i1"], ["f4"]),
        ("__half *", ["f2"], ["f4", "u2"]),
        ("__half2 *", ["f2"], ["f4"]),
        ("float4 *", ["f4", "f4,f4,f4,f4"], ["f8", "i4", "c8", PAIR]),
        ("float2 *", ["f4", "c8"], ["c16", "f8"]),
        ("cuda::std::complex<double> *", ["c16", "f8"], ["c8", "f4"]),
        ("float **", ["u8", "i8"], ["f4"]),
        ("float (*)[4]", ["f4"], ["f8"]),
        ("int &", ["i4"], ["f4"]),
        ("Pair *", [PAIR, "f4", "f8", "i2"], ["i4,i4,i4", "u1"]),
        ("Opaque *", [PAIR, "u1"], []),
        ("void *", ["f8", PAIR, "?"], []),
        ("const char *", ["f8", PAIR], []),
        ("cuda::std::byte *", ["f8", PAIR], []),
    ],
)
def test_a_pointer_takes_arrays_of_its_type(stream, device, parameter, taken, refused):
    kernel = with_prelude(f'extern "C" __global__ void k({parameter}) {{}}')
    buffer = device.allocate(64, stream=stream)
    for argument in [*map(aligned, taken), buffer, int(buffer.handle), None]:
        launch(stream, ONE, kernel, argument)
    for dtype in refused:
        with pytest.raises(TypeError, match=r"argument 1 of kernel k: expected .*\nThe kernel is k\("):
            launch(stream, ONE, kernel, aligned(dtype))


@pytest.mark.parametrize(
    ("c_type", "layout", "expected", "values"),
    [
        ("int", "i", [-(2**31)], [-(2**31), np.int64(-(2**31)), np.uint32(2**31), ctypes.c_uint(2**31)]),
        ("unsigned", "I", [2**32 - 1], [2**32 - 1, np.int32(-1), np.int64(2**32 - 1)]),
        ("Colour", "i", [3], [3, np.int8(3)]),
        (
            "__half",
            "e",
            [3],
            [3, 3.0, np.float32(3), np.float16(3), ml_dtypes.bfloat16(3), np.uint16(0x4200)],
        ),
        ("__nv_bfloat16", "H", [0x4040], [3, 3.0, np.float16(3), ml_dtypes.bfloat16(3), np.uint16(0x4040)]),
        ("__nv_fp8_e4m3", "B", [0x44], [3, 3.0, ml_dtypes.float8_e5m2(3)]),
        ("float", "f", [3], [ml_dtypes.bfloat16(3)]),
        ("cuda::std::complex<float>", "ff", [3, 0], [3, 3.0, 3 + 0j, np.complex128(3), np.int64(3)]),
        ("float2", "ff", [1, 2], [(1, 2.0), 1 + 2j, np.complex128(1 + 2j), struct.pack("ff", 1, 2)]),
        ("int3", "iii", [1, -2, 3], [(1, np.int64(-2), 3), (ctypes.c_int * 3)(1, -2, 3)]),
        ("__half2", "ee", [1, 2], [(1, np.float32(2))]),
    ],
)
def test_a_number_is_converted_by_its_value(stream, c_type, layout, expected, values):
    kernel = with_prelude(f'extern "C" __global__ void k({c_type} x, void *out) {{ *({c_type} *)out = x; }}')
    for value in values:
        out = aligned("u1", struct.calcsize(layout))
        launch(stream, ONE, kernel, value, out)
        stream.sync()
        assert out.tobytes() == struct.pack(layout, *expected), value


@pytest.mark.parametrize(
    ("c_type", "error", "values"),
    [
        ("int", OverflowError, [2**31, np.int64(2**31), -(2**31) - 1]),
        ("size_t", OverflowError, [-1, np.int32(-1), 2**64]),
        ("unsigned char", OverflowError, [-1, 256]),
        ("bool", OverflowError, [2, -1, np.uint8(2)]),
        ("__half", OverflowError, [1e5]),
        ("uchar2", OverflowError, [(1, 256)]),
        ("size_t", TypeError, [np.array([7]), np.array(7)]),
        ("Pair", TypeError, [np.zeros(2, "f4"), (1, 2.0)]),
        ("float2", TypeError, [(1,), (1, 2, 3), ("a", 1), (ctypes.c_int * 2)(), None, 0]),
        ("int2", TypeError, [(1, 2.5), 1j, np.float64(1)]),
    ],
)
def test_a_value_that_would_arrive_as_another_is_refused(stream, c_type, error, values):
    kernel = with_prelude(f'extern "C" __global__ void k({c_type} x) {{}}')
    for value in values:
        with pytest.raises(error, match="argument 1 of kernel k: "):
            launch(stream, ONE, kernel, value)


def test_a_read_only_array_needs_a_pointer_to_const(stream):
    x = aligned("f4")
    x.flags.writeable = False
    for argument in x, StridedMemoryView.from_any_interface(x, -1):
        launch(stream, ONE, with_prelude('extern "C" __global__ void k(const float *x) {}'), argument)
        for pointer in "float *", "void *", "float *const":
            with pytest.raises(TypeError, match=r"read-only.*const"):
                launch(stream, ONE, with_prelude(f'extern "C" __global__ void k({pointer} x) {{}}'), argument)


@pytest.mark.parametrize("pointee", ["float4", "Wide"])
def test_an_array_must_be_aligned(stream, pointee):
    kernel = with_prelude(
        f'struct alignas(16) Wide {{ float x; }}; extern "C" __global__ void k({pointee} *) {{}}'
    )
    launch(stream, ONE, kernel, aligned("f4")[4:8])
    with pytest.raises(ValueError, match="aligned to 16 bytes, but the array starts 4 bytes past"):
        launch(stream, ONE, kernel, aligned("f4")[1:5])


def test_views_prepared_launches_and_nodes_are_checked(stream, device):
    kernel, buffer = build(FLOATS).get_kernel("k"), device.allocate(8, stream=stream)
    launch(stream, ONE, kernel, StridedMemoryView.from_buffer(buffer, (2,), itemsize=4))
    views = [StridedMemoryView.from_buffer(buffer, (1,), dtype=np.dtype(each)) for each in ("f8", PAIR)]
    for wrong in [aligned("f8"), *views]:
        for use in [
            lambda x: launch(stream, ONE, kernel, x),
            lambda x: PreparedLaunch(stream, ONE, kernel, x),
            lambda x: GraphDefinition().launch(ONE, kernel, x),
        ]:
            with pytest.raises(TypeError, match="expected an array of float32"):
                use(wrong)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ('#define MAKE(name) extern "C" __global__ void name(float *x) { *x = 1; }\nMAKE(k)', {}),
        (f"namespace outer {{ {FLOATS} }}", {}),
        (f"#if 0\n__global__ void absent(int) {{}}\n#endif\n{FLOATS} // no line end", {}),
        (f"__global__ void twin(int) {{}} __global__ void twin(float) {{}} {FLOATS}", {}),
        (f"#if 0\n__global__ void g() {{}}\n#else\n__device__ void g() {{}}\n#endif\n{FLOATS}", {}),
        (f"#if 0\n__global__ void g() {{}}\n#else\n__device__ int g;\n#endif\n{FLOATS}", {}),
        (FLOATS, {"std": "c++11"}),
        (FLOATS, {"debug": True}),
        (FLOATS, {"lineinfo": True}),
    ],
)
def test_types_are_found_however_the_kernel_is_written(stream, source, options):
    program = Program(source, "c++", ProgramOptions(**options))
    for target in "cubin", "ptx":
        code = program.compile(target)
        assert is_typed(stream, code.get_kernel("k"))
        assert (code.symbol_mapping, b"__cupria" in code.code) == ({}, False)


def test_a_template_s_members_are_resolved(stream):
    source = """template <class T> struct Of { using type = T; };
        template <class T> __global__ void k(typename Of<T>::type *x) { *x = 1; }"""
    assert is_typed(stream, build(source, names=["k<float>"]).get_kernel("k<float>"))


def test_an_error_s_log_is_that_of_the_source_alone():
    for source in ['extern "C" __global__ void k(flaot *x) {}', FLOATS + "namespace open {", FLOATS + "/*"]:
        with pytest.raises(Exception, match="error") as caught:
            build(source, arch="sm_80")
        assert "__cupria" not in str(caught.value)


def test_code_that_cannot_be_asked_is_still_compiled(stream):
    assert not is_typed(stream, build(FLOATS, std="c++03").get_kernel("k"))


def test_types_survive_pickles_caches_and_links(stream, tmp_path):
    codes = [pickle.loads(pickle.dumps(build(FLOATS, target))) for target in ("cubin", "ptx")]
    for cache in InMemoryProgramCache(), FileStreamProgramCache(tmp_path):
        codes += [build(FLOATS, target, cache=cache) for target in ("cubin", "ptx") for _ in range(2)]
    codes.append(Linker(build(FLOATS, "ptx", relocatable_device_code=True)).link("cubin"))
    optimised = {"link_time_optimization": True}
    codes.append(
        Linker(build(FLOATS, "ltoir", **optimised), options=LinkerOptions(**optimised)).link("cubin")
    )
    assert [is_typed(stream, code.get_kernel("k")) for code in codes] == [True] * len(codes)


def test_foreign_code_has_the_types_of_its_mangled_names(stream):
    source = "namespace ns { __global__ void k(float *x) { *x = 1; } }"
    kernel = ObjectCode.from_ptx(build(source, "ptx").code).get_kernel("_ZN2ns1kEPf")
    assert is_typed(stream, kernel)
    with pytest.raises(
        TypeError, match=r"^kernel ns::k takes 1 argument, but got 0\nThe kernel is ns::k\(float\*\)"
    ):
        launch(stream, ONE, kernel)


def test_a_mangled_name_that_the_code_contradicts_is_ignored(stream):
    ptx = b".version 7.0\n.target sm_70\n.address_size 64\n.entry _Z1kf(.param .u64 x) { ret; }"
    kernel = ObjectCode.from_ptx(ptx).get_kernel("_Z1kf")
    launch(stream, ONE, kernel, aligned("f8"))
    with pytest.raises(TypeError, match="expected a pointer"):
        launch(stream, ONE, kernel, 1.5)
