"""The error classes, where older releases of cuda.core had them."""

from cupria.core import CUDAError, CUDAOutOfMemoryError, CUDAWarning, NVRTCError
from cupria.core._records import ComputeCapability

__all__ = ["CUDAError", "CUDAOutOfMemoryError", "CUDAWarning", "ComputeCapability", "NVRTCError"]
