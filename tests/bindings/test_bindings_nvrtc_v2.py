"""NVRTC's snake_case module. Each test that takes `nvrtc` holds for upstream's too."""

import ctypes
import importlib
import inspect
import pickle

import pytest
from helpers.stand_in_support import public
from helpers.support import output_of

from cupria.bindings._v2 import nvrtc as ours

SOURCE = b'#include "one.h"\ntemplate <class T> __global__ void k(T *out) { *out = ONE; }'


@pytest.fixture
def theirs():
    return pytest.importorskip("cuda.bindings._v2.nvrtc", reason="needs cuda-bindings to compare with")


@pytest.fixture(params=["cupria", "cuda"])
def nvrtc(request, theirs):
    return importlib.import_module(f"{request.param}.bindings._v2.nvrtc")


def needs(version):
    if ours.version() < version:
        pytest.skip("needs NVRTC {}.{}".format(*version))


def new_program(nvrtc):
    return nvrtc.create_program(SOURCE, b"k.cu", headers=[b"#define ONE 1"], include_names=[b"one.h"])


def test_names_and_parameters_are_upstreams(theirs):
    def parameters(function):
        return [(name, item.default) for name, item in inspect.signature(function).parameters.items()]

    for name in public(theirs, lambda value: "function" in type(value).__name__):
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name
    for name in ("Result", "InstallHeadersFlag"):
        assert dict(getattr(ours, name).__members__) == getattr(theirs, name).__members__
    assert ours.bundled_headers_info_dtype == theirs.bundled_headers_info_dtype


def test_each_status_has_upstreams_exception(theirs):
    for status in list(ours.Result)[1:]:
        error = pickle.loads(pickle.dumps(ours.NvrtcError(status)))
        name = type(error).__name__
        assert name.upper().removesuffix("ERROR") == status.name[6:].replace("_", "").removesuffix("ERROR")
        assert (error.status, issubclass(getattr(theirs, name), theirs.NvrtcError)) == (status, True)
    assert (type(ours.NvrtcError(99)), str(ours.NvrtcError(99))) == (ours.NvrtcError, "NVRTC_ERROR unknown")


@pytest.mark.parametrize("options", [None, [b"-arch=sm_80"], (b"-dlto",)])
def test_a_compile_gives_upstreams_bytes(theirs, options):
    def results(nvrtc):
        program = new_program(nvrtc)
        nvrtc.add_name_expression(program, "k<int>")
        nvrtc.compile_program(program, options)
        kinds = ["ptx", "cubin", "ltoir", "optix_ir", "program_log"]
        found = [getattr(nvrtc, f"get_{kind}{end}")(program) for kind in kinds for end in ("", "_size")]
        assert nvrtc.get_lowered_name(program, "k<int>") == b"_Z1kIiEvPT_"
        nvrtc.destroy_program(program)
        return found, nvrtc.version(), list(nvrtc.get_supported_archs()), nvrtc.get_error_string(6)

    assert results(ours) == results(theirs)


def test_failures_raise(nvrtc):
    program = nvrtc.create_program(b"nonsense", None)
    with pytest.raises(nvrtc.CompilationError, match=r"^NVRTC_ERROR_COMPILATION$") as caught:
        nvrtc.compile_program(program)
    assert caught.value.status == nvrtc.Result.ERROR_COMPILATION
    assert b"default_program(1): error" in nvrtc.get_program_log(program)
    nvrtc.destroy_program(program)
    with pytest.raises(nvrtc.InvalidProgramError):
        nvrtc.get_ptx(0)
    with pytest.raises(ValueError, match="include_names"):
        nvrtc.create_program(b"", b"k.cu", [b"int;"])
    with pytest.raises(TypeError):
        nvrtc.compile_program(0, b"-G")


def test_a_callback_cancels_and_the_pch_status_is_returned(nvrtc):
    needs((12, 8))
    program, stop = new_program(nvrtc), ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 1)
    nvrtc.set_flow_callback(program, ctypes.cast(stop, ctypes.c_void_p).value, 0)
    with pytest.raises(nvrtc.CancelledError):
        nvrtc.compile_program(program)
    assert nvrtc.get_pch_create_status(program) == nvrtc.Result.ERROR_NO_PCH_CREATE_ATTEMPTED
    nvrtc.destroy_program(program)


def test_bundled_headers_are_installed_and_removed(tmp_path):
    needs((13, 3))
    (info, log), folder = ours.get_bundled_headers_info(), tmp_path / "Zoë's headers"
    assert (info.available, info.cuda_version_major, log) == (1, ours.version()[0], b"")
    assert ours.install_bundled_headers(folder, ours.InstallHeadersFlag.SKIP_IF_EXISTS) == b""
    assert (folder / "cuda_fp16.h").is_file()
    with pytest.raises(ours.BuiltinOperationFailureError, match=r"cuda_fp16\.h"):
        ours.install_bundled_headers(folder / "cuda_fp16.h/below", 0)
    assert (ours.remove_bundled_headers(str(folder)), (folder / "cuda_fp16.h").exists()) == (b"", False)


def test_it_answers_in_drop_in_mode():
    script = """
        from cupria import drop_in
        drop_in.enable()
        from cuda.bindings._v2 import nvrtc
        import cupria.bindings._v2.nvrtc
        assert nvrtc is cupria.bindings._v2.nvrtc
        try:
            nvrtc.compile_program(0)
        except nvrtc.InvalidProgramError as error:
            print({each.__module__ for each in (error, nvrtc.Result, nvrtc.version, nvrtc.compile_program)})
    """
    assert output_of(script) == "{'cuda.bindings._v2.nvrtc'}"
