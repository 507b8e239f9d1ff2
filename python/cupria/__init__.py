"""CUDA for Python, written in Rust.

Drop-in mode imports this before pytest starts, which then warns unless it reads here PYTEST_DONT_REWRITE.
"""

import os as _os
import sys as _sys

from cupria import _native, _pytorch
from cupria._native import __version__ as __version__

__all__ = ["Array", "asarray", "autotune", "empty", "empty_like", "jit", "time_it", "zeros", "zeros_like"]
_MODULES = {"autotune": "cupria._autotune", "jit": "cupria.core", "time_it": "cupria.core.utils"}


def __getattr__(name: str) -> object:
    # Importing a submodule, or starting in drop-in mode, must not pay for these.
    if name not in __all__:
        raise AttributeError(f"module 'cupria' has no attribute {name!r}")
    members = vars(__import__(_MODULES.get(name, "cupria.core"), fromlist=[name]))
    if name not in _MODULES:
        members = {"__name__": __name__}
        _native.export(__name__, members)
    return globals().setdefault(name, members[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """Adds the `%%cuda` magic to IPython. Importing cupria there does the same."""
    from cupria import _notebook

    _notebook.install(shell)


_native.set_package_folder(_os.path.dirname(_os.path.abspath(__file__)))
_pytorch.watch_for_compiler()
if _os.environ.get("CUPRIA_TRITON") == "1":
    from cupria import _triton

    _triton.watch_for_triton()
if _shell := getattr(_sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
