"""Fixtures and markers for tests that run on a GPU or, with CUPRIA_DEVICE=cpu, without one."""

import os
from collections.abc import Iterator

import pytest

from cupria import testing
from cupria.core import CUDAError, Device, Stream
from cupria.pathfinder import DynamicLibNotFoundError

_MARKERS = {"gpu": ("gpu", "a real GPU"), "cpu_device": ("cpu", "the CPU device")}


def _backend() -> str:
    """Skips where there is no device, unless one was asked for: a CI job must not pass by skipping."""
    try:
        return testing.backend()
    except (DynamicLibNotFoundError, CUDAError):
        if os.environ.get("CUPRIA_DEVICE"):
            raise
        pytest.skip("needs a GPU, or CUPRIA_DEVICE=cpu")


def pytest_configure(config: pytest.Config) -> None:
    for marker, (_, need) in _MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: the test needs {need}, and is skipped without it")


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker, (backend, need) in _MARKERS.items():
        if item.get_closest_marker(marker) and _backend() != backend:
            pytest.skip(f"needs {need}")


@pytest.fixture
def device() -> Iterator[Device]:
    """Device 0, made current. On the CPU device, one test's fault does not reach the next."""
    backend = _backend()
    device = Device(0)
    device.set_current()
    yield device
    if backend == "cpu":
        testing.fail_call(0)
        testing.clear_fault()
    else:
        device.sync()


@pytest.fixture
def stream(device: Device) -> Stream:
    """A new non-blocking stream on `device`."""
    return device.create_stream()
