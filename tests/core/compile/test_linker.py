"""Linking with nvJitLink, which needs no device."""

import pickle
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest
from helpers.link_support import (
    ARCH,
    CALLEE,
    CALLER,
    LTO,
    callee_of_every_kind,
    fatbin_of,
    kernel_names,
    link,
    linker,
    object_code,
    pair,
    part,
    refusal,
)
from helpers.support import in_thread, output_of, run_script

from cupria.bindings.nvjitlink import Result, nvJitLinkError
from cupria.core import CUDAWarning, Linker, ObjectCode, Program, ProgramOptions
from cupria.core.typing import CompilerBackendType, ObjectCodeFormatType
from cupria.pathfinder import load_nvidia_dynamic_lib

KINDS = ["ptx", "cubin", "ltoir", "fatbin", "object", "library"]


@pytest.fixture(scope="module")
def callee(tmp_path_factory):
    return callee_of_every_kind(tmp_path_factory.mktemp("callee"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_links_from_bytes_and_from_a_file(kind, callee, tmp_path):
    path = tmp_path / "the callée"
    path.write_bytes(callee[kind])
    for source in callee[kind], path:
        code = link(part(CALLER), object_code(kind, source), link_time_optimization=kind == "ltoir")
        assert (code.code_type, code.name, kernel_names(code)) == ("cubin", "<default linker>", ["k"])


def test_ptx_with_a_byte_order_mark_and_crlf_links():
    saved = b"\xef\xbb\xbf" + part(CALLEE).code.replace(b"\n", b"\r\n")
    assert kernel_names(link(part(CALLER), ObjectCode.from_ptx(saved))) == ["k"]


def test_the_result_is_upstreams():
    core = pytest.importorskip("cuda.core")
    for kind in "ptx", "cubin", "ltoir":
        inputs = [getattr(core.ObjectCode, f"from_{kind}")(code.code) for code in pair(kind)]
        options = {"arch": ARCH, "link_time_optimization": kind == "ltoir"}
        theirs = core.Linker(*inputs, options=core.LinkerOptions(**options)).link("cubin")
        assert link(*pair(kind), **options).code == theirs.code


def test_lto_gives_ptx_and_more_lto_ir():
    ptx = link(*pair("ltoir"), target=ObjectCodeFormatType.PTX, ptx=True, **LTO)
    assert (ptx.code_type, kernel_names(ptx)) == ("ptx", ["k"])
    assert b"twice" not in ptx.code
    assert b"\0" not in ptx.code
    joined = link(*pair("ltoir"), target="ltoir", **LTO)
    assert (joined.code_type, kernel_names(link(joined, **LTO))) == ("ltoir", ["k"])


def test_a_linker_links_again():
    once = linker(*pair())
    assert once.link("cubin").code == once.link("cubin").code


def test_a_linker_may_move_between_threads():
    moved = in_thread(lambda: linker(part(CALLER), part(CALLEE, "ltoir"), **LTO))
    assert kernel_names(moved.link("cubin")) == ["k"]
    in_thread(moved.close)


def test_a_forked_child_links_but_not_with_its_parents_linker():
    source = """
        import os, warnings
        from cupria.core import *
        warnings.simplefilter("ignore", DeprecationWarning)
        code = Program("__global__ void k() {}", "c++", ProgramOptions(arch="sm_80")).compile("ptx")
        inherited = Linker(code, options={"arch": "sm_80"})
        if os.fork():
            os.wait()
        else:
            try:
                inherited.link("cubin")
            except RuntimeError as error:
                print(error)
            inherited = Linker(code, options={"arch": "sm_80"})
        print(inherited.link("cubin").code_type)
    """
    assert output_of(source).splitlines() == [
        "a linker does not survive a fork: make a new one in the child",
        "cubin",
        "cubin",
    ]


def test_links_need_no_driver():
    source = f"""
        from cupria.core import *
        options = ProgramOptions(arch="sm_80", relocatable_device_code=True)
        inputs = [Program(source, "c++", options).compile("ltoir") for source in {(CALLER, CALLEE)!r}]
        Linker(*inputs, options=LinkerOptions(arch="sm_80", link_time_optimization=True)).link("cubin")
        print(Linker.which_backend().value)
    """
    assert output_of(source, CUPRIA_DEVICE="gpu") == "nvJitLink"


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_signatures_and_names_are_passed_on(kind):
    source = "template <class T> __global__ void fill(T *out, T x) { *out = x; }"
    code = link(part(source, kind, names=("fill<float>",)), *pair(kind))
    for copy in code, pickle.loads(pickle.dumps(code)):
        assert list(copy.symbol_mapping) == ["fill<float>"]
        assert {kernel.name: kernel.parameters[1].kind for kernel in copy.list_kernels()} == {
            "fill<float>": "float",
            "k": "float",
        }


def test_lto_code_gives_sizes_alone_on_every_device():
    (kernel,) = link(*pair("ltoir"), **LTO).list_kernels()
    assert [(parameter.size, parameter.kind) for parameter in kernel.parameters] == [
        (8, "unknown"),
        (4, "unknown"),
    ]


@pytest.mark.parametrize("second", ["ptx", "cubin", "ltoir", "fatbin"])
@pytest.mark.parametrize("first", ["ptx", "cubin", "ltoir"])
def test_two_definitions_of_one_kernel_are_an_error(first, second, capfd):
    source = 'extern "C" __global__ void k() {}'
    other = (
        ObjectCode.from_fatbin(fatbin_of(part(source, "cubin").code))
        if second == "fatbin"
        else part(source, second)
    )
    lto = "ltoir" in (first, second)
    refusal(part(source, first), other, match="(?i)multipl.* defin", link_time_optimization=lto)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_two_definitions_of_a_function_or_variable_are_an_error(kind):
    refusal(*pair(kind), part(CALLEE, kind), match=r"'twice\(float\)' in input 3 .* first defined in input 2")
    refusal(*[part("__device__ int shared;", kind)] * 2, match="Multiple definition of 'shared'")


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_templates_statics_and_externs_may_repeat(kind):
    source = """
        template <int N> __noinline__ __device__ int get() { return N; }
        template <int N> __global__ void same(int *out) { *out = get<N>(); }
        template __global__ void same<1>(int *);
        static __device__ int mine;
        extern __shared__ int dynamic[];
        extern "C" __global__ void %s(int *out) { printf("hello"); *out = get<1>() + mine++ + dynamic[0]; }
    """
    assert {"a", "b"} < set(kernel_names(link(part(source % "a", kind), part(source % "b", kind))))


def test_two_definitions_are_found_inside_containers(callee):
    packed = ObjectCode.from_fatbin(fatbin_of(callee["cubin"], "zstd"))
    for other in packed, *(object_code(kind, callee[kind]) for kind in ("fatbin", "object", "library")):
        refusal(*pair(), other, match=r"Multiple definition of 'twice\(float\)'")


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_inputs_that_disagree_are_an_error(kind):
    reader = part("extern __device__ double v; __global__ void k(double* x) { *x = v; }", kind)
    refusal(reader, part("__device__ int v;", kind), match="`v` has another size")
    caller = part('extern "C" __device__ double f(double); __global__ void k(double* x) { *x = f(1); }', kind)
    refusal(
        caller, part('extern "C" __device__ int f(int a) { return a; }', kind), match="`f` does not match"
    )


def test_a_complaint_after_an_lto_link_is_no_crash():
    source = """
        import contextlib
        from cupria.bindings.nvjitlink import nvJitLinkError
        from cupria.core import *
        def link(kind, *sources):
            options = ProgramOptions(arch="sm_80", relocatable_device_code=True)
            inputs = [Program(source, "c++", options).compile(kind) for source in sources]
            if kind == "cubin":  # Without their PTX, the mismatch reaches nvJitLink.
                inputs = [ObjectCode.from_cubin(bytes(each.code)) for each in inputs]
            options = LinkerOptions(arch="sm_80", link_time_optimization=kind == "ltoir")
            Linker(*inputs, options=options).link("cubin")
        link("ltoir", "__global__ void k() {}")
        with contextlib.suppress(nvJitLinkError):
            link("cubin", "extern __device__ int v; __global__ void k() { v = 1; }", "__device__ char v;")
    """
    assert run_script(source).returncode == 0


def test_links_go_on_after_nvjitlink_refuses_a_cubin():
    source = """
        from cupria.bindings.nvjitlink import nvJitLinkError
        from cupria.core import *
        options = ProgramOptions(arch="sm_80", relocatable_device_code=True)
        good = Program("__global__ void k() {}", "c++", options).compile("cubin")
        # The ELF header's machine, and its ABI.
        for position in 18, 8:
            bad = ObjectCode.from_cubin(good.code[:position] + b"c" + good.code[position + 1:])
            try:
                Linker(bad, options={"arch": "sm_90"}).link("cubin")
            except nvJitLinkError:
                print(Linker(good, options={"arch": "sm_80"}).link("cubin").code_type)
    """
    assert output_of(source).split() == ["cubin", "cubin"]


def test_a_cubin_links_for_a_later_minor_architecture():
    assert kernel_names(link(*pair("cubin"), arch="sm_86")) == ["k"]


def test_nvidias_device_runtime_links():
    archives = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libcudadevrt.a")]
    if not archives:
        pytest.skip("no wheel holds libcudadevrt.a")
    source = '__global__ void child() {} extern "C" __global__ void parent() { child<<<1, 1>>>(); }'
    assert "parent" in kernel_names(link(part(source), ObjectCode.from_library(archives[0])))


def test_an_undefined_reference_carries_the_log():
    failing = linker(part(CALLER))
    for _ in range(2):
        with pytest.raises(nvJitLinkError, match=r"(?s)^ERROR_INTERNAL \(6\).*Undefined reference") as caught:
            failing.link("cubin")
    assert caught.value.status == Result.ERROR_INTERNAL
    failing.close()
    assert "_Z5twicef" in failing.get_error_log()
    assert "\0" not in failing.get_error_log() + str(caught.value)


def test_a_cubin_that_is_not_relocatable_is_not_dropped_in_silence():
    whole = Program('extern "C" __global__ void lost() {}', "c++", ProgramOptions(arch=ARCH)).compile("cubin")
    with pytest.warns(CUDAWarning, match="input 3.*relocatable_device_code"):
        assert kernel_names(link(*pair(), whole)) == ["k"]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="At least one"):
        Linker()
    with pytest.raises(TypeError, match="object_codes, got bytes"):
        Linker(b"code")
    for target in "fatbin", "elf":
        with pytest.raises(ValueError, match=f"Unsupported target type {target}"):
            link(*pair(), target=target)
    with pytest.raises(ValueError, match="link_time_optimization"):
        link(*pair(), target="ltoir")
    with pytest.raises(ValueError, match="would leave out"):
        link(*pair(), target="ltoir", **LTO)
    refusal(*pair(), target="ptx", match="needs the options ptx and link_time_optimization")
    refusal(*pair("ltoir"), match="gives no cubin", ptx=True, **LTO)
    refusal(*pair("ltoir"), match="(?i)lto")
    refusal(*pair("cubin"), match="input 1.* for sm_80.* sm_90", arch="sm_90")
    refusal(ObjectCode.from_ptx(tmp_path / "absent.ptx"), match="absent.ptx")
    refusal(ObjectCode.from_cubin(b"not a cubin", name="junk"), match=r"input 1 \(junk\)")
    refusal(ObjectCode.from_ptx(b""), match="0 bytes")
    cubin = part(CALLEE, "cubin").code
    refusal(part(CALLER), ObjectCode.from_cubin(cubin[: len(cubin) // 2]), match="input 2.*cut short")


@pytest.mark.parametrize("kind", KINDS)
def test_input_cut_at_any_length_is_an_error_and_not_a_crash(kind, callee, tmp_path):
    if kind == "ltoir" and ".so.12" in load_nvidia_dynamic_lib("nvJitLink").abs_path:
        pytest.skip("nvJitLink 12 does not notice every cut in LTO IR, which records no length")
    (tmp_path / "caller").write_bytes(part(CALLER, "cubin").code)
    (tmp_path / "callee").write_bytes(callee[kind].rstrip() if kind == "ptx" else callee[kind])
    source = """
        import pathlib, sys
        from cupria.bindings.nvjitlink import nvJitLinkError
        from cupria.core import Linker, LinkerOptions, ObjectCode
        kind, folder = sys.argv[1], pathlib.Path(sys.argv[2])
        caller, code = ObjectCode.from_cubin(folder / "caller"), (folder / "callee").read_bytes()
        options = LinkerOptions(arch="sm_80", link_time_optimization=kind == "ltoir")
        for length in {*range(80), *range(0, len(code), 23), *range(len(code) - 20, len(code) + 1)}:
            try:
                cut = getattr(ObjectCode, "from_" + kind)(code[:length])
                Linker(caller, cut, options=options).link("cubin")
                print(len(code) - length)
            except nvJitLinkError:
                pass
    """
    result = run_script(source, kind, tmp_path)
    assert result.returncode == 0, result.stderr[-500:]
    # The formats may end in padding.
    assert 0 in (lost := [int(line) for line in result.stdout.split()])
    assert max(lost) < 8


def test_closing():
    closing = linker(*pair(), verbose=True)
    code = closing.link("cubin")
    log = closing.get_info_log()
    assert closing.handle != 0
    assert not closing.is_closed
    closing.close()
    closing.close()
    assert (closing.is_closed, closing.handle, closing.get_info_log(), closing.get_error_log()) == (
        True,
        0,
        log,
        "",
    )
    assert kernel_names(code) == ["k"]
    with pytest.raises(RuntimeError, match="Linker has been closed"):
        closing.link("cubin")


def test_subclassing_and_weak_references():
    class Pair(Linker):
        def __init__(self, kind):
            super().__init__(*pair(kind), options={"arch": ARCH})

    made = Pair("ptx")
    assert kernel_names(weakref.ref(made)().link("cubin")) == ["k"]


def test_the_environment_chooses_the_backend(monkeypatch):
    assert Linker.which_backend() is CompilerBackendType.NVJITLINK
    monkeypatch.setenv("CUPRIA_LINKER", "driver")
    assert Linker.which_backend() is CompilerBackendType.DRIVER
    monkeypatch.setenv("CUPRIA_LINKER", "gold")
    with pytest.raises(ValueError, match="CUPRIA_LINKER must be"):
        Linker(*pair())


def test_a_link_releases_the_gil():
    slow = linker(
        part('extern "C" __global__ void k(double *x) { *x = pow(sin(*x), tan(x[1])); }', "ltoir"), **LTO
    )
    steps = []
    thread = threading.Thread(target=lambda: (steps.append("start"), slow.link("cubin"), steps.append("end")))
    thread.start()
    while thread.is_alive():
        steps.append("other")
        time.sleep(0.0005)
    assert steps.index("end") - steps.index("start") > 3
