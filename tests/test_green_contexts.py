"""Shares of a device, and the contexts that run on them."""

import numpy as np
import pytest
from support import kernel, pinned

from cupria.core import ContextOptions, LaunchConfig, SMResourceOptions, WorkqueueResourceOptions, launch

MARK = """extern "C" __global__ void k(int *seen) {
    unsigned id;
    asm("mov.u32 %0, %%smid;" : "=r"(id));
    seen[id] = 1;
    __nanosleep(20000);
}"""


def used_by(stream):
    seen = pinned(1024, np.int32)
    launch(stream, LaunchConfig(grid=4096, block=256), kernel(MARK), seen)
    stream.sync()
    return set(np.flatnonzero(seen))


@pytest.mark.gpu
def test_green_contexts_run_on_their_own_multiprocessors(device):
    whole = device.resources.sm
    groups, rest = whole.split(SMResourceOptions(count=[16, 16]))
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
        16,
    )

    previous = device.set_current(contexts[0])
    with pytest.raises(RuntimeError, match="current"):
        contexts[0].close()
    assert device.default_stream.context.is_green
    through_device = used_by(device.create_stream())
    device.set_current(previous)
    contexts[0].close()
    first, second = map(used_by, streams)
    assert (len(first), len(second), first & second, through_device) == (16, 16, set(), first)


@pytest.mark.gpu
def test_bad_splits(device):
    whole = device.resources.sm
    [dry], _ = whole.split({"count": 8}, dry_run=True)
    assert dry.sm_count >= 8 and whole.split({})[0][0].sm_count > whole.sm_count // 2
    for work, error in [
        (lambda: whole.split({"count": []}), ValueError),
        (lambda: whole.split({"count": -8}), ValueError),
        (lambda: whole.split({"count": [8, 8], "coscheduled_sm_count": [2]}), ValueError),
        (lambda: device.create_context({"resources": [dry]}), RuntimeError),
    ]:
        with pytest.raises(error):
            work()


@pytest.mark.gpu
def test_work_queues(device):
    try:
        queues = device.resources.workqueue
    except NotImplementedError:
        pytest.skip("needs a driver of CUDA 13.1")
    queues.configure(WorkqueueResourceOptions("green_ctx_balanced", 2))
    [group], _ = device.resources.sm.split({"count": 16})
    context = device.create_context({"resources": [group, queues]})
    assert (context.resources.workqueue.concurrency_limit, len(used_by(context.create_stream()))) == (2, 16)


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


@pytest.mark.cpu_device
def test_the_cpu_device_says_that_it_has_no_shares(device):
    with pytest.raises(NotImplementedError, match="cuDeviceGetDevResource"):
        _ = device.resources.sm
