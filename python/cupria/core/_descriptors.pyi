from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

from typing_extensions import disjoint_base

from cupria.core import Buffer, Device, _HasStream
from cupria.core._tensor_map import (
    TensorMapIm2ColWideMode,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)
from cupria.core.texture import OpaqueArray
from cupria.core.utils import StridedMemoryView

@disjoint_base
@dataclass
class TensorMapDescriptorOptions:
    box_dim: tuple[int, ...]
    element_strides: tuple[int, ...] | None = None
    data_type: object = None
    interleave: TensorMapInterleave | None = None
    swizzle: TensorMapSwizzle | None = None
    l2_promotion: TensorMapL2Promotion | None = None
    oob_fill: TensorMapOOBFill | None = None

@final
class TensorMapDescriptor:
    @classmethod
    def _from_tiled(
        cls,
        view: StridedMemoryView,
        box_dim: Sequence[int] | None = None,
        *,
        options: TensorMapDescriptorOptions | dict[str, Any] | None = None,
        **keywords: object,
    ) -> TensorMapDescriptor: ...
    @staticmethod
    def _from_im2col(
        view: StridedMemoryView,
        pixel_box_lower_corner: Sequence[int],
        pixel_box_upper_corner: Sequence[int],
        channels_per_pixel: int,
        pixels_per_column: int,
        **keywords: object,
    ) -> TensorMapDescriptor: ...
    @staticmethod
    def _from_im2col_wide(
        view: StridedMemoryView,
        pixel_box_lower_corner_width: int,
        pixel_box_upper_corner_width: int,
        channels_per_pixel: int,
        pixels_per_column: int,
        *,
        mode: TensorMapIm2ColWideMode | None = None,
        **keywords: object,
    ) -> TensorMapDescriptor: ...
    def replace_address(self, tensor: object) -> None: ...
    @property
    def device(self) -> Device: ...

@final
class GraphicsResource:
    @classmethod
    def from_gl_buffer(
        cls, gl_buffer: int, *, flags: str | Sequence[str] | None = None, stream: _HasStream | None = None
    ) -> GraphicsResource: ...
    @classmethod
    def from_gl_image(
        cls, image: int, target: int, *, flags: str | Sequence[str] | None = None
    ) -> GraphicsResource: ...
    def map(self, *, stream: _HasStream) -> Buffer: ...
    def map_array(self, *, stream: _HasStream, level: int = 0, layer: int = 0) -> OpaqueArray: ...
    def unmap(self, *, stream: _HasStream | None = None) -> None: ...
    def close(self, stream: _HasStream | None = None) -> None: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> bool: ...
    @property
    def is_mapped(self) -> bool: ...
    @property
    def is_closed(self) -> bool: ...
    @property
    def handle(self) -> int: ...
    @property
    def resource_handle(self) -> int: ...
