"""Times launches from eight Python threads, each with a stream of its own, beside eight threads in C."""

import importlib
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import contenders
import numpy as np
from calls import describe_machine, number, print_head, print_row
from cases import C_ARGS, Call, with_graphs

THREADS, LAUNCHES, ROUNDS = 8, 2000, 21
IN_C = Call(
    "",
    "static __thread CUstream stream;"
    "if (!stream) CHECK(cuCtxSetCurrent(context));"
    "if (!stream) CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));"
    f"LAUNCH(args4, (void *[]){{{C_ARGS}}})",
    "",
)


def launcher(package: str) -> Callable[[int], object]:
    core, own = importlib.import_module(f"{package}.core"), threading.local()
    arch = f"sm_{core.Device(0).arch}"
    kernel = (
        core.Program(contenders.SOURCE, "c++", core.ProgramOptions(arch=arch))
        .compile("cubin")
        .get_kernel("args4")
    )

    def launch_many(count: int) -> None:
        if not hasattr(own, "objects"):
            device = core.Device(0)
            device.set_current()
            stream = device.create_stream()
            own.objects = (
                stream,
                core.LaunchConfig(grid=1, block=32),
                *(device.allocate(1024, stream=stream) for _ in "xy"),
            )
        (stream, config, x, y), launch, a = own.objects, core.launch, np.float32(2)
        for _ in range(count):
            launch(stream, config, kernel, a, x, y, 256)

    return launch_many


def main() -> None:
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print(
        f"{describe_machine()}, Python {sys.version.split()[0]} {'with' if has_gil else 'without'} the GIL."
    )
    in_c = contenders.c_bursts([IN_C, with_graphs(IN_C)])
    field = {
        "C": in_c(IN_C),
        "C with graphs": in_c(with_graphs(IN_C)),
        "upstream": launcher("cuda"),
        "cupria": launcher("cupria"),
    }
    barrier, samples = threading.Barrier(THREADS), {name: list[float]() for name in field}

    def work(name: str) -> tuple[float, float]:
        barrier.wait()
        start = time.perf_counter()
        field[name](LAUNCHES)
        return start, time.perf_counter()

    with ThreadPoolExecutor(THREADS) as pool:
        for turn in range(ROUNDS + 1):
            for name in (list(field) * 2)[turn % len(field) :][: len(field)]:
                starts, ends = zip(*pool.map(work, [name] * THREADS), strict=True)
                samples[name].append(THREADS * LAUNCHES / (max(ends) - min(starts)))
                contenders.call_driver("cuCtxSynchronize")
    rates = {name: median(values[1:]) for name, values in samples.items()}
    print_head("Eight threads of", "thousand launches a second", "/ C")
    for name, rate in rates.items():
        print_row([name, number(rate / 1000, 0), number(rate / rates["C"], 2)])
    print(f"\nMedians of {ROUNDS} rounds, in which each thread makes {LAUNCHES:,} launches of 4 arguments.")


if __name__ == "__main__":
    main()
