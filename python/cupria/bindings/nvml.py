"""The enums of NVML, and its exceptions."""

from cupria import _native
from cupria.bindings._nvml_errors import *  # noqa: F403

_native.export(__name__, globals())
