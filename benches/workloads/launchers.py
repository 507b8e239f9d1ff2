"""Each contender's form of a workload, as its users would write it. All share the tensors and stream."""

import ctypes
import functools
import importlib
import pickle
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contenders import compile_c, header_folders, library_path
from workloads.programs import MANY, SOURCE, SOURCE_OF_ONE_OF_MANY, Launch, Workload

import cupria
from cupria import core
from cupria.bindings import driver

Run = Callable[[], object]
"""Enqueues a whole workload."""

HERE = Path(__file__).parent
LONGEST_RUN = 64


@dataclass(frozen=True)
class Job:
    workload: Workload
    tensors: dict[str, torch.Tensor]
    stream: core.Stream

    @property
    def kernel_names(self) -> set[str]:
        return {launch.kernel.removesuffix("[i]") for launch in self.workload.step}

    @property
    def addresses(self) -> dict[str, int]:
        return {name: tensor.data_ptr() for name, tensor in self.tensors.items()}


@functools.cache
def compiled(source: str, package: Any = core) -> Any:
    options = package.ProgramOptions(arch=f"sm_{core.Device().arch}")
    return package.Program(source, "c++", options).compile("cubin")


def load(job: Job, load_kernel: Callable[[str, str], Any]) -> dict[str, Any]:
    """The job's kernels. The many are one cubin, loaded many times."""
    return {
        name: [load_kernel(SOURCE_OF_ONE_OF_MANY, name) for _ in range(MANY)]
        if name == "many"
        else load_kernel(SOURCE, name)
        for name in job.kernel_names
    }


def load_function(source: str, name: str) -> int:
    _, module = driver.cuModuleLoadData(bytes(compiled(source).code))
    return int(driver.cuModuleGetFunction(module, name.encode())[1])


def in_c(job: Job, route: int) -> Run:
    workload = job.workload
    steps_in_run = max(n for n in range(1, LONGEST_RUN // len(workload.step) + 1) if workload.steps % n == 0)
    lines = [f"long long {name} = {value};" for name, value in (job.addresses | workload.numbers).items()]
    for name, function in load(job, load_function).items():
        if isinstance(function, list):
            lines.append(f"static unsigned long long {name}[] = {{{', '.join(map(str, function))}}};")
        else:
            lines.append(f"unsigned long long {name} = {function};")
    lines.append(
        f"static Chain run; const int route = {route}, run_length = {steps_in_run * len(workload.step)};"
    )
    lines.append(f"for (long long i = 0; i < {workload.steps}; i++) {{")
    for launch in workload.step:
        arguments = ", ".join(f"ARGUMENT({argument})" for argument in launch.arguments.split(", "))
        lines.append(f"LAUNCH((CUfunction){launch.kernel}, {launch.grid}, {launch.block}, {{{arguments}}});")
    if workload.swap:
        lines.append("long long former = {0}; {0} = {1}; {1} = former;".format(*workload.swap))
    body = "\n".join(lines)
    function = compile_c(
        f"{(HERE / 'launcher.c').read_text()}\nint work(CUstream stream) {{\n{body}}}\nreturn 0; }}"
    ).work
    return functools.partial(function, ctypes.c_void_p(int(job.stream.handle)))


def in_python(
    job: Job,
    names: dict[str, Any],
    statement: Callable[[Launch, str], str],
    temporary: str = "{}",
    block: str = "if True",
) -> Run:
    """`statement` makes a launch with some arguments, in which each temporary has the form `temporary`."""
    workload, lines = job.workload, []
    for launch in workload.step:
        arguments = launch.arguments.split(", ")
        if arguments[0] in workload.temporaries:
            lines.append(f"{arguments[0]} = empty_like(example)")
        arguments = [temporary.format(name) if name in workload.temporaries else name for name in arguments]
        lines.append(statement(launch, ", ".join(arguments)))
    if workload.swap:
        lines.append("{0}, {1} = {1}, {0}".format(*workload.swap))
    names = workload.numbers | names | {"empty_like": torch.empty_like, "example": job.tensors.get("x")}
    swapped = ", ".join(f"{name}={name}" for name in workload.swap or ())
    step = textwrap.indent("\n".join(lines), "   ")
    exec(f"def run({swapped}):\n {block}:\n  for i in range({workload.steps}):\n{step}", names)
    run: Run = names["run"]
    return run


def core_names(job: Job, package: Any) -> dict[str, Any]:
    shapes = {(int(launch.grid), launch.block) for launch in job.workload.step if launch.grid.isdigit()}
    names = {f"config_{grid}_{block}": package.LaunchConfig(grid=grid, block=block) for grid, block in shapes}
    names |= load(
        job, lambda source, name: pickle.loads(pickle.dumps(compiled(source, package))).get_kernel(name)
    )
    names |= {
        name: package.Buffer.from_handle(tensor.data_ptr(), tensor.nbytes)
        for name, tensor in job.tensors.items()
    }
    stream = job.stream if package is core else package.Stream.from_handle(int(job.stream.handle))
    return names | {"launch": package.launch, "LaunchConfig": package.LaunchConfig, "stream": stream}


def config_of(launch: Launch) -> str:
    is_constant = launch.grid.isdigit()
    return (
        f"config_{launch.grid}_{launch.block}"
        if is_constant
        else f"LaunchConfig(grid={launch.grid}, block={launch.block})"
    )


def with_launch(job: Job, package: str, block: str = "if True") -> Run:
    names = core_names(job, importlib.import_module(package))
    return in_python(
        job,
        names,
        lambda launch, arguments: f"launch(stream, {config_of(launch)}, {launch.kernel}, {arguments})",
        "{}.data_ptr()",
        block,
    )


def with_prepared(job: Job) -> Run | None:
    workload, names = job.workload, core_names(job, core) | job.workload.numbers
    if (
        any("i" in f"{launch.arguments} {launch.grid}".replace(",", "").split() for launch in workload.step)
        or "many" in names
    ):
        return None
    prepared = {
        launch: core.PreparedLaunch(
            *eval(f"stream, {config_of(launch)}, {launch.kernel}, {launch.arguments}", names)
        )
        for launch in workload.step
    }
    steps = {f"step{index}": prepared[launch] for index, launch in enumerate(workload.step)}
    return in_python(job, steps, lambda launch, _: f"step{workload.step.index(launch)}.launch()")


def with_jit(job: Job, block: str = "if True") -> Run | None:
    if "many" in job.kernel_names:
        return None
    names = (
        {name: cupria.jit(SOURCE, name) for name in job.kernel_names} | job.tensors | {"stream": job.stream}
    )
    return in_python(
        job,
        names,
        lambda launch, arguments: f"{launch.kernel}({arguments}, grid={launch.grid}, block={launch.block})",
        block=block,
    )


def with_cupy(job: Job) -> Run:
    cupy = importlib.import_module("cupy")

    def load_kernel(source: str, name: str) -> Any:
        module = cupy.cuda.Module()
        module.load(bytes(compiled(source).code))
        return module.get_function(name)

    names = load(job, load_kernel) | {name: cupy.from_dlpack(tensor) for name, tensor in job.tensors.items()}
    names |= {name: np.int64(value) for name, value in job.workload.numbers.items()}
    names["stream"] = cupy.cuda.Stream.from_external(job.stream)
    return in_python(
        job,
        names,
        lambda launch, arguments: f"{launch.kernel}(({launch.grid},), ({launch.block},), ({arguments}))",
        "{}.data_ptr()",
        "with stream",
    )


def with_triton(job: Job) -> Run | None:
    if "many" in job.kernel_names:
        return None
    names = vars(importlib.import_module("workloads.triton_kernels")) | job.tensors
    return in_python(job, names, lambda launch, arguments: f"{launch.kernel}[({launch.grid},)]({arguments})")


@functools.cache
def tvm_module() -> Any:
    """A C++ function for each kernel, which checks nothing and calls the driver."""
    text, names = "", []
    for head in SOURCE.split("__global__ void ")[1:]:
        name, parameters = head.split(")")[0].split("(")
        kinds = [
            "Tensor" if "*" in each else "double" if "double" in each else "int64_t"
            for each in parameters.split(",")
        ]
        declared = ", ".join(f"{kind} a{n}" for n, kind in enumerate(kinds))
        passed = ", ".join(f"a{n}" for n in range(len(kinds)))
        text += f"void call_{name}(int64_t grid, int64_t block, {declared}) {{\n"
        text += f"send({load_function(SOURCE, name)}, grid, block, {passed}); }}\n"
        names.append(f"call_{name}")
    return importlib.import_module("tvm_ffi.cpp").load_inline(
        "workloads",
        cpp_sources=(HERE / "tvm_launcher.cpp").read_text() + text,
        functions=names,
        extra_include_paths=header_folders(),
        extra_ldflags=[library_path("cuda")],
    )


def with_tvm_ffi(job: Job) -> Run | None:
    if "many" in job.kernel_names:
        return None
    names = {name: getattr(tvm_module(), f"call_{name}") for name in job.kernel_names} | job.tensors
    return in_python(
        job, names, lambda launch, arguments: f"{launch.kernel}({launch.grid}, {launch.block}, {arguments})"
    )


LAUNCHERS: dict[str, Callable[[Job], Run | None]] = {
    "C": functools.partial(in_c, route=0),
    "C, a graph for each launch": functools.partial(in_c, route=1),
    "C, a graph for each run of launches": functools.partial(in_c, route=2),
    "upstream": functools.partial(with_launch, package="cuda.core"),
    "CuPy": with_cupy,
    "Triton": with_triton,
    "apache-tvm-ffi": with_tvm_ffi,
    "cupria, `launch`": functools.partial(with_launch, package="cupria.core"),
    "cupria, `jit`": with_jit,
    "cupria, prepared": with_prepared,
    "cupria, `launch` in a batch": functools.partial(
        with_launch, package="cupria.core", block="with stream.batch()"
    ),
    "cupria, `jit` in a batch": functools.partial(with_jit, block="with stream.batch()"),
}
