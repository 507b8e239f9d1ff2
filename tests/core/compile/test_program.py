"""Program, against the real NVRTC. Only the tests that take `device` need a driver."""

import io
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.support import releases_the_gil

from cupria.core import NVRTCError, ObjectCode, Program, ProgramOptions

KERNEL = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
UNUSED = "__global__ void k() { int unused; }"
TEMPLATE = "template <class T> __global__ void fill(T* x) { *x = 1; }"


def program(source=KERNEL, **options):
    return Program(source, "c++", ProgramOptions(**{"arch": "sm_80", **options}))


@pytest.mark.parametrize(
    ("target", "mark"), [("cubin", b"\x7fELF"), ("ptx", b".entry twice"), ("ltoir", b"")]
)
def test_each_target_compiles(target, mark):
    code = program(name="mine.cu").compile(target)
    assert isinstance(code, ObjectCode)
    assert (code.name, code.code_type) == ("mine.cu", target)
    assert len(code.code) > 100
    assert mark in code.code


def test_with_no_arch_the_target_is_the_current_device(device):
    assert ProgramOptions().arch == f"sm_{device.arch}"
    assert ProgramOptions() == ProgramOptions(arch=f"sm_{device.arch}")
    assert f".target sm_{device.arch}".encode() in Program(KERNEL, "c++").compile("ptx").code


def test_with_an_arch_the_driver_is_not_loaded():
    script = f"""
from cupria.core import NVRTCError, Program, ProgramOptions
options = ProgramOptions(arch="sm_80")
repr(options), options.as_bytes("nvrtc"), Program({KERNEL!r}, "c++", options)
assert "libcuda.so" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_options_may_be_a_dict_and_nothing_else():
    assert b"sm_86" in Program(KERNEL, "C++", {"arch": "sm_86"}).compile("ptx").code
    with pytest.raises(TypeError, match="ProgramOptions"):
        Program(KERNEL, "c++", ["-arch=sm_86"])


def test_an_assignment_to_the_options_holds_for_the_next_compile():
    options = ProgramOptions(arch="sm_80")
    retargeted = Program(KERNEL, "c++", options)
    assert b"sm_80" in retargeted.compile("ptx").code
    options.arch = "sm_86"
    assert b"sm_86" in retargeted.compile("ptx").code


def test_cuda_headers_and_a_byte_order_mark():
    source = "\ufeff#include <cuda_fp16.h>\r\n__global__ void k(__half* x) { *x = __hadd(*x, *x); }"
    assert b"add.f16" in program(source).compile("ptx").code


@pytest.mark.parametrize("folder", ["a b, é", os.fsdecode(b"latin-\xe9")])
@pytest.mark.parametrize("spell", [str, Path, lambda path: [path], lambda path: (str(path),)])
def test_an_include_path_is_used_however_it_is_spelt(tmp_path, folder, spell):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "mine.h").write_text(KERNEL)
    assert b"twice" in program("#include <mine.h>", include_path=spell(tmp_path / folder)).compile("ptx").code


def test_a_compile_error_carries_the_log():
    with pytest.raises(NVRTCError, match=r"(?s)NVRTC_ERROR_COMPILATION.*default_program\(2\).*missing"):
        program("__global__ void k() {\n missing(); }").compile("cubin")


def test_logs_get_the_warnings_without_a_nul():
    logs = io.StringIO()
    program().compile("ptx", logs=logs)
    assert logs.getvalue() == ""
    program(UNUSED).compile("ptx", logs=logs)
    assert "unused" in logs.getvalue()
    assert "\0" not in logs.getvalue()


def test_name_expressions_map_to_symbols():
    templates = program(TEMPLATE)
    assert templates.compile("cubin", ["fill<int>"]).symbol_mapping == {"fill<int>": b"_Z4fillIiEvPT_"}
    assert templates.compile("cubin", "fill<int>").symbol_mapping == {"fill<int>": b"_Z4fillIiEvPT_"}
    assert templates.compile("cubin", (b"fill<float>",)).symbol_mapping == {b"fill<float>": b"_Z4fillIfEvPT_"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Program(KERNEL.encode(), "c++"), TypeError, "str, not bytes"),
        (lambda: Program(KERNEL, "fortran"), RuntimeError, "code_type='fortran'"),
        (lambda: program("a\nb\0c"), ValueError, "NUL character at line 2, column 2"),
        (lambda: program(extra_sources=[("a", "b")]), ValueError, "extra_sources"),
        (lambda: program().compile("fatbin"), ValueError, "target_type"),
        (lambda: program().compile("ptx", range(2**40)), ValueError, "name_expressions"),
        (lambda: program().compile("ptx", [1]), TypeError, "name_expressions"),
        (lambda: program().compile("ptx", ["a\0"]), ValueError, "NUL"),
        (lambda: program().compile("ptx", logs="log.txt"), TypeError, "logs"),
        (lambda: program().compile("ptx", cache=3), TypeError, "cache"),
        (lambda: program(arch="compute_80").compile("cubin"), ValueError, "arch"),
        (lambda: program(arch="80").compile("cubin"), NVRTCError, "sm_80, sm_86"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_closed_program_answers_but_does_not_compile():
    closing = program()
    code = closing.compile("ptx")
    assert int(closing.handle) != 0
    assert type(closing.handle).__name__ == "nvrtcProgram"
    assert not closing.is_closed
    closing.close()
    closing.close()
    assert (closing.is_closed, int(closing.handle), closing.pch_status) == (True, 0, None)
    assert (closing.backend, repr(closing)) == ("NVRTC", "<Program backend='NVRTC'>")
    assert b"twice" in code.code
    with pytest.raises(RuntimeError, match="closed"):
        closing.compile("ptx")


def test_a_subclass_may_have_its_own_arguments():
    class Twice(Program):
        def __init__(self, arch):
            super().__init__(KERNEL, "c++", {"arch": arch})

    twice = Twice("sm_86")
    assert weakref.ref(twice)() is twice
    assert b"sm_86" in twice.compile("ptx").code


def test_a_compile_releases_the_gil():
    compiling = program("#include <cuda_fp16.h>")
    assert releases_the_gil(lambda: compiling.compile("ptx"))


def test_threads_may_share_a_program():
    shared, names = program(TEMPLATE), [f"fill<{kind}>" for kind in ("int", "float", "char", "long")]
    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(lambda name: shared.compile("ptx", [name]), names))
    assert [list(code.symbol_mapping) for code in codes] == [[name] for name in names]


@pytest.mark.parametrize("option", ["debug", "lineinfo"])
def test_debuggers_find_the_source_while_the_program_lives(option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here.h").write_text(KERNEL)
    source, logs = f'#include "here.h"\n{UNUSED}', io.StringIO()
    debugged = program(source, **{option: True})
    ptx = debugged.compile("ptx", logs=logs).code.decode()
    (copy,) = map(Path, re.findall(r'\.file\s+\d+\s+"(.*\.cu)"', ptx))
    assert copy.read_text() == source
    assert logs.getvalue().startswith("default_program(2)")
    debugged.close()
    assert not copy.exists()
