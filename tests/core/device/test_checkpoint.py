"""Checkpoints, of a child process of the test's own."""

import subprocess
import sys

import pytest
from helpers.support import run_script

from cupria.core import CUDAError
from cupria.core.checkpoint import Process

CHILD = """
from cupria.core import Device
stream = Device().create_stream()
buffer = Device().allocate(4, stream=stream)
buffer.copy_from(b"kept", stream=stream)
print(flush=True)
input()
print(buffer.copy_to(bytearray(4), stream=stream).decode())
"""


@pytest.mark.gpu
def test_device_memory_survives_a_checkpoint(device):
    with subprocess.Popen(
        [sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            process = Process(child.pid)
            try:
                states = [process.state]
            except (CUDAError, NotImplementedError) as error:
                pytest.skip(f"needs a system that allows checkpoints: {error}")
            assert process.restore_thread_id > 0
            for step in [lambda: process.lock(10_000), process.checkpoint, process.restore, process.unlock]:
                step()
                states.append(process.state)
            assert states == ["running", "locked", "checkpointed", "locked", "running"]
            assert child.communicate(b"\n", timeout=30)[0] == b"kept\n"
        finally:
            child.kill()


def test_bad_input_is_refused_before_the_driver_is_asked():
    nobody = Process(2**31 - 1)
    for work, error in [
        (lambda: Process(0), ValueError),
        (lambda: Process(True), TypeError),
        (lambda: Process("1"), TypeError),
        (lambda: nobody.lock(-1), ValueError),
        (lambda: nobody.restore([1]), TypeError),
        (lambda: nobody.restore({"0" * 31: "0" * 32}), ValueError),
        (lambda: nobody.restore({1: 2}), TypeError),
    ]:
        with pytest.raises(error):
            work()


def test_an_old_driver_is_not_asked_to_restore_to_other_gpus():
    script = "from cupria.core.checkpoint import Process; Process(2**31 - 1).restore({'0' * 32: '1' * 32})"
    result = run_script(script, CUPRIA_DEVICE="cpu", CUPRIA_CPU_DRIVER="12.8")
    assert "NotImplementedError: a restore to other GPUs needs a driver of CUDA 13.0" in result.stderr
