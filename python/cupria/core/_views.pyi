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
    __dlpack_c_exchange_api__: ClassVar[CapsuleType]
    def __init__(self, obj: object = None, stream_ptr: _StreamPtr = None) -> None: ...
    @classmethod
    def from_dlpack(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self: ...
    @classmethod
    def from_cuda_array_interface(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self: ...
    @classmethod
    def from_array_interface(cls, obj: object) -> Self: ...
    @classmethod
    def from_any_interface(cls, obj: object, stream_ptr: _StreamPtr = None) -> Self: ...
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
    ) -> Self: ...
    def view(self, layout: _StridedLayout | None = None, dtype: DTypeLike | None = None) -> Self: ...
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
    ) -> TensorMapDescriptor: ...
    def copy_from(
        self,
        other: StridedMemoryView,
        stream: _HasStream | None,
        allocator: MemoryResource | None = None,
        blocking: bool | None = None,
    ) -> None: ...
    def copy_to(
        self,
        other: StridedMemoryView,
        stream: _HasStream | None = None,
        allocator: MemoryResource | None = None,
        blocking: bool | None = None,
    ) -> None: ...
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
    def ptr(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...] | None: ...
    @property
    def size(self) -> int: ...
    @property
    def dtype(self) -> numpy.dtype[Any] | None: ...
    @property
    def device_id(self) -> int: ...
    @property
    def is_device_accessible(self) -> bool: ...
    @property
    def readonly(self) -> bool: ...
    @property
    def exporting_obj(self) -> Any: ...
    @property
    def _layout(self) -> _StridedLayout: ...

def args_viewable_as_strided_memory(
    arg_indices: Iterable[int],
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]: ...
