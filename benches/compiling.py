"""Times compiles, cache hits and the search for a library, and prints Markdown tables. It needs no GPU."""

import ctypes
import importlib
import itertools
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import finding
from calls import number, print_head, print_row
from contenders import HERE, library_path

from cupria import pathfinder

ARCH = "sm_90"
MODULES = {"upstream": "cuda.core", "cupria": "cupria.core"}
SAXPY = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
COMPILES, HITS = 101, 2001


def take_turns(field: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median ns of each, after a round that is not counted."""
    samples: dict[str, list[int]] = {name: [] for name in field}
    order = list(field)
    for turn in range(rounds + 1):
        for name in order[turn % len(order) :] + order[: turn % len(order)]:
            start = time.perf_counter_ns()
            field[name]()
            samples[name].append(time.perf_counter_ns() - start)
    return {name: median(times[1:]) for name, times in samples.items()}


def compile_from_c(folder: Path) -> Callable[[], object]:
    include, binary = pathfinder.find_nvidia_header_directory("nvrtc"), folder / "compile.so"
    command = ["cc", "-O2", "-shared", "-fPIC", f"-I{include}", "-o", str(binary), str(HERE / "compile.c")]
    subprocess.run([*command, library_path("nvrtc")], check=True)
    function = ctypes.CDLL(str(binary)).compile

    def run() -> None:
        if status := function(SAXPY.encode(), f"-arch={ARCH}".encode()):
            raise RuntimeError(f"NVRTC returned {status}")

    return run


def compile_with(module: str, source: Callable[[], str], cache: object = None) -> Callable[[], object]:
    core = importlib.import_module(module)
    return lambda: core.Program(source(), "c++", core.ProgramOptions(arch=ARCH)).compile("cubin", cache=cache)


def report_compiles(folder: Path) -> None:
    field = {name: compile_with(module, lambda: SAXPY) for name, module in MODULES.items()}
    times = take_turns({"C": compile_from_c(folder)} | field, COMPILES)
    print_head("ms", *times, "upstream / C", "cupria / C")
    ratios = (number(times[name] / times["C"], 3) for name in MODULES)
    print_row(["compile saxpy to a cubin", *(number(time / 1e6, 2) for time in times.values()), *ratios])


def report_hits(folder: Path) -> None:
    print_head("µs for a hit on disk", *MODULES, "upstream / cupria")
    for count in (10, 10_000):
        lookups, compiles = {}, {}
        for name, module in MODULES.items():
            cache = importlib.import_module(f"{module}.utils").FileStreamProgramCache(
                folder / f"{name}{count}"
            )
            code = compile_with(module, lambda: SAXPY, cache)()
            keys = [str(index) for index in range(count - 1)]
            cache.update((key, code) for key in keys)
            shuffled = itertools.cycle(random.Random(0).sample(keys, len(keys)))
            lookups[name] = lambda cache=cache, shuffled=shuffled: cache[next(shuffled)]
            compiles[name] = compile_with(module, lambda: SAXPY, cache)
        for call, field in [("`cache[key]`", lookups), ("`Program(...).compile(cache=...)`", compiles)]:
            times = take_turns(field, HITS)
            cells = (number(time / 1e3, 1) for time in times.values())
            print_row([f"{call}, {count:,} entries", *cells, number(times["upstream"] / times["cupria"], 2)])


def main() -> None:
    # Else NVRTC answers from the driver's own cache.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        report_compiles(Path(folder))
        report_hits(Path(folder))
    print(
        f"\nMedians of {COMPILES} compiles and {HITS:,} hits, taken in turns in one process, with the"
        "\ndriver's own cache off. Each compile makes its program and options anew. The files are in the page"
        "\ncache."
    )
    finding.report()


if __name__ == "__main__":
    main()
