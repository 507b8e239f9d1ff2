"""A PTX kernel for each tensor-core form. It writes out its registers, so the answers fix their layouts too.

Each block gets another kind of numbers, in the order of `STYLES`.
"""

import functools
import itertools
import re
from dataclasses import dataclass

import numpy as np
from answers import digest, run_kernel
from operands import FLOATS, Float, Random

from cupria.core import LaunchConfig, ObjectCode

# Small integers add up exactly in any order. The rest show how sums are aligned, cut and rounded.
STYLES = ("integers", "ordinary", "extreme", "special")
LAYOUTS = {name: Float(*bits) for name, bits in FLOATS.items()}
LAYOUTS |= {"tf32": LAYOUTS["f32"], "e4m3": Float(4, 3), "e5m2": Float(5, 2)}
HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n"
TILE_BYTES = 16384


def width(kind):
    return LAYOUTS[kind].width if kind in LAYOUTS else int(kind[1:])


def number(random, kind, style):
    if kind not in LAYOUTS:
        near_a_limit = kind == "s32" and style == "special"
        return 2**31 - 2**13 + random.bits(14) if near_a_limit else random.bits(width(kind))
    layout = LAYOUTS[kind]
    sign, fraction = random.bits(1) * layout.sign, random.bits(layout.fraction)
    if style == "integers":
        return sign | random.choice([0, *map(layout.truncate, (1, 2, 3))])
    if style == "special" and random.below(64) == 0:
        return sign | random.choice([layout.infinity, layout.infinity - 1, layout.sign - 1])
    if style == "extreme":
        exponent = random.choice([0, 0, 1, 2, max(0, layout.bias // 2 - random.below(12))])
        return sign | (0 if random.below(3) == 0 else exponent << layout.fraction | fraction)
    return sign | (layout.bias - 3 + random.below(7)) << layout.fraction | fraction


@functools.cache
def operand(role, kind, size, style):
    """`size` bytes of numbers."""
    random, bits = Random(role + style[:2] + kind), width(kind)
    words = [
        sum(number(random, kind, style) << shift for shift in range(0, 64, bits)) for _ in range(size // 8)
    ]
    return np.array(words, np.uint64).view(np.uint8)


@dataclass(frozen=True)
class MatrixCase:
    name: str
    code: str
    # The kind and the bytes of a block's operands. `%in0` and so on point to them, and `%out` to the result.
    operands: tuple[tuple[str, int], ...]
    result: tuple[str, int]
    styles: tuple[str, ...] = STYLES
    threads: int = 32

    @property
    def inputs(self):
        roles = list(zip("abc", self.operands, strict=False))
        return np.concatenate([operand(role, *each, style) for style in self.styles for role, each in roles])

    @property
    def text(self):
        starts = [0, *itertools.accumulate(size for _, size in self.operands)]
        pointers = "".join(f"add.s64 %in{index}, %w, {start};" for index, start in enumerate(starts[:-1]))
        code = f"""
            .reg .pred %p; .reg .b32 %t, %x, %s, %a<8>, %b<8>, %c<64>, %d<64>;
            .reg .b64 %w, %v, %in<3>, %out; .reg .f64 %fa<8>, %fb<8>, %fc<8>, %fd<8>;
            .shared .align 1024 .b8 tiles[{2 * TILE_BYTES}];
            mov.u32 %t, %tid.x; mov.u32 %x, %ctaid.x; mov.u32 %s, tiles;
            ld.param.u64 %w, [output]; mad.wide.u32 %out, %x, {self.result[1]}, %w;
            ld.param.u64 %w, [input]; mad.wide.u32 %w, %x, {starts[-1]}, %w; {pointers}
            {self.code} ret;"""
        return f"{HEADER}.visible .entry form(.param .u64 input, .param .u64 output) {{{code}}}"

    @property
    def digest(self):
        return digest(self.text.split(), self.inputs)

    def run(self, stream):
        """A row of bytes for each style."""
        kernel = ObjectCode.from_ptx(self.text.encode()).get_kernel("form")
        config, blocks = LaunchConfig(grid=len(self.styles), block=self.threads), len(self.styles)
        return run_kernel(stream, config, kernel, self.inputs, blocks * self.result[1]).reshape(blocks, -1)


@dataclass
class Fragment:
    """A thread's registers for one matrix."""

    letter: str
    kind: str
    count: int

    def __post_init__(self):
        self.step = 8 if self.kind == "f64" else 4
        self.names = [f"%{'f' * (self.step == 8)}{self.letter}{index}" for index in range(self.count)]

    def __str__(self):
        return f"{{{', '.join(self.names)}}}"

    def bytes(self, threads=32):
        return self.count * self.step * threads

    def move(self, form, pointer, offset):
        lines = [
            form.format(8 * self.step, name, f"[%w+{offset + index * self.step}]")
            for index, name in enumerate(self.names)
        ]
        return f"mad.wide.u32 %w, %t, {self.bytes(1)}, {pointer};" + "".join(lines)

    def load(self, pointer):
        return self.move("ld.global.b{0} {1}, {2};", pointer, 0)

    def store(self, offset=0):
        return self.move("st.global.b{0} {2}, {1};", "%out", offset)


def fragment(letter, kind, elements, threads=32):
    return Fragment(letter, kind, elements * min(width(kind), 32) // (32 * threads))


def extents(shape):
    return map(int, re.findall(r"\d+", shape))


def mma(shape, d, a, b, c=None, extra="", layouts="row.col"):
    (m, n, k), c = extents(shape), c or d
    # Four groups of eight threads each do one product of this shape.
    threads = 8 if (shape, a) == ("m8n8k4", "f16") else 32
    parts = [fragment(*part, threads) for part in [("a", a, m * k), ("b", b, k * n), ("c", c, m * n)]]
    result, name = (
        fragment("d", d, m * n, threads),
        f"mma.sync.aligned.{shape}.{layouts}.{d}.{a}.{b}.{c}{extra}",
    )
    code = "".join(part.load(f"%in{index}") for index, part in enumerate(parts))
    code += f"{name} {result}, {', '.join(map(str, parts))};" + result.store()
    return MatrixCase(name, code, tuple((part.kind, part.bytes()) for part in parts), (d, result.bytes()))


def wmma(shape, kind, d, c, layouts, extra=""):
    """The result is the stored matrix, and then the fragments of A, B and C."""
    (m, n, k), (a_layout, b_layout, c_layout) = extents(shape), layouts.split(".")
    stride = max(32, k)
    parts = [fragment(*part) for part in [("a", kind, m * k), ("b", kind, k * n), ("c", c, m * n)]]
    if kind == "f16":
        parts[:2] = Fragment("a", kind, 8), Fragment("b", kind, 8)
    result, size = fragment("d", d, m * n), 32 * 32 * width(d) // 8
    types = f"{d}.{c}" if kind == "f16" else f"{d}.{kind}.{kind}.{c}"
    name = f"wmma.mma{extra * (kind == 'b1')}.sync.aligned.{a_layout}.{b_layout}.{shape}.{types}"
    name += extra * (kind != "b1")
    code, end = "", size
    for index, (part, layout) in enumerate(zip(parts, (a_layout, b_layout, c_layout), strict=True)):
        load = f"wmma.load.{part.letter}.sync.aligned.{layout}.{shape}.global.{part.kind}"
        code += f"{load} {part}, [%in{index}], {32 if index == 2 else stride};" + part.store(end)
        end += part.bytes()
    code += f"{name} {result}, {', '.join(map(str, parts))};"
    code += f"wmma.store.d.sync.aligned.{c_layout}.{shape}.global.{d} [%out], {result}, 32;"
    operands = tuple((part.kind, 32 * stride * width(part.kind) // 8) for part in parts)
    return MatrixCase(f"{name} {c_layout}", code, operands, (d, end), STYLES[:2])


def to_shared(pointer, start, size, threads):
    copies = (
        f"ld.global.b64 %v, [%w+{offset}]; st.shared.b64 [%x+{start + offset}], %v;"
        for offset in range(0, size, 8 * threads)
    )
    return f"mad.wide.u32 %w, %t, 8, {pointer}; mad.lo.u32 %x, %t, 8, %s;" + "".join(copies)


def matrix_move(opcode, count, transposed):
    name, part = f"{opcode}.sync.aligned.m8n8.x{count}{transposed}.shared.b16", Fragment("a", "u16", count)
    row = "mul.lo.u32 %x, %t, 13; and.b32 %x, %x, 31; mad.lo.u32 %x, %x, 16, %s;"
    code = to_shared("%in0", 0, 512, 32) + "bar.sync 0;" + row
    if opcode == "ldmatrix":
        code += f"{name} {part}, [%x];" + part.store()
    else:
        code += part.load("%in1") + f"{name} [%x], {part}; bar.sync 0; mad.lo.u32 %x, %t, 16, %s;"
        code += f"ld.shared.v4.b32 {Fragment('a', 'u16', 4)}, [%x];" + Fragment("a", "u16", 4).store()
    return MatrixCase(name, code, (("u16", 512), ("u16", 512)), ("u16", 512), STYLES[:1])


def descriptor(register, start, swizzle, base=0):
    mode, leading = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle], 2048 if swizzle else 256
    fields = mode << 62 | base << 49 | 1024 // 16 << 32 | leading // 16 << 16
    return f"""add.u32 %x, %s, {start}; bfe.u32 %x, %x, 4, 14; cvt.u64.u32 {register}, %x;
        or.b64 {register}, {register}, {fields:#x};"""


def wgmma(
    n, d, a, b, swizzle=0, start=0, base=0, in_registers=False, flags="1, 1, 1", transposes="0, 0", **case
):
    name = f"wgmma.mma_async.sync.aligned.m64n{n}k{256 // width(a)}.{d}.{a}.{b}{case.pop('extra', '')}"
    result, held = fragment("d", d, 64 * n, 128), Fragment("a", a, 4)
    keeps, *scales = flags.split(", ")
    options = ["%p", *scales * (a in LAYOUTS), *transposes.split(", ")[in_registers:] * (width(a) == 16)]
    code = to_shared("%in0", 0, TILE_BYTES, 128) + to_shared("%in1", TILE_BYTES, TILE_BYTES, 128)
    code += held.load("%in0") + result.load("%in2") + "fence.proxy.async; bar.sync 0;"
    code += descriptor("%w", start, swizzle, base) + descriptor("%v", TILE_BYTES + start, swizzle, base)
    code += f"""setp.ne.u32 %p, {keeps}, 0; wgmma.fence.sync.aligned;
        {name} {result}, {held if in_registers else "%w"}, %v, {", ".join(options)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""" + result.store()
    name += f" {'registers' if in_registers else 'shared'} {swizzle}+{start}/{base} {flags}, {transposes}"
    operands = (a, TILE_BYTES), (b, TILE_BYTES), (d, result.bytes(128))
    return MatrixCase(name, code, operands, (d, result.bytes(128)), threads=128, **case)


EXACT = {"styles": STYLES[:1]}
ORDERS = ["row.col", "col.row", "row.row", "col.col"]
WMMA_SHAPES = ["m16n16k16", "m8n32k16", "m32n8k16"]
MOVMATRIX = "movmatrix.sync.aligned.m8n8.trans.b16"
MATRIX_CASES = [
    *(matrix_move(*form) for form in itertools.product(["ldmatrix", "stmatrix"], [1, 2, 4], ["", ".trans"])),
    MatrixCase(
        MOVMATRIX,
        Fragment("a", "u16", 1).load("%in0") + f"{MOVMATRIX} %d0, %a0;" + Fragment("d", "u16", 1).store(),
        (("u16", 128),),
        ("u16", 128),
        **EXACT,
    ),
    *(mma(shape, d, "f16", "f16") for shape in ("m16n8k8", "m16n8k16") for d in ("f16", "f32")),
    *(mma("m8n8k4", d, "f16", "f16", layouts=order) for d in ("f16", "f32") for order in ORDERS),
    *(mma(shape, "f32", "bf16", "bf16") for shape in ("m16n8k8", "m16n8k16")),
    *(mma(shape, "f32", "tf32", "tf32") for shape in ("m16n8k4", "m16n8k8")),
    *(mma(shape, "f64", "f64", "f64") for shape in ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
    *(mma("m8n8k4", "f64", "f64", "f64", extra=rounding) for rounding in (".rz", ".rm")),
    *(mma(shape, "s32", "s8", "u8") for shape in ("m8n8k16", "m16n8k16", "m16n8k32")),
    *(mma(shape, "s32", "u4", "s4") for shape in ("m8n8k32", "m16n8k32", "m16n8k64")),
    *(mma(shape, "s32", "s8", "s8", extra=".satfinite") for shape in ("m16n8k16", "m16n8k32")),
    *(mma(shape, "s32", "b1", "b1", extra=".and.popc") for shape in ("m8n8k128", "m16n8k128", "m16n8k256")),
    mma("m16n8k256", "s32", "b1", "b1", extra=".xor.popc"),
    *(mma("m16n8k32", "f32", a, b) for a, b in itertools.product(["e4m3", "e5m2"], repeat=2)),
    *(mma(shape, d, "e4m3", "e5m2") for shape, d in [("m16n8k16", "f32"), ("m16n8k32", "f16")]),
    *(
        wmma(shape, kind, d, d, layouts)
        for shape in WMMA_SHAPES
        for kind, d in [("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("s8", "s32")]
        for layouts in ("row.col.row", "col.row.col")
    ),
    *(wmma("m16n16k16", "f16", d, c, "row.row.col") for d, c in [("f16", "f32"), ("f32", "f16")]),
    wmma("m16n16k16", "u8", "s32", "s32", "col.col.row", ".satfinite"),
    *(wmma("m16n16k8", "tf32", "f32", "f32", layouts) for layouts in ("row.col.row", "col.row.col")),
    *(wmma("m8n8k4", "f64", "f64", "f64", layouts) for layouts in ("row.col.row", "col.row.col")),
    wmma("m8n8k32", "s4", "s32", "s32", "row.col.row"),
    wmma("m8n8k128", "b1", "s32", "s32", "row.col.col", ".and.popc"),
    *(
        wgmma(8, d, kind, kind)
        for d, kind in [("f32", "f16"), ("f16", "f16"), ("f32", "bf16"), ("f32", "tf32")]
    ),
    *(
        wgmma(8, d, a, b)
        for d, a, b in [("f32", "e4m3", "e4m3"), ("f32", "e5m2", "e4m3"), ("f16", "e4m3", "e5m2")]
    ),
    *(wgmma(8, "s32", "s8", b, extra=extra) for b, extra in [("u8", ""), ("s8", ".satfinite")]),
    *(wgmma(24, "f32", kind, kind, 128, in_registers=True, **EXACT) for kind in ("f16", "tf32", "e4m3")),
    *(
        wgmma(16, "f32", "bf16", "bf16", flags=flags, **EXACT)
        for flags in ("0, 1, 1", "1, -1, 1", "1, -1, -1")
    ),
    *(
        wgmma(24, "f32", "f16", "f16", *place, **EXACT)
        for place in [(32, 0), (64, 32), (128, 96), (128, 128)]
    ),
    wgmma(24, "f32", "f16", "f16", 128, 128, 1, **EXACT),
    *(wgmma(128, "f16", "f16", "f16", swizzle, transposes="1, 1", **EXACT) for swizzle in (0, 32, 64, 128)),
    wgmma(16, "f32", "f16", "f16", 64, in_registers=True, transposes="0, 1", **EXACT),
]
