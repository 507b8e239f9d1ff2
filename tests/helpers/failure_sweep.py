"""Fails each driver call of each job in turn, on the CPU device. Prints its counts and what went wrong.

CUPRIA_DEVICE=cpu CUPRIA_LINKER=driver PYTHONPATH=tests python -m helpers.failure_sweep \\
    [--own-context] [JOB ...]
"""

import argparse
import collections
import gc
import itertools
import os
import sys
import warnings

from cupria import testing
from cupria.bindings import driver
from cupria.core import CUDAError, CUDAWarning, Device
from cupria.core.utils import pool_usage
from helpers.failure_jobs import JOBS
from helpers.support import Census, in_thread

# A failure of these may go unreported, because cupria then takes a slower way to the same result.
HAVE_A_FALLBACK = {
    # Housekeeping is tried in the thread's own capture mode.
    "cuThreadExchangeStreamCaptureMode",
    # A release waits on the host for what it cannot order by an event.
    *("cuStreamIsCapturing", "cuStreamQuery", "cuStreamWaitEvent"),
    *("cuEventCreate", "cuEventRecord", "cuEventQuery", "cuCtxGetCurrent", "cuCtxPushCurrent"),
    # A node's context is found anew, and a spare event is not reused.
    *("cuCtxGetId", "cuCtxGetDevice", "cuDevicePrimaryCtxGetState"),
    # cupria's own records or the code answer instead.
    *("cuStreamGetCaptureInfo", "cuStreamGetCaptureInfo_v1", "cuKernelGetParamInfo"),
    # A pool is destroyed at once, as NVIDIA allows.
    *("cuMemPoolTrimTo", "cuMemPoolGetAttribute"),
    # A buffer that cannot grow in place is mapped elsewhere.
    "cuMemAddressReserve",
    # The graph lets go when it is destroyed.
    "cuGraphReleaseUserObject",
}
# What is leaked, with an exception or a warning, because freeing it could crash.
DELIBERATE_LEAKS = {
    # The driver has destroyed the branch, and would do so again with its graph.
    ("captured_conditional", "cuStreamEndCapture"): {"graphs": 1},
}


def attempt(job, n, context):
    """Runs a job whose n-th call fails. Returns that call's name, the result, and the contexts left."""
    driver.cuCtxSetCurrent(context)
    testing.fail_call(n)
    try:
        result = job(Device(0).create_stream(), Device(0).create_stream())
    except CUDAError:
        result = "raised"
    except Exception as error:
        result = repr(error)
    name = testing.failed_call()
    testing.fail_call(0)
    # Popping shows one that was pushed twice, too.
    stack = [int(driver.cuCtxPopCurrent()[1] or 0) for _ in "12" if int(driver.cuCtxGetCurrent()[1])]
    return name, result, stack


def sweep(job, context, census, tally):
    """Yields the job's problems."""

    def holdings():
        gc.collect()
        # The census comes first, as its syncs end the pools that were waiting for their frees.
        return census.take() | {"files": len(os.listdir("/proc/self/fd")), "listed pools": len(pool_usage())}

    in_thread(lambda: attempt(job, 0, context))
    before = holdings()
    gc.freeze()
    for n in itertools.count(1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CUDAWarning)
            name, result, stack = in_thread(lambda n=n: attempt(job, n, context))
            after = holdings()
        where = f"{job.__name__}, call {n} ({name})"
        outcome = "raised" if result == "raised" else "warned" if caught else "fell back"
        if changes := {kind: count - before[kind] for kind, count in after.items() - before.items()}:
            if changes != DELIBERATE_LEAKS.get((job.__name__, name)) or outcome == "fell back":
                yield f"{where}: left {changes}"
            tally["leaked"][name] += 1
        # When the call that leaves `with Device()` fails, raising is all that can be done.
        if stack != [int(context)] * bool(int(context)) and (name, outcome) != ("cuCtxSetCurrent", "raised"):
            yield f"{where}: left the contexts {stack}"
        if result not in (7, "raised"):
            yield f"{where}: gave {result}"
        if name is None:
            if outcome != "fell back" or n == 1:
                yield f"{where}: {outcome} with no failed call"
            return
        if outcome == "fell back" and name not in HAVE_A_FALLBACK:
            yield f"{where}: the failure was not reported"
        tally[outcome][name] += 1
        before = after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--own-context", action="store_true", help="the caller has a context of its own")
    options = parser.parse_args()
    census, tally = Census(), collections.defaultdict(collections.Counter)
    context = in_thread(lambda: driver.cuCtxCreate(None, 0, 0)[1]) if options.own_context else 0
    problems = [problem for name in options.jobs for problem in sweep(JOBS[name], context, census, tally)]
    leaks = tally.pop("leaked", collections.Counter()).total()
    calls = sum(tally.values(), collections.Counter())
    print(f"{len(options.jobs)} jobs, {calls.total()} failed calls of {len(calls)} functions")
    print(*(f"{outcome}: {names.total()}" for outcome, names in tally.items()), sep=", ")
    print(f"leaks: {leaks}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
