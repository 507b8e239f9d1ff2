"""Views of arrays, and copies and prefetches in batches."""

from cupria import _native

_native.export(__name__, globals())
