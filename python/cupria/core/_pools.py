"""The classes that `_pools.pyi` describes."""

from cupria.core import DeviceMemoryResource as DeviceMemoryResource
from cupria.core import DeviceMemoryResourceOptions as DeviceMemoryResourceOptions
from cupria.core import ManagedMemoryResource as ManagedMemoryResource
from cupria.core import ManagedMemoryResourceOptions as ManagedMemoryResourceOptions
from cupria.core import PinnedMemoryResource as PinnedMemoryResource
from cupria.core import PinnedMemoryResourceOptions as PinnedMemoryResourceOptions
