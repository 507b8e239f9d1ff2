import pytest

from cupria.core import CUDAError, Device
from cupria.pathfinder import DynamicLibNotFoundError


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
