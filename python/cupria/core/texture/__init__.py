"""Arrays, mipmaps, textures and surfaces. `Device` makes them."""

from cupria import _native

_native.export(__name__, globals())
