"""The handles, enums and constants of NVRTC."""

from cupria import _native

_native.export(__name__, globals())
