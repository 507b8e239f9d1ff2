from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, ClassVar, SupportsIndex, TypeAlias, final

from numpy import dtype as _dtype
from numpy.typing import NDArray
from typing_extensions import Never, Self

from cupria._autotune import autotune as autotune
from cupria.core import Device
from cupria.core import jit as jit
from cupria.core.utils import time_it as time_it

__all__ = ["Array", "asarray", "autotune", "empty", "empty_like", "jit", "time_it", "zeros", "zeros_like"]
__version__: str

_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None

@final
class Array:
    """A typed, shaped array on a device, with no arithmetic. Make one with `asarray`, `empty` or `zeros`.

    Its methods run on the current stream, in order with the kernels that use it on any stream.
    """

    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The step of each axis, in bytes."""
    @property
    def dtype(self) -> _dtype[Any]:
        """The elements' NumPy dtype. Types such as bfloat16 need ml_dtypes."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
    @property
    def device(self) -> Device:
        """The device that holds the array."""
    @property
    def ptr(self) -> int:
        """The address of the first element, for a library that takes only that. cupria does not see work
        on it.
        """
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def T(self) -> Array:
        """A view with the axes in reverse order."""
    def numpy(self) -> NDArray[Any]:
        """A NumPy array with the same values, once all earlier work on this one has finished."""
    def item(self) -> Any:
        """The one element, as a Python number."""
    def copy(self) -> Array:
        """A new array with the same values, contiguous in row-major order."""
    def reshape(self, *shape: _Shape) -> Array:
        """The same elements in another shape, of which one extent may be -1. It is a copy only if the
        strides need that.
        """
    def view(self, dtype: object) -> Array:
        """The same bytes as another dtype. If its size differs, so does the extent of the last axis."""
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Array: ...
    def __setitem__(self, key: _Index | tuple[_Index, ...], value: object, /) -> None: ...
    def __delitem__(self, key: Never, /) -> None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __bool__(self) -> bool: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    def __format__(self, format_spec: str) -> str: ...
    def __reversed__(self) -> Iterator[Array]: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __int__(self) -> int: ...
    def __eq__(self, other: object, /) -> Any: ...
    def __ne__(self, other: object, /) -> Any: ...
    def __lt__(self, other: object, /) -> Any: ...
    def __le__(self, other: object, /) -> Any: ...
    def __gt__(self, other: object, /) -> Any: ...
    def __ge__(self, other: object, /) -> Any: ...
    def __copy__(self) -> Array: ...
    def __deepcopy__(self, memo: object) -> Array: ...
    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def asarray(obj: object, dtype: object = None) -> Array:
    """An Array of anything that `numpy.asarray` takes, or of any library's array.

    What is on a device already is not copied, unless `dtype` converts it. The bytes of a Buffer are
    viewed as `dtype`.
    """

def empty(shape: _Shape, dtype: object = None) -> Array:
    """A new Array whose values are unspecified. As in NumPy, the default dtype is float64."""

def empty_like(array: object, dtype: object = None) -> Array:
    """A new Array with the shape, the dtype and the device of any library's array. Its values are
    unspecified.
    """

def zeros(shape: _Shape, dtype: object = None) -> Array:
    """A new Array of zeros. As in NumPy, the default dtype is float64."""

def zeros_like(array: object, dtype: object = None) -> Array:
    """A new Array of zeros, with the shape, the dtype and the device of any library's array."""

def load_ipython_extension(shell: object) -> None:
    """Adds the `%%cuda` magic to IPython. Importing cupria there does the same."""
