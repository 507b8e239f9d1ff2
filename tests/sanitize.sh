#!/bin/sh
# Runs each test file under compute-sanitizer's memcheck, JOBS at a time, and prints a line for each.
# Child processes are left out, since some tests make a kernel fault in one, and so are the driver's
# refusals, which many tests ask for. Reuse of blocks is off, since it would hide a use after a free.
set -eu
cd "$(dirname "$0")/.."
export CUPRIA_DEVICE=gpu CUPRIA_REUSE_BUFFERS=0
[ $# -gt 0 ] || set -- $(find tests -name 'test_*.py' | sort)
printf '%s\n' "$@" | xargs -P "${JOBS:-8}" -I FILE sh -c '
    log=$(compute-sanitizer --target-processes application-only --report-api-errors no --error-exitcode 9 \
        "${PYTHON:-python3}" -m pytest -q --tb=line -p no:cacheprovider "$1" 2>&1) && status=0 || status=$?
    echo "$1: $(echo "$log" | tail -n 2 | tr "\n" " ")"
    [ "$status" = 0 ] || { echo "$log" >&2; exit 1; }
' sh FILE
