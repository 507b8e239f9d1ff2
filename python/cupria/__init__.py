"""CUDA for Python, written in Rust.

Drop-in mode imports this before pytest starts, which then warns unless it reads here PYTEST_DONT_REWRITE.
"""

from cupria import _native
from cupria._native import __version__ as __version__

__all__ = ["Array", "asarray", "empty", "empty_like", "jit", "zeros", "zeros_like"]


def __getattr__(name: str) -> object:
    # Importing a submodule, or starting in drop-in mode, must not pay for these.
    if name not in __all__:
        raise AttributeError(f"module 'cupria' has no attribute {name!r}")
    from cupria.core import jit

    members: dict[str, object] = {"__name__": __name__, "jit": jit}
    _native.export(__name__, members)
    globals().update((member, members[member]) for member in __all__)
    return members[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
