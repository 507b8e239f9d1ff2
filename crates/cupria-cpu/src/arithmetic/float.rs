//! Floating-point arithmetic, with a GPU's modifiers and NaNs.

use cupria_ptx::FloatOp::{self, *};
use cupria_ptx::{FloatMode, Rounding, Type};

use super::exact::Exact;
use super::format::Format;
use super::{approximate, on_halves};

/// What `F64` arithmetic gives for an invalid operation.
const INVALID_DOUBLE: u64 = 0xfff8 << 48;

#[inline]
pub(super) fn evaluate(op: FloatOp, ty: Type, mode: FloatMode, inputs: [u64; 3]) -> u64 {
    match ty {
        Type::F32 => scalar(op, Format::F32, mode, inputs),
        Type::F64 if mode.flush && matches!(op, Rcp | Rsqrt) => coarse(op, inputs[0]),
        Type::F64 => scalar(op, Format::F64, mode, inputs),
        Type::F16x2 | Type::BF16x2 => on_halves(inputs, |halves| narrow(op, Format::of(ty), mode, halves)),
        _ => narrow(op, Format::of(ty), mode, inputs),
    }
}

/// `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64`, which read and write only the upper word.
fn coarse(op: FloatOp, bits: u64) -> u64 {
    const UPPER: u64 = !0 << 32;
    let format = Format::F64;
    let value = f64::from_bits(format.read(bits & UPPER, true));
    let result = 1.0 / if op == Rcp { value } else { value.sqrt() };
    UPPER & if result.is_nan() { format.canonical_nan() } else { format.read(result.to_bits(), true) }
}

fn narrow(op: FloatOp, format: Format, mode: FloatMode, inputs: [u64; 3]) -> u64 {
    scalar(op, format, mode, inputs)
}

#[inline(always)]
fn scalar(op: FloatOp, format: Format, mode: FloatMode, inputs: [u64; 3]) -> u64 {
    let inputs @ [a, b, _] = inputs.map(|input| format.read(input, mode.flush));
    let result = match op {
        Copysign => return (a & format.sign()) | format.magnitude(b),
        Min { nan, xorsign_abs } | Max { nan, xorsign_abs } => {
            extreme(format, matches!(op, Max { .. }), nan, xorsign_abs, a, b)
        }
        Abs => format.magnitude(a),
        Neg => a ^ format.sign(),
        _ => match on_host(op, format, mode, inputs) {
            // Whether a result this small is flushed depends on the bits that the host has rounded away.
            Some(result) if !(mode.flush && format.magnitude(result) == format.smallest_normal()) => result,
            _ => in_software(op, format, mode, inputs),
        },
    };
    finish(format, mode, if format.is_nan(result) { nan_from(op, format, inputs) } else { result })
}

/// Applies `.ftz`, `.sat`, `.relu` and `.satfinite` to a result.
#[inline(always)]
pub(super) fn finish(format: Format, mode: FloatMode, bits: u64) -> u64 {
    let bits = format.read(bits, mode.flush);
    if format.is_nan(bits) {
        if mode.saturate { 0 } else { bits }
    } else if (mode.saturate || mode.relu) && format.is_negative(bits) {
        0
    } else if mode.saturate {
        bits.min(format.one())
    } else if mode.finite {
        (bits & format.sign()) | format.magnitude(bits).min(format.largest())
    } else {
        bits
    }
}

/// Only `F64` passes a NaN operand on.
#[cold]
fn nan_from(op: FloatOp, format: Format, [a, b, c]: [u64; 3]) -> u64 {
    if format != Format::F64 {
        return format.canonical_nan();
    }
    let candidates: &[u64] = match op {
        Add | Sub | Mul | Min { .. } | Max { .. } => &[b, a],
        Div | DivApprox => &[a, b],
        Fma => &[b, c, a],
        _ => &[a],
    };
    candidates.iter().find(|&&input| format.is_nan(input)).map_or(INVALID_DOUBLE, |nan| nan | format.quiet())
}

fn extreme(format: Format, largest: bool, nan_wins: bool, xorsign_abs: bool, a: u64, b: u64) -> u64 {
    let sign = if xorsign_abs { (a ^ b) & format.sign() } else { 0 };
    let (a, b) = if xorsign_abs { (format.magnitude(a), format.magnitude(b)) } else { (a, b) };
    let takes_a = match (format.is_nan(a), format.is_nan(b)) {
        (false, false) => (format.rank(a) > format.rank(b)) == largest,
        (a_is_nan, _) => a_is_nan == nan_wins,
    };
    sign | if takes_a { a } else { b }
}

/// The result, where the host's arithmetic gives the same.
#[inline(always)]
fn on_host(op: FloatOp, format: Format, mode: FloatMode, inputs: [u64; 3]) -> Option<u64> {
    macro_rules! basic {
        ($values:expr) => {{
            let [a, b, c] = $values;
            match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Fma => a.mul_add(b, c),
                Div => a / b,
                Rcp => 1.0 / a,
                Sqrt => a.sqrt(),
                _ => return None,
            }
        }};
    }
    Some(match format {
        _ if mode.rounding != Rounding::Nearest => return None,
        Format::F32 => basic!(inputs.map(|bits| f32::from_bits(bits as u32))).to_bits().into(),
        Format::F64 => basic!(inputs.map(f64::from_bits)).to_bits(),
        // `f32` has more than twice the bits of these, so rounding twice is harmless unless it is fused.
        Format::F16 if op != Fma => {
            let result = basic!(inputs.map(|bits| half::f16::from_bits(bits as u16).to_f32()));
            half::f16::from_f32(result).to_bits().into()
        }
        Format::BF16 if op != Fma => {
            let result = basic!(inputs.map(|bits| half::bf16::from_bits(bits as u16).to_f32()));
            half::bf16::from_f32(result).to_bits().into()
        }
        _ => return None,
    })
}

fn in_software(op: FloatOp, format: Format, mode: FloatMode, inputs: [u64; 3]) -> u64 {
    let [a, b, c] = inputs.map(|bits| Exact::decode(format, bits));
    let through_double = |function: fn(f64) -> f64| {
        let value = f64::from_bits(a.encode(Format::F64, Rounding::Nearest));
        Exact::decode(Format::F64, function(value).to_bits())
    };
    let huge = 2 * format.one() - format.smallest_normal() + 1;
    let result = match op {
        Add => a.plus(b, mode.rounding),
        Sub => a.plus(b.negated(), mode.rounding),
        Mul => a.times(b),
        Fma => a.times(b).plus(c, mode.rounding),
        // The reciprocal of such a divisor is subnormal, and is flushed.
        DivApprox if (huge..format.infinity()).contains(&format.magnitude(inputs[1])) => {
            a.times(Exact::decode(format, inputs[1] & format.sign()))
        }
        Div | DivApprox => a.over(b),
        Rcp => Exact::from_integer(1).over(a),
        Sqrt => a.square_root(),
        Rsqrt => through_double(approximate::rsqrt),
        Sin => through_double(|angle| approximate::sine_or_cosine_of_any(angle, false)),
        Cos => through_double(|angle| approximate::sine_or_cosine_of_any(angle, true)),
        Lg2 => through_double(approximate::lg2),
        Ex2 => through_double(approximate::ex2),
        Tanh => through_double(approximate::tanh),
        // These round nothing, and `scalar` has dealt with them.
        Abs | Neg | Copysign | Min { .. } | Max { .. } => a,
    };
    round(result, format, mode)
}

pub(super) fn round(value: Exact, format: Format, mode: FloatMode) -> u64 {
    let bits = value.encode(format, mode.rounding);
    if mode.flush && value.is_tiny(format, mode.rounding) { bits & format.sign() } else { bits }
}
