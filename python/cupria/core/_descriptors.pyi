from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

from typing_extensions import disjoint_base

from cupria.core import Device
from cupria.core._tensor_map import (
    TensorMapIm2ColWideMode,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)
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
