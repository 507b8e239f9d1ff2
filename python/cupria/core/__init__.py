"""Devices, streams, memory, compiling and launching."""

from cupria import _native

_native.export(__name__, globals())


def __getattr__(name: str) -> object:
    # Programs for cuda-python reach these without importing them.
    if name in ("checkpoint", "graph", "system", "texture", "typing", "utils"):
        return __import__(f"{__name__}.{name}", fromlist=["__name__"])
    if name == "HOST_COPY_FN":
        import ctypes

        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(globals()["_host_copy_address"]())
        return globals().setdefault(name, function)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
