"""The handles, enums and constants of the CUDA driver API."""

from cupria import _native

_native.export(__name__, globals())
