from dataclasses import dataclass
from typing import Literal, TypeVar, final, type_check_only

from typing_extensions import Self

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

@dataclass
class OpaqueArrayOptions:
    """An array's shape, which starts with the width, its elements, and whether surfaces may use it."""

    shape: tuple[int, ...]
    format: object
    num_channels: int
    is_surface_load_store: bool = False

@dataclass
class MipmappedArrayOptions:
    """The options of an array, for level 0, and the number of levels."""

    shape: tuple[int, ...]
    format: object
    num_channels: int
    num_levels: int
    is_surface_load_store: bool = False

@dataclass
class TextureObjectOptions:
    """How a texture is sampled. Levels past the first are only read up to `max_mipmap_level_clamp`."""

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
    """Memory with no address, laid out for textures and surfaces. Get one from
    `Device.create_opaque_array`.
    """
    @property
    def element_bytes(self) -> int:
        """The bytes of an element."""
    @property
    def size_bytes(self) -> int:
        """The bytes of all elements, packed."""
    def copy_from(self, src: object, *, stream: _HasStream) -> None:
        """Enqueues the filling of the array from the first `size_bytes` of `src`. Unless that is a
        `Buffer`, the copy has finished when this returns.
        """
    def copy_to(self, dst: _Destination, *, stream: _HasStream) -> _Destination:
        """Enqueues a copy of the array to the start of `dst`, and returns that. Unless it is a `Buffer`,
        the copy has finished when this returns.
        """

@final
class MipmappedArray(_Array):
    """Arrays that halve from one level to the next. Get one from `Device.create_mipmapped_array`."""
    @property
    def num_levels(self) -> int:
        """The number of levels that was asked for. None is made past the one that has a single element."""
    def get_level(self, level: int) -> OpaqueArray:
        """One level, which keeps the whole mipmap alive."""

@final
class ResourceDescriptor:
    """The memory for a texture or a surface. Make one with a class method."""
    @classmethod
    def from_opaque_array(cls, array: OpaqueArray) -> Self:
        """An array, for a texture or a surface."""
    @classmethod
    def from_mipmapped_array(cls, mipmapped_array: MipmappedArray) -> Self:
        """A mipmap, for a texture."""
    @classmethod
    def from_linear(
        cls, buffer: Buffer, *, format: object, num_channels: int, size_bytes: int | None = None
    ) -> Self:
        """A buffer, or its first `size_bytes`, for `tex1Dfetch`, which neither filters nor wraps."""
    @classmethod
    def from_pitch2d(
        cls, buffer: Buffer, *, format: object, num_channels: int, width: int, height: int, pitch_bytes: int
    ) -> Self:
        """An image in a buffer, with rows that are `pitch_bytes` apart, for a texture."""
    @property
    def kind(self) -> Literal["array", "mipmapped_array", "linear", "pitch2d"]:
        """ "array", "mipmapped_array", "linear" or "pitch2d"."""
    @property
    def source(self) -> OpaqueArray | MipmappedArray | Buffer:
        """The array or the buffer. Only textures and surfaces keep its memory past its `close()`."""
    @property
    def format(self) -> ArrayFormatType | None:
        """The type of each channel, for a buffer."""
    @property
    def num_channels(self) -> int | None:
        """The channels of an element, for a buffer."""
    @property
    def size_bytes(self) -> int | None:
        """The bytes that are read, for the linear kind."""
    @property
    def width(self) -> int | None:
        """The elements in a row, for the pitched kind."""
    @property
    def height(self) -> int | None:
        """The rows, for the pitched kind."""
    @property
    def pitch_bytes(self) -> int | None:
        """The distance between rows, for the pitched kind."""

@final
class TextureObject(_Closable):
    """A launch argument for a `cudaTextureObject_t`, from `Device.create_texture_object`. It holds its
    memory, and may be closed while its launches run.
    """
    @property
    def resource(self) -> ResourceDescriptor:
        """The descriptor that it was made of."""
    @property
    def options(self) -> TextureObjectOptions:
        """The options that it was made with."""

@final
class SurfaceObject(_Closable):
    """A launch argument for a `cudaSurfaceObject_t`, from `Device.create_surface_object`. It holds its
    array, and may be closed while its launches run.
    """
    @property
    def resource(self) -> ResourceDescriptor:
        """The descriptor that it was made of."""
