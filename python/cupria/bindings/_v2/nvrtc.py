"""NVRTC, in snake_case and with exceptions."""

from cupria import _native
from cupria.bindings._extras.nvrtc_v2 import *  # noqa: F403

_native.export(__name__, globals())
