"""What one instruction costs for a warp on the CPU device, over `fma.f32`, and what fast math costs a kernel.

Needs a release build of cupria. It runs on one thread, with bounds checks alone. No GPU is used.
"""

import argparse
import os
import re
import time
from collections.abc import Callable, Sequence

import numpy as np

os.environ.update(CUPRIA_DEVICE="cpu", CUPRIA_CPU_THREADS="1", CUPRIA_CPU_CHECK="bounds")

from cupria.core import Device, LaunchConfig, Stream, jit

BASELINE = "fma.rn.f32 r, f, f, f"
# In a form, r and t are results of 32 bits, R of 64, h and g of 16, and p is a predicate.
# q holds in some lanes. The other letters are those of `OPERANDS`.
COMMON = """
    @q fma.rn.f32 r, f, f, f; @q add.s64 R, L, L; add.s32 r, i, i; mad.lo.s32 r, i, i, i; mul.hi.u32 r, i, i;
    mul.lo.s64 R, L, L; mul.hi.u64 R, L, L; div.s32 r, i, n; rem.u32 r, i, n; div.u64 R, L, N;
    rem.s64 R, L, N; shr.s64 R, L, n; dp4a.s32.s32 r, i, i, i; dp2a.lo.u32.s32 r, i, i, i;
    prmt.b32 r, i, i, 0x5410; lop3.b32 r, i, i, i, 0xE8; bfe.u32 r, i, n, 4; bfi.b32 r, i, i, n, 4;
    bfi.b64 R, L, L, 32, 32; shf.l.wrap.b32 r, i, i, n; popc.b32 r, i; clz.b32 r, i; clz.b64 r, L;
    brev.b32 r, i; add.s16 h, s, s; mul.lo.s16 h, s, s; shr.u16 h, s, n; mul.wide.u16 r, s, s;
    rem.u16 h, s, s; mov.b32 r, {s, s}; mov.b32 {h, g}, i; mov.b64 R, {i, i}; mov.b64 {r, t}, L;
    setp.lt.s32 p, i, i; setp.lt.s16 p, s, s; setp.lt.u64 p, L, L; setp.lt.f32 p, f, f;
    setp.lt.ftz.f32 p, f, f; setp.nan.f32 p, f, f; setp.lt.f64 p, D, D; setp.lt.and.s32 p, i, i, q;
    selp.b16 h, s, s, q; selp.f32 r, f, f, q; selp.f64 R, D, D, q; add.ftz.f32 r, f, f; mul.ftz.f32 r, f, f;
    fma.rn.ftz.f32 r, f, f, f; fma.rm.f32 r, f, f, f; add.rz.f32 r, f, f; max.f32 r, f, f;
    min.ftz.f32 r, f, f; abs.f32 r, f; neg.ftz.f32 r, f; copysign.f32 r, f, f; div.rn.f32 r, f, f;
    div.approx.ftz.f32 r, f, f; rcp.rn.f32 r, f; sqrt.approx.ftz.f32 r, f; add.f64 R, D, D;
    fma.rn.f64 R, D, D, D; max.f64 R, D, D; div.rn.f64 R, D, D; sqrt.rn.f64 R, D; rcp.approx.ftz.f64 R, D;
    cvt.s32.s8 r, i; cvt.u16.u64 h, L; cvt.rn.f32.s32 r, i; cvt.rn.f32.u16 r, s; cvt.rn.f32.u64 r, L;
    cvt.rn.f64.s64 R, L; cvt.rzi.s32.f32 r, f; cvt.rni.s32.f32 r, f; cvt.rzi.u32.f32 r, f;
    cvt.rzi.s64.f64 R, D; cvt.rmi.f32.f32 r, f; cvt.rni.f64.f64 R, D; cvt.sat.f32.f32 r, f; cvt.f64.f32 R, f;
    cvt.rn.f32.f64 r, D; cvt.rz.f32.f64 r, D
"""
TRANSCENDENTAL_OR_HALF = """
    ex2.approx.ftz.f32 r, f; lg2.approx.f32 r, f; sin.approx.ftz.f32 r, f; cos.approx.f32 r, f;
    tanh.approx.f32 r, f; rsqrt.approx.ftz.f32 r, f; rsqrt.approx.f64 R, D; add.f16 h, x, x;
    fma.rn.f16 h, x, x, x; mul.f16x2 r, X, X; fma.rn.f16x2 r, X, X, X; max.f16x2 r, X, X;
    fma.rn.bf16 h, x, x, x; fma.rn.bf16x2 r, X, X, X; ex2.approx.f16x2 r, X; tanh.approx.f16x2 r, X;
    setp.lt.f16 p, x, x; set.gt.f16x2.f16x2 r, X, X; cvt.f32.f16 r, x; cvt.rn.f16.f32 h, f;
    cvt.rn.bf16.f32 h, f; cvt.rn.f16x2.f32 r, f, f; cvt.rn.f16.s32 h, n; cvt.rzi.s32.f16 r, x
"""
COLLECTIVE_OR_SHARED = """
    shfl.sync.bfly.b32 r, i, 1, 31, -1; vote.sync.ballot.b32 r, q, -1; bar.sync 0; ld.shared.b32 r, [a]
"""
GROUPS = {
    "Common instructions": COMMON,
    "Transcendental and half instructions": TRANSCENDENTAL_OR_HALF,
    "Collectives and shared memory": COLLECTIVE_OR_SHARED,
}

# Each letter's constraint, and its value from 64 random bits `v`. The floats are between 0.5 and 4.5.
OPERANDS = {
    "i": ("r", "(int)v"),
    "n": ("r", "(int)(v % 31 + 1)"),
    "s": ("h", "(short)(v | 1)"),
    "L": ("l", "v"),
    "N": ("l", "v % 1000003 + 1"),
    "f": ("f", "0.5f + (v >> 40) * 0x1p-22f"),
    "D": ("d", "0.5 + v * 0x1p-62"),
    "x": ("h", "(short)(v & 0x83ff | 0x3c00)"),
    "X": ("r", "(int)(v & 0x83ff83ff | 0x3c003c00)"),
    "a": ("r", "(int)__cvta_generic_to_shared(shared + threadIdx.x)"),
}
THREADS, COPIES, TURNS = 64, 50, 1000

# Each works on rows of `WIDTH` floats, one row for each block.
WIDTH = 256
PRELUDE = """
template <bool MAX> __device__ float reduce(float v) {
    for (int step = 16; step; step /= 2) {
        float other = __shfl_xor_sync(~0u, v, step);
        v = MAX ? fmaxf(v, other) : v + other;
    }
    return v;
}
#define EACH for (int i = threadIdx.x; i < n; i += 32)
__global__ void kernel(const float *all, float *y, int n) {
    const float *x = all + blockIdx.x * n;
    y += blockIdx.x * n;
"""
KERNELS = {
    "softmax": """
        float top = -1e30f, sum = 0;
        EACH top = fmaxf(top, x[i]);
        top = reduce<true>(top);
        EACH sum += expf(x[i] - top);
        sum = reduce<false>(sum);
        EACH y[i] = expf(x[i] - top) / sum;""",
    "GELU": """
        EACH {
            float v = x[i];
            y[i] = 0.5f * v * (1 + tanhf(0.7978846f * (v + 0.044715f * v * v * v)));
        }""",
    "layer norm": """
        float mean = 0, variance = 0;
        EACH mean += x[i];
        mean = reduce<false>(mean) / n;
        EACH variance += (x[i] - mean) * (x[i] - mean);
        float scale = rsqrtf(reduce<false>(variance) / n + 1e-5f);
        EACH y[i] = (x[i] - mean) * scale * all[i] + all[n + i];""",
    "rotary embedding": """
        EACH {
            float angle = blockIdx.x * powf(10000.f, -(i & ~1) / (float)n);
            y[i] = x[i] * cosf(angle) + x[i ^ 1] * sinf(angle) * (i & 1 ? 1 : -1);
        }""",
    "n-body": """
        const float4 *bodies = (const float4 *)x;
        float4 own = bodies[threadIdx.x], pull = {};
        for (int j = 0; j < n / 4; j++) {
            float4 other = bodies[j];
            float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
            float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
            float weight = other.w * inverse * inverse * inverse;
            pull.x += dx * weight, pull.y += dy * weight, pull.z += dz * weight;
        }
        ((float4 *)y)[threadIdx.x] = pull;""",
    "Mandelbrot set": """
        float re = 0, im = 0, x0 = x[threadIdx.x] / 16, y0 = x[threadIdx.x + 32] / 16;
        for (int turn = 0; turn < n && re * re + im * im < 4; turn++) {
            float next = re * re - im * im + x0;
            im = 2 * re * im + y0, re = next;
        }
        y[threadIdx.x] = re;""",
    "matrix product": """
        float sum = 0;
        for (int k = 0; k < n; k++) sum += x[k] * all[k * 32 + threadIdx.x];
        y[threadIdx.x] = sum;""",
}

Run = Callable[[], None]


def repeating(form: str, stream: Stream) -> Run:
    """A kernel that runs one instruction over and over, on operands that differ by lane and stay ordinary."""
    operands: list[str] = []

    def operand(letter: re.Match[str]) -> str:
        constraint, value = OPERANDS[letter[0]]
        word = f"bits[{len(operands) * THREADS} + threadIdx.x]"
        operands.append(f'"{constraint}"([&](auto v) {{ return {value}; }}({word}))')
        return f"%{len(operands) + 3}"

    code = re.sub(rf"\b[{''.join(OPERANDS)}]\b", operand, form) + ";"
    kernel = jit(rf"""
    __global__ void kernel(unsigned long long *bits, int turns) {{
        __shared__ int shared[{THREADS}];
        shared[threadIdx.x] = 0;
        int narrow; long long wide; short brief;
        asm volatile("{{ .reg .b32 r, t; .reg .b64 R; .reg .b16 h, g; .reg .pred p, q, more;"
            "mov.b32 r, 0; mov.b64 R, 0; mov.b16 h, 0; mov.pred p, 0;"
            "mov.b32 t, %%laneid; setp.lt.u32 q, t, 9;"
            "again: {code * COPIES}"
            "sub.s32 %3, %3, 1; setp.gt.s32 more, %3, 0; @more bra again;"
            "selp.b32 %0, r, t, p; mov.b64 %1, R; mov.b16 %2, h; }}"
            : "=r"(narrow), "=l"(wide), "=h"(brief), "+r"(turns) : {", ".join(operands)} : "memory");
        bits[{4 * THREADS} + threadIdx.x] = narrow + wide + brief + shared[threadIdx.x];
    }}""")
    bits = np.random.default_rng(0).integers(2**64, size=5 * THREADS, dtype=np.uint64)

    def run() -> None:
        kernel(bits, TURNS, config=LaunchConfig(grid=1, block=THREADS), stream=stream)
        stream.sync()

    return run


def on_rows(body: str, fast_math: bool, stream: Stream) -> Run:
    kernel = jit(f"{PRELUDE}{body}\n}}", options={"use_fast_math": fast_math})
    x = np.random.default_rng(0).standard_normal((512, WIDTH), np.float32)
    y = np.zeros_like(x)

    def run() -> None:
        kernel(x, y, WIDTH, config=LaunchConfig(grid=len(x), block=32), stream=stream)
        stream.sync()

    return run


def best_seconds(runs: Sequence[Run], rounds: int) -> list[float]:
    """The runs take turns, so that a busy spell of the machine falls on them alike."""
    best = [float("inf")] * len(runs)
    for _ in range(rounds + 1):
        for index, run in enumerate(runs):
            start = time.process_time()
            run()
            best[index] = min(best[index], time.process_time() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", default="", help="a pattern for the instructions and kernels to time")
    arguments = parser.parse_args()
    stream = Device().create_stream()
    baseline = repeating(BASELINE, stream)
    count = THREADS // 32 * COPIES * TURNS
    print("Processor time, the best of each. An instruction's is for one warp.")
    for title, text in GROUPS.items():
        forms = [form.strip() for form in text.split(";") if re.search(arguments.only, form)]
        unit, *times = best_seconds(
            [baseline, *(repeating(form, stream) for form in forms)], arguments.rounds
        )
        print(f"\n| {title} | ns | Over `fma.f32` |\n|---|--:|--:|")
        for form, seconds in zip([BASELINE, *forms], [unit, *times], strict=True):
            print(f"| `{form}` | {seconds / count * 1e9:.1f} | {seconds / unit:.1f} |")
    print("\n| Kernel | Plain, ms | Fast math, ms | Ratio |\n|---|--:|--:|--:|")
    for name, body in KERNELS.items():
        if re.search(arguments.only, name):
            plain, fast = best_seconds(
                [on_rows(body, flag, stream) for flag in (False, True)], arguments.rounds
            )
            print(f"| {name} | {plain * 1e3:.2f} | {fast * 1e3:.2f} | {fast / plain:.2f} |")


if __name__ == "__main__":
    main()
