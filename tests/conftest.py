import importlib.util

import pytest

from cupria.core import CUDAError, Device
from cupria.pathfinder import DynamicLibNotFoundError


# These compare with upstream throughout, which has no build for Python 3.10.
collect_ignore_glob = [] if importlib.util.find_spec("cuda") else ["test_bindings_*.py"]


@pytest.fixture
def device():
    try:
        device = Device(0)
    except (DynamicLibNotFoundError, CUDAError):
        pytest.skip("needs a CUDA device")
    device.set_current()
    return device


@pytest.fixture
def stream(device):
    stream = device.create_stream()
    yield stream
    device.sync()
