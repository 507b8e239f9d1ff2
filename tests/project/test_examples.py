"""Runs the Python examples, each of which checks its own result. `cargo test` runs those in Rust."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers.paths import ROOT
from helpers.support import output_of, run_command

EXAMPLES = ROOT / "examples"
# test_cpu_device.py runs overrun, test_array_libraries.py tensors, and test_guides.py the RMSNorms.
TESTED_APART = {"for_cuda_python", "monitor", "mpi_exchange", "overrun", "shared_buffer", "tensors"}
TESTED_APART |= {"rms_norm_jax", "rms_norm_torch"}


@pytest.fixture
def run(device, tmp_path):
    def run(name, **variables):
        return run_command(
            [sys.executable, EXAMPLES / f"{name}.py"], CUPRIA_CACHE_DIR=str(tmp_path), **variables
        )

    return run


def assert_ends_well(result):
    assert (result.returncode, re.sub("cupria: tuning .*\n", "", result.stderr)) == (0, "")
    assert result.stdout


@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - TESTED_APART))
def test_an_example(run, name):
    assert_ends_well(run(name, CUPRIA_CPU_CHECK="race"))


def test_the_index_lists_every_example():
    files = [*EXAMPLES.glob("*.py"), *ROOT.glob("crates/cupria/examples/*.rs")]
    listed = re.findall(r"(?m)^\| \[(.*?)\]", (EXAMPLES / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in files)


def test_a_program_for_cuda_python(device):
    script = "import runpy, sys, cupria.drop_in; cupria.drop_in.enable(); runpy.run_path(sys.argv[1])"
    assert output_of(script, EXAMPLES / "for_cuda_python.py") == f"the powers of 3 are right on {device.name}"


@pytest.mark.gpu
def test_monitoring(run):
    assert_ends_well(run("monitor"))


def test_a_buffer_shared_between_processes(device):
    result = run_command([sys.executable, EXAMPLES / "shared_buffer.py"])
    assert (result.stdout, result.stderr) == ("both processes worked on the buffer, in order\n", "")


@pytest.mark.parametrize("is_cuda_aware", ["", pytest.param("1", marks=pytest.mark.cpu_device)])
def test_arrays_are_added_over_mpi_ranks(device, is_cuda_aware):
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not launcher:
        pytest.skip("needs an MPI launcher")
    # Open MPI asks for these in a container.
    allowances = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    result = run_command(
        [launcher, "-n", "2", sys.executable, EXAMPLES / "mpi_exchange.py"],
        MPI_IS_CUDA_AWARE=is_cuda_aware,
        **allowances,
    )
    assert result.returncode == 0, result.stderr
    assert all(f"rank {rank} has the sum of 2 arrays" in result.stdout for rank in (0, 1))
