"""Programs in NVVM IR, against the real NVVM."""

import io
import math
import re

import numpy as np
import pytest
from helpers.nvvm_ir import DOUBLE, STORE, calling, storing
from helpers.paths import DATA
from helpers.program_options import SAMPLES, options
from helpers.support import ONE, pinned, releases_the_gil

from cupria.bindings.nvjitlink import nvJitLinkError
from cupria.bindings.nvvm import nvvmError
from cupria.core import CUDAError, CUDAWarning, Linker, LinkerOptions, Program, ProgramOptions, launch

BITCODE = (DATA / "store.bc").read_bytes()


MATHS = storing(
    """%slot = alloca float
    store float %value, float* %slot
    %a = load float, float* %slot
    %b = load float, float* %out
    %root = call float @llvm.nvvm.sqrt.f(float %a)
    %ratio = fdiv float %root, %b
    %product = fmul float %ratio, %a
    %result = fadd float %product, %b""",
    "declare float @llvm.nvvm.sqrt.f(float)",
)
WITH_DEBUG_INFO = (
    STORE.replace("%value) {", "%value) !dbg !5 {")
    .replace("ret void", "ret void, !dbg !7")
    .replace("i32 2, i32 0", "i32 2, i32 0, i32 3, i32 1")
    + """
!llvm.dbg.cu = !{!2}
!llvm.module.flags = !{!4}
!2 = distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: !3, emissionKind: FullDebug)
!3 = !DIFile(filename: "store.py", directory: ".")
!4 = !{i32 1, !"Debug Info Version", i32 3}
!5 = distinct !DISubprogram(name: "k", file: !3, line: 1, type: !6, isDefinition: true, unit: !2)
!6 = !DISubroutineType(types: !{})
!7 = !DILocation(line: 2, scope: !5)
"""
)


def program(source=STORE, **fields):
    return Program(source, "nvvm", options(**fields))


def ptx(source=STORE, **fields):
    return program(source, **fields).compile("ptx").code.decode()


@pytest.mark.parametrize("target", ["ptx", "cubin"])
@pytest.mark.parametrize(
    ("source", "fields", "expected"),
    [
        (STORE, {}, 2),
        (BITCODE, {}, 2),
        (calling("double"), {"extra_sources": [("double.ll", DOUBLE)]}, 4),
        (calling("__nv_sinf"), {"use_libdevice": True}, math.sin(2)),
    ],
    ids=["text", "bitcode", "extra_sources", "use_libdevice"],
)
def test_a_kernel_runs_with_its_arguments_converted(stream, target, source, fields, expected):
    out = pinned(1, np.float32)
    launch(
        stream, ONE, Program(source, "nvvm", ProgramOptions(**fields)).compile(target).get_kernel("k"), out, 2
    )
    stream.sync()
    assert out[0] == pytest.approx(expected)


def test_every_form_of_source_gives_the_same_code():
    saved = "\ufeff" + STORE.replace("\n", "\r\n")
    for source in [STORE.encode(), bytearray(BITCODE), memoryview(BITCODE), saved, saved.encode()]:
        assert ptx(source) == ptx()


def test_one_program_compiles_to_each_target_in_turn():
    twice, logs = program(calling("__nv_sinf"), name="mine", use_libdevice=True), io.StringIO()
    first, lto, again = (twice.compile(target, logs=logs) for target in ["ptx", "ltoir", "ptx"])
    assert (first.code, first.name, logs.getvalue()) == (again.code, "mine", "")
    assert b"\0" not in first.code
    assert (lto.code_type, lto.code[:4]) == ("ltoir", b"\xedCN\x7f")


@pytest.mark.parametrize(
    ("name", "value", "source", "mark"),
    [
        ("arch", "sm_90a", STORE, r"\.target sm_90a"),
        ("arch", "compute_86", STORE, r"\.target sm_86"),
        ("device_code_optimize", False, MATHS, "cvta.to.global"),
        ("ftz", True, MATHS, r"\.ftz"),
        ("prec_sqrt", False, MATHS, r"sqrt\.approx"),
        ("prec_div", False, MATHS, r"div\.full"),
        ("fma", False, MATHS, r"fma\.rn"),
        ("use_libdevice", True, calling("__nv_sinf"), r"\.extern \.func"),
        ("extra_sources", [("a", DOUBLE.encode())], calling("double"), r"\.extern \.func"),
        ("extra_sources", [("a", BITCODE)], DOUBLE, r"\.entry k"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_the_option_changes_the_outcome(name, value, source, mark):
    without, given = ptx(source), ptx(source, **{name: value})
    assert bool(re.search(mark, without)) != bool(re.search(mark, given)), given


def test_a_cubin_takes_the_assembler_s_options_too():
    assembled = program(name="mine", lineinfo=True, max_register_count=24)
    cubin = assembled.compile("cubin")
    assert (cubin.name, cubin.list_kernels()[0].parameters[1].kind) == ("mine", "float")
    assert b".nv_debug_ptx_txt" in cubin.code
    with pytest.raises(CUDAError, match="NVVM backend: lineinfo, max_register_count"):
        assembled.compile("ptx")
    with pytest.raises(nvJitLinkError, match="gives no cubin"):
        program(arch="compute_80").compile("cubin")
    with pytest.raises(nvJitLinkError, match="__nv_sinf"):
        program(calling("__nv_sinf")).compile("cubin")


def test_lto_ir_links_with_c_plus_plus_and_runs(stream):
    used = "@llvm.used = appending global [1 x i8*] [i8* bitcast (void (float*, float)* @k to i8*)]"
    kernel = Program(f'{calling("twice")}\n{used}, section "llvm.metadata"', "nvvm").compile("ltoir")
    helper = Program('extern "C" __device__ float twice(float x) { return 2 * x; }', "c++").compile("ltoir")
    linked = Linker(kernel, helper, options=LinkerOptions(link_time_optimization=True)).link("cubin")
    out = pinned(1, np.float32)
    launch(stream, ONE, linked.get_kernel("k"), out, 2.5)
    stream.sync()
    assert out[0] == 5


def test_the_compiler_accepts_the_debug_options():
    assert ".debug_info" in ptx(WITH_DEBUG_INFO, debug=True, device_code_optimize=False)
    try:
        assert ".entry k" in ptx(WITH_DEBUG_INFO, debug=True, numba_debug=True)
    except nvvmError as error:
        if "-numba-debug is an unsupported option" not in str(error):
            raise
        pytest.skip("needs an NVVM that knows numba_debug")


@pytest.mark.parametrize("target", [None, "ptx", "ltoir"])
def test_flags_and_refusals_are_upstreams(upstream, target):
    switches = [name for name, value in SAMPLES.items() if isinstance(value, bool)]
    cases = [{name: value} for name, value in SAMPLES.items()] + [
        {name: not SAMPLES[name]} for name in switches
    ]
    cases.append(
        dict.fromkeys(
            ["fma", "prec_div", "prec_sqrt", "ftz", "device_code_optimize", "numba_debug", "debug"], True
        )
    )
    for case in cases:
        try:
            theirs = upstream.ProgramOptions(**{"arch": "sm_80", **case}).as_bytes("nvvm", target)
        except RuntimeError as error:
            assert "requires NVRTC >=" in str(error)
        except upstream.CUDAError:
            with pytest.raises(CUDAError, match=f"not supported by NVVM backend: {next(iter(case))}$"):
                options(**case).as_bytes("nvvm", target)
        else:
            assert options(**case).as_bytes("nvvm", target) == theirs


def test_code_is_upstreams(upstream):
    for target in ["ptx", "ltoir"]:
        theirs = upstream.Program(MATHS, "nvvm", upstream.ProgramOptions(arch="sm_80", ftz=True)).compile(
            target
        )
        assert program(MATHS, ftz=True).compile(target).code == theirs.code.removesuffix(
            b"\0" * (target == "ptx")
        )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ptx("junk", name="mine.ll"), nvvmError, r"^ERROR_INVALID_IR(?s:.*)mine\.ll \(1, 0\)[^\0]*$"),
        (lambda: ptx(extra_sources=[("other", "junk")]), nvvmError, r"other \(1, 0\)"),
        (lambda: ptx(BITCODE[:400]), nvvmError, "^ERROR_INVALID_IR"),
        (lambda: ptx(STORE.replace("ret", "fence seq_cst\n ret")), nvvmError, "Illegal instruction: fence"),
        (lambda: ptx(STORE.replace("i32 2,", "i32 9,")), nvvmError, "^ERROR_IR_VERSION_MISMATCH"),
        (lambda: ptx(extra_sources=[("again", STORE)]), nvvmError, "multiply defined"),
        (lambda: ptx(arch="sm_81"), nvvmError, "compute_81"),
        (lambda: ptx(arch="80"), nvvmError, "-arch=80"),
        (lambda: program(""), nvvmError, "^ERROR_INVALID_INPUT.*cannot be empty"),
        (
            lambda: program(extra_sources=[("other", b"")]),
            ValueError,
            '"other", whose source cannot be empty',
        ),
        (lambda: program(extra_sources=("name", STORE)), TypeError, "extra_sources"),
        (lambda: program(3), TypeError, "not int"),
        (lambda: ptx(std="c++17", minimal=True), CUDAError, "NVVM backend: std, minimal"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_what_has_no_effect_warns():
    with pytest.warns(CUDAWarning, match="name expressions"):
        program().compile("ptx", ["k"])


def test_properties_and_closing():
    given = options()
    closing = Program(STORE, "NVVM", given)
    assert (closing.backend, closing.pch_status, repr(closing)) == ("NVVM", None, "<Program backend='NVVM'>")
    assert closing.handle > 0
    given.arch = "sm_86"
    assert b"sm_86" in closing.compile("ptx").code
    closing.close()
    assert (closing.backend, closing.handle) == ("NVVM", 0)
    with pytest.raises(RuntimeError, match="closed"):
        closing.compile("ptx")


def test_a_compile_releases_the_gil():
    compiling = program(calling("__nv_sinf"), use_libdevice=True)
    assert releases_the_gil(lambda: compiling.compile("ptx"))
