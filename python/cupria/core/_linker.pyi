from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import disjoint_base

from cupria.bindings.driver import CUlinkState
from cupria.core import ObjectCode
from cupria.core.typing import CompilerBackendType

@dataclass
class LinkerOptions:
    """How a Linker links. A field left at None keeps the linker's default.

    With no `arch`, the target is the current device's architecture, or else device 0's.
    """

    name: str | None = "<default linker>"
    arch: str | None = None
    max_register_count: int | None = None
    time: bool | None = None
    verbose: bool | None = None
    link_time_optimization: bool | None = None
    ptx: bool | None = None
    optimization_level: int | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    ftz: bool | None = None
    prec_div: bool | None = None
    prec_sqrt: bool | None = None
    fma: bool | None = None
    kernels_used: str | Sequence[str] | None = None
    variables_used: str | Sequence[str] | None = None
    optimize_unused_variables: bool | None = None
    ptxas_options: str | Sequence[str] | None = None
    split_compile: int | None = None
    split_compile_extended: int | None = None
    no_cache: bool | None = None
    numba_debug: bool | None = None
    incremental: bool | None = None
    def as_bytes(self, backend: str = "nvjitlink") -> list[bytes]:
        """The flags that these options give nvJitLink."""

@disjoint_base
class Linker:
    """Joins object code into one `ObjectCode`, with nvJitLink or else the driver's linker.

    The result keeps its inputs' name expressions and kernel signatures.
    """
    def __init__(self, *object_codes: ObjectCode, options: LinkerOptions | None = None) -> None: ...
    def link(self, target_type: str) -> ObjectCode:
        """Links to "cubin", "ptx" or "ltoir".

        The last two need the option `link_time_optimization`, and "ptx" needs the option `ptx` too.
        """
    def get_error_log(self) -> str:
        """The linker's errors."""
    def get_info_log(self) -> str:
        """The linker's warnings and remarks."""
    def close(self) -> None:
        """Frees the linker's state. The logs and the object code that was linked stay."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` was called."""
    @property
    def handle(self) -> int | CUlinkState:
        """nvJitLink's handle as an integer, or the driver's CUlinkState. It is null once the linker is
        closed.
        """
    @classmethod
    def which_backend(cls) -> CompilerBackendType:
        """The library that a new linker would use. The variable CUPRIA_LINKER can demand one."""
