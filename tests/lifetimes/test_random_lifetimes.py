"""Several threads run the state machine at once. `CUPRIA_TEST_SEEDS=100` tries more seeds."""

import gc
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.lifetime_machine import IMAGES, MIX, Machine
from helpers.support import Census, compiled, run_command

from cupria import testing

pytestmark = pytest.mark.filterwarnings("error")

SEEDS, THREADS, STEPS = int(os.environ.get("CUPRIA_TEST_SEEDS", "2")), 4, 1000


@pytest.mark.parametrize("seed", range(SEEDS))
def test_objects_may_come_and_go_in_any_order(device, seed):
    def holdings():
        # A sync lets go of owners, which are garbage only then, and may hold what has owners of its own.
        for _ in range(4):
            gc.collect()
            device.sync()
            # A GPU's driver lets go of what graphs kept in its own time.
            found = census.take() if census else time.sleep(0.05)
        return found

    def work(thread):
        Machine(f"{seed} {thread}", mail, cycles).run(STEPS)

    def collect():
        while not done.wait(0.01):
            gc.collect(1)

    compiled(MIX, "ptx")
    compiled(IMAGES).get_kernel("sample")
    device.allocate(4, stream=device.create_stream()).close()
    census = Census() if testing.backend() == "cpu" else None
    before, mail, cycles, done = holdings(), queue.SimpleQueue(), [], threading.Event()
    with ThreadPoolExecutor(THREADS + 1) as pool:
        pool.submit(collect)
        try:
            list(pool.map(work, range(THREADS)))
        finally:
            done.set()
    while not mail.empty():
        mail.get()
    assert holdings() == before
    assert cycles and not any(cycle() for cycle in cycles)


@pytest.mark.cpu_device
def test_the_same_with_reuse_on_as_on_a_gpu(device):
    test = f"{__file__}::test_objects_may_come_and_go_in_any_order"
    result = run_command([sys.executable, "-m", "pytest", "-q", test], CUPRIA_REUSE_BUFFERS="1")
    assert result.returncode == 0, result.stdout
