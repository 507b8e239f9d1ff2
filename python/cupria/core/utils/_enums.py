"""The enums of `cupria.core.utils`."""

from cupria.core.typing import _StrEnum


class MemcpySrcAccessOrder(_StrEnum):
    """When a copy may read its source: in the stream's order, before the call returns, or at any time."""

    STREAM = "stream"
    DURING_API_CALL = "during_api_call"
    ANY = "any"


class MemcpyOverlapMode(_StrEnum):
    """Whether a copy should leave the multiprocessors to kernels."""

    DEFAULT = "default"
    PREFER_OVERLAP_WITH_COMPUTE = "prefer_overlap_with_compute"
