"""CUDA C++ compiles as people write it and save it."""

import pickle

import numpy as np
import pytest
from helpers.support import output_of, read

from cupria import testing
from cupria.core import CUDAWarning, NVRTCError, Program, ProgramOptions, jit
from cupria.core.utils import InMemoryProgramCache

pytestmark = pytest.mark.filterwarnings("error")

SEVEN = "__global__ void k(int *x) { *x = 7; }\n"


@pytest.fixture
def result(device, stream):
    def run(source, **keywords):
        out = device.allocate(4, stream=stream)
        jit(source, **{"cache": False} | keywords)(out, elements=1, stream=stream)
        return read(out, stream, np.int32)[0]

    return run


@pytest.mark.parametrize(
    ("headers", "truth"),
    [
        ("stdint.h", "uint8_t(263) == 7 && INT32_MAX == 2147483647 && sizeof(uintptr_t) == 8"),
        ("cstdint", "std::int64_t(1) << 40 > UINT32_MAX && uint32_t(-1) > 0"),
        ("cstddef stddef.h", "std::size_t(offsetof(int2, y)) == 4 && std::ptrdiff_t(-1) < 0"),
        ("cfloat climits float.h limits.h", "FLT_MAX > 1e38f && INT_MIN < 0 && DBL_EPSILON > 0"),
        ("math.h", "isinf(INFINITY) && isnan(NAN) && HUGE_VALF > 1e38f && fabs(cos(M_PI) + 1) < 1e-9"),
        ("cmath", "std::sqrt(49.f) == 7 && sizeof(std::exp(1.f)) == 4 && std::abs(-2.5) == 2.5"),
        ("math.h cuda/std/cmath", "INFINITY == HUGE_VAL"),
        ("math.h limits cmath", "std::numeric_limits<float>::infinity() == INFINITY && std::isnan(NAN)"),
        ("type_traits utility", "std::is_same<std::decay_t<const int>, int>::value && std::move(1)"),
        ("algorithm cmath", "std::max(1, 2) == 2 && std::clamp(9, 0, 7) == 7 && std::floor(2.5) == 2"),
        ("array tuple", "std::array<int, 2>{{1, 2}}[1] == std::get<0>(std::make_tuple(2))"),
        ("cstdio stdio.h cassert assert.h stdbool.h", 'sizeof(std::printf("a")) == 4'),
        ("cstdlib stdlib.h cstring string.h", "std::abs(-1) && std::memset(x, 0, 4)"),
        ("cuda.h cuda_runtime.h cuda_fp16.h", "sizeof(CUtensorMap) == 128 && CUDA_VERSION >= 12000"),
    ],
)
def test_standard_headers(result, headers, truth):
    includes = "".join(f"#include <{name}>\n" for name in headers.split())
    assert result(f'{includes}extern "C" __global__ void k(int *x) {{ *x = ({truth}) ? 7 : 0; }}') == 7


def test_a_user_s_header_comes_before_a_standard_one(result, tmp_path):
    (tmp_path / "limits").write_text("#define VALUE 7\n")
    source = "#include <cstdint>\n#include <limits>\n__global__ void k(int32_t *x) { *x = VALUE; }"
    assert result(source, options=ProgramOptions(include_path=tmp_path)) == 7


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.cu", f"// 3 µs\n{SEVEN}".encode("latin-1")),
        ("k.cu", f"// 向量\n{SEVEN}".encode("gbk")),
        ("k.cu", f"// old\r{SEVEN}".replace("\n", "\r").encode()),
        ("k.cu", '__global__ void k(int *x) { *x = sizeof("éééééé"); }'.encode("latin-1")),
        ("k.cu", SEVEN.replace("{", "{ // 誠\r\n").encode("gbk")),
        ("k é.CU", SEVEN.encode()),
        ("k.cpp", SEVEN.encode()),
    ],
)
def test_a_file_as_it_was_saved(result, tmp_path, name, text):
    (tmp_path / name).write_bytes(text)
    assert result(str(tmp_path / name)) == 7


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named(tmp_path, encoding):
    (tmp_path / "k.cu").write_text(SEVEN, encoding)
    with pytest.raises(ValueError, match="UTF-16"):
        jit(tmp_path / "k.cu", cache=False)(0, elements=1)


def test_a_file_of_ptx_is_loaded(result, tmp_path):
    (tmp_path / "k.ptx").write_bytes(Program(SEVEN, "c++").compile("ptx").code)
    assert result(str(tmp_path / "k.ptx")) == 7


def test_options_do_not_lose_the_file_s_folder(result, tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/k.cu").write_text('#include "config.h"\n' + SEVEN.replace("7", "VALUE"))
    (tmp_path / "library/config.h").write_text("#define VALUE 7")
    (tmp_path / "config.h").write_text("#define VALUE 2")
    monkeypatch.chdir(tmp_path)
    assert result(tmp_path / "library/k.cu", options=ProgramOptions(std="c++17")) == 7


def test_macros_in_a_dict(result):
    macros = {"TILE": 4, "TYPE": "int", "FAST": True, "SLOW": False, "BARE": None, "SCALE": 0.5}
    source = "__global__ void k(TYPE *x) { *x = TILE + FAST + SLOW + BARE + 2 * SCALE; }"
    assert result(source, options=ProgramOptions(define_macro=macros)) == 7


def test_a_file_of_options_is_not_cached(tmp_path):
    file, cache, codes = tmp_path / "ptxas.txt", InMemoryProgramCache(), set()
    options = ProgramOptions(arch="sm_90", ptxas_options=f"--options-file={file}")
    for level in "-O3", "-O0":
        file.write_text(level)
        with pytest.warns(CUDAWarning, match="file of further options"):
            codes.add(Program(SEVEN, "c++", options).compile("cubin", cache=cache).code)
    assert len(codes) == 2


@pytest.mark.parametrize(
    ("before", "truth"),
    [
        ("", "uint32_t(-1) > 0 && sizeof(int64_t) == 8 && isinf(INFINITY) && isnan(NAN) && uint(M_PI) == 3"),
        ("#define LOWEST -INFINITY", "LOWEST < -1e38f"),
        ("#include <cuda/std/cmath>\n#include <cstdint>", "INFINITY > 1e38f && uint64_t(-1) > UINT32_MAX"),
        (
            "typedef unsigned long uint64_t; using int8_t = char;",
            "sizeof(uint64_t) + sizeof(int8_t) + sizeof(uint8_t) == 10",
        ),
        ("#define INFINITY 5\nconstexpr float NAN = 2;", "INFINITY + NAN == 7"),
        ("enum { NAN, INFINITY };", "INFINITY == 1"),
        ("namespace own { typedef char uint16_t; }", "sizeof(own::uint16_t) + sizeof(uint16_t) == 3"),
        ('#include "types.h"', "sizeof(uint64_t) + sizeof(int16_t) + sizeof(Own) == 9"),
    ],
)
def test_names_that_need_no_include(result, tmp_path, before, truth):
    (tmp_path / "types.h").write_text("typedef short uint64_t[3];\nstruct Own { uint8_t byte; };")
    (tmp_path / "k.cu").write_text(f"{before}\n__global__ void k(int32_t *x) {{ *x = ({truth}) ? 7 : 0; }}")
    assert result(tmp_path / "k.cu") == 7


def test_those_names_move_no_line(result, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(uint32_t *x) {\n *x = INFINITY + oops; }")
    with pytest.raises(NVRTCError, match=r'k.cu\(2\): error: identifier "oops"'):
        result(tmp_path / "k.cu")


def test_only_a_source_that_asks_for_remarks_warns_of_them(device):
    """In a process of its own, since NVRTC never forgets the option."""
    script = """
        import warnings
        from cupria import jit
        source = "__device__ int value() { return 7; } __global__ void k(int *x) { *x = value(); }"
        for options in {"optimization_info": "inline"}, {}:
            with warnings.catch_warnings(record=True) as caught:
                jit(source, options=options, cache=False).kernel
            print(any("remark" in str(warning.message) for warning in caught))
    """
    assert output_of(script).split() == ["True", "False"]


def test_headers_with_a_byte_order_mark(result, tmp_path):
    (tmp_path / "é é").mkdir()
    for name, text in {
        "k.cu": '#include "é é/a.h"\n#include <a.h>\n__global__ void k(int *x) { *x = a() + B + C; }',
        "é é/a.h": '\ufeff#pragma once\r\n#include "b.h"\r\n#include <cstdint>\r\n'
        "__device__ int32_t a() { return 1; }",
        "é é/b.h": '\ufeff#include "c.h"\n#define B 2',
        "é é/c.h": "#define C 4",
        "b.h": "#error another folder's",
    }.items():
        (tmp_path / name).write_bytes(text.encode())
    assert result(tmp_path / "k.cu", options={"include_path": tmp_path / "é é"}) == 7


@pytest.mark.parametrize(
    "text", [b"// old\r#define VALUE 7\r", "// 機能\n#define VALUE 7".encode("shift-jis")]
)
def test_a_header_as_it_was_saved(result, tmp_path, text):
    (tmp_path / "k.cu").write_text('#include "value.h"\n' + SEVEN.replace("7", "VALUE"))
    (tmp_path / "value.h").write_bytes(text)
    assert result(tmp_path / "k.cu") == 7
    (tmp_path / "value.h").write_text("#define VALUE 7", "utf-16")
    with pytest.raises(NVRTCError, match=r"value\.h.*UTF-16"):
        result(tmp_path / "k.cu")


def test_a_precompiled_header_follows_an_edit(result, tmp_path):
    (tmp_path / "k.cu").write_text('#include "value.h"\n' + SEVEN.replace("7", "value()"))
    for value in [1, 2]:
        (tmp_path / "value.h").write_text(f"__device__ inline int value() {{ return {value}; }}")
        assert (
            result(tmp_path / "k.cu", options={"pch": True, "pch_dir": tmp_path, "pch_messages": False})
            == value
        )


WARPGROUP = '__global__ void k(int *x) { asm volatile("wgmma" ".fence.sync.aligned;"); *x = 7; }'
LAUNCHER = "__global__ void inner(int *x) { *x = 7; }\n__global__ void k(int *x) { inner<<<1, 1>>>(x); }"


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("#include <cute/tensor.hpp>", "pip install nvidia-cutlass"),
        ("#include <complex>", "<cuda/std/complex>"),
        ("#include <vector>", "__CUDACC_RTC__"),
        ("int main() {}", "__CUDACC_RTC__"),
        (WARPGROUP, 'arch="sm_90a"'),
        (LAUNCHER, "relocatable_device_code"),
    ],
)
def test_the_error_gives_the_cure(source, cure):
    with pytest.raises(NVRTCError, match=f"note: .*{cure}"):
        Program(source, "c++", ProgramOptions(arch="sm_90")).compile("cubin")


def test_curand_is_found_or_asked_for():
    try:
        assert Program("#include <curand_kernel.h>\n" + SEVEN, "c++").compile("cubin").code
    except NVRTCError as error:
        assert "pip install nvidia-curand" in str(error) or "include_path=" in str(error)


def test_jit_picks_the_target_that_the_code_needs():
    for source, target in [(WARPGROUP, "sm_90a"), (SEVEN, "sm_90")]:
        code = jit(source, options={"arch": "sm_90"}, cache=False).object_code
        assert f".target {target}\n".encode() in pickle.dumps(code)


def test_a_kernel_that_launches_a_kernel(device):
    out = np.zeros(1, "i4")
    if testing.backend() == "cpu":
        with pytest.raises(NotImplementedError, match="CPU device"):
            jit(LAUNCHER, "k")(out, elements=1)
    else:
        jit(LAUNCHER, "k")(out, grid=1, block=1)
        assert out == 7
