"""NVRTC's exceptions: a class for each status."""

from cupria.bindings._extras import _status

__all__ = [
    "BuiltinOperationFailureError",
    "BusyError",
    "CancelledError",
    "CompilationError",
    "InternalError",
    "InvalidInputError",
    "InvalidOptionError",
    "InvalidProgramError",
    "NameExpressionNotValidError",
    "NoLoweredNamesBeforeCompilationError",
    "NoNameExpressionsAfterCompilationError",
    "NoPchCreateAttemptedError",
    "NvrtcError",
    "OutOfMemoryError",
    "PchCreateError",
    "PchCreateHeapExhaustedError",
    "ProgramCreationFailureError",
    "TimeFileWriteFailedError",
    "TimeTraceFileWriteFailedError",
]

_MODULE = "cupria.bindings._v2.nvrtc"
_BY_STATUS: "dict[int, type[NvrtcError]]" = {}


class NvrtcError(Exception):
    """A call failed. `status` is the value of a `Result`, and picks the subclass."""

    __module__ = _MODULE
    status: int

    def __new__(cls, status: int, details: str = "") -> "NvrtcError":
        return super().__new__(_BY_STATUS.get(status, cls) if cls is NvrtcError else cls)

    def __init__(self, status: int, details: str = "") -> None:
        from cupria.bindings._v2 import nvrtc

        names = {member.value: f"NVRTC_{member.name}" for member in nvrtc.Result}
        name = names.get(status, "NVRTC_ERROR unknown")
        super().__init__(f"{name}: {details}" if details else name)
        self.status = status

    __reduce__ = _status.reduce


class OutOfMemoryError(NvrtcError):
    """The host's memory ran out."""


class ProgramCreationFailureError(NvrtcError):
    """The program could not be made."""


class InvalidInputError(NvrtcError):
    """An argument is not valid."""


class InvalidProgramError(NvrtcError):
    """The handle is not that of a program."""


class InvalidOptionError(NvrtcError):
    """An option is not valid. The program's log names it."""


class CompilationError(NvrtcError):
    """The source does not compile. The program's log says why."""


class BuiltinOperationFailureError(NvrtcError):
    """NVRTC could not load its builtins, or write its headers."""


class NoNameExpressionsAfterCompilationError(NvrtcError):
    """The program has been compiled already."""


class NoLoweredNamesBeforeCompilationError(NvrtcError):
    """The program has not been compiled yet."""


class NameExpressionNotValidError(NvrtcError):
    """The name expression was not added before compiling."""


class InternalError(NvrtcError):
    """NVRTC itself is at fault."""


class TimeFileWriteFailedError(NvrtcError):
    """The file of `--time` could not be written."""


class NoPchCreateAttemptedError(NvrtcError):
    """The compile made no precompiled header."""


class PchCreateHeapExhaustedError(NvrtcError):
    """The heap is too small for the precompiled header."""


class PchCreateError(NvrtcError):
    """The precompiled header could not be made."""


class CancelledError(NvrtcError):
    """The flow callback stopped the compile."""


class TimeTraceFileWriteFailedError(NvrtcError):
    """The file of the time trace could not be written."""


class BusyError(NvrtcError):
    """Another process holds the lock on the headers' folder."""


# They stand in the order of their statuses.
for _number, _class in enumerate(NvrtcError.__subclasses__(), 1):
    _class.__module__, _BY_STATUS[_number] = _MODULE, _class
