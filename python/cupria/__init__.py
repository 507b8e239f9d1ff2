"""CUDA for Python, written in Rust."""

from cupria._native import __version__ as __version__
