import contextlib
import importlib.util
import os

import pytest
from helpers.opengl import gl  # noqa: F401
from helpers.paths import TESTS
from helpers.support import UNDER_SANITIZER

from cupria import testing

# Child processes import the helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])

# Settled once, or each child process would announce its own choice on stderr.
# The sanitizer gives no report on a process that does not start the driver soon.
if os.environ.get("CUPRIA_DEVICE") == "auto" or UNDER_SANITIZER:
    os.environ["CUPRIA_DEVICE"] = testing.backend()


# These compare with upstream throughout, which has no build for Python 3.10.
COMPARISONS = [f"bindings/test_bindings_{name}.py" for name in ("handles", "modules", "upstream")]
collect_ignore = [] if importlib.util.find_spec("cuda") else COMPARISONS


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
