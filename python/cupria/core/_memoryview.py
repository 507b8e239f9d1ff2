"""Where cuda-python defines `StridedMemoryView`, from which numba-cuda-mlir imports it."""

from cupria.core.utils import StridedMemoryView, args_viewable_as_strided_memory

__all__ = ["StridedMemoryView", "args_viewable_as_strided_memory"]
