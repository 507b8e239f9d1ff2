from dataclasses import dataclass
from inspect import Signature
from typing import Any, ClassVar, type_check_only

from typing_extensions import Self, disjoint_base

__all__ = [
    "DynamicLibNotAvailableError",
    "DynamicLibNotFoundError",
    "DynamicLibUnknownError",
    "LoadedDL",
    "LocatedHeaderDir",
    "find_nvidia_header_directory",
    "load_nvidia_dynamic_lib",
    "locate_nvidia_header_directory",
]
__version__: str

class DynamicLibNotFoundError(RuntimeError): ...
class DynamicLibNotAvailableError(DynamicLibNotFoundError): ...
class DynamicLibUnknownError(DynamicLibNotFoundError): ...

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

def find_nvidia_header_directory(libname: str) -> str | None: ...
def load_nvidia_dynamic_lib(libname: str) -> LoadedDL: ...
def locate_nvidia_header_directory(libname: str) -> LocatedHeaderDir | None: ...
