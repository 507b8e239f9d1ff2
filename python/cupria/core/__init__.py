"""Devices, streams, memory, compiling and launching."""

from cupria import _native

_native.export(__name__, globals())
