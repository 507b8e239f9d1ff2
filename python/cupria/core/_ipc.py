"""The handles and descriptors that travel between processes."""

from cupria import _native

_native.export(__name__, globals())
