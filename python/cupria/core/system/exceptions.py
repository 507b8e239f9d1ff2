"""The exceptions of `cupria.bindings.nvml`."""

from cupria.bindings._nvml_errors import *  # noqa: F403
from cupria.bindings._nvml_errors import __all__ as __all__
