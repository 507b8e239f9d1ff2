"""Pools of device, pinned and managed memory, and their hygiene."""

import dataclasses
import gc
import os
import sys
import weakref

import numpy as np
import pytest
from helpers.support import ONE, STORE, kernel, output_of, read, real_driver, run_command

from cupria import testing
from cupria.core import (
    Buffer,
    CUDAError,
    CUDAOutOfMemoryError,
    DeviceMemoryResource,
    DeviceMemoryResourceOptions,
    ManagedMemoryResource,
    PinnedMemoryResource,
    PinnedMemoryResourceOptions,
    launch,
)
from cupria.core.utils import pool_usage

MIB = 1 << 20
SMALL = {"max_size": 32 * MIB}
POOLS = {
    "device": (lambda: DeviceMemoryResource(0), (False, False, 0, False)),
    "new device": (lambda: DeviceMemoryResource(0, SMALL), (False, False, 0, True)),
    "pinned": (PinnedMemoryResource, (True, False, -1, False)),
    "new pinned": (lambda: PinnedMemoryResource(SMALL), (True, False, -1, True)),
    "on a node": (lambda: PinnedMemoryResource(SMALL | {"numa_id": 0}), (True, False, -1, True)),
    "managed": (ManagedMemoryResource, (True, True, -1, False)),
    "new managed": (lambda: ManagedMemoryResource({"preferred_location": 0}), (True, True, 0, True)),
}


@pytest.mark.uncapped_pool
@pytest.mark.parametrize("name", POOLS)
def test_kernels_use_every_kind_of_pool(stream, name):
    make, expected = POOLS[name]
    pool = make()
    buffer = pool.allocate(4, stream=stream)
    for thing in (pool, buffer):
        assert (thing.is_host_accessible, thing.is_managed, thing.device_id) == expected[:3]
        assert thing.is_device_accessible and not thing.is_mapped
    assert (pool.is_handle_owned, pool.is_ipc_enabled, pool.uuid) == (expected[3], False, None)
    assert buffer.memory_resource is pool
    launch(stream, ONE, kernel(STORE), buffer, 7)
    assert read(buffer, stream, np.int32) == [7]
    if pool.is_host_accessible:
        assert np.from_dlpack(buffer).view(np.int32)[0] == 7


def test_attributes_follow_allocations_and_trimming(stream):
    pool = DeviceMemoryResource(0, DeviceMemoryResourceOptions(max_size=64 * MIB))
    attributes = pool.attributes
    attributes.release_threshold = 2**64 - 1
    assert (attributes.reserved_mem_current, attributes.used_mem_current) == (0, 0)
    buffer = pool.allocate(1024, stream=stream)
    assert attributes.reserved_mem_current >= attributes.used_mem_current == 1024
    buffer.close()
    assert (attributes.used_mem_current, attributes.used_mem_high) == (0, 1024)
    stream.sync()
    kept = attributes.reserved_mem_current
    pool.trim(kept)
    assert attributes.reserved_mem_current == kept > 0
    pool.trim()
    attributes.used_mem_high = attributes.reserved_mem_high = 0
    attributes.reuse_allow_opportunistic = False
    assert repr(attributes) == (
        f"_MemPoolAttributes(release_threshold={2**64 - 1}, reserved_mem_current=0, reserved_mem_high=0, "
        "reuse_allow_internal_dependencies=True, reuse_allow_opportunistic=False, "
        "reuse_follow_event_dependencies=True, used_mem_current=0, used_mem_high=0)"
    )
    for name, value, error in [
        ("used_mem_high", 5, AttributeError),
        ("used_mem_current", 0, AttributeError),
        ("release_threshold", -1, OverflowError),
    ]:
        with pytest.raises(error):
            setattr(attributes, name, value)


def test_a_buffer_holds_its_pool_past_close(stream):
    pool = DeviceMemoryResource(0, SMALL)
    buffer, raw = pool.allocate(4, stream=stream), int(pool.handle)
    pool.close()
    pool.close()
    assert raw and (pool.is_closed, int(pool.handle), pool.device_id, buffer.device_id) == (True, 0, 0, 0)
    for work in [lambda: pool.allocate(4, stream=stream), pool.trim, lambda: pool.attributes]:
        with pytest.raises(RuntimeError, match="DeviceMemoryResource has been closed"):
            work()
    buffer.fill(3, stream=stream)
    assert read(buffer, stream) == [3] * 4


@pytest.mark.gpu
def test_a_closed_pool_still_deallocates(stream):
    driver, pool = real_driver(), DeviceMemoryResource(0, SMALL)
    attributes = pool.attributes
    addresses = [driver.cuMemAllocFromPoolAsync(8, int(pool.handle), int(stream.handle))[1] for _ in range(2)]
    pool.close()
    pool.deallocate(addresses[0], 8, stream=stream)
    assert attributes.used_mem_current == 8
    Buffer.from_handle(addresses[1], 8, pool, stream=stream).close()
    assert attributes.used_mem_current == 0


def test_a_subclass_may_wrap_allocate(device, stream):
    class Counting(DeviceMemoryResource):
        def __init__(self):
            super().__init__(0, SMALL)
            self.sizes = []

        def allocate(self, size, *, stream):
            self.sizes.append(size)
            return super().allocate(size, stream=stream)

    pool = Counting()
    pool.allocate(8, stream=stream).copy_to(stream=stream)
    assert (pool.sizes, pool.attributes.used_mem_current) == ([8, 8], 0)
    gone = weakref.ref(pool)
    del pool
    assert gone() is None


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: DeviceMemoryResource(0, 3), TypeError, "DeviceMemoryResourceOptions"),
        (lambda: DeviceMemoryResource(0, {"maxsize": 1}), TypeError, "maxsize"),
        (lambda: DeviceMemoryResource(0, {"max_size": -1}), OverflowError, "max_size"),
        (lambda: DeviceMemoryResource(0, {"max_size": "1 MB"}), TypeError, "max_size"),
        (lambda: DeviceMemoryResource(99), ValueError, "99"),
        (lambda: PinnedMemoryResource({"numa_id": -1}), ValueError, "numa_id"),
        (lambda: PinnedMemoryResource(SMALL | {"numa_id": 999}), CUDAError, "NUMA node 999"),
        (lambda: ManagedMemoryResource({"preferred_location": -2}), ValueError, "-2"),
        (lambda: ManagedMemoryResource({"preferred_location_type": "x"}), ValueError, "host_numa"),
        (lambda: ManagedMemoryResource({"preferred_location_type": "device"}), ValueError, "ordinal"),
        (
            lambda: ManagedMemoryResource({"preferred_location_type": "host", "preferred_location": 0}),
            ValueError,
            "None",
        ),
        (lambda: DeviceMemoryResource.__new__(DeviceMemoryResource).trim(), TypeError, "__init__"),
        (lambda: DeviceMemoryResource(0).allocate(4, stream=None), TypeError, "stream"),
    ],
)
def test_bad_options(device, make, error, text):
    with pytest.raises(error, match=text):
        make()


@pytest.mark.uncapped_pool
def test_where_pools_prefer_to_be(device):
    def preference(location=None, kind=None):
        return ManagedMemoryResource(
            {"preferred_location": location, "preferred_location_type": kind}
        ).preferred_location

    node = max(device.properties.host_numa_id, 0)
    assert preference() is None
    assert preference(0) == preference(0, "device") == ("device", 0)
    assert preference(-1) == preference(None, "host") == ("host", None)
    assert preference(None, "host_numa") == preference(node, "host_numa") == ("host_numa", node)
    options = PinnedMemoryResourceOptions(max_size=MIB)
    assert PinnedMemoryResource(options).numa_id == -1
    assert PinnedMemoryResource(dataclasses.replace(options, ipc_enabled=True)).numa_id == node


def test_a_pool_is_not_its_own_peer(device):
    peers = DeviceMemoryResource(device, SMALL).peer_accessible_by
    peers.add(device)
    peers.discard(99)
    assert (peers == set(), 99 in peers, "x" in peers, repr(peers)) == (
        True,
        False,
        False,
        "PeerAccessibleBySetProxy(set())",
    )
    with pytest.raises(ValueError, match="99"):
        peers.add(99)


@pytest.mark.cpu_device
@pytest.mark.parametrize("reuse", "01")
def test_a_pool_is_destroyed_after_a_sync_has_seen_its_frees(reuse):
    script = f"""
        import threading
        from cupria import testing
        from cupria.core import *
        stream, gate = Device().create_stream(), threading.Event()
        for count in 32, 1:
            gate.clear()
            host_launch(stream, lambda: gate.wait(20))
            for _ in range(count):
                pool = DeviceMemoryResource(0, {SMALL})
                pool.allocate(4, stream=stream).close()
                pool.close()
            waiting = testing.live_handles()["pools"]
            gate.set()
            stream.sync()
            print(waiting, testing.live_handles()["pools"])
    """
    assert output_of(script, CUPRIA_REUSE_BUFFERS=reuse) == "32 0\n1 0"


def test_peer_access_is_cleared_before_a_pool_is_destroyed():
    script = f"""
        from cupria.core import *
        kernel = Program({STORE!r}, "c++").compile("cubin").get_kernel("k")
        home, away = Device(0).create_stream(), Device(1).create_stream()
        pool = DeviceMemoryResource(0, {SMALL})
        buffer, peers = pool.allocate(4, stream=home), pool.peer_accessible_by
        home.sync()

        def store():
            try:
                launch(away, LaunchConfig(grid=1, block=1), kernel, buffer, 7)
                away.sync()
                return "stored"
            except ValueError:
                return "refused"

        print(store())
        pool.peer_accessible_by |= {{1, Device(2)}}
        print(sorted(map(int, peers)), store())
        peers ^= {{1, 3}}
        print(sorted(map(int, peers)), store())
        peers &= {{3}}
        print(peers == {{Device(3)}})
        del pool, buffer, peers
        print(len(DeviceMemoryResource(0, {SMALL}).peer_accessible_by))
    """
    lines = output_of(script, CUPRIA_DEVICE="cpu", CUPRIA_CPU_DEVICES="4").splitlines()
    assert lines == ["refused", "[1, 2] stored", "[2, 3] refused", "True", "0"]


def test_a_full_pool_is_told_from_a_full_device(device, stream):
    with pytest.raises(CUDAOutOfMemoryError, match="the pool is full: its max_size is 32 MiB"):
        DeviceMemoryResource(0, SMALL).allocate(33 * MIB, stream=stream)
    with pytest.raises(CUDAOutOfMemoryError, match="device 0 is full") as caught:
        device.allocate(1 << 42, stream=stream)
    assert "address space" not in str(caught.value)


def test_running_out_of_address_space_is_named(device):
    script = """
        import resource
        from cupria.core import *
        from cupria.core.utils import pool_usage

        def address_space():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

        stream = Device().create_stream()
        LegacyPinnedMemoryResource().allocate(4)
        before, pools = address_space(), [DeviceMemoryResource(0, {})]
        each = pool_usage()[0].address_space
        assert abs(address_space() - before - each) < each / 50
        resource.setrlimit(resource.RLIMIT_AS, (before + each * 7 // 2,) * 2)
        try:
            while len(pools) < 9:
                pools.append(DeviceMemoryResource(0, {}))
        except CUDAOutOfMemoryError as error:
            print(error)
        try:
            Device().allocate(4, stream=stream)
        except CUDAOutOfMemoryError as error:
            print(error)
        pools.pop().close()
        print(Device().allocate(4, stream=stream).size)
    """
    *errors, recovered = output_of(script).splitlines()
    assert (len(errors), recovered) == (2, "4")
    for error in errors:
        assert error.startswith("CUDA_ERROR_OUT_OF_MEMORY")
        assert "out of address space; the device is not full" in error and "max_size" in error


def test_users_can_ask_what_their_pools_have_reserved(stream):
    gc.collect()
    before, pool = len(pool_usage()), DeviceMemoryResource(0, {"max_size": 40 * MIB})
    buffer = pool.allocate(1024, stream=stream)
    assert pool_usage()[-1] == (
        "device",
        0,
        True,
        40 * MIB,
        128 * MIB,
        pool.attributes.reserved_mem_current,
        1024,
    )
    pool.close()
    assert len(pool_usage()) == before + 1
    buffer.close()
    assert len(pool_usage()) == before


def test_the_plugin_fails_a_test_that_creates_an_uncapped_pool(device, tmp_path):
    (tmp_path / "test_user.py").write_text(
        """
import pytest
from cupria.core import DeviceMemoryResource

@pytest.fixture
def pool(device): return DeviceMemoryResource(device, {})
def test_uncapped(device): DeviceMemoryResource(device, {"ipc_enabled": True})
def test_in_fixture(pool): pass
@pytest.mark.uncapped_pool
def test_marked(pool): pass
def test_capped(device): DeviceMemoryResource(device, {"max_size": 1 << 20})
def test_default(device, stream): device.allocate(4, stream=stream)
"""
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "cupria.pytest_plugin", tmp_path]
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "5 passed" in run_command(command, **alone).stdout
    report = run_command([*command, "--cupria-capped-pools"], **alone).stdout
    assert "2 failed, 3 passed" in report and "max_size" in report
    assert "::test_uncapped" in report and "::test_in_fixture" in report


@pytest.mark.cpu_device
def test_a_stream_reuses_small_blocks_and_returns_them_before_anything_could_tell():
    script = """
        from cupria import testing
        from cupria.core import *
        device, pool = Device(), DeviceMemoryResource(0, {"max_size": 32 << 20})
        stream, other = device.create_stream(), device.create_stream()

        def calls(size, on=stream):
            before = testing.call_count()
            pool.allocate(size, stream=on).close()
            return testing.call_count() - before

        def held():
            return testing.live_handles()["allocations"]

        assert calls(1024) > 2 and calls(1024) == 2
        assert min(calls(1025), calls(1024, other), calls(2 << 20), calls(2 << 20)) > 2
        for observe in [stream.sync, device.sync, pool.trim, lambda: pool.attributes.used_mem_current]:
            device.sync()
            calls(8)
            assert held() == 1
            observe()
            stream.record().sync()
            assert held() == 0
        [calls(size) for size in range(1, 100)]
        stream.record().sync()
        assert held() == 16

        # They never stand in the way of an allocation, and end with their stream.
        device.sync()
        calls(1 << 20)
        pool.allocate(32 << 20, stream=stream).close()
        calls(8, other)
        other.close()
        assert pool.attributes.used_mem_current == 0

        # A block that another stream has used goes back through the driver.
        buffer = pool.allocate(64, stream=stream)
        stream.sync()
        buffer.fill(0, stream=device.create_stream())
        buffer.close()
        assert calls(64) > 2
        pool.close()
        device.sync()
        print(held(), testing.live_handles()["pools"])
    """
    assert output_of(script, CUPRIA_REUSE_BUFFERS="1") == "0 0"


@pytest.mark.gpu
@pytest.mark.skipif(os.environ.get("CUPRIA_REUSE_BUFFERS") == "0", reason="needs blocks to be reused")
def test_a_spare_block_is_not_handed_to_a_capture(device, stream):
    driver, raw = real_driver(), int(stream.handle)
    pool, other = DeviceMemoryResource(0, SMALL), device.create_stream()
    pool.allocate(64, stream=stream).close()
    driver.cuStreamBeginCapture(raw, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    with pytest.raises(RuntimeError, match="capturing"):
        pool.allocate(64, stream=stream)
    pool.allocate(64, stream=other).close()
    pool.allocate(2 * MIB, stream=other).close()
    assert pool.attributes.used_mem_current == 64
    status, graph = driver.cuStreamEndCapture(raw)
    assert (status, driver.cuGraphGetNodes(graph)[2], pool.attributes.used_mem_current) == (0, 0, 0)


def test_host_memory_stays_flat_over_many_allocations_and_views(device):
    script = """
        import resource, sys
        import numpy as np
        from cupria.core import Device
        from cupria.core.utils import StridedMemoryView
        device, array = Device(), np.zeros(4)
        stream = device.create_stream()

        def resident_after(rounds):
            for index in range(rounds):
                buffer = device.allocate(8 + index % 64, stream=stream)
                StridedMemoryView.from_dlpack(buffer[4:], -1).shape
                StridedMemoryView.from_any_interface(array, -1).dtype
                if index % 500 == 0:
                    stream.sync()
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        warm = resident_after(5000)
        print(resident_after(int(sys.argv[1])) - warm)
    """
    rounds = 1_000_000 if testing.backend() == "gpu" else 50_000
    assert int(output_of(script, str(rounds))) < MIB
