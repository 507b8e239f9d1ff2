from collections.abc import Sequence
from typing import ClassVar, Literal, SupportsIndex, TypeAlias, final

from typing_extensions import Self

__all__ = ["_StridedLayout"]

_Order: TypeAlias = Literal["C", "F"] | Sequence[int]
_Slices: TypeAlias = SupportsIndex | slice | tuple[SupportsIndex | slice, ...]

@final
class _StridedLayout:
    """The shape, strides and itemsize of an array. Strides and offsets count elements unless they say
    bytes.
    """

    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __new__(
        cls, shape: Sequence[int], strides: Sequence[int] | None, itemsize: int, divide_strides: bool = False
    ) -> Self: ...
    @classmethod
    def dense(cls, shape: Sequence[int], itemsize: int, stride_order: _Order = ...) -> Self:
        """Packed elements, in order "C", "F", or that of a tuple of axes from the slowest to the fastest."""
    @classmethod
    def dense_like(cls, other: _StridedLayout, stride_order: _Order | Literal["K"] = ...) -> Self:
        """The same as `other.to_dense(stride_order)`."""
    def to_dense(self, stride_order: _Order | Literal["K"] = ...) -> Self:
        """The same shape, packed. Order "K" keeps the order of the strides; the others are as for
        `dense`.
        """
    @property
    def itemsize(self) -> int: ...
    @property
    def ndim(self) -> int: ...
    @property
    def volume(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...] | None:
        """None for a row-major layout that was given no strides."""
    @property
    def strides_in_bytes(self) -> tuple[int, ...] | None: ...
    @property
    def stride_order(self) -> tuple[int, ...]:
        """The axes from the longest step to the shortest."""
    @property
    def slice_offset(self) -> int:
        """How far slicing has moved the first element."""
    @property
    def slice_offset_in_bytes(self) -> int: ...
    @property
    def is_unique(self) -> bool:
        """Whether no two elements share an address."""
    @property
    def is_contiguous_c(self) -> bool: ...
    @property
    def is_contiguous_f(self) -> bool: ...
    @property
    def is_contiguous_any(self) -> bool:
        """Whether the elements are packed in some order of the axes."""
    @property
    def is_dense(self) -> bool:
        """Whether they are packed, and start at offset 0."""
    @property
    def offset_bounds(self) -> tuple[int, int]:
        """The offsets of the lowest and the highest element; (0, -1) if there is none."""
    @property
    def min_offset(self) -> int: ...
    @property
    def max_offset(self) -> int: ...
    def required_size_in_bytes(self) -> int:
        """The size of a buffer that holds every element."""
    def reshaped(self, shape: Sequence[int]) -> Self:
        """The same elements in another shape, where that needs no copy. One extent may be -1."""
    def permuted(self, axis_order: Sequence[int]) -> Self: ...
    def flattened_axis_mask(self) -> int:
        """A bit for each axis that `flattened` can merge with the one before it."""
    def flattened(self, start_axis: int = 0, end_axis: int = ..., mask: int | None = None) -> Self:
        """Merges neighbouring axes where the strides allow: those in `mask`, or else those in the range."""
    def squeezed(self) -> Self:
        """Without the axes of extent 1."""
    def unsqueezed(self, axis: int | tuple[int, ...]) -> Self:
        """With an axis of extent 1 at each of these positions of the result."""
    def broadcast_to(self, shape: Sequence[int]) -> Self: ...
    def repacked(self, itemsize: int, data_ptr: int = 0, axis: int = ..., keep_dim: bool = True) -> Self:
        """The same bytes as items of another size, split or joined along `axis`, whose stride must be 1."""
    def max_compatible_itemsize(self, max_itemsize: int = 16, data_ptr: int = 0, axis: int = ...) -> int:
        """The largest itemsize up to `max_itemsize` that `repacked` accepts."""
    def sliced(self, slices: _Slices) -> Self:
        """The same as `layout[slices]`."""
    def __getitem__(self, slices: _Slices, /) -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
