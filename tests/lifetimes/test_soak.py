"""benches/soak.py, with few operations."""

import sys

import pytest
from helpers.paths import ROOT
from helpers.support import run_command, run_script

SOAK = ROOT / "benches/soak.py"

# A GPU's driver is still growing its queues after so few.
pytestmark = pytest.mark.cpu_device


def test_a_short_soak_is_flat(device):
    result = run_command([sys.executable, SOAK, "--operations", "5000"], CUPRIA_REUSE_BUFFERS="1")
    assert (result.returncode, result.stderr) == (0, "")
    assert "| 5,000 |" in result.stdout


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("kept.append(b'x' * 2**20)", "memory is not flat"),
        ("kept.append(lane.device.allocate(4, stream=lane.stream))", "memory is not flat"),
        ("setattr(lane, 'expected', -1)", "a total is"),
    ],
)
def test_the_soak_notices(device, mistake, message):
    script = f"""
        import runpy
        soak, kept = runpy.run_path({str(SOAK)!r}), []
        soak["WEIGHTS"][lambda lane: {mistake}] = 20
        soak["main"]()
    """
    result = run_script(script, "--operations", "200")
    assert (result.returncode, result.stderr[: len(message)]) == (1, message)
