"""Linked code on a device, from nvJitLink and from the driver's linker."""

import pickle

import numpy as np
import pytest
from helpers.link_support import CALLEE, CALLER, LTO, link, linker, pair, part
from helpers.support import ONE, pinned

from cupria.bindings.driver import CUlinkState
from cupria.core import CUDAError, CUDAWarning, Linker, LinkerOptions, ObjectCode, launch

RICH = """
    extern __device__ int table[4];
    extern __constant__ int scale;
    __device__ int apply(int);
    static __device__ __noinline__ int own(int x) { return x + 1; }
    template <class T> __global__ void rich(T *out, T x) {
        int (*volatile call)(int) = apply;
        *out = x + own(call(table[2])) * scale;
    }
"""
RICH_DATA = """
    __device__ int table[4] = {1, 2, 3, 4};
    __constant__ int scale = 10;
    static __device__ __noinline__ int own(int x) { return x * x; }
    __device__ int apply(int x) { return own(x); }
"""


@pytest.fixture
def arch(device):
    return f"sm_{device.arch}"


@pytest.fixture
def driver_linker(monkeypatch):
    monkeypatch.setenv("CUPRIA_LINKER", "driver")


def run(stream, code, x=21.0, name="k"):
    out = pinned(1, np.float32)
    launch(stream, ONE, code.get_kernel(name), out, x)
    stream.sync()
    return out[0]


@pytest.mark.parametrize("second", ["ptx", "cubin", "ltoir"])
@pytest.mark.parametrize("first", ["ptx", "cubin", "ltoir"])
def test_any_mix_runs_and_survives_pickling(stream, arch, first, second):
    inputs = part(RICH, first, arch, names=("rich<float>",)), part(RICH_DATA, second, arch)
    code = link(*inputs, arch=arch, link_time_optimization="ltoir" in (first, second))
    for copy in code, pickle.loads(pickle.dumps(code)):
        assert run(stream, copy, 0.5, "rich<float>") == 100.5


def test_the_default_options_suit_the_device(stream, arch):
    assert run(stream, Linker(*pair("ptx", arch)).link("cubin")) == 42


def test_arguments_are_converted_by_the_inputs_signatures(stream, arch):
    code = link(*pair("cubin", arch), arch=arch)
    assert run(stream, code, 21) == 42
    with pytest.raises(TypeError, match="k"):
        launch(stream, ONE, code.get_kernel("k"), None)


@pytest.mark.parametrize("options", [{"lineinfo": True}, {"debug": True}, {"optimization_level": 0}])
def test_lto_code_runs_with_other_options(stream, arch, options):
    assert run(stream, link(*pair("ltoir", arch), arch=arch, **LTO, **options)) == 42


def test_lto_code_runs_as_ptx(stream, arch):
    assert run(stream, link(*pair("ltoir", arch), arch=arch, target="ptx", ptx=True, **LTO)) == 42


@pytest.mark.parametrize("kind", ["ptx", "ltoir"])
def test_an_incremental_link_runs_once_it_is_finished(stream, arch, kind):
    half = link(part(CALLER, kind, arch), arch=arch, incremental=True, link_time_optimization=kind == "ltoir")
    assert run(stream, link(half, part(CALLEE, "cubin", arch), arch=arch)) == 42


def test_the_bytes_alone_run_if_linked_with_lineinfo(stream, arch):
    assert (
        run(stream, ObjectCode.from_cubin(link(*pair("ptx", arch), arch=arch, lineinfo=True).code), 21) == 42
    )


@pytest.mark.cpu_device
def test_an_input_with_no_ptx_is_named_as_the_cause(stream, arch):
    foreign = ObjectCode.from_cubin(part(CALLEE, "cubin", arch).code)
    with pytest.raises(CUDAError, match=r"twice\(float\).*came with PTX"):
        run(stream, link(part(CALLER, "ptx", arch), part(RICH_DATA, "ptx", arch), foreign, arch=arch))


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_the_driver_links(stream, arch, driver_linker, kind):
    made = linker(part(RICH, kind, arch, names=("rich<float>",)), part(RICH_DATA, kind, arch), arch=arch)
    assert isinstance(made.handle, CUlinkState)
    assert int(made.handle) != 0
    code = made.link("cubin")
    assert made.link("cubin").code == code.code
    made.close()
    assert int(made.handle) == 0
    for copy in code, pickle.loads(pickle.dumps(code)):
        assert run(stream, copy, 1, "rich<float>") == 101


def test_the_drivers_options(stream, arch, driver_linker):
    made = linker(
        *pair("ptx", arch),
        arch=arch,
        verbose=True,
        max_register_count=32,
        optimization_level=3,
        lineinfo=True,
    )
    assert run(stream, made.link("cubin")) == 42
    assert made.get_info_log() != "" == made.get_error_log()
    assert "\0" not in made.get_info_log()
    assert run(stream, link(*pair("ptx", arch), arch=arch, debug=True)) == 42
    with pytest.warns(CUDAWarning, match="ignores ftz, kernels_used"):
        linker(*pair("ptx", arch), arch=arch, ftz=True, kernels_used="k", time=False)


def test_what_the_driver_lacks_asks_for_nvjitlink(device, arch, driver_linker):
    lacking = {
        "time": True,
        "ptx": True,
        "incremental": True,
        "ptxas_options": "-v",
        "split_compile": 2,
        "split_compile_extended": 2,
    }
    for name, value in lacking.items():
        with pytest.raises(ValueError, match=f"the option {name} needs nvJitLink"):
            linker(*pair("ptx", arch), arch=arch, **{name: value})
    with pytest.raises(ValueError, match="LTO IR needs nvJitLink"):
        linker(*pair("ltoir", arch), arch=arch)
    with pytest.raises(ValueError, match="linking to ptx needs nvJitLink"):
        link(*pair("ptx", arch), arch=arch, target="ptx")
    with pytest.raises(RuntimeError, match="not available"):
        LinkerOptions().as_bytes()


def test_the_drivers_errors_carry_its_log(device, arch, driver_linker):
    caller, callee = pair("ptx", arch)
    failing = linker(caller, arch=arch)
    with pytest.raises(CUDAError, match=r"twice\(float\)"):
        failing.link("cubin")
    assert "_Z5twicef" in failing.get_error_log()
    with pytest.raises(CUDAError, match="Multiple definition of 'k'"):
        link(caller, callee, caller, arch=arch)
    with pytest.raises(CUDAError, match=r"(?s)^CUDA_ERROR_INVALID_PTX.*line"):
        link(ObjectCode.from_ptx(callee.code.rstrip()[:-1]), arch=arch)
    with pytest.raises(CUDAError, match="cut short"):
        link(caller, ObjectCode.from_cubin(part(CALLEE, "cubin", arch).code[:1000]), arch=arch)


HIDDEN = {
    "a macro": ("#define MAKE(name) " + CALLER.replace(" k(", " name(") + "\nMAKE(k)", {}),
    "a macro for the qualifier": (
        CALLER.replace("__global__", "KERNEL"),
        {"define_macro": "KERNEL=__global__"},
    ),
    "a namespace": (
        "#define MAKE " + CALLER.replace("extern", "namespace a { namespace b { extern") + "}}\nMAKE",
        {},
    ),
    "an attribute": (CALLER.replace("__global__", "__attribute__((global))"), {}),
    "a header": ('#include "kernel.cuh"', {}),
}


@pytest.mark.parametrize(("source", "options"), HIDDEN.values(), ids=HIDDEN)
def test_a_kernel_that_the_text_does_not_show_has_its_types_in_lto_ir(
    stream, arch, tmp_path, source, options
):
    (tmp_path / "kernel.cuh").write_text(CALLER)
    caller = part(source, "ltoir", arch, include_path=str(tmp_path), **options)
    kernel, out = link(caller, part(CALLEE, "ltoir", arch), arch=arch, **LTO).get_kernel("k"), pinned(1, "f4")
    launch(stream, ONE, kernel, out, 2)
    stream.sync()
    assert out[0] == 4
    with pytest.raises(TypeError, match="float32"):
        launch(stream, ONE, kernel, pinned(1, "f8"), 2)
