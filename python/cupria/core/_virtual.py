"""The classes that `_virtual.pyi` describes."""

from cupria.core import VirtualMemoryBuffer as VirtualMemoryBuffer
from cupria.core import VirtualMemoryResource as VirtualMemoryResource
from cupria.core import VirtualMemoryResourceOptions as VirtualMemoryResourceOptions
