"""Triton's kernels, launched by cupria, and by Triton on the CPU device."""

import sys
from pathlib import Path

import pytest
from helpers.support import run_command

from cupria import testing
from cupria.core import LaunchConfig, ObjectCode, launch

torch = pytest.importorskip("torch", reason="needs PyTorch")
triton = pytest.importorskip("triton", reason="needs Triton")
tl = triton.language

BLOCK = 256
KERNELS = Path(__file__).parent / "triton_kernels"


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


def test_tritons_ptx_adds_tensors(stream, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns if it is left to choose.
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(add, signature, {"BLOCK": BLOCK})
    # With a target, Triton asks no driver for one.
    built = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 80, 32))
    code = ObjectCode.from_ptx(built.asm["ptx"].encode())
    # Triton appends pointers to scratch memory, which this kernel does not use.
    scratch = [None] * (len(code.list_kernels()[0].parameters) - 4)

    n, place = 1000, "cuda" if testing.backend() == "gpu" else "cpu"
    x, y = torch.rand((2, n), generator=torch.Generator().manual_seed(0)).to(place)
    out = torch.full((n + 1,), -1.0, device=place)
    config = LaunchConfig(grid=triton.cdiv(n, BLOCK), block=32 * built.metadata.num_warps)
    launch(stream, config, code.get_kernel("add"), x, y, out, n, *scratch)
    stream.sync()
    assert out.tolist() == [*(x + y).tolist(), -1]


@pytest.fixture
def variables(device, tmp_path):
    return {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_DEFAULT_FP_FUSION": "1"}


@pytest.mark.parametrize("capability", ["8.0", "9.0"])
def test_unedited_kernels_run_under_the_plugin(capability, variables):
    suite = ["-q", "-p", "no:cacheprovider", "--cupria-triton", KERNELS / "under_the_plugin.py"]
    result = run_command(
        [sys.executable, "-m", "pytest", *suite], CUPRIA_CPU_CAPABILITY=capability, **variables
    )
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.cpu_device
def test_an_unedited_script_runs_under_the_command(variables):
    command = [sys.executable, "-m", "cupria", "run", "--cpu", KERNELS / "kernels.py"]
    right, wrong = run_command(command, **variables), run_command([*command, "bug"], **variables)
    assert (right.returncode, right.stdout) == (0, "right\n"), right.stderr
    assert wrong.returncode == 1 and "out of bounds" in wrong.stderr
