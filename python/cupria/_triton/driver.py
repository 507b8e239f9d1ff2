"""A driver for Triton, which has kernels compiled for an NVIDIA GPU and launches them on the CPU device."""

import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from cupria._triton.launcher import Launcher
from cupria.core import Device, Kernel, ObjectCode


def install() -> None:
    # Line information is what puts the PTX in a cubin, and a Python line in a report.
    triton.knobs.compilation.disable_line_info = False
    triton.runtime.driver.set_active(Driver())


class _Utilities:
    def load_binary(
        self, name: str, cubin: bytes, shared: int, device: int
    ) -> tuple[object, Kernel, int, int, int]:
        """The module, the function, its registers, the words that it spills, and its largest block."""
        Device(device).set_current()
        code = ObjectCode.from_cubin(cubin)
        kernel = code.get_kernel(name)
        about = kernel.attributes
        return code, kernel, about.num_regs, about.local_size_bytes // 4, about.max_threads_per_block

    def unload_module(self, code: object) -> None:
        """The code goes with its last reference, which Triton drops next."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        properties = Device(device).properties
        return {
            "max_shared_mem": properties.max_shared_memory_per_block_optin,
            "max_num_regs": properties.max_registers_per_block,
            "multiprocessor_count": properties.multiprocessor_count,
            "warpSize": properties.warp_size,
            "sm_clock_rate": properties.clock_rate,
            "mem_clock_rate": properties.memory_clock_rate,
            "mem_bus_width": properties.global_memory_bus_width,
        }


class _Event:
    """A launch returns when its kernel has run, so the host's clock times it."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.seconds = 0.0

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end.seconds - self.seconds)


def _try_once(call: Callable[[], object], *, quantiles: Sequence[float], **_: object) -> list[float]:
    """Checks each configuration of an autotuner. Times here say nothing of a GPU, so the first wins."""
    call()
    return [1.0] * len(quantiles)


class Driver(DriverBase):
    launcher_cls = Launcher
    utils = _Utilities()
    device = 0

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_device(self) -> int:
        return self.device

    def set_current_device(self, device: int) -> None:
        self.device = Device(device).device_id

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        major, minor = Device(self.device if device is None else device).compute_capability
        return major, minor

    def get_current_target(self) -> Any:
        major, minor = self.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, kind: str) -> Any:
        from triton.backends.nvidia.driver import ty_to_cpp

        return ty_to_cpp(kind)

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _try_once

    def get_device_interface(self) -> object:
        return SimpleNamespace(
            Event=_Event,
            current_device=self.get_current_device,
            synchronize=lambda: Device(self.device).sync(),
        )

    def get_empty_cache_for_benchmark(self) -> None:
        """The device has no cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """The device has no cache to flush."""
