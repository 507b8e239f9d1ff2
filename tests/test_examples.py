"""The examples that start processes of their own."""

import shutil
import sys
from pathlib import Path

import pytest
from support import run_command

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_a_buffer_shared_between_processes(device):
    result = run_command([sys.executable, EXAMPLES / "shared_buffer.py"])
    assert (result.stdout, result.stderr) == ("both processes worked on the buffer, in order\n", "")


def test_buffers_exchanged_between_mpi_ranks(device):
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not launcher:
        pytest.skip("needs an MPI launcher")
    # Open MPI asks for these in a container.
    allowances = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    result = run_command([launcher, "-n", "2", sys.executable, EXAMPLES / "mpi_exchange.py"], **allowances)
    assert result.returncode == 0, result.stderr
    assert "rank 0 has rank 1's buffer" in result.stdout
    assert "rank 1 has rank 0's buffer" in result.stdout
