"""Times CUDA calls from C, upstream (NVIDIA's cuda.core), CuPy and cupria, and prints Markdown tables."""

import argparse
import ctypes
import functools
import os
import platform
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

import contenders
from cases import CALLS, Call, with_graphs
from contenders import Burst, CBursts, Contender, call_driver, skip_on_failure, skipped

BURST = 200
LEAST_OVERHEAD_NS = 25
GRAPHS = "C with graphs"
PYTHON_MODULES = {"upstream": "cuda.core", "CuPy": "cupy", "cupria": "cupria.core"}

METHOD = """\
Figures are host time for one call, in ns: all of C's, and for the others their *overhead*, the time above
C's. All run in one process and one context, and each library uses a non-blocking stream of its own. Two
streams can differ by 100 ns, so each burst of {burst} calls is paired with one of C's on the same stream,
and an overhead is the median difference of {rounds} pairs. The C column is from cupria's pairs. The
libraries take turns, and the context is synchronised between bursts, outside the timing. Python's figures
come from `timeit`, and all include its loop, which takes {loop:.0f} ns a call. C checks every status, and
launches a `CUfunction` with `cuLaunchKernel` and a pointer to each argument. Kernels are empty, and take one
or four of: a NumPy `float32`, two buffers and an integer. Tensors and arrays are launched on their library's
current stream, unless the row says otherwise, where each contender orders the two streams in both
directions; upstream is given their addresses. CuPy allocates from its own
cache, not from the driver; cupria reuses the 1 KiB block, and goes to the driver for each 4 MiB one.
*Gain* is upstream's overhead over cupria's, each taken to be at least {least} ns. For a launch, cupria's is
counted from *C with graphs*, which launches a graph of one node as cupria does."""

IMPORT_PROBE = """
import time
start = time.perf_counter()
{statement}
seconds = time.perf_counter() - start
with open("/proc/self/statm") as statm:
    print(seconds, statm.read().split()[1])
"""


class Timing(NamedTuple):
    """The ns of one call in C, on a contender's stream, and the ns that the contender adds."""

    c: float
    overhead: float


def time_call(call: Call, in_c: CBursts, field: dict[str, Contender], rounds: int) -> dict[str, Timing]:
    """The medians, for each contender that makes the call without fail."""
    pairs: dict[str, list[Burst | None]] = {}
    for name, contender in field.items():
        with skip_on_failure(f"{call.name}, {name}"):
            if burst := contender.burst(call):
                pair = [in_c(call, contender.stream(call)), burst]
                time_pair(pair, is_reversed=False)  # Warms up.
                pairs[name] = pair
    samples: dict[str, list[Timing]] = {name: [] for name in pairs}
    names = list(pairs)
    for turn in range(rounds):
        for place in range(len(names)):
            name = names[(turn // 2 + place) % len(names)]
            if len(samples[name]) == turn:  # Else it has failed.
                with skip_on_failure(f"{call.name}, {name}"):
                    samples[name].append(time_pair(pairs[name], is_reversed=turn % 2 == 1))
    return {
        name: Timing(*map(median, zip(*timings, strict=True)))
        for name, timings in samples.items()
        if len(timings) == rounds
    }


def time_pair(pair: list[Burst | None], is_reversed: bool) -> Timing:
    step = -1 if is_reversed else 1
    c, contender = [run(burst) if burst else 0 for burst in pair[::step]][::step]
    return Timing(c, contender - c)


def run(burst: Burst) -> float:
    nanoseconds = burst(BURST)
    call_driver("cuCtxSynchronize")
    return nanoseconds / BURST


def gain(their_overhead: float, our_overhead: float) -> float:
    return max(their_overhead, LEAST_OVERHEAD_NS) / max(our_overhead, LEAST_OVERHEAD_NS)


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_head(first: str, *others: str) -> None:
    print()
    print_row([first, *others])
    print("|---|" + "--:|" * len(others))


def number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def set_up(calls: Sequence[Call]) -> dict[str, Contender]:
    makers: dict[str, Callable[[], Contender]] = {
        "upstream": functools.partial(contenders.core_contender, "cuda.core", calls),
        "CuPy": contenders.cupy_contender,
        "cupria": functools.partial(contenders.core_contender, "cupria.core", calls),
    }
    field = {}
    for name, make in makers.items():
        with skip_on_failure(name):
            field[name] = make()
    return field


def describe_machine() -> str:
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    call_driver("cuInit", 0)
    call_driver("cuDeviceGetName", name, len(name), 0)
    call_driver("cuDriverGetVersion", ctypes.byref(version))
    return f"{name.value.decode()}, driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def report_calls(calls: list[Call], rounds: int) -> None:
    machine, replays = describe_machine(), {call: replay for call in calls if (replay := with_graphs(call))}
    in_c, field = contenders.c_bursts([*calls, *replays.values()]), set_up(calls)
    if cupria := field.get("cupria"):
        field[GRAPHS] = Contender(
            lambda call: in_c(replays[call], cupria.stream(call)) if call in replays else None, cupria.stream
        )
    packages = [
        name for name in ("cupria", "cuda.core", "cuda.bindings", "cupy", "torch") if name in sys.modules
    ]
    versions = [f"{name} {sys.modules[name].__version__}" for name in packages]
    print(", ".join([machine, f"Python {platform.python_version()}", *versions]) + ".")

    print_head("Call", "C", GRAPHS, *PYTHON_MODULES, *(f"{name} / C" for name in PYTHON_MODULES), "gain")
    gains: list[float] = []
    slower: dict[str, list[str]] = {"upstream": [], "CuPy": []}
    for call in calls:
        timings = time_call(call, in_c, field, rounds)
        ours, theirs = timings.get("cupria"), timings.get("upstream")
        overheads = {name: f"{timing.overhead:+.0f}" for name, timing in timings.items()}
        ratios = {name: 1 + timing.overhead / timing.c for name, timing in timings.items() if timing.c}
        floor = timings[GRAPHS].overhead if GRAPHS in timings else 0
        call_gain = gain(theirs.overhead, ours.overhead - floor) if theirs and ours else None
        print_row(
            [
                call.name,
                number(ours.c if ours else None, 0),
                *(overheads.get(name, "") for name in (GRAPHS, *PYTHON_MODULES)),
                *(number(ratios.get(name), 2) for name in PYTHON_MODULES),
                number(call_gain, 2),
            ]
        )
        if call_gain is not None:
            gains.append(call_gain)
        for rival in slower.keys() & timings.keys():
            if ours and ours.overhead > timings[rival].overhead:
                slower[rival].append(call.name)
    if gains:
        print(f"\nGeometric mean gain over {len(gains)} of {len(calls)} calls: {geometric_mean(gains):.2f}.")
        for rival in filter(field.__contains__, slower):
            print(f"Slower than {rival}: {'; '.join(slower[rival]) or 'none'}.")

    loop = median(timeit.repeat(number=BURST, repeat=rounds)) * 1e9 / BURST
    print("\n" + METHOD.format(burst=BURST, rounds=rounds, loop=loop, least=LEAST_OVERHEAD_NS))


def time_import(statement: str, runs: int) -> tuple[float, float]:
    """The median milliseconds that a statement takes in a new process, and its resident MiB afterwards."""
    command = [sys.executable, "-c", IMPORT_PROBE.format(statement=statement)]
    # An empty value lets the first run, which is not counted, leave compiled bytecode for the others.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    outputs = []
    for _ in range(runs + 1):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
        outputs.append([float(word) for word in done.stdout.split()[-2:]])
    seconds, pages = (median(column) for column in zip(*outputs[1:], strict=True))
    return seconds * 1000, pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def report_imports(runs: int) -> None:
    _, bare = time_import("pass", runs)
    results = {}
    for module in (*PYTHON_MODULES.values(), "cuda.bindings.driver", "cupria.bindings.driver"):
        with skip_on_failure(f"import {module}"):
            results[module] = time_import(f"import {module}", runs)
    print_head("Import", "ms", "upstream's time / this", "MiB over a bare interpreter")
    for module, (time, resident) in results.items():
        theirs = "cuda.bindings.driver" if "bindings" in module else "cuda.core"
        speedup = results[theirs][0] / time if theirs in results else None
        print_row([f"`{module}`", number(time, 2), number(speedup, 1), number(resident - bare, 1)])
    print(
        f"\nMedians of {runs} new processes each, after one that is not counted. Memory is the resident set."
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help='time only calls whose names hold one of these, or "import"')
    parser.add_argument("--rounds", type=positive, default=201, help="bursts of each call (%(default)s)")
    parser.add_argument(
        "--import-runs", type=positive, default=5, help="processes for each import (%(default)s)"
    )
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return not options.only or any(word.lower() in name.lower() for word in options.only)

    calls = [call for call in CALLS if wanted(call.name)]
    if not calls and not wanted("import"):
        parser.error(f"no such call; there are: {'; '.join(call.name for call in CALLS)}; import")
    if calls:
        with skip_on_failure("the calls"):
            report_calls(calls, options.rounds)
    if wanted("import"):
        report_imports(options.import_runs)
    if skipped:
        print("\nSkipped:", *(f"- {line}" for line in skipped), sep="\n")


if __name__ == "__main__":
    main()
