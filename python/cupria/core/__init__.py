"""Devices, streams, memory, compiling and launching."""

from cupria import _native

_native.export(__name__, globals())


def __getattr__(name: str) -> object:
    # Programs for cuda-python reach these without importing them.
    if name in ("typing", "utils"):
        return __import__(f"{__name__}.{name}", fromlist=["__name__"])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
