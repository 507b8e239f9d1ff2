from collections.abc import Callable, Iterable
from typing import final

from typing_extensions import Self

from cupria.core import ProgramOptions, Stream
from cupria.core._records import PoolUsage, Timing
from cupria.core._views import StridedMemoryView, args_viewable_as_strided_memory
from cupria.core.utils._batch import (
    CopyOptions,
    copy_batch,
    discard_batch,
    discard_prefetch_batch,
    prefetch_batch,
)
from cupria.core.utils._enums import MemcpyOverlapMode, MemcpySrcAccessOrder
from cupria.core.utils._program_cache import (
    FileStreamProgramCache,
    InMemoryProgramCache,
    ProgramCacheResource,
)

__all__ = [
    "CopyOptions",
    "FileStreamProgramCache",
    "InMemoryProgramCache",
    "MemcpyOverlapMode",
    "MemcpySrcAccessOrder",
    "ProgramCacheResource",
    "StridedMemoryView",
    "args_viewable_as_strided_memory",
    "copy_batch",
    "discard_batch",
    "discard_prefetch_batch",
    "make_program_cache_key",
    "nvtx_mark",
    "nvtx_range",
    "pool_usage",
    "prefetch_batch",
    "time_it",
]

def pool_usage() -> list[PoolUsage]:
    """What each pool that cupria has in use has reserved, as a list of named tuples, oldest first."""

def make_program_cache_key(
    *,
    code: str | bytes,
    code_type: str,
    options: ProgramOptions,
    target_type: str,
    name_expressions: Iterable[str | bytes] = (),
    extra_digest: bytes | None = None,
) -> bytes:
    """The key under which `Program.compile` caches this compile. It covers the contents of the headers.

    `extra_digest` stands for anything else that the result depends on.
    """

def time_it(
    function: Callable[[], object],
    *,
    stream: Stream | None = None,
    warmup: int = 5,
    repeats: int = 25,
    flush_l2: bool = True,
) -> Timing:
    """Times on the device the work that `function()` enqueues, on any stream and through any library.

    It is called `warmup` times unmeasured, and then `repeats` times, each after a flush of the L2
    cache unless `flush_l2` is false. The host's own time is left out. `stream` chooses the device, and
    defaults to the current stream.
    """

def nvtx_mark(name: str) -> None:
    """Marks an instant on this thread's timeline in a profiler such as Nsight."""

@final
class nvtx_range:
    """Shows a `with` block by name in a profiler such as Nsight. It can be used again, and nested."""
    def __new__(cls, name: str) -> Self: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *args: object) -> None: ...
