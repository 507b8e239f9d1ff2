"""Times single launches and whole programs from C, upstream, CuPy, Triton, apache-tvm-ffi and cupria."""

import argparse
import sys
import time
from statistics import median

import numpy as np
import torch
from calls import describe_machine, number, positive, print_head, print_row
from contenders import call_driver, skip_on_failure, skipped
from workloads.launchers import LAUNCHERS, Job, Run
from workloads.programs import Workload, single_launches, whole_programs

from cupria import core

WARM_UP = 5


def time_workload(
    workload: Workload, stream: core.Stream, is_until_done: bool, rounds: int
) -> dict[str, list[float]]:
    """The seconds of each contender that offers the workload and gets it right, in each round."""
    if workload.is_on_default_stream:
        stream = core.Device().default_stream
        torch.cuda.set_stream(torch.cuda.default_stream())
    else:
        torch.cuda.set_stream(torch.cuda.ExternalStream(int(stream.handle)))
    initial = {name: torch.tensor(array, device="cuda") for name, array in workload.arrays.items()}
    job = Job(workload, {name: tensor.clone() for name, tensor in initial.items()}, stream)
    expected = workload.result({name: array.copy() for name, array in workload.arrays.items()})

    def measure(run: Run) -> float:
        for name, tensor in initial.items():
            job.tensors[name].copy_(tensor)
        call_driver("cuCtxSynchronize")
        start = time.perf_counter()
        run()
        if is_until_done:
            call_driver("cuCtxSynchronize")
        seconds = time.perf_counter() - start
        for name, values in expected.items():
            np.testing.assert_allclose(
                job.tensors[name].cpu(), values, atol=workload.tolerance * abs(values).max()
            )
        return seconds

    runs = {}
    for name, launcher in LAUNCHERS.items():
        with skip_on_failure(f"{workload.name}, {name}"):
            if run := launcher(job):
                measure(run)
                runs[name] = run
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(WARM_UP + rounds):
        for name in np.random.default_rng(turn).permutation(list(runs)):
            samples[name].append(measure(runs[name]))
    return {name: seconds[WARM_UP:] for name, seconds in samples.items()}


def report(
    title: str, workloads: list[Workload], stream: core.Stream, is_until_done: bool, rounds: int
) -> None:
    columns = [time_workload(workload, stream, is_until_done, rounds) for workload in workloads]
    print_head(title, *(workload.name for workload in workloads))
    launches = [workload.steps * len(workload.step) for workload in workloads]
    times = (median(column["C"]) * 1e6 / count for column, count in zip(columns, launches, strict=True))
    print_row(["C, µs for each launch", *(number(each, 2) for each in times)])
    for name in list(LAUNCHERS)[1:]:
        ratios = (
            median(np.divide(column[name], column["C"])) if name in column else None for column in columns
        )
        print_row([name, *(number(ratio, 2) for ratio in ratios)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="time only workloads whose names hold one of these")
    parser.add_argument("--rounds", type=positive, default=31, help="runs of each workload (%(default)s)")
    options = parser.parse_args()
    core.Device(0).set_current()
    stream = core.Device(0).create_stream()
    for title, workloads, is_until_done in [
        ("Host time, as a ratio to C's", single_launches(), False),
        ("Time until done, as a ratio to C's", whole_programs(), True),
    ]:
        wanted = [
            each for each in workloads if not options.only or any(word in each.name for word in options.only)
        ]
        report(title, wanted, stream, is_until_done, options.rounds)
    packages = [name for name in ("cuda.core", "cupy", "torch", "triton", "tvm_ffi") if name in sys.modules]
    print(
        "\n"
        + ", ".join([describe_machine(), *(f"{name} {sys.modules[name].__version__}" for name in packages)])
        + "."
    )
    if skipped:
        print("\nSkipped:", *(f"- {line}" for line in skipped), sep="\n")


if __name__ == "__main__":
    main()
