"""The kernels of kernels.cu and of the examples' RMSNorm, as a user of Triton writes them.

Each program does the work of one block.
"""

import triton
import triton.language as tl


@triton.jit
def add_scaled(by: tl.tensor, x: tl.tensor, y: tl.tensor, n: tl.tensor) -> None:
    i = tl.arange(0, 32)
    is_mine = tl.program_id(0) * 32 + i < n
    tl.store(y + i, tl.load(y + i, is_mine) + by * tl.load(x + i, is_mine), is_mine)


@triton.jit
def add_product(z: tl.tensor, x: tl.tensor, y: tl.tensor) -> None:
    i = tl.arange(0, 32)
    tl.store(z + i, tl.load(z + i) + tl.load(x + i) * tl.load(y + i))


@triton.jit
def apply(p: tl.tensor, q: tl.tensor, n: tl.tensor) -> None:
    i = tl.arange(0, 256)
    tl.store(
        q + i, 2.001 * tl.load(p + i) - tl.load(p + i - 1, i > 0, 0.0) - tl.load(p + i + 1, i + 1 < n, 0.0)
    )


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, sums: tl.tensor, which: tl.tensor) -> None:
    i = tl.arange(0, 256)
    tl.store(sums + which, tl.sum(tl.load(a + i) * tl.load(b + i)))


@triton.jit
def step(x: tl.tensor, r: tl.tensor, p: tl.tensor, q: tl.tensor, sums: tl.tensor) -> None:
    i, length = tl.arange(0, 256), tl.load(sums) / tl.load(sums + 1)
    tl.store(x + i, tl.load(x + i) + length * tl.load(p + i))
    tl.store(r + i, tl.load(r + i) - length * tl.load(q + i))


@triton.jit
def turn(p: tl.tensor, r: tl.tensor, sums: tl.tensor) -> None:
    i, latest = tl.arange(0, 256), tl.load(sums + 2)
    tl.store(p + i, tl.load(r + i) + latest / tl.load(sums) * tl.load(p + i))
    tl.debug_barrier()
    tl.store(sums, latest)


@triton.jit
def turn_and_log(
    p: tl.tensor, r: tl.tensor, sums: tl.tensor, residuals: tl.tensor, iteration: tl.tensor
) -> None:
    turn(p, r, sums)
    tl.store(residuals + iteration, tl.load(sums + 2))


@triton.jit
def diffuse(later: tl.tensor, now: tl.tensor, time_step: tl.tensor) -> None:
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    row, own = i - (i & 127), tl.load(now + i)
    around = tl.load(now + row + (i + 1 & 127)) + tl.load(now + row + (i - 1 & 127))
    around += tl.load(now + (i + 128 & 16383)) + tl.load(now + (i - 128 & 16383))
    tl.store(later + i, own + time_step * (around - 4 * own))


@triton.jit
def normalize(out: tl.tensor, x: tl.tensor) -> None:
    i = tl.arange(0, 256)
    values = tl.load(x + i)
    tl.store(out + i, values * tl.rsqrt(tl.sum(values * values) / 256))


@triton.jit
def project(out: tl.tensor, weights: tl.tensor, x: tl.tensor) -> None:
    row, i = tl.program_id(0), tl.arange(0, 256)
    tl.store(out + row, tl.sum(tl.load(weights + row * 256 + i) * tl.load(x + i)))


@triton.jit
def project_and_add(out: tl.tensor, weights: tl.tensor, x: tl.tensor, residual: tl.tensor) -> None:
    row, i = tl.program_id(0), tl.arange(0, 256)
    tl.store(out + row, tl.sum(tl.load(weights + row * 256 + i) * tl.load(x + i)) + tl.load(residual + row))


@triton.jit
def attend(
    out: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    position: tl.tensor,
) -> None:
    positions = tl.arange(0, 32)
    i = tl.program_id(0) * 32 + positions
    tl.store(keys + position * 256 + i, tl.load(k + i))
    tl.store(values + position * 256 + i, tl.load(v + i))
    tl.debug_barrier()
    cached = positions[:, None] * 256 + i[None, :]
    scores = tl.exp(tl.sum(tl.load(q + i)[None, :] * tl.load(keys + cached), 1) / 32)
    scores = tl.where(positions <= position, scores, 0.0)
    tl.store(out + i, tl.sum(scores[:, None] * tl.load(values + cached), 0) / tl.sum(scores))


@triton.jit
def silu(out: tl.tensor, x: tl.tensor) -> None:
    i = tl.arange(0, 256)
    values = tl.load(x + i)
    tl.store(out + i, values * tl.sigmoid(values))


@triton.jit
def converge(x: tl.tensor, rounds: tl.tensor) -> None:
    i = tl.arange(0, 32)
    value = tl.load(x + i)
    for _ in range(rounds):
        value = value * 0.5 + 1
    tl.store(x + i, tl.load(x + i) + value)


@triton.jit
def norm_forward(
    x: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    scales: tl.tensor,
    width: tl.tensor,
    epsilon: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + i, i < width, 0)
    scale = tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(scales + row, scale)
    tl.store(y + row * width + i, values * scale * tl.load(weight + i, i < width), i < width)


@triton.jit
def norm_backward(
    d_y: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    d_x: tl.tensor,
    d_weight: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values, scale = tl.load(x + row * width + i, i < width, 0), tl.load(scales + row)
    outer = tl.load(d_y + row * width + i, i < width, 0)
    weighted = outer * tl.load(weight + i, i < width, 0)
    pull = tl.sum(weighted * values) * scale * scale / width
    tl.store(d_x + row * width + i, scale * (weighted - values * pull), i < width)
    tl.atomic_add(d_weight + i, outer * values * scale, i < width)
