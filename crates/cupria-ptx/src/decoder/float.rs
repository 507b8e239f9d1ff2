//! Floating-point arithmetic, and the comparisons and conversions that it shares with integers.

use super::{Decoded, Decoder, Refusal};
use crate::Comparison::{self, *};
use crate::Type::{self, *};
use crate::{Computation, FloatClass, FloatMode, FloatOp, Logic, Operand, Operation, Rounding};

const ROUNDINGS: [(&str, Rounding); 4] =
    [(".rn", Rounding::Nearest), (".rz", Rounding::Zero), (".rm", Rounding::Down), (".rp", Rounding::Up)];
const INTEGRAL_ROUNDINGS: [(&str, Rounding); 4] =
    [(".rni", Rounding::Nearest), (".rzi", Rounding::Zero), (".rmi", Rounding::Down), (".rpi", Rounding::Up)];

/// The first six are for any type.
#[rustfmt::skip]
pub(super) const COMPARISONS: [(&str, Comparison); 14] = [
    (".eq", Eq), (".ne", Ne), (".lt", Lt), (".le", Le), (".gt", Gt), (".ge", Ge),
    (".equ", Equ), (".neu", Neu), (".ltu", Ltu), (".leu", Leu), (".gtu", Gtu), (".geu", Geu),
    (".num", Num), (".nan", Nan),
];

fn has_arithmetic(ty: Type) -> bool {
    matches!(ty, F16 | F16x2 | BF16 | BF16x2 | F32 | F64)
}

fn is_integer(ty: Type) -> bool {
    !ty.is_float() && !matches!(ty, Pred | U16x2 | S16x2)
}

fn take_mode(decoder: &mut Decoder<'_, '_>, rounding: Option<Rounding>) -> FloatMode {
    FloatMode {
        rounding: rounding.unwrap_or_default(),
        flush: decoder.flag(".ftz"),
        saturate: decoder.flag(".sat"),
        relu: decoder.flag(".relu"),
        finite: decoder.flag(".satfinite"),
    }
}

pub(super) fn arithmetic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let is_pair = matches!(decoder.opcode, "add" | "sub" | "mul" | "fma") && decoder.flag(".f32x2");
    let ty = if is_pair { F32 } else { decoder.ty(has_arithmetic)? };
    let rounding = decoder.choice(&ROUNDINGS);
    let mode = take_mode(decoder, rounding);
    let is_approximate = decoder.flag(".approx");
    let (op, count) = match decoder.opcode {
        "add" => (FloatOp::Add, 2),
        "sub" => (FloatOp::Sub, 2),
        "mul" => (FloatOp::Mul, 2),
        "fma" | "mad" => (FloatOp::Fma, 3),
        "div" => {
            (if !decoder.flag(".full") && is_approximate { FloatOp::DivApprox } else { FloatOp::Div }, 2)
        }
        "rcp" => (FloatOp::Rcp, 1),
        "sqrt" => (FloatOp::Sqrt, 1),
        "rsqrt" => (FloatOp::Rsqrt, 1),
        "abs" => (FloatOp::Abs, 1),
        "neg" => (FloatOp::Neg, 1),
        "copysign" => (FloatOp::Copysign, 2),
        "sin" => (FloatOp::Sin, 1),
        "cos" => (FloatOp::Cos, 1),
        "lg2" => (FloatOp::Lg2, 1),
        "ex2" => (FloatOp::Ex2, 1),
        "tanh" => (FloatOp::Tanh, 1),
        opcode => {
            let nan = decoder.flag(".NaN");
            let xorsign_abs = decoder.flag(".xorsign") && decoder.flag(".abs");
            let op = if opcode == "min" {
                FloatOp::Min { nan, xorsign_abs }
            } else {
                FloatOp::Max { nan, xorsign_abs }
            };
            if decoder.arguments.len() == 4 && ty == F32 && !xorsign_abs {
                return extreme_of_three(decoder, Computation::Float { op, ty, mode });
            }
            (op, 2)
        }
    };
    let op = Computation::Float { op, ty, mode };
    if is_pair { on_pairs(decoder, op, count) } else { decoder.compute(op, ty, &[ty; 3][..count]) }
}

/// `.f32x2`, as a step for each half.
fn on_pairs(decoder: &mut Decoder<'_, '_>, op: Computation, count: usize) -> Decoded {
    let arguments = decoder.operands(1 + count, 0)?;
    let mut halves = [[Operand::Immediate(0); 5]; 2];
    for (index, argument) in arguments[1..].iter().enumerate() {
        let to = vec![decoder.body.temporary(F32)?, decoder.body.temporary(F32)?];
        (halves[0][index], halves[1][index]) = (Operand::Register(to[0]), Operand::Register(to[1]));
        let from = decoder.source(argument, B64)?;
        decoder.emit(Operation::Unpack { part: B32, to, from })?;
    }
    let mut from = Vec::new();
    for inputs in halves {
        let to = decoder.body.temporary(F32)?;
        decoder.emit(Operation::Compute { op, outputs: [Some(to), None], inputs })?;
        from.push(Operand::Register(to));
    }
    let to = decoder.destination(&arguments[0], B64)?;
    decoder.emit(Operation::Pack { part: B32, to, from })
}

/// `min` or `max` of three values, as two steps.
fn extreme_of_three(decoder: &mut Decoder<'_, '_>, op: Computation) -> Decoded {
    let arguments = decoder.operands(4, 0)?;
    let partial = decoder.body.temporary(F32)?;
    let result = decoder.destination(&arguments[0], F32)?;
    let mut inputs = [Operand::Immediate(0); 5];
    inputs[0] = decoder.source(&arguments[1], F32)?;
    for (argument, to) in arguments[2..].iter().zip([partial, result]) {
        inputs[1] = decoder.source(argument, F32)?;
        decoder.emit(Operation::Compute { op, outputs: [Some(to), None], inputs })?;
        inputs[0] = Operand::Register(to);
    }
    Ok(())
}

pub(super) fn compare(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let result = match decoder.opcode {
        "setp" => Pred,
        _ => decoder.ty(|ty| matches!(ty, U16 | S16 | U32 | S32 | F16 | F16x2 | BF16 | BF16x2 | F32))?,
    };
    let mut ty = decoder.ty(|ty| has_arithmetic(ty) || is_integer(ty) && ty.bits() >= 16)?;
    let unsigned = if ty.is_float() {
        None
    } else {
        decoder.choice(&[(".lo", Lt), (".ls", Le), (".hi", Gt), (".hs", Ge)])
    };
    let comparison = match unsigned {
        Some(comparison) => {
            ty = [U16, U32, U64][ty.bits() as usize / 32];
            comparison
        }
        None => decoder.required_choice(if ty.is_float() { &COMPARISONS } else { &COMPARISONS[..6] })?,
    };
    let combine = decoder.choice(&[(".and", Logic::And), (".or", Logic::Or), (".xor", Logic::Xor)]);
    let op = Computation::Compare { comparison, ty, flush: decoder.flag(".ftz"), combine, result };
    decoder.compute(op, result, &[ty, ty, Pred][..2 + usize::from(combine.is_some())])
}

pub(super) fn select(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.ty(|ty| ty.bits() >= 16)?;
    if decoder.opcode == "selp" {
        return decoder.compute(Computation::Select { ty }, ty, &[ty, ty, Pred]);
    }
    let by = decoder.ty(|by| matches!(by, S32 | F32))?;
    let flush = decoder.flag(".ftz");
    decoder.compute(Computation::SelectBySign { ty, by, flush }, ty, &[ty, ty, by])
}

pub(super) fn test(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.ty(|ty| matches!(ty, F32 | F64))?;
    let class = decoder.required_choice(&[
        (".finite", FloatClass::Finite),
        (".infinite", FloatClass::Infinite),
        (".number", FloatClass::Number),
        (".notanumber", FloatClass::NotANumber),
        (".normal", FloatClass::Normal),
        (".subnormal", FloatClass::Subnormal),
    ])?;
    decoder.compute(Computation::Test { class, ty }, Pred, &[ty])
}

pub(super) fn convert(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.flag(".pack") {
        return convert_pack(decoder);
    }
    let integral = decoder.choice(&INTEGRAL_ROUNDINGS);
    let rounding = integral
        .or_else(|| decoder.choice(&ROUNDINGS))
        .or_else(|| decoder.choice(&[(".rna", Rounding::NearestAway)]));
    let mode = take_mode(decoder, rounding);
    let to = decoder.ty(|_| true)?;
    let from = decoder.ty(|_| true)?;
    let is_scalar = |ty| is_integer(ty) || matches!(ty, F16 | BF16 | F32 | F64);
    let count = match (to, from) {
        (F16x2 | BF16x2 | E4M3x2 | E5M2x2, F32) => 2,
        (E4M3x2 | E5M2x2, F16x2 | BF16x2) | (F16x2 | BF16x2, E4M3x2 | E5M2x2) | (TF32, F32) => 1,
        _ if is_scalar(to) && is_scalar(from) => 1,
        _ => return Err(Refusal::Unsupported),
    };
    if from.is_float() && !to.is_float() {
        decoder.require(integral, "an integer rounding")?;
    }
    decoder.compute(
        Computation::Convert { to, from, mode, integral: integral.is_some() },
        to,
        &[from; 2][..count],
    )
}

fn convert_pack(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let field = decoder.take(|word| match word.split_at_checked(2)? {
        (sign @ (".u" | ".s"), bits @ ("2" | "4" | "8" | "16")) => Some((bits.parse().ok()?, sign == ".s")),
        _ => None,
    });
    let (bits, signed) = decoder.require(field, "a type")?;
    decoder.ignore(&[".sat", ".s32", ".b32"]);
    decoder.compute(
        Computation::ConvertPack { bits, signed },
        B32,
        &[S32; 3][..if bits == 16 { 2 } else { 3 }],
    )
}
