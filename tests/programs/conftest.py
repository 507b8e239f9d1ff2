import shutil
import sys
from pathlib import Path

import pytest
from helpers.support import run_command

from cupria import pathfinder, testing

SOURCES = Path(__file__).parent / "cuda"
RUN_ON_CPU = [sys.executable, "-m", "cupria", "run", "--cpu"]


@pytest.fixture
def run(device):
    """Runs a program on the device that the suite uses."""
    prefix = RUN_ON_CPU if testing.backend() == "cpu" else []
    return lambda *command, **variables: run_command([*prefix, *command], **variables)


@pytest.fixture
def build(run, tmp_path):
    """Builds the first source that is named, with the other arguments, and gives the output's path."""
    nvcc = pathfinder.find_nvidia_binary_utility("nvcc")
    if not nvcc or not shutil.which("g++"):
        pytest.skip("needs nvcc and g++")

    # The command must find it by itself.
    nvcc = "nvcc" if testing.backend() == "cpu" else nvcc

    def build(source, *options, output=None):
        output = tmp_path / (output or f"{Path(source).stem} é")
        defaults = {"-arch": "sm_80", "-cudart": "shared"}
        chosen = [word for name, value in defaults.items() if name not in options for word in (name, value)]
        options = [SOURCES / option if option.endswith(".cu") else option for option in options]
        result = run(nvcc, "-w", *chosen, SOURCES / source, *options, "-o", output)
        assert result.returncode == 0, result.stderr
        return output

    return build
