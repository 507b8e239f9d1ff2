"""The files of `cupria compile` that hold kernels for several architectures."""

import pickle
import sys

import numpy as np
import pytest
from helpers.paths import ROOT
from helpers.support import output_of, run_command

import cupria

SOURCE = """
#include "step.h"
__device__ int calls;
template <class T, int N = STEP> __global__ void add(T* x) { x[threadIdx.x] += N; if (!threadIdx.x) calls++; }
extern "C" __global__ void count(int* out) { *out = calls; }
namespace ops { __global__ void halve(float* x) { *x /= 2; } }
"""
INSTANTIATIONS = ["add<float>", "add<half>", "add<int64_t,5>"]


def compile_command(folder, *arguments, names=INSTANTIATIONS):
    (folder / "step.h").write_text("#define STEP 2")
    (folder / "k.cu").write_text(SOURCE)
    arguments = [folder / "k.cu", *arguments, *(f"--instantiate={name}" for name in names)]
    # With no device asked for, a machine with no driver would refuse any use of one.
    return run_command([sys.executable, "-m", "cupria", "compile", *arguments], CUPRIA_DEVICE="")


def built(folder, architectures):
    path = folder / "kernels é.cupria"
    result = compile_command(folder, "--arch", architectures, "-o", path)
    assert (result.returncode, result.stderr) == (0, "")
    (folder / "k.cu").unlink()
    return path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return built(tmp_path_factory.mktemp("bundle"), "sm_80,sm_90")


def test_templates_are_deduced_and_share_their_variables(device, bundle):
    add, count = cupria.jit(bundle, "add"), cupria.jit(bundle, "count")
    count(before := np.zeros(1, np.int32), grid=1, block=1)
    for kernel, dtype, expected in (add, "float32", 2), (add, "float16", 2), (add[5], "int64", 5):
        pickle.loads(pickle.dumps(kernel))(x := np.zeros(2, dtype), grid=1, block=2)
        assert x.tolist() == [expected] * 2
    count(after := np.zeros(1, np.int32), grid=1, block=1)
    assert after - before == 3


def test_options_are_refused(bundle):
    with pytest.raises(ValueError, match="takes no options"):
        cupria.jit(bundle, "count", options={"define_macro": "STEP=3"})


def test_types_are_checked_and_a_missing_kernel_is_named(device, bundle):
    with pytest.raises(TypeError, match="expected an array of int32 for int"):
        cupria.jit(bundle, "count")(np.zeros(1), grid=1, block=1)
    with pytest.raises(TypeError, match=r"only add<__half, 2>, .* --instantiate 'add<double>'"):
        cupria.jit(bundle, "add")(np.zeros(1), grid=1, block=1)


def test_no_compiler_is_loaded(device, bundle):
    script = """import sys, numpy as np, cupria
cupria.jit(sys.argv[1], "ops::halve")(x := np.ones(1, "float32"), grid=1, block=1)
maps = open("/proc/self/maps").read()
print(x[0], [name for name in ("libnvrtc", "libnvJitLink", "libnvvm.") if name in maps])"""
    assert output_of(script, bundle) == "0.5 []"


def test_a_newer_device_runs_the_ptx_and_an_older_one_is_refused(device, tmp_path):
    cupria.jit(built(tmp_path, "sm_75"), "add")(x := np.zeros(1, np.float32), grid=1, block=1)
    assert x[0] == 2
    if device.compute_capability < (12, 0):
        with pytest.raises(ValueError, match=f"is for sm_120, .* --arch sm_{device.arch} too"):
            cupria.jit(built(tmp_path, "sm_120"), "add")(x, grid=1, block=1)


def test_a_file_of_format_1_runs(device):
    cupria.jit(ROOT / "crates/cupria/tests/data/bundle-1.cupria")(
        x := np.zeros(1, np.float32), grid=1, block=1
    )
    assert x[0] == 1


DAMAGE = {
    "damaged or cut short": lambda data: data[:-1],
    "changes line ends": lambda data: data.replace(b"\n", b"\r\n"),
    "not a bundle": lambda data: b"",
    "in format 2": lambda data: data.replace(b"bundle\0\1", b"bundle\0\2", 1),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_refused(bundle, tmp_path, cause):
    (tmp_path / "bad.cupria").write_bytes(DAMAGE[cause](bundle.read_bytes()))
    with pytest.raises(ValueError, match=f"bad.cupria .*{cause}"):
        cupria.jit(tmp_path / "bad.cupria", "add")


@pytest.mark.parametrize(
    ("architectures", "output", "name", "cause"),
    [
        ("sm_80,sm_90", "k.cubin", "add<int>", "only a bundle has several"),
        ("compute_80", "k.cupria", "add<int>", "real ones"),
        ("sm_80", "k.cupria", "sub<int>", "does not name one kernel"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, architectures, output, name, cause):
    result = compile_command(tmp_path, "--arch", architectures, "-o", tmp_path / output, names=[name])
    assert result.returncode != 0 and cause in result.stderr
    assert not (tmp_path / output).exists()
