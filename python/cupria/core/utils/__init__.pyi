from collections.abc import Iterable

from cupria.core import ProgramOptions
from cupria.core._records import PoolUsage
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
    "pool_usage",
    "prefetch_batch",
]

def pool_usage() -> list[PoolUsage]: ...
def make_program_cache_key(
    *,
    code: str | bytes,
    code_type: str,
    options: ProgramOptions,
    target_type: str,
    name_expressions: Iterable[str | bytes] = (),
    extra_digest: bytes | None = None,
) -> bytes: ...
