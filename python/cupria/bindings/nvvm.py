"""The enums of NVVM, and its exception."""

from cupria import _native
from cupria.bindings import _status

_native.export(__name__, globals())


class nvvmError(Exception):
    """NVVM failed. `status` is the value of a `Result`."""

    def __init__(self, status: int, details: str = "") -> None:
        _status.initialise(self, __name__, status, details)

    __reduce__ = _status.reduce
