from collections.abc import Callable
from dataclasses import dataclass
from functools import _CacheInfo
from inspect import Signature
from typing import Any, ClassVar, ParamSpec, Protocol, TypeVar, type_check_only

from typing_extensions import Self

__all__ = [
    "SUPPORTED_BINARY_UTILITIES",
    "SUPPORTED_BITCODE_LIBS",
    "SUPPORTED_HEADERS_CTK",
    "SUPPORTED_NVIDIA_LIBNAMES",
    "SUPPORTED_STATIC_LIBS",
    "BitcodeLibNotFoundError",
    "DynamicLibNotAvailableError",
    "DynamicLibNotFoundError",
    "DynamicLibUnknownError",
    "LoadedDL",
    "LocatedBitcodeLib",
    "LocatedDynamicLib",
    "LocatedHeaderDir",
    "LocatedStaticLib",
    "StaticLibNotFoundError",
    "UnsupportedArchError",
    "UnsupportedBinaryError",
    "find_bitcode_lib",
    "find_nvidia_binary_utility",
    "find_nvidia_dynamic_lib",
    "find_nvidia_header_directory",
    "find_static_lib",
    "get_cuda_path_or_home",
    "load_nvidia_dynamic_lib",
    "locate_bitcode_lib",
    "locate_nvidia_dynamic_lib",
    "locate_nvidia_header_directory",
    "locate_static_lib",
]
__version__: str
SUPPORTED_BINARY_UTILITIES: tuple[str, ...]
SUPPORTED_BITCODE_LIBS: tuple[str, ...]
SUPPORTED_HEADERS_CTK: dict[str, str]
SUPPORTED_NVIDIA_LIBNAMES: tuple[str, ...]
SUPPORTED_STATIC_LIBS: tuple[str, ...]

class DynamicLibNotFoundError(RuntimeError):
    """A library was not found."""

class DynamicLibNotAvailableError(DynamicLibNotFoundError):
    """A library does not exist for this platform."""

class DynamicLibUnknownError(DynamicLibNotFoundError):
    """The catalog has no library of that name."""

class StaticLibNotFoundError(RuntimeError):
    """A static library was not found."""

class BitcodeLibNotFoundError(RuntimeError):
    """A bitcode library was not found."""

class UnsupportedArchError(RuntimeError):
    """This Python is for a kind of Windows that NVIDIA ships no libraries for."""

    platform_tag: str
    def __init__(self, platform_tag: str) -> None: ...

class UnsupportedBinaryError(Exception):
    """The catalog has no program of that name."""

    utility: str
    def __init__(self, utility: str) -> None: ...

@type_check_only
class _Record:
    __signature__: ClassVar[Signature]
    def __post_init__(self) -> None: ...
    def __replace__(self, **changes: Any) -> Self: ...

@dataclass
class LoadedDL(_Record):
    """A loaded library. Its handle is shared by the whole process, so never close it."""

    abs_path: str | None
    was_already_loaded_from_elsewhere: bool
    _handle_uint: int
    found_via: str

@dataclass
class LocatedHeaderDir(_Record):
    """A folder of headers, and the step of the search that found it."""

    abs_path: str | None
    found_via: str

@dataclass(frozen=True)
class LocatedBitcodeLib(_Record):
    """A bitcode library's file, and the step of the search that found it."""

    name: str
    abs_path: str
    filename: str
    found_via: str

@dataclass(frozen=True)
class LocatedDynamicLib(_Record):
    """A shared library's file, and the step of the search that found it."""

    name: str
    abs_path: str
    filename: str
    found_via: str

@dataclass(frozen=True)
class LocatedStaticLib(_Record):
    """A static library's file, and the step of the search that found it."""

    name: str
    abs_path: str
    filename: str
    found_via: str

_P = ParamSpec("_P")
_T_co = TypeVar("_T_co", covariant=True)
_T = TypeVar("_T")

@type_check_only
class _Remembering(Protocol[_P, _T_co]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T_co: ...
    def cache_clear(self) -> None: ...
    def cache_info(self) -> _CacheInfo: ...
    def cache_parameters(self) -> dict[str, Any]: ...

def _remembering(find: Callable[_P, _T]) -> _Remembering[_P, _T]: ...
@_remembering
def find_bitcode_lib(name: str) -> str:
    """The file of a bitcode library, such as "device"."""

@_remembering
def find_nvidia_binary_utility(utility_name: str) -> str | None:
    """The file of one of NVIDIA's programs, such as "nvdisasm", or None if it is not installed."""

def find_nvidia_dynamic_lib(libname: str) -> str:
    """The file that `load_nvidia_dynamic_lib` would load, or has loaded. It loads nothing."""

def find_nvidia_header_directory(libname: str) -> str | None:
    """The folder of a set of headers, such as "cudart" or "cccl", or None if it is not installed."""

@_remembering
def find_static_lib(name: str) -> str:
    """The file of a static library, such as "cudadevrt"."""

@_remembering
def get_cuda_path_or_home() -> str | None:
    """The value of CUDA_PATH, or else of CUDA_HOME, or None. It warns if the two name different folders."""

@_remembering
def load_nvidia_dynamic_lib(libname: str) -> LoadedDL:
    """Loads one of NVIDIA's libraries, such as "nvrtc", after those that it needs, and keeps it loaded.

    A copy that the process already has wins. Then come wheels, conda, the system's loader, CUDA_PATH
    or CUDA_HOME, and other installed toolkits. Later calls return the same object.
    """

def locate_bitcode_lib(name: str) -> LocatedBitcodeLib:
    """Finds a bitcode library, such as "device", and says how."""

def locate_nvidia_dynamic_lib(libname: str) -> LocatedDynamicLib:
    """Finds the file that `load_nvidia_dynamic_lib` would load, or has loaded, and says how. It loads
    nothing.
    """

@_remembering
def locate_nvidia_header_directory(libname: str) -> LocatedHeaderDir | None:
    """Finds a set of headers, such as "cudart" or "cccl", and says how. Gives None if it is not
    installed.
    """

def locate_static_lib(name: str) -> LocatedStaticLib:
    """Finds a static library, such as "cudadevrt", and says how."""
