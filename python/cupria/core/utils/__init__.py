"""Views of arrays, copies and prefetches in batches, caches of compiled code, and profiling."""

from cupria import _native

_native.export(__name__, globals())
