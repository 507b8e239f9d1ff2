"""Several threads run the state machine at once. `CUPRIA_TEST_SEEDS=100` tries more seeds."""

import contextlib
import gc
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.library_machine import LibraryMachine
from helpers.lifetime_machine import IMAGES, MIX, Machine
from helpers.ordering import COPY
from helpers.second_library import Library
from helpers.support import Census, compiled

from cupria import testing

pytestmark = pytest.mark.filterwarnings("error")

SEEDS, THREADS, STEPS = int(os.environ.get("CUPRIA_TEST_SEEDS", "2")), 4, 1000


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("beside", ["nothing", "other libraries"])
def test_objects_may_come_and_go_in_any_order(device, seed, beside):
    def holdings():
        # A sync lets go of owners, which are garbage only then, and may hold what has owners of its own.
        for _ in range(4):
            gc.collect()
            device.sync()
            # A GPU's driver lets go of what graphs kept in its own time.
            found = census.take() if census else time.sleep(0.05)
        return found

    def work(thread):
        if libraries:
            LibraryMachine(f"{seed} {thread}", mail, cycles, libraries[thread::THREADS]).run(STEPS)
        else:
            Machine(f"{seed} {thread}", mail, cycles).run(STEPS)

    def collect():
        while not done.wait(0.01):
            gc.collect(1)

    compiled(MIX, "ptx")
    compiled(COPY, "ptx")
    compiled(COPY).get_kernel("k")
    compiled(IMAGES).get_kernel("sample")
    device.allocate(4, stream=device.create_stream()).close()
    census = Census() if testing.backend() == "cpu" else None
    before, mail, cycles, done = holdings(), queue.SimpleQueue(), [], threading.Event()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(THREADS + 1) as pool:
        # Closing one syncs the device, which would break another thread's capture.
        count = 0 if beside == "nothing" else 3 * THREADS
        libraries = [stack.enter_context(contextlib.closing(Library())) for _ in range(count)]
        pool.submit(collect)
        try:
            list(pool.map(work, range(THREADS)))
        finally:
            done.set()
    while not mail.empty():
        mail.get()
    assert holdings() == before
    assert cycles and not any(cycle() for cycle in cycles)
