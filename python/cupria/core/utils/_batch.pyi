from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cupria.core import Buffer, Device, Host, _HasStream
from cupria.core.utils._enums import MemcpyOverlapMode, MemcpySrcAccessOrder

_Locations: TypeAlias = Device | Host | Sequence[Device | Host]

@dataclass(frozen=True)
class CopyOptions:
    """Hints for a copy: when its source may be read, where managed or pageable ends of it are likely to
    be, and whether it should leave the multiprocessors to kernels.
    """

    src_access_order: MemcpySrcAccessOrder | str = "stream"
    src_location_hint: Device | Host | None = None
    dst_location_hint: Device | Host | None = None
    overlap_mode: MemcpyOverlapMode | str = "default"

def copy_batch(
    stream: _HasStream,
    srcs: Sequence[Buffer],
    dsts: Sequence[Buffer],
    *,
    options: CopyOptions | Sequence[CopyOptions] | None = None,
) -> None:
    """Enqueues a copy from each of `srcs` to its partner in `dsts`, in one driver call and in no order
    among them.

    `options` is one CopyOptions for all, or a sequence with one for each.
    """

def discard_batch(stream: _HasStream, buffers: Sequence[Buffer]) -> None:
    """Enqueues word that the contents of managed buffers are no longer needed."""

def discard_prefetch_batch(stream: _HasStream, buffers: Sequence[Buffer], locations: _Locations) -> None:
    """Like `prefetch_batch`, but the contents are discarded instead of copied."""

def prefetch_batch(stream: _HasStream, buffers: Sequence[Buffer], locations: _Locations) -> None:
    """Enqueues the move of managed buffers to one location, or each to its own."""
