"""Fixtures and markers for tests that run on a GPU or, with CUPRIA_DEVICE=cpu, without one."""

import os
from collections.abc import Generator, Iterator

import pytest

from cupria import _native, _triton, testing
from cupria.core import CUDAError, Device, Stream
from cupria.pathfinder import DynamicLibNotFoundError

_MARKERS = {"gpu": ("gpu", "a real GPU"), "cpu_device": ("cpu", "the CPU device")}
_CAPPED = "cupria_capped_pools"
_TRITON = "cupria_triton"
_UNCAPPED_BEFORE = pytest.StashKey[int]()


def _backend() -> str:
    """Skips where there is no device, unless one was asked for: a CI job must not pass by skipping."""
    try:
        return testing.backend()
    except (DynamicLibNotFoundError, CUDAError):
        if os.environ.get("CUPRIA_DEVICE"):
            raise
        pytest.skip("needs a GPU, or CUPRIA_DEVICE=cpu")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A race fails a test. This comes before any conftest.py, which may start the driver or import Triton."""
    if not os.environ.get("CUPRIA_CPU_CHECK"):
        os.environ["CUPRIA_CPU_CHECK"] = "race"
    if getattr(early_config.known_args_namespace, _TRITON, False) or early_config.getini(_TRITON):
        _triton.watch_for_triton()


def pytest_addoption(parser: pytest.Parser) -> None:
    effect = "fail a test that creates a memory pool with no max_size, unless it is marked uncapped_pool"
    parser.addini(_CAPPED, effect, type="bool", default=False)
    parser.getgroup("cupria").addoption("--cupria-capped-pools", action="store_true", help=effect)
    effect = "on the CPU device, run Triton's kernels there too, on CPU tensors"
    parser.addini(_TRITON, effect, type="bool", default=False)
    parser.getgroup("cupria").addoption("--cupria-triton", action="store_true", help=effect)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "uncapped_pool: the test means to create a pool with no max_size")
    for marker, (_, need) in _MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: the test needs {need}, and is skipped without it")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.stash[_UNCAPPED_BEFORE] = testing.uncapped_pool_count()
    for marker, (backend, need) in _MARKERS.items():
        if item.get_closest_marker(marker) and _backend() != backend:
            pytest.skip(f"needs {need}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Uncapped pools exhaust the address space, and the test that then fails is seldom the culprit."""
    yield
    created = testing.uncapped_pool_count() - item.stash[_UNCAPPED_BEFORE]
    is_on = item.config.getoption(_CAPPED) or item.config.getini(_CAPPED)
    if created and is_on and not item.get_closest_marker("uncapped_pool"):
        pytest.fail(
            f"the test or its fixtures created {created} memory pool(s) with no max_size, each of which "
            "reserves a great deal of address space. Set max_size, or use @pytest.mark.uncapped_pool",
            pytrace=False,
        )


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """A test with no `device` fixture must not leave its fault to the next either."""
    if testing.fault_was_seen() and testing.backend() == "cpu":
        testing.clear_fault()
    elif "device" not in getattr(item, "fixturenames", ()) and _native.is_cpu_device_active():
        _finish_and_recover(Device(0))


@pytest.fixture
def device() -> Iterator[Device]:
    """Device 0, made current. It is synced after the test, which fails on a fault that it has not seen."""
    backend = _backend()
    device = Device(0)
    device.set_current()
    yield device
    if backend == "cpu":
        _finish_and_recover(device)
    else:
        device.sync()


def _finish_and_recover(device: Device) -> None:
    """On the CPU device, one test's fault does not reach the next."""
    testing.fail_call(0)
    was_seen, unseen = testing.fault_was_seen(), None
    try:
        # This also carries out postponed releases, which would make some later test wait for the device.
        device.sync()
    except (CUDAError, RuntimeError) as error:
        unseen = error if testing.fault_was_seen() and not was_seen else None
    finally:
        testing.clear_fault()
    if unseen:
        pytest.fail(f"the test's work ended in a fault that it did not wait for: {unseen}", pytrace=False)


@pytest.fixture
def stream(device: Device) -> Stream:
    """A new non-blocking stream on `device`."""
    return device.create_stream()
