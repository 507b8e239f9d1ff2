"""`await` on streams and events."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest
from helpers.support import ONE, STORE, held_back, kernel, output_of, pinned

from cupria import testing
from cupria.core import host_launch, launch


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 20))


async def started(awaitable):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0.01)
    return task


def test_the_loop_runs_while_a_stream_is_awaited(stream):
    out, store = pinned(1, np.int32), kernel(STORE)
    launch(stream, ONE, store, out, 1)

    async def main():
        await stream
        with held_back(stream):
            launch(stream, ONE, store, out, 7)
            task = await started(stream)
            assert (task.done(), out[0]) == (False, 1)
        assert await task is None
        assert out[0] == 7
        await stream

    run(main())


def test_an_event_does_not_wait_for_later_work(stream):
    flag = pinned(1, np.int32)
    spin = kernel('extern "C" __global__ void k(volatile int *flag, int until) { while (*flag < until); }')

    async def main():
        try:
            launch(stream, ONE, spin, flag, 1)
            event = stream.record()
            launch(stream, ONE, spin, flag, 2)
            task = await started(event)
            assert not task.done()
            flag[0] = 1
            await task
            assert event.is_done
            assert not stream.record().is_done
        finally:
            flag[0] = 2
        await asyncio.gather(stream, event)

    # Should a driver call wait for the kernels, the test fails and does not hang.
    rescue = threading.Timer(20, flag.fill, [2])
    rescue.start()
    try:
        run(main())
    finally:
        rescue.cancel()
        # Its thread holds pinned memory, and freeing that during a later test would wait for a held stream.
        rescue.join()


def test_a_cancelled_wait_leaves_the_work_running(stream):
    ran, complaints = threading.Event(), []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, report: complaints.append(report))
        with held_back(stream):
            host_launch(stream, ran.set)
            (await started(stream)).cancel()
        await stream
        await asyncio.sleep(0.01)

    run(main())
    assert (ran.is_set(), complaints) == (True, [])


def test_a_loop_may_close_before_the_work_ends(device, stream):
    async def main():
        await started(stream)
        return weakref.ref(asyncio.get_running_loop())

    with held_back(stream):
        loop = run(main())
    device.sync()
    stream.sync()
    gc.collect()
    assert loop() is None


@pytest.mark.cpu_device
def test_a_wait_does_not_poll(stream):
    async def main():
        with held_back(stream):
            task = await started(stream)
            calls = testing.call_count()
            await asyncio.sleep(0.05)
            assert testing.call_count() == calls
        await task

    run(main())


def test_a_fault_during_the_wait_is_raised(device):
    script = """
        import asyncio, threading
        from cupria.core import *
        Device().set_current()
        stream, gate = Device().create_stream(), threading.Event()
        code = Program('extern "C" __global__ void k(int *out) { *out = 1; }', "c++").compile("cubin")
        kernel = code.get_kernel("k")
        launch(stream, LaunchConfig(grid=1, block=1), kernel, Device().allocate(4, stream=stream))
        async def main():
            host_launch(stream, lambda: gate.wait(20))
            launch(stream, LaunchConfig(grid=1, block=1), kernel, None)
            asyncio.get_running_loop().call_soon(gate.set)
            try:
                await stream
            except CUDAError as error:
                print(error)
        asyncio.run(asyncio.wait_for(main(), 20))
    """
    assert output_of(script, PYTHONWARNINGS="ignore").startswith("CUDA_ERROR_ILLEGAL_ADDRESS")


def test_closed_and_capturing_streams_are_refused(device, stream):
    closed = device.create_stream()
    closed.close()
    builder = stream.create_graph_builder().begin_building()

    async def main():
        with pytest.raises(RuntimeError, match="closed"):
            await closed
        with pytest.raises(RuntimeError, match="capturing"):
            await stream

    run(main())
    builder.end_building().complete()
