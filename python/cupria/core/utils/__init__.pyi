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

__all__ = [
    "CopyOptions",
    "MemcpyOverlapMode",
    "MemcpySrcAccessOrder",
    "StridedMemoryView",
    "args_viewable_as_strided_memory",
    "copy_batch",
    "discard_batch",
    "discard_prefetch_batch",
    "pool_usage",
    "prefetch_batch",
]

def pool_usage() -> list[PoolUsage]: ...
