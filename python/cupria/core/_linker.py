"""The classes that `_linker.pyi` describes."""

from cupria.core import Linker as Linker
from cupria.core import LinkerOptions as LinkerOptions
