"""Hooks for tests that run on the CPU device."""

from cupria import _native

_native.export(__name__, globals())
