"""Runs real clients on NVIDIA's packages and then in drop-in mode, and compares each test's outcome.

It needs a GPU, cupria, upstream, pytest-xdist and the clients: numba-cuda 0.30.4 with cffi and filecheck,
CuPy, PyTorch, cuda-cccl and nvmath-python.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
NUMBA_OPTIONS = ["--import-mode=importlib", "-o", "consider_namespace_packages=true", "-k", "not managed"]


def numba_tests() -> Path:
    (folder,) = importlib.util.find_spec("numba_cuda").submodule_search_locations
    return Path(folder, "numba/cuda/tests")


SUITES = {
    "libraries": lambda: [HERE / "libraries.py"],
    "numba": lambda: [*NUMBA_OPTIONS, numba_tests() / "cudadrv", numba_tests() / "doc_examples"],
    "numba-sample": lambda: [*NUMBA_OPTIONS, *sorted(numba_tests().glob("cudapy/test_*.py"))[::3]],
}


def run(suite: str, is_drop_in: bool, workers: int) -> tuple[dict[str, str], set[str]]:
    """Each test's outcome, and the files of NVIDIA's packages that any process of the run had loaded."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "CUPRIA_DROP_IN": str(int(is_drop_in)),
            "CLIENT_RECORDS": folder,
            "PYTHONPATH": os.pathsep.join([str(HERE / "hooks"), *filter(None, [os.getenv("PYTHONPATH")])]),
        }
        options = [
            "-q",
            "--tb=short",
            "-c",
            os.devnull,
            "--rootdir=/",
            "-p",
            "no:cacheprovider",
            "-p",
            "recorder",
        ]
        command = [sys.executable, "-m", "pytest", *options, f"-n{workers}", *SUITES[suite]()]
        log = subprocess.run(command, env=os.environ | variables, cwd=folder, capture_output=True, text=True)
        if is_drop_in and log.returncode:
            print(log.stdout, log.stderr, file=sys.stderr)
        loaded = {line for path in Path(folder).glob("*.loaded") for line in path.read_text().splitlines()}
        return json.loads(Path(folder, "outcomes.json").read_text()), loaded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--workers", type=int, default=8)
    options, is_same = parser.parse_args(), True
    for suite in options.suites:
        (theirs, their_files), (ours, our_files) = (
            run(suite, mode, options.workers) for mode in (False, True)
        )
        for name, outcomes, files in (("upstream", theirs, their_files), ("cupria", ours, our_files)):
            counts = ", ".join(
                f"{count} {kind}" for kind, count in sorted(Counter(outcomes.values()).items())
            )
            print(f"{suite} on {name}: {counts}; {len(files)} of NVIDIA's modules loaded", flush=True)
        differing = sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name))
        for name in differing:
            print(f"  {name}: {theirs.get(name)} on upstream, {ours.get(name)} on cupria")
        for file in sorted(our_files):
            print(f"  loaded in drop-in mode: {file}")
        is_same &= bool(ours and their_files) and not (differing or our_files)
    return int(not is_same)


if __name__ == "__main__":
    sys.exit(main())
