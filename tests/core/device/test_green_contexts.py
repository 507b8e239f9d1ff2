"""Shares of a device, and the contexts that run on them."""

import sys

import numpy as np
import pytest
from helpers.support import kernel, output_of, pinned, run_command

from cupria import testing
from cupria.bindings import driver
from cupria.core import (
    ContextOptions,
    CUDAError,
    LaunchConfig,
    LegacyManagedMemoryResource,
    SMResourceOptions,
    WorkqueueResourceOptions,
    launch,
)

MARK = """extern "C" __global__ void k(int *seen) {
    unsigned id;
    asm("mov.u32 %0, %%smid;" : "=r"(id));
    seen[id] = 1;
    __nanosleep(20000);
}"""


def used_by(stream):
    seen = pinned(1024, np.int32)
    launch(
        stream,
        LaunchConfig(grid=4096, block=256) if testing.backend() == "gpu" else LaunchConfig(grid=64, block=1),
        kernel(MARK),
        seen,
    )
    stream.sync()
    return set(np.flatnonzero(seen))


def share_size(device):
    return min(16, device.properties.multiprocessor_count // 4)


def test_green_contexts_run_on_their_own_multiprocessors(device):
    whole, size = device.resources.sm, share_size(device)
    groups, rest = whole.split(SMResourceOptions(count=[size, size]))
    assert (
        sum(part.sm_count for part in [*groups, rest])
        == whole.sm_count
        == device.properties.multiprocessor_count
    )
    contexts = [device.create_context(ContextOptions([group])) for group in groups]
    streams = [context.create_stream() for context in contexts]
    assert (contexts[0].is_green, streams[0].context, streams[0].resources.sm.sm_count) == (
        True,
        contexts[0],
        size,
    )

    previous = device.set_current(contexts[0])
    with pytest.raises(RuntimeError, match="current"):
        contexts[0].close()
    assert device.default_stream.context.is_green
    through_device = used_by(device.create_stream())
    device.set_current(previous)
    contexts[0].close()
    first, second = map(used_by, streams)
    assert (len(first), len(second), first & second, through_device) == (size, size, set(), first)


def test_bad_splits(device):
    whole = device.resources.sm
    [dry], _ = whole.split({"count": 8}, dry_run=True)
    assert dry.sm_count >= 8 and whole.split({})[0][0].sm_count > whole.sm_count // 2
    for work, error in [
        (lambda: whole.split({"count": []}), ValueError),
        (lambda: whole.split({"count": -8}), ValueError),
        (lambda: whole.split({"count": [8, 8], "coscheduled_sm_count": [2]}), ValueError),
        (lambda: device.create_context({"resources": [dry]}), ValueError),
    ]:
        with pytest.raises(error):
            work()


def test_work_queues(device):
    try:
        queues = device.resources.workqueue
    except NotImplementedError:
        pytest.skip("needs a driver of CUDA 13.1")
    queues.configure(WorkqueueResourceOptions("green_ctx_balanced", 2))
    [group], _ = device.resources.sm.split({"count": share_size(device)})
    context = device.create_context({"resources": [group, queues]})
    assert context.resources.workqueue.concurrency_limit == 2
    assert len(used_by(context.create_stream())) == share_size(device)


def test_groups_may_differ(device):
    try:
        groups, _ = device.resources.sm.split({"count": [2, 8], "coscheduled_sm_count": 2})
    except NotImplementedError:
        pytest.skip("needs a driver of CUDA 13.1")
    first, second = (used_by(device.create_context({"resources": [each]}).create_stream()) for each in groups)
    assert (len(first), len(second), first & second) == (2, 8, set())


@pytest.mark.cpu_device
def test_the_same_with_a_driver_of_cuda_13_1(device):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not 13_1"]
    result = run_command(command, CUPRIA_CPU_DRIVER="13.1")
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout


def green_stream(device):
    [group], _ = device.resources.sm.split({"count": share_size(device)})
    return device.create_context({"resources": [group]}).create_stream()


def test_a_green_context_shares_memory_and_ends_before_it(device, stream):
    green = green_stream(device)
    previous = device.set_current(green.context)
    buffer = LegacyManagedMemoryResource(0).allocate(4, stream=stream)
    device.set_current(previous)
    buffer.fill(7, stream=green)
    stream.wait(green)
    green.close()
    assert buffer.copy_to(bytearray(4), stream=stream) == b"\7" * 4


@pytest.mark.cpu_device
def test_groups_of_two_splits_do_not_mix(device):
    """NVIDIA forbids it, though the driver of CUDA 13.0 lets equal splits pass."""
    groups = [device.resources.sm.split({"count": 8})[0][0] for _ in range(2)]
    with pytest.raises(CUDAError, match="INVALID_RESOURCE_CONFIGURATION"):
        device.create_context({"resources": groups})


@pytest.mark.cpu_device
def test_a_stream_that_outlasts_its_green_context_can_only_be_destroyed(device):
    _, resource = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    _, green = driver.cuGreenCtxCreate(driver.cuDevResourceGenerateDesc([resource], 1)[1], 0, 1)
    _, stream = driver.cuGreenCtxStreamCreate(green, 1, 0)
    assert int(driver.cuStreamGetGreenCtx(stream)[1]) == int(green)
    calls = [
        (driver.cuGreenCtxDestroy, green),
        (driver.cuStreamQuery, stream),
        (driver.cuStreamDestroy, stream),
    ]
    assert [call(handle)[0].name for call, handle in calls * 2] == [
        *("CUDA_SUCCESS", "CUDA_ERROR_STREAM_DETACHED", "CUDA_SUCCESS"),
        *("CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_INVALID_HANDLE", "CUDA_ERROR_INVALID_HANDLE"),
    ]


def test_bad_options(device):
    assert not device.context.is_green
    for work, error in [
        (device.create_context, ValueError),
        (lambda: device.create_context({"resources": []}), ValueError),
        (lambda: device.create_context({"resources": [1]}), TypeError),
        (lambda: WorkqueueResourceOptions(sharing_scope="mine"), ValueError),
        (lambda: WorkqueueResourceOptions(concurrency_limit=0), ValueError),
    ]:
        with pytest.raises(error):
            work()


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_another_librarys_green_stream_takes_work(device, version):
    script = """
        import numpy as np
        from helpers.driver_calls import ok
        from helpers.support import ONE, STORE, kernel, pinned
        from cupria.bindings import driver as cu
        from cupria.core import Device, Stream, launch
        Device(0).set_current()
        everything = ok(cu.cuDeviceGetDevResource(0, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
        [share], *_ = ok(cu.cuDevSmResourceSplitByCount(1, everything, 0, 8))
        green = ok(cu.cuGreenCtxCreate(ok(cu.cuDevResourceGenerateDesc([share], 1)), 0, 1))
        stream, out = Stream.from_handle(ok(cu.cuGreenCtxStreamCreate(green, 1, 0))), pinned(1, np.int32)
        launch(stream, ONE, kernel(STORE), out, 7)
        stream.sync()
        print(out[0], stream.context.handle == ok(cu.cuCtxFromGreenCtx(green)))
    """
    assert output_of(script, CUPRIA_CPU_DRIVER=version) == "7 True"
