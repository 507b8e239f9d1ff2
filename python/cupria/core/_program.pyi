from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TypeAlias, TypeVar

from _typeshed import ReadableBuffer, SupportsWrite
from typing_extensions import disjoint_base

from cupria.bindings.driver import CUlinkState
from cupria.bindings.nvrtc import nvrtcProgram
from cupria.core import ObjectCode
from cupria.core.typing import CompilerBackendType, PCHStatusType
from cupria.core.utils import ProgramCacheResource

_T = TypeVar("_T")
_Many: TypeAlias = _T | Sequence[_T]
_Path: TypeAlias = str | PathLike[str]

@dataclass
class ProgramOptions:
    """How to compile a Program. A field left at None keeps the compiler's default.

    With no `arch`, the target is the current device's architecture, or else device 0's.
    """

    name: _Path | None = "default_program"
    arch: str | None = None
    relocatable_device_code: bool | None = None
    extensible_whole_program: bool | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    device_code_optimize: bool | None = None
    ptxas_options: _Many[str] | None = None
    max_register_count: int | None = None
    ftz: bool | None = None
    prec_sqrt: bool | None = None
    prec_div: bool | None = None
    fma: bool | None = None
    use_fast_math: bool | None = None
    extra_device_vectorization: bool | None = None
    link_time_optimization: bool | None = None
    gen_opt_lto: bool | None = None
    define_macro: _Many[str | tuple[str, str]] | dict[str, object] | None = None
    undefine_macro: _Many[str] | None = None
    include_path: _Many[_Path] | None = None
    use_bundled_headers: bool | None = None
    pre_include: _Many[_Path] | None = None
    no_source_include: bool | None = None
    std: str | None = None
    builtin_move_forward: bool | None = None
    builtin_initializer_list: bool | None = None
    disable_warnings: bool | None = None
    restrict: bool | None = None
    device_as_default_execution_space: bool | None = None
    device_int128: bool | None = None
    optimization_info: str | None = None
    no_display_error_number: bool | None = None
    diag_error: _Many[int] | None = None
    diag_suppress: _Many[int] | None = None
    diag_warn: _Many[int] | None = None
    brief_diagnostics: bool | None = None
    time: _Path | None = None
    split_compile: int | None = None
    fdevice_syntax_only: bool | None = None
    minimal: bool | None = None
    no_cache: bool | None = None
    fdevice_time_trace: _Path | None = None
    device_float128: bool | None = None
    frandom_seed: str | None = None
    ofast_compile: str | None = None
    pch: bool | None = None
    create_pch: _Path | None = None
    use_pch: _Path | None = None
    pch_dir: _Path | None = None
    pch_verbose: bool | None = None
    pch_messages: bool | None = None
    instantiate_templates_in_pch: bool | None = None
    extra_sources: Sequence[tuple[str, str | bytes | bytearray]] | None = None
    use_libdevice: bool | None = None
    numba_debug: bool | None = None
    def as_bytes(self, backend: str, target_type: str | None = None) -> list[bytes]:
        """The flags that these options give the compiler `backend`. NVVM's depend on `target_type`."""

@disjoint_base
class Program:
    """Source code with its options, which compiles to an `ObjectCode`.

    `code_type` is "c++", "nvvm" or "ptx". The last two may also be bytes. CUDA's own
    headers are found without being asked for.
    """
    def __init__(
        self,
        code: str | ReadableBuffer,
        code_type: str,
        options: ProgramOptions | dict[str, object] | None = None,
    ) -> None: ...
    def compile(
        self,
        target_type: str,
        name_expressions: Sequence[str | bytes] = (),
        logs: SupportsWrite[str] | None = None,
        *,
        cache: ProgramCacheResource | None = None,
    ) -> ObjectCode:
        """Compiles to "cubin", "ptx" or "ltoir".

        Each of `name_expressions`, such as "fill<float>", is instantiated, and names that kernel in
        the result. The compiler's warnings go to `logs.write`. With a `cache`, an earlier result is
        reused.
        """
    def close(self) -> None:
        """Frees the compiler's state. Object code that was compiled stays valid."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` was called."""
    @property
    def pch_status(self) -> PCHStatusType | None:
        """What became of the precompiled header that the latest compile was asked to create, if any."""
    @property
    def backend(self) -> CompilerBackendType:
        """The compiler that this program uses."""
    @property
    def handle(self) -> nvrtcProgram | CUlinkState | int:
        """The compiler's handle, which a compile may replace. It is null once the program is closed."""
