"""Views of arrays, copies and prefetches in batches, and caches of compiled code."""

from cupria import _native

_native.export(__name__, globals())
