"""Moves all of a process's state off its GPUs and back, so that the process can be saved or migrated."""

from cupria import _native

_native.export(__name__, globals())
