"""Records a GPU's answers, which the tests beside this file compare every device with.

    python tests/agreement/record.py [--output DIR] [SUITE ...]

The stored answers are an H100's. Record again after changing a form, an operand or a kernel.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import answers
from cuda_kernels import KERNEL_CASES
from form_kernels import FORM_CASES
from matrix_kernels import MATRIX_CASES
from tensor_copies import TENSOR_CASES

from cupria.core import Device

SUITES = {
    "forms": FORM_CASES,
    "kernels": KERNEL_CASES,
    "matrices": MATRIX_CASES,
    "tensor_copies": TENSOR_CASES,
}
SECONDS_FOR_A_CASE = 20


def origin(device):
    version, build = ctypes.c_int(), Path("/proc/driver/nvidia/version")
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    release = re.search(r"\d+(\.\d+)+", build.read_text()) if build.exists() else None
    return {"device": device.name, "cuda": version.value, "driver": release and release[0]}


def work(suite, start, pipe):
    """Sends the device's description, then each case's results or its error, until the device faults."""
    device = Device(0)
    device.set_current()
    stream = device.create_stream()
    pipe.send(origin(device))
    for case in SUITES[suite][start:]:
        try:
            pipe.send(case.run(stream).tobytes())
        except Exception as error:
            device.sync()
            pipe.send(str(error))


def record(suite, folder):
    """A fault or a hang ruins a process, so a worker runs the cases and a new one takes over after it."""
    cases, recorded, done = SUITES[suite], {}, 0
    processes = multiprocessing.get_context("spawn")
    while done < len(cases):
        pipe, workers_end = processes.Pipe(duplex=False)
        worker = processes.Process(target=work, args=(suite, done, workers_end))
        worker.start()
        workers_end.close()
        recorded_on = pipe.recv()
        for case in cases[done:]:
            done += 1
            try:
                result = pipe.recv() if pipe.poll(SECONDS_FOR_A_CASE) else None
            except EOFError:
                result = None
            if isinstance(result, bytes):
                recorded[case.name] = case.digest, result
                continue
            print(f"left out {case.name}: {result or 'it faulted or hung'}", flush=True)
            if result is None:
                break
        worker.kill()
        worker.join()
    answers.save(folder / f"{suite}.xz", recorded_on, recorded)
    print(f"{suite}: recorded {len(recorded)} of {len(cases)} on {recorded_on['device']}", flush=True)
    return len(recorded) == len(cases)


def main():
    parser = argparse.ArgumentParser(description="Records a GPU's answers for the agreement tests.")
    parser.add_argument("--output", type=Path, default=answers.DATA, metavar="DIR")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (all)")
    arguments = parser.parse_args()
    folder = arguments.output
    if os.environ.get("CUPRIA_DEVICE", "gpu") != "gpu":
        parser.error("the answers must be a GPU's: unset CUPRIA_DEVICE")
    folder.mkdir(parents=True, exist_ok=True)
    complete = [record(suite, folder) for suite in arguments.suites or SUITES]
    sys.exit(0 if all(complete) else 1)


if __name__ == "__main__":
    main()
