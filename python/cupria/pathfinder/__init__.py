"""Finds NVIDIA's libraries, headers and programs."""

from cupria import _native

_native.export(__name__, globals())
