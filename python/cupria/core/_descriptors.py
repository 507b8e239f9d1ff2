"""The classes that `_descriptors.pyi` describes."""

from cupria.core import GraphicsResource as GraphicsResource
from cupria.core import TensorMapDescriptor as TensorMapDescriptor
from cupria.core import TensorMapDescriptorOptions as TensorMapDescriptorOptions
