from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import disjoint_base

from cupria.bindings.driver import CUlinkState
from cupria.core import ObjectCode
from cupria.core.typing import CompilerBackendType

@disjoint_base
@dataclass
class LinkerOptions:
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
    def as_bytes(self, backend: str = "nvjitlink") -> list[bytes]: ...

@disjoint_base
class Linker:
    def __init__(self, *object_codes: ObjectCode, options: LinkerOptions | None = None) -> None: ...
    def link(self, target_type: str) -> ObjectCode: ...
    def get_error_log(self) -> str: ...
    def get_info_log(self) -> str: ...
    def close(self) -> None: ...
    @property
    def is_closed(self) -> bool: ...
    @property
    def handle(self) -> int | CUlinkState: ...
    @classmethod
    def which_backend(cls) -> CompilerBackendType: ...
