"""The classes that `_program.pyi` describes."""

from cupria.core import Program as Program
from cupria.core import ProgramOptions as ProgramOptions
