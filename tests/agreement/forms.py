"""The table of instruction forms.

`form(pattern, signature, types)` adds a form for each choice in each `<a|b>` and for each type `T`.
`2T` is the type of twice the width, and `UT` the unsigned one. The signature gives the kinds of the results
%d and %e, then those of the operands %a, %b, %c and %x (see operands.py). A bare opcode gets them in order.
The scratch registers are listed in form_kernels.py.

`bound` and `unspecified` take effect only in the comparison, so they can change with no new recording.
"""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from comparison import Bound
from operands import numbers


@dataclass(frozen=True)
class Form:
    name: str
    code: str
    results: tuple[str, ...]
    operands: tuple[str, ...]
    # Where PTX calls the result approximate.
    bound: Bound | None
    # Picks the rows of operands for which PTX promises nothing.
    unspecified: Callable | None


FORMS = []


def expand(pattern):
    parts = re.split(r"<(.*?)>", pattern)
    choices = [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]
    return ["".join(choice) for choice in itertools.product(*choices)]


def with_type(text, kind):
    if "2T" in text or "UT" in text:
        text = text.replace("2T", f"{kind[0]}{2 * int(kind[1:])}").replace("UT", f"u{kind[1:]}")
    return text.replace("T", kind)


def form(pattern, signature, types="T", bound=None, unspecified=None):
    for kind in types.split():
        results, operands = (tuple(side.split()) for side in with_type(signature, kind).split(":"))
        for name in expand(with_type(pattern, kind)):
            registers = ", ".join(f"%{letter}" for letter in "dabcx"[: 1 + len(operands)])
            code = name if " " in name else f"{name} {registers}"
            FORMS.append(Form(name, code, results, operands, bound, unspecified))


SIGNED, UNSIGNED, BITS = "s16 s32 s64", "u16 u32 u64", "b16 b32 b64"
INTEGERS, WIDE_INTEGERS = f"{SIGNED} {UNSIGNED}", "s32 u32 s64 u64"
ALL_INTEGERS = f"s8 u8 {INTEGERS}"
F16, BF16 = "f16 f16x2", "bf16 bf16x2"
ROUND, TO_INTEGER = "<.rn|.rz|.rm|.rp>", "<.rni|.rzi|.rmi|.rpi>"
ORDERED = "eq|ne|lt|le|gt|ge"
FLOAT_TESTS = f"<{ORDERED}|equ|neu|ltu|leu|gtu|geu|num|nan>"


def division_by_zero(rows):
    return rows[:, 1] == 0


def beyond(limit):
    def outside(rows):
        size = abs(numbers(rows[:, 0], "f32")[:, 0])
        return np.isfinite(size) & (size > limit)

    return outside


def integer_arithmetic():
    form("<add|sub|mul.lo|mul.hi|min|max>.T", "T: T T", INTEGERS)
    form("<div|rem>.T", "T: T T", INTEGERS, unspecified=division_by_zero)
    form("<add.sat|sub.sat|min.relu|max.relu>.s32", "s32: s32 s32")
    form("<add|min|max>.T", "T: T T", "s16x2 u16x2")
    form("<min|max>.relu.T", "T: T T", "s16x2")
    form("<abs|neg>.T", "T: T", SIGNED)
    form("<mad.lo|mad.hi|sad>.T", "T: T T T", INTEGERS)
    form("mul.wide.T", "2T: T T", "s16 u16 s32 u32")
    form("mad.wide.T", "2T: T T 2T", "s16 u16 s32 u32")
    form("mul24<.lo|.hi>.T", "T: T T", "s32 u32")
    form("mad24<.lo|.hi>.T", "T: T T T", "s32 u32")
    form("<mad|mad24>.hi.sat.s32", "s32: s32 s32 s32")
    form("<dp4a|dp2a.lo|dp2a.hi><.s32|.u32><.s32|.u32>", "b32: b32 b32 b32")
    form("<add|mul.lo|mul.hi|div|rem|min>.T %d, %a, <-7|10|0x7F>", "T: T", SIGNED)


def carry_chains():
    for kind in WIDE_INTEGERS.split():
        scratch = "%t" if kind.endswith("32") else "%w"
        carry, borrow = "addc.T %e, 0, 0", "subc.T %e, 0, 0"
        form(f"add.cc.T %d, %a, %b; {carry}", "T T: T T", kind)
        form(f"sub.cc.T %d, %a, %b; {borrow}", "T T: T T", kind)
        form(f"mad<.lo|.hi>.cc.T %d, %a, %b, %c; {carry}", "T T: T T T", kind)
        carry_in = f"cvt.UT.u32 {scratch}, %x; add.cc.T {scratch}, {scratch}, -1"
        form(f"{carry_in}; madc<.lo|.hi>.cc.T %d, %a, %b, %c; {carry}", "T T: T T T bit", kind)
        form(f"{carry_in}; madc<.lo|.hi>.T %d, %a, %b, %c", "T: T T T bit", kind)
        carry_in = carry_in.replace("%x", "%c")
        form(f"{carry_in}; addc<|.cc>.T %d, %a, %b; {carry}", "T T: T T bit", kind)
        borrow_in = f"cvt.UT.u32 {scratch}, %c; sub.cc.T {scratch}, 0, {scratch}"
        form(f"{borrow_in}; subc<|.cc>.T %d, %a, %b; {borrow}", "T T: T T bit", kind)


def bit_operations():
    form("<and|or|xor>.T", "T: T T", f"pred {BITS}")
    form("<not|mov>.T", "T: T", f"pred {BITS}")
    form("cnot.T", "T: T", BITS)
    form("shl.T", "T: T shift", BITS)
    form("shr.T", "T: T shift", f"{BITS} {INTEGERS}")
    form("<popc|clz>.T", "u32: T", "b32 b64")
    form("brev.T", "T: T", "b32 b64")
    form("bfind<|.shiftamt>.T", "u32: T", WIDE_INTEGERS)
    form("bfe.T", "T: T field field", WIDE_INTEGERS)
    form("bfi.T", "T: T T field field", "b32 b64")
    form("fns.b32", "b32: b32 base step")
    form("prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16>", "b32: b32 b32 b32")
    form("lop3.b32 %d, %a, %b, %c, <0|0x01|0x1E|0x80|0x96|0xCA|0xE8|0xFF>", "b32: b32 b32 b32")
    form("shf<.l|.r><.clamp|.wrap>.b32", "b32: b32 b32 shift")
    form("bmsk<.clamp|.wrap>.b32", "b32: shift shift")
    form("szext<.clamp|.wrap>.T", "T: T shift", "s32 u32")
    form("mov.b32 %d, {%a, %b}", "b32: b16 b16")
    form("mov.b64 %d, {%a, %b}", "b64: b32 b32")
    form("mov.b64 %d, {%a, %b, %c, %x}", "b64: b16 b16 b16 b16")
    form("mov.b32 {%d, %e}, %a", "b16 b16: b32")
    form("mov.b64 {%d, %e}, %a", "b32 b32: b64")
    form("mov.b64 {_, %d}, %a", "b32: b64")
    form("mov.b64 {%h, %d, %i, %e}, %a", "b16 b16: b64")


def float_arithmetic():
    form("<add|sub|mul><|.rn|.rz|.rm|.rp><|.ftz><|.sat>.f32", "f32: f32 f32")
    form("<add|sub|mul><|.rn|.rz|.rm|.rp>.f64", "f64: f64 f64")
    form(f"<fma|mad>{ROUND}<|.ftz><|.sat>.f32", "f32: f32 f32 f32")
    form(f"<fma|mad>{ROUND}.f64", "f64: f64 f64 f64")
    form(f"div{ROUND}<|.ftz>.f32", "f32: f32 f32")
    form(f"div{ROUND}.f64", "f64: f64 f64")
    form(f"<rcp|sqrt>{ROUND}<|.ftz>.f32", "f32: f32")
    form(f"<rcp|sqrt>{ROUND}.f64", "f64: f64")
    form("<abs|neg><|.ftz>.T", "T: T", f"f32 {F16}")
    form("<abs|neg>.T", "T: T", f"f64 {BF16}")
    form("<min|max><|.ftz><|.NaN><|.xorsign.abs>.T", "T: T T", f"f32 {F16}")
    form("<min|max><|.NaN><|.xorsign.abs>.T", "T: T T", BF16)
    form("<min|max>.f64", "f64: f64 f64")
    form("copysign.T", "T: T T", "f32 f64")
    form("testp<.finite|.infinite|.number|.notanumber|.normal|.subnormal>.T", "pred: T", "f32 f64")
    form("<add|mul>.rn.f32 %d, %a, <0f3FC00000|0fBDCCCCCD|1.25>", "f32: f32")
    form("<add|mul>.rn.f64 %d, %a, <0d3FF8000000000000|0dBFB999999999999A|1.25>", "f64: f64")
    form("<add|sub|mul><|.rn><|.ftz><|.sat>.T", "T: T T", F16)
    form("<add|sub|mul><|.rn>.T", "T: T T", BF16)
    form("fma.rn<|.ftz><|.sat|.relu>.T", "T: T T T", F16)
    form("fma.rn<|.relu>.T", "T: T T T", BF16)


def approximations():
    form("div<.approx|.full><|.ftz>.f32", "f32: f32 f32", bound=Bound(ulps=2))
    form("rcp.approx<|.ftz>.f32", "f32: f32", bound=Bound(ulps=1))
    form("sqrt.approx<|.ftz>.f32", "f32: f32", bound=Bound(relative=2**-23))
    form("rsqrt.approx<|.ftz>.f32", "f32: f32", bound=Bound(relative=2**-22.9))
    # PTX states no bound for this one.
    form("rsqrt.approx.f64", "f64: f64", bound=Bound(ulps=1))
    # These read and write only the upper 20 bits of the fraction.
    form("<rcp|rsqrt>.approx.ftz.f64", "f64: f64", bound=Bound(ulps=2**32))
    trigonometric = {"bound": Bound(absolute=2**-20.5), "unspecified": beyond(2 * math.pi)}
    form("<sin|cos>.approx<|.ftz>.f32", "f32: f32", **trigonometric)
    form("lg2.approx<|.ftz>.f32", "f32: f32", bound=Bound(relative=2**-22, absolute=2**-22))
    form("ex2.approx<|.ftz>.f32", "f32: f32", bound=Bound(ulps=2))
    form("tanh.approx.f32", "f32: f32", bound=Bound(relative=2**-11))
    form("tanh.approx.T", "T: T", F16, Bound(absolute=2**-10.987))
    form("tanh.approx.T", "T: T", BF16, Bound(absolute=2**-8))
    form("ex2.approx.T", "T: T", F16, Bound(relative=2**-9.9))
    form("ex2.approx.ftz.T", "T: T", BF16, Bound(relative=2**-7))


def comparisons():
    form("setp.<eq|ne>.T", "pred: T T", BITS)
    form(f"setp.<{ORDERED}>.T", "pred: T T", INTEGERS)
    form("setp.<lo|ls|hi|hs>.T", "pred: T T", UNSIGNED)
    form(f"setp.{FLOAT_TESTS}<|.ftz>.T", "pred: T T", "f32 f16")
    form(f"setp.{FLOAT_TESTS}.T", "pred: T T", "f64 bf16")
    form(f"setp.{FLOAT_TESTS}.T %d|%e, %a, %b", "pred pred: T T", "f16x2 bf16x2")
    form("setp.lt.ftz.T %d|%e, %a, %b", "pred pred: T T", "f16x2")
    form("setp.lt.T %d|%e, %a, %b", "pred pred: T T", "s32 f32")
    form("setp.lt<.and|.or|.xor>.T %d|%e, %a, %b, <|!>%c", "pred pred: T T pred", "s32 f32 f16x2")
    form(f"set.<{ORDERED}><.u32|.f32>.T", "b32: T T", "s32 u32")
    form(f"set.{FLOAT_TESTS}.u32.T", "b32: T T", "f32 f64 f16x2 bf16x2")
    form(f"set.{FLOAT_TESTS}.T.T", "T: T T", f"f32 {F16} {BF16}")
    form("set.lt<.u32|.s32|.f32>.T", "b32: T T", "s16 u16 s64 u64")
    form("set.lt<.s32|.f32>.T", "b32: T T", "f64")
    form("set.lt.ftz.u32.T", "b32: T T", f"f32 {F16}")
    form("set.lt<.u32|.s32>.T", "b32: T T", "f16 bf16")
    form("set.lt<.u16|.s16>.T", "b16: T T", "f16 bf16")
    form("set.lt<.f16|.bf16>.T", "b16: T T", "s32 f32 f64")
    form("set.ge<.and|.or|.xor>.u32.T %d, %a, %b, <|!>%c", "b32: T T pred", "s32 f32")
    form("selp.T", "T: T T pred", f"{BITS} {INTEGERS} f32 f64")
    form("slct.T.s32", "T: T T s32", "b16 u32 s64 f32 f64")
    form("slct<|.ftz>.T.f32", "T: T T f32", "b16 u32 s64 f32 f64")
    jump = "ways: .branchtargets first, second; brx.idx %b, ways"
    form(f"{jump}; first: not.b32 %a, %a; second: mov.b32 %d, %a", "b32: b32 bit")
    form("mov.b32 %d, %a; @<|!>%c mov.b32 %d, %b", "b32: b32 b32 pred")


def contains(outer, inner):
    """Whether one integer type holds every value of another. PTX refuses .sat there."""
    outer_width, inner_width = int(outer[1:]), int(inner[1:])
    return (
        outer_width >= inner_width if outer[0] == inner[0] else outer[0] == "s" and outer_width > inner_width
    )


def conversions():
    for source in ALL_INTEGERS.split():
        form(f"cvt.T.{source}", f"T: {source}", ALL_INTEGERS)
        narrower = " ".join(kind for kind in ALL_INTEGERS.split() if not contains(kind, source))
        form(f"cvt.sat.T.{source}", f"T: {source}", narrower)
    # A register may be wider than the type: it is cut on the way in, and extended on the way out.
    form("cvt.T.s32 %d, %a", "b32: s32", "s8 u8 s16 u16")
    form("cvt<.s32|.u32>.T %d, %a", "b32: b32", "s8 u8 s16 u16")
    form("cvt<.s64|.u64>.T %d, %a", "b64: b64", "s8 u8 s16 u16 s32 u32")
    form("cvt.rzi.T.f32 %d, %a", "b32: f32", "s8 u8 s16 u16")
    for real in ("f16", "bf16", "f32", "f64"):
        integers = INTEGERS if real == "bf16" else ALL_INTEGERS
        form(f"cvt{ROUND}.{real}.T", f"{real}: T", integers)
        form(f"cvt{TO_INTEGER}.T.{real}", f"T: {real}", integers)
        form(f"cvt<|.rni|.rzi|.rmi|.rpi>.{real}.{real}", f"{real}: {real}")
    form(f"cvt{TO_INTEGER}.ftz.T.f32", "T: f32", f"{ALL_INTEGERS} f32")
    form("cvt.rni.sat.T.f32", "T: f32", ALL_INTEGERS)
    form("cvt.rni.sat.T.f64", "T: f64", ALL_INTEGERS)
    form("cvt.rn.sat.T.s32", "T: s32", "f16 f32 f64")
    form("cvt<|.rni|.rpi>.sat.T.T", "T: T", "f16 f32 f64")
    form("cvt.ftz<|.sat>.f32.f32", "f32: f32")
    form("cvt<|.ftz><|.sat>.f32.f16", "f32: f16")
    form("cvt<|.ftz>.f32.bf16", "f32: bf16")
    form("cvt<|.ftz><|.sat>.f64.f32", "f64: f32")
    form("cvt.f64.T", "f64: T", "f16 bf16")
    form(f"cvt{ROUND}<|.ftz><|.sat>.f32.f64", "f32: f64")
    form(f"cvt{ROUND}<|.ftz><|.sat>.f16.f32", "f16: f32")
    form(f"cvt{ROUND}<|.ftz>.bf16.f32", "bf16: f32")
    form(f"cvt{ROUND}.T.f64", "T: f64", "f16 bf16")
    form(f"cvt{ROUND}.f16.bf16", "f16: bf16")
    form(f"cvt{ROUND}.bf16.f16", "bf16: f16")
    form("cvt<.rn|.rz><.relu|.satfinite|.relu.satfinite>.T.f32", "T: f32", "f16 bf16")
    form("cvt<.rn|.rz><|.relu><|.satfinite>.T.f32", "T: f32 f32", "f16x2 bf16x2")
    form("cvt<.rna|.rna.satfinite|.rn|.rz|.rn.relu|.rz.relu>.tf32.f32", "b32: f32")
    form("cvt.rn.satfinite<|.relu><.e4m3x2|.e5m2x2>.f32", "b16: f32 f32")
    form("cvt.rn.satfinite<|.relu><.e4m3x2|.e5m2x2>.f16x2", "b16: f16x2")
    form("cvt.rn<|.relu>.f16x2<.e4m3x2|.e5m2x2>", "f16x2: b16")
    form("cvt.pack.sat<.u16|.s16>.s32", "b32: s32 s32")
    form("cvt.pack.sat<.u8|.s8|.u4|.s4|.u2|.s2>.s32.b32", "b32: s32 s32 b32")


def memory_accesses():
    """Each thread works on eight bytes of its own. An atomic gives what it returned and what it left."""
    places = [(".global", "%global"), (".shared", "%shared"), ("", "%global"), ("", "%window")]
    for space, address in places:

        def atomic(operations, types, reducible=True, space=space, address=address):
            for kind in types.split():
                bits = "b32" if kind.endswith("x2") else f"b{kind[-2:]}"
                before, after = f"st{space}.{bits} [{address}], %a", f"ld{space}.{bits} %d, [{address}]"
                rest, extra = (", %c", " T") if operations == "cas" else ("", "")
                atom = f"atom{space}.{operations}.T %e, [{address}], %b{rest}"
                form(f"{before}; {atom}; {after}", f"T T: T T{extra}", kind)
                if reducible and space:
                    form(f"{before}; red{space}.{operations}.T [{address}], %b; {after}", "T: T T", kind)

        atomic("add", "s32 u32 u64 f32 f64")
        atomic("add.noftz", f"{F16} {BF16}")
        atomic("<min|max>", WIDE_INTEGERS)
        atomic("<inc|dec>", "u32")
        atomic("<and|or|xor>", "b32 b64")
        atomic("exch", "b32 b64", reducible=False)
        atomic("cas", BITS, reducible=False)
    orders = "<.relaxed.cta|.acquire.gpu|.release.sys|.acq_rel.gpu>"
    form(
        f"st.b32 [%global], %a; atom{orders}.add.u32 %e, [%global], %b; ld.b32 %d, [%global]",
        "b32 b32: u32 u32",
    )
    for space, address in [*places, (".local", "%local")]:
        store = f"st{space}.b64 [{address}], %a"
        form(f"{store}; ld{space}.T %d, [{address}+4]", "b64: b64", "s8 u8 s16 u16 s32 u32")
        form(f"{store}; ld{space}.T %d, [{address}+2]", "b32: b64", "s8 u8 s16 u16")
        form(
            f"{store}; st{space}.T [{address}+4], %b; ld{space}.b64 %d, [{address}]", "b64: b64 b32", "u8 u16"
        )
        form(f"{store}; ld{space}.v2.T {{%d, %e}}, [{address}]", "b32 b32: b64", "s8 s16 u32 f32")
        form(f"{store}; ld{space}.v4.T {{%h, %d, %i, %e}}, [{address}]", "b16 b16: b64", "s8 u16")
        form(f"st{space}.v2.u32 [{address}], {{%a, %b}}; ld{space}.b64 %d, [{address}]", "b64: b32 b32")
    form(
        "st<.volatile|.relaxed.gpu|.release.sys|.wt|.cs>.b32 [%global], %a; ld.b32 %d, [%global]", "b32: b32"
    )
    form(
        "st.b32 [%global], %a; ld<.volatile|.relaxed.gpu|.acquire.sys|.cv|.cg>.b32 %d, [%global]", "b32: b32"
    )
    form("<ld.global.nc|ld.global.nc.L1::no_allocate|ld.global.L2::128B>.b64 %d, [%in]", "b64: b64")
    form("ld.param.u64 %w, [input]; ldu.global.b32 %d, [%w+8]", "b32: b32")
    hints = "<prefetch.global.L2 [%in]|membar.cta|membar.gl|membar.sys|fence.sc.gpu|fence.acq_rel.cta>"
    form(f"{hints}; mov.b32 %d, %a", "b32: b32")
    waits = "<cp.async.wait_all|cp.async.commit_group; cp.async.wait_group 0>"
    copy = "cp.async.ca.shared.global [%shared], [%in], 8<|, 3|, 0>"
    form(f"{copy}; {waits}; ld.shared.b64 %d, [%shared]", "b64: b64")
    allocate = "stacksave.u64 %w; alloca.u64 %local, 16, 8"
    form(
        f"{allocate}; st.local.b64 [%local+8], %a; ld.local.b32 %d, [%local+12]; stackrestore.u64 %w",
        "b32: b64",
    )
    form("isspacep<.global|.shared|.local|.const> %d, <%global|%window>", "pred: bit")


def warp_operations():
    form("shfl.sync<.up|.down|.bfly|.idx>.b32 %d|%e, %a, %b, %c, -1", "b32 pred: b32 lane clamp")
    form("shfl.sync<.down|.bfly|.idx>.b32 %d, %a, <1|9>, 0x101F, %half", "b32: b32")
    for mask in ("-1", "%half"):
        form(f"vote.sync<.all|.any|.uni>.pred %d, <|!>%a, {mask}", "pred: warp_pred")
        form(f"vote.sync.ballot.b32 %d, <|!>%a, {mask}", "b32: warp_pred")
        form(f"match.any.sync.T %d, %a, {mask}", "b32: warp_T", "b32 b64")
        form(f"match.all.sync.T %d|%e, %a, {mask}", "b32 pred: warp_T", "b32 b64")
        form(f"redux.sync<.add|.min|.max>.T %d, %a, {mask}", "T: warp_T", "s32 u32")
        form(f"redux.sync<.and|.or|.xor>.b32 %d, %a, {mask}", "b32: warp_b32")
    form("<bar|barrier>.red.popc.u32 %d, 0, <|!>%a", "u32: warp_pred")
    form("<bar|barrier>.red<.and|.or>.pred %d, 0, <|!>%a", "pred: warp_pred")
    form("bar.warp.sync -1; activemask.b32 %d", "b32: bit")
    form("mov.u32 %d, %lane<id|mask_eq|mask_lt|mask_le|mask_gt|mask_ge>", "u32: bit")
    form("mov.u32 %d, <%tid|%ntid|%ctaid|%nctaid><.x|.y|.z>", "u32: bit")


def memory_barriers():
    """Each thread has a barrier of its own, and tests it before and after its phase ends."""
    for space, address in [(".shared", "[%shared]"), ("", "[%window]")]:
        on = f"{space}.b64"
        start, last = f"mbarrier.init{on} {address}", f"mbarrier.arrive{on} _, {address}"
        first = f"{start}, 2; mbarrier<.arrive|.arrive_drop>{on} %w, {address}"
        for test, phase in [("test_wait", "%w"), ("test_wait.parity", "0"), ("test_wait.parity", "1")]:
            before, after = (f"mbarrier.{test}{on} {to}, {address}, {phase}" for to in ("%d", "%e"))
            form(f"{first}; {before}; {last}; {after}", "pred pred: bit")
        form(
            f"{first}; {last}; mbarrier.try_wait{on} %d, {address}, %w; mbarrier.inval{on} {address}",
            "pred: bit",
        )
        some = f"add.u32 %t, %a, 3; {start}, %t; mbarrier.arrive.noComplete{on} %w, {address}, 2"
        form(f"{some}; mbarrier.pending_count.b64 %d, %w", "u32: base")


def video_operations():
    """What NVRTC emits for intrinsics such as __vabsdiffu4 and __vsads2."""
    form("<vadd|vsub|vabsdiff|vmin|vmax|vavrg><2|4>.T.T.T<|.sat|.add>", "b32: b32 b32 b32", "s32 u32")
    form(f"vset<2|4>.T.T.<{ORDERED}>", "b32: b32 b32 b32", "s32 u32")
    form("<vadd|vsub|vavrg><2|4><.u32.s32.u32|.s32.u32.s32>.sat", "b32: b32 b32 b32")
    form("vset<2|4><.s32.u32.lt|.u32.u32.ge.add>", "b32: b32 b32 b32")
    form("<vadd|vsub|vabsdiff|vmin|vmax>.T.T.T<|.sat>", "b32: b32 b32", "s32 u32")
    form("<vadd|vsub|vabsdiff|vmin|vmax>.T.T.T.add", "b32: b32 b32 b32", "s32 u32")
    form("vset.T.T<.eq|.lt|.ge>", "b32: b32 b32", "s32 u32")


def table():
    """The forms in groups, each of which becomes one PTX module."""
    groups = {}
    for group in (
        integer_arithmetic,
        carry_chains,
        bit_operations,
        float_arithmetic,
        approximations,
        comparisons,
        conversions,
        memory_accesses,
        warp_operations,
        memory_barriers,
        video_operations,
    ):
        FORMS.clear()
        group()
        groups[group.__name__] = tuple(FORMS)
    return groups


GROUPS = table()
