from collections.abc import Callable
from dataclasses import dataclass
from functools import _CacheInfo
from inspect import Signature
from typing import Any, ClassVar, ParamSpec, Protocol, TypeVar, type_check_only

from typing_extensions import Self, disjoint_base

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

class DynamicLibNotFoundError(RuntimeError): ...
class DynamicLibNotAvailableError(DynamicLibNotFoundError): ...
class DynamicLibUnknownError(DynamicLibNotFoundError): ...
class StaticLibNotFoundError(RuntimeError): ...
class BitcodeLibNotFoundError(RuntimeError): ...

class UnsupportedArchError(RuntimeError):
    platform_tag: str
    def __init__(self, platform_tag: str) -> None: ...

class UnsupportedBinaryError(Exception):
    utility: str
    def __init__(self, utility: str) -> None: ...

@type_check_only
class _Record:
    __signature__: ClassVar[Signature]
    def __post_init__(self) -> None: ...
    def __replace__(self, **changes: Any) -> Self: ...

@disjoint_base
@dataclass
class LoadedDL(_Record):
    abs_path: str | None
    was_already_loaded_from_elsewhere: bool
    _handle_uint: int
    found_via: str

@disjoint_base
@dataclass
class LocatedHeaderDir(_Record):
    abs_path: str | None
    found_via: str

@disjoint_base
@dataclass(frozen=True)
class LocatedBitcodeLib(_Record):
    name: str
    abs_path: str
    filename: str
    found_via: str

@disjoint_base
@dataclass(frozen=True)
class LocatedDynamicLib(_Record):
    name: str
    abs_path: str
    filename: str
    found_via: str

@disjoint_base
@dataclass(frozen=True)
class LocatedStaticLib(_Record):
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
def find_bitcode_lib(name: str) -> str: ...
@_remembering
def find_nvidia_binary_utility(utility_name: str) -> str | None: ...
def find_nvidia_dynamic_lib(libname: str) -> str: ...
def find_nvidia_header_directory(libname: str) -> str | None: ...
@_remembering
def find_static_lib(name: str) -> str: ...
@_remembering
def get_cuda_path_or_home() -> str | None: ...
@_remembering
def load_nvidia_dynamic_lib(libname: str) -> LoadedDL: ...
def locate_bitcode_lib(name: str) -> LocatedBitcodeLib: ...
def locate_nvidia_dynamic_lib(libname: str) -> LocatedDynamicLib: ...
@_remembering
def locate_nvidia_header_directory(libname: str) -> LocatedHeaderDir | None: ...
def locate_static_lib(name: str) -> LocatedStaticLib: ...
