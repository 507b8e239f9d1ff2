"""Fails each call of NVRTC, nvJitLink, NVVM and NVML in turn. Prints its counts and what went wrong.

CUPRIA_DEVICE=cpu PYTHONPATH=tests python -m helpers.library_sweep [LIBRARY ...]

A thin library takes the place of each. Behind it is the real compiler, or the stand-in for NVML.
"""

import collections
import ctypes
import gc
import itertools
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from cupria.bindings import nvjitlink, nvml, nvvm
from cupria.core import CUDAError, CUDAWarning, Program, ProgramOptions, system
from helpers.link_support import ARCH, CALLEE, linker, part
from helpers.paths import DATA
from helpers.stand_in_support import build_nvml
from helpers.support import output_of

# This only says whether nvJitLink is there; the driver's linker stands in for it.
HAVE_A_FALLBACK = {"nvJitLinkVersion"}
ERRORS = (CUDAError, nvjitlink.nvJitLinkError, nvvm.nvvmError, nvml.NvmlError)


def compile_with_nvrtc():
    program = Program("template <int> __global__ void k() {}", "c++", ProgramOptions(arch=ARCH))
    first, second = (program.compile(target, ["k<1>"]) for target in ("ptx", "cubin"))
    program.close()
    assert first.symbol_mapping == second.symbol_mapping


def link_with_nvjitlink():
    link = linker(part(CALLEE))
    assert link.link("cubin").code and link.get_error_log() + link.get_info_log() == ""


def compile_with_nvvm():
    source = (DATA / "store.ll").read_text()
    assert Program(source, "nvvm", ProgramOptions(arch=ARCH)).compile("ptx").list_kernels()


def wait_for_nvml():
    events, machine = system.Device(index=1).register_events(["pstate"]), system.register_events(["bind"])
    assert events.wait().event_type == "pstate" and len(machine.wait()) == 1


# Each library's job, and the status of its internal error.
LIBRARIES = {
    "nvrtc": (compile_with_nvrtc, 11),
    "nvJitLink": (link_with_nvjitlink, 6),
    "nvvm": (compile_with_nvvm, 1),
    "nvml": (wait_for_nvml, 999),
}


def wrap(library, folder):
    """Loads a wrapper under the library's name. The real one is found elsewhere, or cupria would keep it."""
    finder = f"import cupria.pathfinder as p; print(p.load_nvidia_dynamic_lib({library!r}).abs_path)"
    real = build_nvml(folder) if library == "nvml" else Path(output_of(finder))
    symbols = subprocess.run(["nm", "-D", "--defined-only", real], capture_output=True, text=True, check=True)
    lines = []
    for name in set(re.findall(rf" T (_*{library}\w+)", symbols.stdout)):
        change = bool(re.search("Create(?!Status)|Init", name)) - bool(
            re.search("Destroy|Free|Shutdown", name)
        )
        lines.append(f"PASS({name})" if "ErrorString" in name else f"WRAP({name}, {change})")
    (folder / "wrapped.h").write_text("\n".join(lines))
    wrapper, soname = folder / f"failing_{library}.so", re.match(r".*\.so\.\d+", real.name)[0]
    flags = [f'-DREAL="{real}"', f"-DFAILURE={LIBRARIES[library][1]}", f"-Wl,-soname,{soname}", f"-I{folder}"]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, DATA / "failing_library.c", "-o", wrapper], check=True)
    return ctypes.CDLL(wrapper)


def sweep(job, wrapper, tally):
    """Yields the job's problems."""
    countdown, held = (ctypes.c_int.in_dll(wrapper, name) for name in ("countdown", "held"))
    failed = ctypes.c_char_p.in_dll(wrapper, "failed")
    # NVML stays initialised after its first use.
    job()
    before = held.value
    for n in itertools.count(1):
        countdown.value, failed.value, outcome = n, None, None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CUDAWarning)
            try:
                job()
            except ERRORS:
                outcome = "raised"
            gc.collect(1)
        name, countdown.value = failed.value and failed.value.decode(), 0
        where, outcome = (
            f"{job.__name__}, call {n} ({name})",
            outcome or ("warned" if caught else "fell back"),
        )
        if held.value != before:
            yield f"{where}: left {held.value - before} more held"
            before = held.value
        if name is None:
            if outcome != "fell back" or n == 1:
                yield f"{where}: {outcome} with no failed call"
            return
        if outcome == "fell back" and name not in HAVE_A_FALLBACK:
            yield f"{where}: the failure was not reported"
        tally[outcome][name] += 1


def main():
    tally = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as folder:
        wrappers = {name: wrap(name, Path(folder)) for name in sys.argv[1:] or LIBRARIES}
        problems = [each for name in wrappers for each in sweep(LIBRARIES[name][0], wrappers[name], tally)]
    calls = sum(tally.values(), collections.Counter())
    print(f"{calls.total()} failed calls of {len(calls)} functions")
    print(*(f"{outcome}: {names.total()}" for outcome, names in tally.items()), sep=", ")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
