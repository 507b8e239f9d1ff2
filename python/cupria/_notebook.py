"""The `%%cuda` magic of IPython, and kernels' `printf` in a notebook's cells."""

import os
import stat
import sys
import time
from typing import Any

from cupria import _native

_PATIENCE_SECONDS = 1


def install(shell: Any) -> None:
    def cuda(line: str, cell: str) -> None:
        """Compiles the cell as CUDA C++, and defines each of its kernels under its own name.

        The line may have compiler options, as in `%%cuda use_fast_math=True, std="c++20"`.
        """
        try:
            options = shell.ev(f"dict({line}\n)")
        except (SyntaxError, NameError) as error:
            raise ValueError(
                f"%%cuda takes options such as use_fast_math=True, not {line!r}: {error}"
            ) from None
        shell.push(_kernels_of("\n" + cell, {"name": "cell"} | options))

    shell.register_magic_function(cuda, "cell")
    shell.events.register("post_run_cell", _show_printf)


def _kernels_of(source: str, options: dict[str, Any]) -> dict[str, object]:
    from cupria.core import jit

    whole = jit(source, options=options)
    # This compiles, so that an error is shown under its own cell.
    plain = {kernel.name for kernel in whole.object_code.list_kernels() if "<" not in kernel.name}
    kernels: dict[str, object] = {}
    for name in plain | set(whole._templates_in_source()):
        own_name = name.rpartition("::")[2]
        if own_name in kernels:
            raise ValueError(
                f"the cell has two kernels named {own_name}; give each a cell or a name of its own"
            )
        kernels[own_name] = kernel = jit(source, name, options=options)
        if name in plain:
            _ = kernel.kernel
    if not kernels:
        raise ValueError("the cell defines no __global__ function")
    return kernels


_shown_faults: set[str] = set()


def _show_printf(_result: object) -> None:
    try:
        if not _native.flush_printf():
            return
    except Exception as error:
        # A capture may last from one cell to the next, and a fault lasts for the rest of the process.
        status = getattr(getattr(error, "code", None), "name", "")
        if status and "CAPTURE" not in status and status not in _shown_faults:
            _shown_faults.add(status)
            print(error, file=sys.stderr)
    if sys.platform != "win32" and stat.S_ISFIFO(os.fstat(1).st_mode):
        _wait_for_jupyter()


def _wait_for_jupyter() -> None:
    """A thread of Jupyter's reads the process's output, and credits it to whichever cell is then running."""
    import fcntl
    import termios

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(0.01)
    sys.stdout.flush()
