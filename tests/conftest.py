import contextlib
import importlib.util
import os
import sys

import pytest
from helpers.opengl import gl  # noqa: F401
from helpers.paths import TESTS
from helpers.support import UNDER_SANITIZER, run_command

from cupria import testing
from cupria.core import Device

# Blocks and events are reused by default on a GPU, so the tests see that on the CPU device too.
os.environ.setdefault("CUPRIA_REUSE_BUFFERS", "1")

# Or JAX would take most of the GPU in each process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Child processes import the helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])

# Settled once, or each child process would announce its own choice on stderr.
# The sanitizer gives no report on a process that does not start the driver soon.
if os.environ.get("CUPRIA_DEVICE") == "auto" or UNDER_SANITIZER:
    os.environ["CUPRIA_DEVICE"] = testing.backend()


# These compare with upstream throughout, which has no build for Python 3.10.
COMPARISONS = [f"bindings/test_bindings_{name}.py" for name in ("handles", "modules", "upstream")]
collect_ignore = [] if importlib.util.find_spec("cuda") else COMPARISONS


def pytest_addoption(parser):
    effect = "stop if this module is missing, where its tests would otherwise skip"
    parser.addoption("--require", action="append", default=[], metavar="MODULE", help=effect)


def pytest_sessionstart(session):
    for name in session.config.getoption("require"):
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise pytest.UsageError(f"--require={name}: {error}") from error


def pytest_configure(config):
    config.addinivalue_line("markers", "no_reuse: the test needs the CPU device's default, to free at once")
    config.addinivalue_line("markers", "replay: the test needs repeated launches to go as graphs")
    config.addinivalue_line("markers", "hopper: the test needs compute capability 9.0")


def pytest_pyfunc_call(pyfuncitem):
    """A process settles these variables once, so a test that needs other values gets its own process."""
    wanted = {"no_reuse": ("CUPRIA_REUSE_BUFFERS", False), "replay": ("CUPRIA_REPLAY", True)}
    variables = {
        name: "1" if is_set else ""
        for marker, (name, is_set) in wanted.items()
        if pyfuncitem.get_closest_marker(marker) and (os.environ.get(name) == "1") != is_set
    }
    if pyfuncitem.get_closest_marker("hopper") and Device(0).compute_capability < (9, 0):
        if testing.backend() != "cpu":
            pytest.skip("needs compute capability 9.0")
        variables["CUPRIA_CPU_CAPABILITY"] = "9.0"
    if not variables:
        return None
    test = pyfuncitem.config.rootpath / pyfuncitem.nodeid
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    result = run_command(command, **variables)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout + result.stderr
    return True


@pytest.fixture
def upstream():
    core = pytest.importorskip("cuda.core", reason="needs cuda-core to compare with")
    if core.__version__ != "1.3.1":
        pytest.skip("needs cuda-core 1.3.1 to compare with")
    return core


@pytest.fixture
def own(device):
    """Takes the result of a call of the bindings that makes something, and the call that will release it."""

    def ok(status, *values):
        assert status == 0, status
        return values[0] if len(values) == 1 else values

    with contextlib.ExitStack() as stack:

        def keep(result, release):
            made = ok(*result)
            stack.callback(lambda: ok(*release(made)))
            return made

        yield keep
