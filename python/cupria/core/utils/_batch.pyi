from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from typing_extensions import disjoint_base

from cupria.core import Buffer, Device, Host, _HasStream
from cupria.core.utils._enums import MemcpyOverlapMode, MemcpySrcAccessOrder

_Locations: TypeAlias = Device | Host | Sequence[Device | Host]

@disjoint_base
@dataclass(frozen=True)
class CopyOptions:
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
) -> None: ...
def discard_batch(stream: _HasStream, buffers: Sequence[Buffer]) -> None: ...
def discard_prefetch_batch(stream: _HasStream, buffers: Sequence[Buffer], locations: _Locations) -> None: ...
def prefetch_batch(stream: _HasStream, buffers: Sequence[Buffer], locations: _Locations) -> None: ...
