//! Integer arithmetic, carry chains, bit operations and video instructions.

use super::float::COMPARISONS;
use super::{Decoded, Decoder, Refusal};
use crate::IntegerOp::*;
use crate::Type::{self, B32, S16, S16x2, S32, S64, U16, U16x2, U32, U64};
use crate::{CarryOp, Computation, PermuteMode, Video, VideoOp};

fn is_word(ty: Type) -> bool {
    matches!(ty, U32 | S32)
}

pub(super) fn arithmetic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.modifiers.contains(&".cc") {
        return carry(decoder);
    }
    let opcode = decoder.opcode;
    let ty = decoder.ty(|ty| match ty {
        U16x2 | S16x2 => matches!(opcode, "add" | "min" | "max"),
        U16 | S16 | U64 | S64 => !matches!(opcode, "mul24" | "mad24" | "dp2a" | "dp4a"),
        _ => is_word(ty),
    })?;
    let half = decoder.choice(&[(".lo", "lo"), (".hi", "hi"), (".wide", "wide")]).unwrap_or("");
    let saturate = ty == S32 && decoder.flag(".sat");
    let (op, count) = match (opcode, half, saturate) {
        ("add", "", false) => (Add, 2),
        ("add", "", true) => (AddSat, 2),
        ("sub", "", false) => (Sub, 2),
        ("sub", "", true) => (SubSat, 2),
        ("mul", "lo", false) => (MulLo, 2),
        ("mul", "hi", false) => (MulHi, 2),
        ("mul", "wide", false) => (MulWide, 2),
        ("mad", "lo", false) => (MadLo, 3),
        ("mad", "hi", false) => (MadHi, 3),
        ("mad", "hi", true) => (MadHiSat, 3),
        ("mad", "wide", false) => (MadWide, 3),
        ("mul24", "lo", false) => (Mul24Lo, 2),
        ("mul24", "hi", false) => (Mul24Hi, 2),
        ("mad24", "lo", false) => (Mad24Lo, 3),
        ("mad24", "hi", false) => (Mad24Hi, 3),
        ("mad24", "hi", true) => (Mad24HiSat, 3),
        ("sad", "", false) => (Sad, 3),
        ("div", "", false) => (Div, 2),
        ("rem", "", false) => (Rem, 2),
        ("abs", "", false) => (Abs, 1),
        ("neg", "", false) => (Neg, 1),
        ("min", "", false) => {
            (if matches!(ty, S32 | S16x2) && decoder.flag(".relu") { MinRelu } else { Min }, 2)
        }
        ("max", "", false) => {
            (if matches!(ty, S32 | S16x2) && decoder.flag(".relu") { MaxRelu } else { Max }, 2)
        }
        ("dp4a", "", false) => (Dp4a { b_signed: decoder.ty(is_word)? == S32 }, 3),
        ("dp2a", "lo" | "hi", false) => {
            (Dp2a { b_signed: decoder.ty(is_word)? == S32, high: half == "hi" }, 3)
        }
        (_, "", false) => return decoder.require(None, "`.lo` or `.hi`"),
        _ => return Err(Refusal::Unsupported),
    };
    let result = match (half, ty.bits()) {
        ("wide", 16) => U32,
        ("wide", 32) => U64,
        ("wide", _) => return Err(decoder.invalid("there is no wider type")),
        _ => ty,
    };
    decoder.compute(Computation::Integer { op, ty }, result, &[ty, ty, result][..count])
}

pub(super) fn carry(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.ty(|ty| matches!(ty, U32 | S32 | U64 | S64))?;
    let (op, count) = match decoder.opcode {
        "add" | "addc" => (CarryOp::Add, 2),
        "sub" | "subc" => (CarryOp::Sub, 2),
        "mad" | "madc" => (decoder.required_choice(&[(".lo", CarryOp::MadLo), (".hi", CarryOp::MadHi)])?, 3),
        _ => return Err(Refusal::Unsupported),
    };
    let carry_in = decoder.opcode.ends_with('c');
    let carry_out = decoder.flag(".cc");
    decoder.compute(Computation::Carry { op, ty, carry_in, carry_out }, ty, &[ty; 3][..count])
}

pub(super) fn bits(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let opcode = decoder.opcode;
    let ty = decoder.ty(|ty| match opcode {
        _ if ty.is_float() || matches!(ty, U16x2 | S16x2) => false,
        "and" | "or" | "xor" | "not" => ty.bits() != 8,
        "cnot" | "shl" | "shr" => ty.bits() >= 16,
        "popc" | "clz" | "brev" | "bfind" | "bfe" | "bfi" => ty.bits() >= 32,
        _ => ty.bits() == 32,
    })?;
    let mut clamp = || decoder.required_choice(&[(".clamp", true), (".wrap", false)]);
    let (op, inputs): (_, &[Type]) = match opcode {
        "and" => (And, &[ty, ty]),
        "or" => (Or, &[ty, ty]),
        "xor" => (Xor, &[ty, ty]),
        "not" => (Not, &[ty]),
        "cnot" => (Cnot, &[ty]),
        "lop3" => (Lop3, &[ty; 4]),
        "shl" => (Shl, &[ty, U32]),
        "shr" => (Shr, &[ty, U32]),
        "shf" => (
            Funnel { clamp: clamp()?, left: decoder.required_choice(&[(".l", true), (".r", false)])? },
            &[ty; 3],
        ),
        "popc" => (Popc, &[ty]),
        "clz" => (Clz, &[ty]),
        "brev" => (Brev, &[ty]),
        "bfind" => (Bfind { shift_amount: decoder.flag(".shiftamt") }, &[ty]),
        "fns" => (Fns, &[ty; 3]),
        "bfe" => (Bfe, &[ty, U32, U32]),
        "bfi" => (Bfi, &[ty, ty, U32, U32]),
        "bmsk" => (Bmsk { clamp: clamp()? }, &[ty, ty]),
        "szext" => (Szext { clamp: clamp()? }, &[ty, U32]),
        _ => {
            use PermuteMode::*;
            let modes =
                [(".f4e", F4e), (".b4e", B4e), (".rc8", Rc8), (".ecl", Ecl), (".ecr", Ecr), (".rc16", Rc16)];
            (Prmt(decoder.choice(&modes).unwrap_or(Generic)), &[ty; 3])
        }
    };
    let result = if matches!(op, Popc | Clz | Bfind { .. }) { U32 } else { ty };
    decoder.compute(Computation::Integer { op, ty }, result, inputs)
}

pub(super) fn video(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let name = decoder.opcode.trim_end_matches(['2', '4']);
    let lanes = decoder.opcode[name.len()..].parse().unwrap_or(1);
    let op = match name {
        "vadd" => VideoOp::Add,
        "vsub" => VideoOp::Sub,
        "vavrg" => VideoOp::Average,
        "vabsdiff" => VideoOp::AbsDiff,
        "vmin" => VideoOp::Min,
        "vmax" => VideoOp::Max,
        _ => VideoOp::Set(decoder.required_choice(&COMPARISONS[..6])?),
    };
    let mut signed = [false; 3];
    for is_signed in &mut signed[usize::from(name == "vset")..] {
        *is_signed = decoder.ty(is_word)? == S32;
    }
    let saturate = decoder.flag(".sat");
    let accumulate = decoder.flag(".add");
    let count = if lanes == 1 && !accumulate { 2 } else { 3 };
    decoder.compute(
        Computation::Video(Video { op, lanes, signed, saturate, accumulate }),
        B32,
        &[B32; 3][..count],
    )
}
