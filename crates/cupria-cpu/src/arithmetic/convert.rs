//! Conversions between types.

use cupria_ptx::{FloatMode, Rounding, Type};

use super::exact::Exact;
use super::float::{finish, round};
use super::format::Format;
use super::{bits, number, saturate};

#[inline]
pub(super) fn evaluate(to: Type, from: Type, mode: FloatMode, integral: bool, a: u64, b: u64) -> u64 {
    match (to.is_float(), from.is_float()) {
        (false, false) if mode.saturate => saturate(number(from, a), to.bits(), to.is_signed()),
        (false, false) => to.extend(from.extend(a)),
        (false, true) => to_integer(to, Format::of(from), mode, a),
        (true, false) => from_integer(Format::of(to), from, mode, a),
        (true, true) => {
            let target = Format::of(to);
            let source = Format::of(from);
            let convert = |bits| between_floats(target, source, mode, integral, bits);
            match to {
                Type::TF32 if mode.rounding == Rounding::NearestAway => to_tf32_away(a, mode.finite),
                Type::TF32 => convert(a) << 13,
                _ if to.bits() == target.width() => convert(a),
                _ if from == Type::F32 => (convert(a) << target.width()) | convert(b),
                _ => (convert(a >> source.width()) << target.width()) | convert(a),
            }
        }
    }
}

#[inline]
fn to_integer(to: Type, source: Format, mode: FloatMode, bits: u64) -> u64 {
    let bits = source.read(bits, mode.flush && source == Format::F32);
    if source.is_nan(bits) {
        return if source == Format::F64 || to.bits() == 64 { to.extend(1 << (to.bits() - 1)) } else { 0 };
    }
    let value = match (source, mode.rounding, to) {
        (Format::F32, Rounding::Zero, Type::S32) => (f32::from_bits(bits as u32) as i32).into(),
        (Format::F64, Rounding::Zero, Type::S32) => (f64::from_bits(bits) as i32).into(),
        _ => Exact::decode(source, bits).to_integer(mode.rounding),
    };
    saturate(value, to.bits(), to.is_signed())
}

#[inline]
fn from_integer(target: Format, from: Type, mode: FloatMode, bits: u64) -> u64 {
    let value = number(from, bits);
    let rounded = match (target, mode.rounding, i64::try_from(value)) {
        (Format::F32, Rounding::Nearest, Ok(value)) => (value as f32).to_bits().into(),
        (Format::F64, Rounding::Nearest, Ok(value)) => (value as f64).to_bits(),
        _ => Exact::from_integer(value).encode(target, mode.rounding),
    };
    finish(target, mode, rounded)
}

/// `cvt.rna`, which a GPU does on the bits: a NaN is cut short like any number, and may cease to be one.
fn to_tf32_away(bits: u64, finite: bool) -> u64 {
    const LAST_PLACE: u64 = 1 << 13;
    let is_finite = |bits| Format::F32.magnitude(bits) < Format::F32.infinity();
    let bits = Format::F32.read(bits, false);
    let rounded = (bits + if is_finite(bits) { LAST_PLACE / 2 } else { 0 }) & !(LAST_PLACE - 1);
    if finite && !is_finite(rounded) { rounded - LAST_PLACE } else { rounded }
}

fn between_floats(target: Format, source: Format, mode: FloatMode, integral: bool, bits: u64) -> u64 {
    // `.ftz` is for `F32` alone, on either side, and a GPU ignores it on the way to `F16`.
    let bits = source.read(bits, mode.flush && source == Format::F32 && target != Format::F16);
    if source.is_nan(bits) {
        return finish(target, mode, convert_nan(target, source, mode, integral, bits));
    }
    let mode = FloatMode { flush: mode.flush && target == Format::F32, ..mode };
    let rounded = match (target, source, mode.rounding) {
        _ if integral => Exact::decode(source, bits).to_whole(mode.rounding).encode(target, mode.rounding),
        (Format::F64, Format::F32, _) => f64::from(f32::from_bits(bits as u32)).to_bits(),
        (Format::F32, Format::F16, _) => half::f16::from_bits(bits as u16).to_f32().to_bits().into(),
        (Format::F32, Format::BF16, _) => bits << 16,
        (Format::F32, Format::F64, Rounding::Nearest) if !mode.flush => {
            (f64::from_bits(bits) as f32).to_bits().into()
        }
        (Format::F16, Format::F32, Rounding::Nearest) => {
            half::f16::from_f32(f32::from_bits(bits as u32)).to_bits().into()
        }
        _ => round(Exact::decode(source, bits), target, mode),
    };
    // An overflow to a format with no infinity must not pass for a NaN.
    let rounded = if target == Format::E4M3 {
        (rounded & target.sign()) | target.magnitude(rounded).min(target.largest())
    } else {
        rounded
    };
    finish(target, mode, rounded)
}

fn convert_nan(target: Format, source: Format, mode: FloatMode, integral: bool, bits: u64) -> u64 {
    if target == source && target.width() >= 32 && !integral && !mode.flush {
        return bits;
    }
    if (target, source) == (Format::F32, Format::BF16) && !mode.flush {
        return bits << 16;
    }
    if target != Format::F64 && source != Format::F64 {
        return target.canonical_nan();
    }
    let bits = if mode.flush && source == Format::F32 { source.canonical_nan() } else { bits };
    let payload = bits << (64 - source.fraction_bits) >> (64 - target.fraction_bits);
    (u64::from(source.is_negative(bits)) * target.sign()) | target.infinity() | target.quiet() | payload
}

/// `cvt.pack.sat`.
pub(super) fn pack(width: u32, signed: bool, [a, b, c]: [u64; 3]) -> u64 {
    let narrow = |bits| saturate(number(Type::S32, bits), width, signed) & bits::low_ones(width);
    Type::B32.extend((((c << width) | narrow(a)) << width) | narrow(b))
}
