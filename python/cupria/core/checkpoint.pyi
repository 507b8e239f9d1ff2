from collections.abc import Mapping
from typing import Any

from typing_extensions import Self, disjoint_base

from cupria.core.typing import ProcessStateType

__all__ = ["Process"]

@disjoint_base
class Process:
    """A process that uses CUDA. The steps are `lock`, `checkpoint`, `restore` and `unlock`, in that
    order.
    """
    def __new__(cls, pid: int) -> Self: ...
    @property
    def pid(self) -> int:
        """The process's identifier."""
    @property
    def state(self) -> ProcessStateType:
        """ "running", "locked", "checkpointed" or "failed"."""
    @property
    def restore_thread_id(self) -> int:
        """The thread of the process that carries out a restore."""
    def lock(self, timeout_ms: int = 0) -> None:
        """Waits for the process's work, and makes its further CUDA calls block. A timeout of 0 is none."""
    def checkpoint(self) -> None:
        """Moves a locked process's GPU memory to the host, and releases its GPUs."""
    def restore(self, gpu_mapping: Mapping[Any, Any] | None = None) -> None:
        """Moves the process back, still locked. `gpu_mapping` maps the UUID of every GPU to its
        replacement's.
        """
    def unlock(self) -> None:
        """Lets the process make CUDA calls again."""
