"""Launches one of Triton's compiled kernels, with CPU tensors in place of device memory."""

import ctypes
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import triton
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from cupria.core import Device, Kernel, LaunchConfig, ObjectCode, launch

_INTEGERS = {
    1: ctypes.c_uint8,
    8: ctypes.c_uint8,
    16: ctypes.c_uint16,
    32: ctypes.c_uint32,
    64: ctypes.c_uint64,
}
_HALVES = {"fp16": "float16", "bf16": "bfloat16"}


def _memory(tensor: Any) -> object:
    """The bytes from a tensor's first element to its last, which are all that the kernel may reach."""
    if tensor is None or isinstance(tensor, int):
        return ctypes.c_uint64(tensor or 0)
    import torch

    if isinstance(tensor, triton.TensorWrapper):
        tensor = tensor.base
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu:
        given = f"one on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"on the CPU device, a Triton kernel takes PyTorch's CPU tensors, not {given}")
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, count = tensor.storage_offset(), last + 1 if tensor.numel() else 0
    # A new tensor, since Triton's own launches tell autograd of no write.
    view = torch.empty(0, dtype=torch.uint8, device="cpu")
    return view.set_(tensor.untyped_storage(), start * tensor.itemsize, (count * tensor.itemsize,))


def _number(kind: str, value: Any) -> object:
    if kind in _HALVES:
        import torch

        half = torch.tensor(value, dtype=getattr(torch, _HALVES[kind]), device="cpu")
        return ctypes.c_int16(half.view(torch.int16).item())
    if kind[0] == "f":
        return ctypes.c_double(value) if kind == "fp64" else ctypes.c_float(value)
    return _INTEGERS[int(kind[1:])](value)


def _flatten(kinds: Iterable[Any], values: Iterable[Any]) -> Iterator[object]:
    """The kernel's parameters, for arguments of Triton's types."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _flatten(kind, value)
        elif kind.startswith("*"):
            yield _memory(value)
        elif kind.startswith("tensordesc"):
            from triton.backends.driver import decompose_descriptor, expand_signature

            yield from _flatten(expand_signature([kind], None, None), decompose_descriptor(value))
        elif kind != "constexpr":
            yield _number(kind, value)


def _without_false_lines(ptx: bytes) -> bytes:
    """LLVM numbers the lines of inline assembly (most loads and stores) as if they were more Python lines."""
    assembly = re.compile(rb"// begin inline asm.*?// end inline asm", re.DOTALL)
    return assembly.sub(lambda found: re.sub(rb"\.loc\s.*", b"", found[0]), ptx)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        if getattr(metadata, "tensordesc_meta", None):
            raise NotImplementedError(
                "on the CPU device, a tensor descriptor from the host needs CUPRIA_CPU_CAPABILITY=8.0"
            )
        self.kinds, self.metadata = list(source.signature.values()), metadata
        # The copy of the PTX in a cubin has lost its source lines.
        files = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json") or {}
        ptx = [
            _without_false_lines(Path(path).read_bytes())
            for name, path in files.items()
            if name.endswith(".ptx")
        ]
        self.with_lines = ObjectCode.from_ptx(ptx[0]).get_kernel(metadata.name) if ptx else None

    def _scratch(self, blocks: int) -> object:
        """The memory that the kernel needs for tensor descriptors, from the program's own allocator."""
        if not self.metadata.global_scratch_size:
            return None
        # Newer versions of Triton keep the allocator in a context variable.
        allocate = _allocation._allocator
        allocate = allocate.get() if hasattr(allocate, "get") else allocate
        return allocate(blocks * self.metadata.global_scratch_size, self.metadata.global_scratch_align, 0)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        kernel: Kernel,
        packed_metadata: object,
        launch_metadata: object,
        on_enter: Any,
        on_exit: Any,
        *arguments: object,
    ) -> None:
        __tracebackhide__ = True
        if on_enter is not None:
            on_enter(launch_metadata)
        about = self.metadata
        parameters = list(_flatten(self.kinds, arguments))
        if min(x, y, z) > 0:
            parameters.append(_memory(self._scratch(math.prod([x, y, z, about.num_ctas]))))
            # Newer versions add memory for a profiler.
            parameters += [_memory(None)] * (kernel.num_arguments - len(parameters))
            config = LaunchConfig(
                grid=(x, y, z),
                cluster=about.num_ctas if about.num_ctas > 1 else None,
                block=32 * about.num_warps,
                shmem_size=about.shared,
                is_cooperative=about.launch_cooperative_grid,
            )
            device = Device(triton.runtime.driver.active.get_current_device())
            device.set_current()
            launch(device.default_stream, config, self.with_lines or kernel, *parameters)
            # A CPU tensor is read at once, and a fault belongs to this call.
            device.default_stream.sync()
        if on_exit is not None:
            on_exit(launch_metadata)
