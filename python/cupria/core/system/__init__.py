"""The GPUs of this machine as NVML sees them."""

from cupria import _native
from cupria.core.system import exceptions
from cupria.core.system.exceptions import *  # noqa: F403

_native.export(__name__, globals())

CUDA_BINDINGS_NVML_IS_COMPATIBLE = True
globals()["__all__"] += ["CUDA_BINDINGS_NVML_IS_COMPATIBLE", *exceptions.__all__]


def __getattr__(name: str) -> object:
    if name == "typing":
        return __import__(f"{__name__}.{name}", fromlist=["__name__"])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
