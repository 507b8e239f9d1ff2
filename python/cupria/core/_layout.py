"""`_StridedLayout`, which `StridedMemoryView._layout` gives and `view` takes."""

from cupria import _native

_native.export(__name__, globals())
