"""`await` on streams and events."""

import asyncio
import contextlib
import gc
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers.support import ONE, STORE, held_back, kernel, output_of, pinned

from cupria import testing
from cupria.core import host_launch, launch

SPIN = 'extern "C" __global__ void k(volatile int *flag) { while (!*flag); }'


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


def waiter_threads():
    def name(task):
        try:
            return (task / "comm").read_text()
        except OSError:
            return ""

    return sum(name(task) == "cupria-await\n" for task in Path("/proc/self/task").iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def spinning(stream):
    """Keeps a kernel running on the stream until the block ends, and fails if a call waits for it."""
    flag = pinned(1, np.int32)
    launch(stream, ONE, kernel(SPIN), flag)
    rescue = threading.Timer(20, flag.fill, [1])
    rescue.start()
    try:
        yield
        assert flag[0] == 0, "a call waited for the kernel"
    finally:
        flag[0] = 1
        rescue.cancel()
        rescue.join()


@pytest.mark.parametrize("awaited", ["stream", "events", "one event"])
def test_the_loop_runs_while_many_waits_are_pending(device, stream, awaited):
    event = device.create_event()
    work = {"stream": lambda: stream, "events": stream.record, "one event": lambda: stream.record(event)}

    async def main():
        tasks = []
        with spinning(stream):
            for _ in range(200):
                tasks.append(asyncio.ensure_future(work[awaited]()))
                await asyncio.sleep(0)
            assert not any(task.done() for task in tasks)
            wait_until(lambda: waiter_threads() == 1)
        assert await asyncio.gather(*tasks) == [None] * 200

    run(main())
    wait_until(lambda: waiter_threads() == 0)


@pytest.mark.cpu_device
def test_waits_make_no_stream_and_only_the_oldest_is_polled(stream):
    async def main():
        with held_back(stream):
            streams = testing.live_handles()["streams"]
            tasks = await started(asyncio.gather(*(asyncio.ensure_future(stream) for _ in range(500))))
            await asyncio.sleep(0.02)
            calls, start = testing.call_count(), time.monotonic()
            await asyncio.sleep(0.05)
            polls, shortest_pause = testing.call_count() - calls, 20e-6
            assert polls <= (time.monotonic() - start) / shortest_pause
            assert testing.live_handles()["streams"] == streams
        await tasks

    run(main())


def test_a_wait_is_not_held_up_by_another_streams(device, stream):
    other = device.create_stream()
    launch(other, ONE, kernel(SPIN), (flag := pinned(1, np.int32)))

    async def main():
        try:
            with held_back(stream):
                slow, quick = await started(stream), await started(other)
                flag[0] = 1
                await quick
                assert not slow.done()
        finally:
            flag[0] = 1
        await slow

    run(main())


def test_a_wait_keeps_its_record_when_the_event_moves_to_an_idle_stream(device, stream):
    idle = device.create_stream()

    async def main():
        with held_back(stream):
            event = stream.record()
            task = await started(event)
            idle.record(event)
            await event
            await asyncio.sleep(0.02)
            assert (event.is_done, task.done()) == (True, False)
        await task

    run(main())


def test_a_wait_keeps_its_record_when_the_event_moves_behind_later_work(stream):
    flags = [pinned(1, np.int32), pinned(1, np.int32)]

    async def main():
        try:
            launch(stream, ONE, kernel(SPIN), flags[0])
            event = stream.record()
            task = await started(event)
            launch(stream, ONE, kernel(SPIN), flags[1])
            stream.record(event)
            flags[0][0] = 1
            await task
            assert not event.is_done
        finally:
            flags[0][0] = flags[1][0] = 1
        await event

    run(main())


def test_cancelled_waits_leave_no_thread(stream):
    async def main():
        with held_back(stream):
            (await started(stream)).cancel()
            await asyncio.sleep(0.01)
            wait_until(lambda: waiter_threads() == 0)

    run(main())


def test_a_pending_wait_does_not_end_a_capture(device, stream):
    out, store, captured = pinned(1, np.int32), kernel(STORE), device.create_stream()
    launch(captured, ONE, store, out, 1)
    captured.sync()

    async def main():
        with held_back(stream):
            task = await started(stream)
            builder = captured.create_graph_builder().begin_building(mode="global")
            launch(builder, ONE, store, out, 7)
            await asyncio.sleep(0.02)
            builder.end_building()
        await task
        builder.complete().launch(captured)
        await captured
        assert out[0] == 7

    run(main())


def test_a_process_may_fork_and_exit_with_a_wait_pending(device):
    script = """
        import asyncio, os, sys, threading, time
        from cupria.core import *
        stream, gate = Device().create_stream(), threading.Event()
        host_launch(stream, lambda: gate.wait(1))
        event = stream.record()
        async def wait():
            await event
        threading.Thread(target=lambda: asyncio.run(wait()), daemon=True).start()
        time.sleep(0.1)
        if os.fork() == 0:
            for call in [lambda: asyncio.run(wait()), lambda: stream.record(event)]:
                try:
                    call()
                except Exception as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1])
    """
    assert output_of(script, PYTHONWARNINGS="ignore").split() == ["True", "True", "0"]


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
