"""Triton's kernels and their checks, which know nothing of cupria. Each kernel's BUG plants a mistake."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr, BUG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    total = tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside)
    tl.store(out + at, total, mask=at <= n if BUG else inside)  # add: one element too many


def add(bug):
    x, y = random(1001), random(2002)[1001:]
    out = torch.empty_like(x)
    add_kernel[lambda meta: (triton.cdiv(1001, meta["BLOCK"]),)](x, y, out, 1001, BLOCK=256, BUG=bug)
    torch.testing.assert_close(out, x + y)


@triton.jit
def softmax_kernel(x, out, stride, width, BLOCK: tl.constexpr, BUG: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * stride + columns, columns < width
    row = tl.load(x + at, mask=inside | BUG, other=-float("inf"))  # softmax: no mask
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(bug):
    x = random(7, 300)
    out = torch.empty_like(x)
    softmax_kernel[(7,)](x, out, x.stride(0), 300, BLOCK=512, BUG=bug)
    torch.testing.assert_close(out, x.softmax(1))


@triton.jit
def layer_norm_kernel(x, weight, out, total, width, epsilon, BLOCK: tl.constexpr, BUG: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, mask=inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / width, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(out + at, normal * tl.load(weight + columns, mask=inside), mask=inside)
    if BUG:
        sums = total + columns
        tl.store(sums, tl.load(sums, mask=inside) + normal, mask=inside)  # layer_norm: no atomic
    else:
        tl.atomic_add(total + columns, normal, mask=inside)


def layer_norm(bug):
    x, weight = random(9, 200, dtype=torch.bfloat16), torch.nn.Parameter(random(200, dtype=torch.bfloat16))
    out, total = torch.empty_like(x), torch.zeros(200, device=DEVICE)
    loss = (weight * weight).sum()
    layer_norm_kernel[(9,)](x, weight, out, total, 200, 1e-5, BLOCK=256, BUG=bug)
    loss.backward()
    normal = torch.nn.functional.layer_norm(x.float(), (200,))
    torch.testing.assert_close(out, (normal * weight.detach()).bfloat16())
    torch.testing.assert_close(total, normal.sum(0))


@triton.autotune([triton.Config({"TILE": 32}), triton.Config({"TILE": 64}, num_stages=4)], key=["BUG"])
@triton.jit
def matmul_kernel(a, b, c, sizes, TILE: tl.constexpr, BUG: tl.constexpr):
    m, n, k = sizes
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < k) & (columns < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & ((columns < n) | BUG))  # matmul: rows overlap


def matmul(bug):
    a, b = random(96, 144, dtype=torch.float16), random(144, 80, dtype=torch.float16)
    c = torch.zeros(97, 80, device=DEVICE)
    matmul_kernel[lambda meta: (triton.cdiv(96, meta["TILE"]), triton.cdiv(80, meta["TILE"]))](
        a, b, c, (96, 80, 144), BUG=bug
    )
    torch.testing.assert_close(c[:96], a.float() @ b.float(), atol=1e-3, rtol=1e-3)


@triton.jit
def attention_kernel(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr, BUG: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH
    rows, features = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + head + rows[:, None] * WIDTH + features)
    largest = tl.full((TILE,), -float("inf"), tl.float32)
    weight, total = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + (2 if BUG else 1)) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        at = head + keys[:, None] * WIDTH + features
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale  # attention: a tile too far
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -float("inf"))
        now = tl.maximum(largest, tl.max(scores, 1))
        weights, fade = tl.exp(scores - now[:, None]), tl.exp(largest - now)
        weight = weight * fade + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total * fade[:, None])
        largest = now
    tl.store(out + head + rows[:, None] * WIDTH + features, total / weight[:, None])


def attention(bug):
    q, k, v = random(3, 2, 128, 64, dtype=torch.float16)
    k, out = k.clone(), torch.empty_like(q)
    attention_kernel[(2, 2)](q, k, v, out, 128, 0.125, WIDTH=64, TILE=64, BUG=bug)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    torch.testing.assert_close(out.float(), expected, atol=5e-3, rtol=0)


if __name__ == "__main__":
    import sys

    assert torch.cuda.is_available() == (DEVICE.type == "cuda")
    add(bug=sys.argv[1:] == ["bug"])
    print("right")
