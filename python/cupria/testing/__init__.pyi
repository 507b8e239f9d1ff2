from typing import Literal, final

__all__ = [
    "allow",
    "backend",
    "call_count",
    "clear_fault",
    "fail_call",
    "failed_call",
    "fault_was_seen",
    "live_handles",
    "refused_release_count",
    "uncapped_pool_count",
]

@final
class allow:
    """A context manager. Of the work that is launched in it, the CPU device reports nothing about these
    places.

    Each is a kernel's name, or a file and line such as "scan.cu:12". On a GPU it does nothing.
    """
    def __new__(cls, *places: str) -> allow: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *_exception: object) -> None: ...

def backend() -> Literal["gpu", "cpu"]:
    """ "gpu" or "cpu": what runs this process's kernels. This initialises the driver."""

def call_count() -> int:
    """How many driver calls this thread has made."""

def clear_fault() -> None:
    """Stops every kernel, and lets the device work again after a fault."""

def fail_call(n: int, code: int | None = None) -> None:
    """Makes this thread's `n`-th driver call from now fail with `code`, or CUDA_ERROR_UNKNOWN; 0 cancels
    that.

    A call that releases or restores something still does so.
    """

def failed_call() -> str | None:
    """The name of the function that this thread's latest `fail_call` made fail, or None until it has."""

def fault_was_seen() -> bool:
    """Whether Python code has got a kernel's fault, as an exception or a status, since the latest
    `clear_fault`.
    """

def live_handles() -> dict[str, int]:
    """How many of the driver's objects are alive, by kind: streams, allocations, pools and so on."""

def refused_release_count() -> int:
    """How many times the device has refused to release something, as it does for a double free."""

def uncapped_pool_count() -> int:
    """How many pools with no `max_size` this process has created, on any device."""
