"""The classes that `_resources.pyi` describes."""

from cupria.core import ContextOptions as ContextOptions
from cupria.core import DeviceResources as DeviceResources
from cupria.core import SMResource as SMResource
from cupria.core import SMResourceOptions as SMResourceOptions
from cupria.core import WorkqueueResource as WorkqueueResource
from cupria.core import WorkqueueResourceOptions as WorkqueueResourceOptions
