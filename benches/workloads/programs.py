"""The workloads: which launches each makes, on which arrays, and what it must compute."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.floating]]

MANY = 2048
SOURCE = (Path(__file__).parent / "kernels.cu").read_text("utf-8")
SOURCE_OF_ONE_OF_MANY = 'extern "C" __global__ void many(float *x, long long) { x[threadIdx.x] += 1; }'


@dataclass(frozen=True)
class Launch:
    """Its kernel, arguments and grid are expressions of both C and Python, in which `i` counts the steps."""

    kernel: str
    arguments: str
    grid: str = "1"
    block: int = 256


@dataclass(frozen=True)
class Workload:
    name: str
    step: list[Launch]
    steps: int
    arrays: Arrays
    """As they are at the start."""
    result: Callable[[Arrays], Arrays]
    """Takes a copy of those."""
    numbers: dict[str, int] = field(default_factory=dict)
    temporaries: frozenset[str] = frozenset()
    """Arrays like `x` that Python allocates anew, before the launch that takes them first."""
    swap: tuple[str, str] | None = None
    """Arrays that change places after each step."""
    is_on_default_stream: bool = False
    tolerance: float = 1e-3


def repeated(
    name: str, launch: Launch, steps: int, total: float, is_on_default_stream: bool = False
) -> Workload:
    """Launches that add `total` to an array in all."""
    arrays: Arrays = {"x": np.ones(32, "f4"), "y": np.ones(32, "f4"), "sum": np.zeros(32, "f4")}
    result: Arrays = {"sum": np.full(32, total, "f4")}
    return Workload(
        name,
        [launch],
        steps,
        arrays,
        lambda _: result,
        {"n": 32},
        is_on_default_stream=is_on_default_stream,
        tolerance=1e-5,
    )


def solver(name: str, last: Launch) -> Workload:
    right_side = np.random.default_rng(0).random(256)
    matrix = 2.001 * np.eye(256) - np.eye(256, k=1) - np.eye(256, k=-1)
    arrays = {key: np.zeros(256) for key in ("x", "q", "sums", "residuals")} | {
        "r": right_side,
        "p": right_side,
    }
    arrays["sums"][0] = right_side @ right_side
    step = [
        Launch("apply", "p, q, n"),
        Launch("dot", "p, q, sums, one"),
        Launch("step", "x, r, p, q, sums"),
        Launch("dot", "r, r, sums, two"),
        last,
    ]
    numbers = {"n": 256, "one": 1, "two": 2}
    return Workload(
        name, step, 200, arrays, lambda _: {"x": np.linalg.solve(matrix, right_side)}, numbers, tolerance=1e-2
    )


def stencil() -> Workload:
    def result(arrays: Arrays) -> Arrays:
        now = arrays["now"].reshape(128, 128)
        for i in range(1000):
            around = sum(np.roll(now, by, axis) for by in (1, -1) for axis in (0, 1))
            now = now + 1e-6 * i * (around - 4 * now)
        return {"now": now.ravel()}

    arrays: Arrays = {name: np.random.default_rng(0).random(128 * 128, "f4") for name in ("now", "later")}
    return Workload(
        "stencil",
        [Launch("diffuse", "later, now, 1e-6 * i", "64")],
        1000,
        arrays,
        result,
        swap=("now", "later"),
    )


def decoder() -> Workload:
    layers, positions, random = range(3), 32, np.random.default_rng(0)
    arrays: Arrays = {"x": random.standard_normal(256, "f4")}
    step, x = [], "x"
    for n in layers:
        arrays |= {f"w{name}{n}": random.standard_normal((256, 256), "f4") / 64 for name in "qkvoud"}
        arrays |= {f"{name}{n}": np.zeros((positions, 256), "f4") for name in ("keys", "values")}
        out = "x" if n == layers[-1] else f"out{n}"
        step += [
            Launch("normalize", f"a{n}, {x}"),
            *(Launch("project", f"{name}{n}, w{name}{n}, a{n}", "256", 32) for name in "qkv"),
            Launch("attend", f"b{n}, q{n}, k{n}, v{n}, keys{n}, values{n}, i", "8", 1024),
            Launch("project_and_add", f"h{n}, wo{n}, b{n}, {x}", "256", 32),
            Launch("normalize", f"c{n}, h{n}"),
            Launch("project", f"u{n}, wu{n}, c{n}", "256", 32),
            Launch("silu", f"s{n}, u{n}"),
            Launch("project_and_add", f"{out}, wd{n}, s{n}, h{n}", "256", 32),
        ]
        x = out
    temporaries = frozenset(launch.arguments.split(", ")[0] for launch in step[:-1])

    def result(arrays: Arrays) -> Arrays:
        x = arrays["x"]
        for i in range(positions):
            for n in layers:
                a, keys, values = x / np.sqrt(np.mean(x * x)), arrays[f"keys{n}"], arrays[f"values{n}"]
                q, keys[i], values[i] = (arrays[f"w{name}{n}"] @ a for name in "qkv")
                scores = np.exp((keys[: i + 1] * q).reshape(-1, 8, 32).mean(2)).repeat(32, 1)
                h = x + arrays[f"wo{n}"] @ ((scores * values[: i + 1]).sum(0) / scores.sum(0))
                u = arrays[f"wu{n}"] @ (h / np.sqrt(np.mean(h * h)))
                x = h + arrays[f"wd{n}"] @ (u / (1 + np.exp(-u)))
        return {"x": x}

    arrays |= {name: np.zeros(256, "f4") for name in temporaries}
    return Workload("decoder", step, positions, arrays, result, temporaries=temporaries)


@functools.cache
def single_launches() -> list[Workload]:
    """These are timed until the host has made the last launch."""
    return [
        repeated(
            "4 arguments that change",
            Launch("add_scaled", "1.0 * i, x, sum, n", block=32),
            1000,
            sum(range(1000)),
        ),
        repeated(
            "3 tensors on the default stream", Launch("add_product", "sum, x, y", block=32), 1000, 1000, True
        ),
        repeated("a grid that changes", Launch("add_scaled", "1.0, x, sum, n", "1 + i", 32), 1000, 1000),
        repeated(f"{MANY:,} kernels, once each", Launch("many[i]", "sum, n", block=32), MANY, MANY),
    ]


@functools.cache
def whole_programs() -> list[Workload]:
    """These are timed until the GPU has finished."""
    return [
        solver("solver", Launch("turn", "p, r, sums")),
        solver("solver with a log", Launch("turn_and_log", "p, r, sums, residuals, i")),
        stencil(),
        decoder(),
        repeated("10 µs kernels", Launch("converge", "sum, 4000 + i", block=32), 200, 400),
        repeated("one long kernel", Launch("converge", "sum, 1000000", block=32), 1, 2),
    ]
