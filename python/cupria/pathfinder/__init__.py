"""Finds NVIDIA's libraries and headers."""

from cupria import _native

_native.export(__name__, globals())
