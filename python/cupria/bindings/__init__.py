"""CUDA's C libraries, under their C names."""

# The version of cuda-bindings whose API this is. Clients parse it.
__version__ = "13.5.1"
