"""Graphs: work that is described once, by capture or node by node, and launched many times."""

from cupria import _native

_native.export(__name__, globals())
