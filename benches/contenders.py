"""Sets each contender up on device 0's primary context, and turns its statements into timed bursts."""

import ctypes
import functools
import importlib
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Call

from cupria import pathfinder

HERE = Path(__file__).parent
SOURCE = (HERE / "kernels.cu").read_text()
KERNELS = ("args0", "args4", "args16")
LENGTH = 256

Burst = Callable[[int], float]
"""Runs a call so many times, and returns the nanoseconds that took."""


CBursts = Callable[..., Burst | None]
"""Takes a call and, unless C is to use a stream of its own, the handle of one."""


@dataclass(frozen=True)
class Contender:
    """A library's way to make each call."""

    burst: Callable[[Call], Burst | None]
    """Gives None for a call that it does not offer."""
    stream: Callable[[Call], int]
    """The handle of the stream that it makes a call on."""


skipped: list[str] = []


@contextmanager
def skip_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        skipped.append(f"{what}: {type(error).__name__}: {error}")


def library_path(name: str) -> str:
    return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL(library_path("cuda"))


def call_driver(function: str, *arguments: object) -> None:
    if status := getattr(driver(), function)(*arguments):
        raise RuntimeError(f"{function} returned {status}")


def header_folders() -> list[str]:
    return [found for name in ("cudart", "nvrtc") if (found := pathfinder.find_nvidia_header_directory(name))]


def compile_c(text: str) -> ctypes.CDLL:
    includes = [f"-I{folder}" for folder in header_folders()]
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "bursts.c"), Path(folder, "bursts.so")
        source.write_text(text)
        command = ["cc", "-O2", "-shared", "-fPIC", "-fno-plt", *includes, "-o", str(binary), str(source)]
        subprocess.run([*command, library_path("cuda"), library_path("nvrtc")], check=True)
        return ctypes.CDLL(str(binary))


def c_bursts(calls: Sequence[Call]) -> CBursts:
    functions = {call: f"burst{index}" for index, call in enumerate(calls) if call.c}
    bursts = "".join(f"BURST({function}, {call.c})\n" for call, function in functions.items())
    library = compile_c((HERE / "baseline.c").read_text() + bursts)

    def checked(result: int) -> int:
        if result < 0:
            call = ctypes.c_char_p.in_dll(library, "failed_call").value or b""
            raise RuntimeError(
                f"{call.decode()} returned {ctypes.c_int.in_dll(library, 'failed_status').value}"
            )
        return result

    def burst(call: Call, stream: int | None = None) -> Burst | None:
        if call not in functions:
            return None
        function = library[functions[call]]
        function.restype = ctypes.c_longlong

        def run(count: int) -> int:
            if stream is not None:
                library.use_stream(ctypes.c_void_p(stream))
            return checked(function(count))

        return run

    checked(library.set_up(SOURCE.encode()))
    return burst


def python_burst(statement: str | None, names: dict[str, Any]) -> Burst | None:
    return timeit.Timer(statement, timer=time.perf_counter_ns, globals=names).timeit if statement else None


@functools.cache
def torch_objects() -> tuple[Any, Any, Any]:
    """A stream that is PyTorch's current one, and two tensors."""
    torch = importlib.import_module("torch")
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    return stream, torch.ones(LENGTH, device="cuda"), torch.ones(LENGTH, device="cuda")


@functools.cache
def cupy_objects() -> tuple[Any, Any, Any]:
    """A stream that is CuPy's current one, and two arrays."""
    cupy = importlib.import_module("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.use()
    return stream, cupy.empty(LENGTH, "float32"), cupy.empty(LENGTH, "float32")


def binding_names(package: str, names: dict[str, Any]) -> dict[str, Any]:
    """The driver's functions, and its handles for the objects in `names`."""
    low = importlib.import_module(f"{package}.bindings.driver")
    functions = ("cuCtxGetDevice", "cuDeviceGetAttribute", "cuEventRecord", "cuMemcpyAsync", "cuLaunchKernel")
    x, y = (int(names[name].handle) for name in "xy")
    return {name: getattr(low, name) for name in functions} | {
        "WARP_SIZE": low.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE,
        "raw_device": low.CUdevice(0),
        "raw_event": names["event"].handle,
        "raw_stream": names["stream"].handle,
        "raw_x": low.CUdeviceptr(x),
        "raw_y": low.CUdeviceptr(y),
        "function": low.cuKernelGetFunction(names["args4"].handle)[1],
        "parameters": (
            (2.0, x, y, LENGTH),
            (ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t),
        ),
    }


def core_contender(module_name: str, calls: Sequence[Call]) -> Contender:
    """cupria or upstream, whose API is the same."""
    core = importlib.import_module(module_name)
    device = core.Device(0)
    device.set_current()
    stream = device.create_stream()
    arch = f"sm_{device.arch}"
    module = core.Program(SOURCE, "c++", core.ProgramOptions(arch=arch)).compile("cubin")
    names = {name: getattr(core, name) for name in ("Device", "LaunchConfig", "ProgramOptions", "launch")}
    names |= {name: module.get_kernel(name) for name in KERNELS}
    names |= {
        "device": device,
        "stream": stream,
        "event": device.create_event(),
        "arch": arch,
        "module": module,
        "config": core.LaunchConfig(grid=1, block=32),
        "a": importlib.import_module("numpy").float32(2),
        "x": device.allocate(4 * LENGTH, stream=stream),
        "y": device.allocate(4 * LENGTH, stream=stream),
        "n": LENGTH,
        "numpy_x": importlib.import_module("numpy").ones(LENGTH, "float32"),
        "StridedMemoryView": importlib.import_module(f"{module_name}.utils").StridedMemoryView,
    }
    if hasattr(core, "PreparedLaunch"):
        names["prepared"] = core.PreparedLaunch(
            stream, names["config"], names["args4"], *(names[name] for name in "axyn")
        )
    names |= binding_names(module_name.removesuffix(".core"), names)
    with skip_on_failure(f"a graph, for {module_name}"):
        names["GraphDefinition"] = importlib.import_module(f"{module_name}.graph").GraphDefinition
        definition = names["GraphDefinition"]()
        definition.launch(names["config"], names["args4"], *(names[name] for name in "axyn"))
        names["graph"] = definition.instantiate()
    if any("torch_" in call.core for call in calls):
        with skip_on_failure(f"PyTorch, for {module_name}"):
            theirs, names["torch_x"], names["torch_y"] = torch_objects()
            names["torch_stream"] = core.Stream.from_handle(theirs.cuda_stream)
            names["torch_handle"] = theirs.cuda_stream
    if any("cupy_" in call.core for call in calls):
        with skip_on_failure(f"CuPy, for {module_name}"):
            theirs, names["cupy_x"], names["cupy_y"] = cupy_objects()
            names["cupy_stream"] = core.Stream.from_handle(theirs.ptr)
    is_upstream = module_name == "cuda.core"

    def stream_of(call: Call) -> int:
        name = next((name for name in ("torch_stream", "cupy_stream") if name in call.core), "stream")
        return int(names[name].handle)

    return Contender(
        lambda call: python_burst(call.upstream if is_upstream and call.upstream else call.core, names),
        stream_of,
    )


def cupy_contender() -> Contender:
    cupy, numpy = importlib.import_module("cupy"), importlib.import_module("numpy")
    stream, x, y = cupy_objects()
    module = cupy.RawModule(code=SOURCE)
    names = {name: getattr(cupy.cuda, name) for name in ("Device", "Event", "Stream", "alloc")}
    names |= {name: module.get_function(name) for name in KERNELS}
    names |= {
        "device": cupy.cuda.Device(0),
        "stream": stream,
        "event": cupy.cuda.Event(disable_timing=True),
        "module": module,
        "a": numpy.float32(2),
        "x": x,
        "y": y,
        "n": numpy.uint64(LENGTH),  # CuPy would make this from an int on every launch
    }
    return Contender(lambda call: python_burst(call.cupy, names), lambda _: int(stream.ptr))
