from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, SupportsInt, TypeAlias, TypeVar

import numpy
from numpy.typing import DTypeLike
from typing_extensions import CapsuleType, Self, disjoint_base

from cupria.core import Buffer, MemoryResource, TensorMapDescriptor, TensorMapDescriptorOptions, _HasStream
from cupria.core._layout import _StridedLayout

_StreamPtr: TypeAlias = SupportsInt | _HasStream | None
_Result = TypeVar("_Result")

@disjoint_base
class StridedMemoryView:
    """The address, shape, strides and dtype of any library's array, or of a `Buffer`. It keeps the memory
    alive.

    Make one with `from_any_interface` or another of the class methods.
    """

    __dlpack_c_exchange_api__: ClassVar[CapsuleType]
    def __init__(self, obj: object = None, stream_ptr: _StreamPtr = None) -> None: ...
    @classmethod
    def from_dlpack(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self:
        """Views an array that has DLPack, and orders `stream_ptr` after the array's own stream.
        None stands for the legacy default stream, and -1 asks for no ordering.
        """
    @classmethod
    def from_cuda_array_interface(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self:
        """Views an array that has `__cuda_array_interface__`. `stream_ptr` is as for `from_dlpack`."""
    @classmethod
    def from_array_interface(cls, obj: object) -> Self:
        """Views a host array that has `__array_interface__`."""
    @classmethod
    def from_any_interface(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self:
        """Views an array through DLPack, or through an array interface if it lacks DLPack or DLPack lacks
        its dtype. `stream_ptr` is as for `from_dlpack`.
        """
    @classmethod
    def from_buffer(
        cls,
        buffer: Buffer,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        itemsize: int | None = None,
        dtype: DTypeLike | None = None,
        is_readonly: bool = False,
    ) -> Self:
        """Views a buffer, within which every element must lie. `strides` count elements. The view keeps
        the memory alive, even after `buffer.close()`.
        """
    def view(self, layout: _StridedLayout | None = None, dtype: DTypeLike | None = None) -> Self:
        """The same memory with another layout or dtype. It must stay within the buffer or the array."""
    def as_tensor_map(
        self,
        box_dim: Sequence[int] | None = None,
        *,
        options: TensorMapDescriptorOptions | dict[str, Any] | None = None,
        element_strides: Sequence[int] | None = None,
        data_type: object = None,
        interleave: object = None,
        swizzle: object = None,
        l2_promotion: object = None,
        oob_fill: object = None,
    ) -> TensorMapDescriptor:
        """A tensor map that copies tiles of the shape `box_dim`. Give either `options` or the other
        arguments.
        """
    def copy_from(
        self,
        other: StridedMemoryView,
        stream: _HasStream | None,
        allocator: MemoryResource | None = None,
        blocking: bool | None = None,
    ) -> None:
        """Copies `other`, which has this view's shape and dtype and is contiguous in the same order.
        Unless `blocking` says otherwise, the call waits only if either is in host memory. It needs no
        `allocator`.
        """
    def copy_to(
        self,
        other: StridedMemoryView,
        stream: _HasStream | None = None,
        allocator: MemoryResource | None = None,
        blocking: bool | None = None,
    ) -> None:
        """Copies this view to `other`; see `copy_from`."""
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def ptr(self) -> int:
        """The address of the element whose indices are all 0."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def strides(self) -> tuple[int, ...] | None:
        """The step of each axis, in elements; None for a row-major array that gave none."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def dtype(self) -> numpy.dtype[Any] | None:
        """The elements' NumPy dtype, if they have one. Types such as bfloat16 need ml_dtypes."""
    @property
    def device_id(self) -> int:
        """The ordinal of the device that holds the memory; -1 for ordinary host memory."""
    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels can use the memory."""
    @property
    def readonly(self) -> bool:
        """Whether the memory may only be read."""
    @property
    def exporting_obj(self) -> Any:
        """The array or buffer that is viewed."""
    @property
    def _layout(self) -> _StridedLayout: ...

def args_viewable_as_strided_memory(
    arg_indices: Iterable[int],
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Decorates a function, whose positional arguments at `arg_indices` then have
    `view(stream_ptr=None)`.
    """
