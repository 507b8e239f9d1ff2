"""Has every Python process of a run, children included, note each of NVIDIA's modules that it loads."""

import os
import re
import sys

NVIDIAS = re.compile(r"/cuda/(core|bindings|pathfinder)/")


def note(event, arguments):
    # A source file raises the first of these, and an extension the second.
    path = arguments[0].co_filename if event == "exec" and hasattr(arguments[0], "co_filename") else None
    path = arguments[1] if event == "import" else path
    if isinstance(path, str) and NVIDIAS.search(path) and "/numba/" not in path:
        with open(os.path.join(os.environ["CLIENT_RECORDS"], f"{os.getpid()}.loaded"), "a") as record:
            print(path, file=record)


sys.addaudithook(note)

# numba-cuda 0.30.4 still calls this, which NumPy 2.5 dropped.
import numpy  # noqa: E402

vars(numpy).setdefault("row_stack", numpy.vstack)
