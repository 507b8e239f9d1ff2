"""Times importing pathfinder and finding NVRTC, in upstream and in cupria, and prints a Markdown table."""

from statistics import median

from calls import number, print_head, print_row, time_import

from cupria import pathfinder

IMPORT = "import {package}.pathfinder as pathfinder"
LOAD = IMPORT + "; pathfinder.load_nvidia_dynamic_lib('nvrtc')"
FIND = IMPORT + "; pathfinder.find_nvidia_dynamic_lib('nvrtc')"
# Each row's statement for upstream, and for cupria.
ROWS = {
    "import": (IMPORT, IMPORT),
    "import, and find NVRTC": (LOAD, FIND),
    "import, and load NVRTC": (LOAD, LOAD),
}

METHOD = """\
Each figure is the median of {rounds} new processes, which take turns, each after one that is not counted, so
files and bytecode are cached. The clock starts once the interpreter has. Upstream can find a library only by
loading it, so its last two rows do the same work. Loading `{file}` by its path, with no search, takes
{floor:.2f} ms."""


def report(rounds: int = 21) -> None:
    nvrtc = pathfinder.locate_nvidia_dynamic_lib("nvrtc")
    pairs = {
        row: (theirs.format(package="cuda"), ours.format(package="cupria"))
        for row, (theirs, ours) in ROWS.items()
    }
    bare = (
        f"import _ctypes, os; start = time.perf_counter(); _ctypes.dlopen({nvrtc.abs_path!r}, os.RTLD_GLOBAL)"
    )
    samples: dict[str, list[float]] = {statement: [] for pair in pairs.values() for statement in pair}
    samples[bare] = []
    for _ in range(rounds):
        for statement, times in samples.items():
            times.append(time_import(statement, 1)[0])

    print_head("In a new process", "upstream, ms", "cupria, ms", "upstream / cupria")
    for row, pair in pairs.items():
        theirs, ours = (median(samples[statement]) for statement in pair)
        print_row([row, number(theirs, 2), number(ours, 2), number(theirs / ours, 1)])
    print("\n" + METHOD.format(rounds=rounds, file=nvrtc.filename, floor=median(samples[bare])))


if __name__ == "__main__":
    report()
