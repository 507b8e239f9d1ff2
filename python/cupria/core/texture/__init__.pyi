from dataclasses import dataclass
from typing import Literal, TypeVar, final, type_check_only

from typing_extensions import Self, disjoint_base

from cupria.core import Buffer, Device, _HasStream
from cupria.core.typing import AddressModeType, ArrayFormatType, FilterModeType, ReadModeType

__all__ = [
    "MipmappedArray",
    "MipmappedArrayOptions",
    "OpaqueArray",
    "OpaqueArrayOptions",
    "ResourceDescriptor",
    "SurfaceObject",
    "TextureObject",
    "TextureObjectOptions",
]

_Destination = TypeVar("_Destination")

@disjoint_base
@dataclass
class OpaqueArrayOptions:
    shape: tuple[int, ...]
    format: object
    num_channels: int
    is_surface_load_store: bool = False

@disjoint_base
@dataclass
class MipmappedArrayOptions:
    shape: tuple[int, ...]
    format: object
    num_channels: int
    num_levels: int
    is_surface_load_store: bool = False

@disjoint_base
@dataclass
class TextureObjectOptions:
    address_mode: AddressModeType | str | tuple[AddressModeType | str, ...] = "clamp"
    filter_mode: FilterModeType | str = "point"
    read_mode: ReadModeType | str = "element_type"
    normalized_coords: bool = False
    srgb: bool = False
    disable_trilinear_optimization: bool = False
    seamless_cubemap: bool = False
    max_anisotropy: int = 0
    mipmap_filter_mode: FilterModeType | str = "point"
    mipmap_level_bias: float = 0.0
    min_mipmap_level_clamp: float = 0.0
    max_mipmap_level_clamp: float = 0.0
    border_color: tuple[float, ...] | None = None

@type_check_only
class _Closable:
    def __new__(cls, *args: object, **kwargs: object) -> Self: ...
    @property
    def handle(self) -> int: ...
    @property
    def is_closed(self) -> bool: ...
    @property
    def device(self) -> Device: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, exc_type: object, exc: object, tb: object) -> None: ...

@type_check_only
class _Array(_Closable):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def format(self) -> ArrayFormatType: ...
    @property
    def num_channels(self) -> int: ...
    @property
    def is_surface_load_store(self) -> bool: ...

@final
class OpaqueArray(_Array):
    @property
    def element_bytes(self) -> int: ...
    @property
    def size_bytes(self) -> int: ...
    def copy_from(self, src: object, *, stream: _HasStream) -> None: ...
    def copy_to(self, dst: _Destination, *, stream: _HasStream) -> _Destination: ...

@final
class MipmappedArray(_Array):
    @property
    def num_levels(self) -> int: ...
    def get_level(self, level: int) -> OpaqueArray: ...

@final
class ResourceDescriptor:
    @classmethod
    def from_opaque_array(cls, array: OpaqueArray) -> Self: ...
    @classmethod
    def from_mipmapped_array(cls, mipmapped_array: MipmappedArray) -> Self: ...
    @classmethod
    def from_linear(
        cls, buffer: Buffer, *, format: object, num_channels: int, size_bytes: int | None = None
    ) -> Self: ...
    @classmethod
    def from_pitch2d(
        cls, buffer: Buffer, *, format: object, num_channels: int, width: int, height: int, pitch_bytes: int
    ) -> Self: ...
    @property
    def kind(self) -> Literal["array", "mipmapped_array", "linear", "pitch2d"]: ...
    @property
    def source(self) -> OpaqueArray | MipmappedArray | Buffer: ...
    @property
    def format(self) -> ArrayFormatType | None: ...
    @property
    def num_channels(self) -> int | None: ...
    @property
    def size_bytes(self) -> int | None: ...
    @property
    def width(self) -> int | None: ...
    @property
    def height(self) -> int | None: ...
    @property
    def pitch_bytes(self) -> int | None: ...

@final
class TextureObject(_Closable):
    @property
    def resource(self) -> ResourceDescriptor: ...
    @property
    def options(self) -> TextureObjectOptions: ...

@final
class SurfaceObject(_Closable):
    @property
    def resource(self) -> ResourceDescriptor: ...
