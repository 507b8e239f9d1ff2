from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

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

@dataclass
class TensorMapDescriptorOptions:
    """The tile of a tensor map, and how it is read and laid out. The enums default to their `NONE`."""

    box_dim: tuple[int, ...]
    element_strides: tuple[int, ...] | None = None
    data_type: object = None
    interleave: TensorMapInterleave | None = None
    swizzle: TensorMapSwizzle | None = None
    l2_promotion: TensorMapL2Promotion | None = None
    oob_fill: TensorMapOOBFill | None = None

@final
class TensorMapDescriptor:
    """A launch argument for a `const __grid_constant__ CUtensorMap` parameter, from
    `StridedMemoryView.as_tensor_map`. It keeps the tensor alive until its last launch has finished.
    """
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
    def replace_address(self, tensor: object) -> None:
        """Points the map at another array or view, which must be large enough. Earlier launches keep the
        former.
        """
    @property
    def device(self) -> Device:
        """The device that the map is for."""

@final
class GraphicsResource:
    """An OpenGL buffer or image that is registered with CUDA. Make one with `from_gl_buffer` or
    `from_gl_image`, and use it on a thread where its OpenGL context is current.
    """
    @classmethod
    def from_gl_buffer(
        cls, gl_buffer: int, *, flags: str | Sequence[str] | None = None, stream: _HasStream | None = None
    ) -> GraphicsResource:
        """Registers a buffer object. `flags` are one or more of "none", "read_only" and "write_discard".
        With a `stream`, a `with` block maps it and gives the `Buffer`; without, it gives the resource
        and closes it.
        """
    @classmethod
    def from_gl_image(
        cls, image: int, target: int, *, flags: str | Sequence[str] | None = None
    ) -> GraphicsResource:
        """Registers a texture or a renderbuffer. `flags` may also be "surface_load_store" and
        "texture_gather".
        """
    def map(self, *, stream: _HasStream) -> Buffer:
        """Takes a buffer object from OpenGL, until the `Buffer` is closed."""
    def map_array(self, *, stream: _HasStream, level: int = 0, layer: int = 0) -> OpaqueArray:
        """Takes an image from OpenGL, until the `OpaqueArray` of one level and one layer or face is
        closed.
        """
    def unmap(self, *, stream: _HasStream | None = None) -> None:
        """Gives the resource back to OpenGL, after the work that used it, and closes what it was mapped
        as.
        """
    def close(self, stream: _HasStream | None = None) -> None:
        """Unmaps the resource, on `stream` if one is given, and unregisters it."""
    def __enter__(self) -> Any: ...
    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> bool: ...
    @property
    def is_mapped(self) -> bool:
        """Whether CUDA has it at present."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def handle(self) -> int:
        """The driver's handle; 0 once closed."""
    @property
    def resource_handle(self) -> int:
        """Another name for `handle`."""
