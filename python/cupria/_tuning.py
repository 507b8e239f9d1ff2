"""The native part of `autotune`."""

import cupria.core  # noqa: F401
from cupria import _native

_native.export(__name__, globals())
