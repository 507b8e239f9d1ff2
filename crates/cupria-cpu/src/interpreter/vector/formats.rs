//! Steps that take floats out of any format of up to 32 bits, and round them back into one.
//!
//! A result that is rounded more than once is first rounded to odd: an inexact value becomes the neighbour
//! whose last bit is set. With two bits to spare, a later rounding gives what it would for the exact value.

use cupria_ptx::{FloatMode, Rounding};

use super::lane::mask_of;
use crate::arithmetic::Format;
use crate::arithmetic::approximate::ROUNDER;
use crate::interpreter::registers::{Row, row_of};

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
/// The bits of a double's fraction that a single lacks.
const BEYOND_SINGLE: u64 = (1 << (f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS)) - 1;

/// The value of the format's bits at the bottom of a word. A NaN may lose its payload.
#[inline(always)]
pub(super) fn widen(format: Format, word: u32, flush: bool) -> f32 {
    let at_top = word << (32 - format.width());
    let spare = 23 - format.fraction_bits;
    if format.exponent_bits == Format::F32.exponent_bits {
        let (bits, least) = (at_top & !0 << spare, if flush { 1 << 23 } else { 0 });
        return f32::from_bits(if ((bits & !SIGN) as i32) < least { bits & SIGN } else { bits });
    }
    let rebias = (Format::F32.bias() - format.bias()) << 23;
    let least_subnormal = f32::from_bits((rebias + ((1 - format.fraction_bits as i32) << 23)) as u32);
    let magnitude = (word & format.canonical_nan() as u32) as i32;
    let normal = ((magnitude << spare) + rebias) as u32;
    let subnormal = magnitude as f32 * if flush { 0.0 } else { least_subnormal };
    let bits = if magnitude < format.smallest_normal() as i32 { subnormal.to_bits() } else { normal };
    f32::from_bits(bits | if magnitude > format.largest() as i32 { INFINITY } else { 0 } | at_top & SIGN)
}

/// The lanes' values, from the format's bits at `shift` in each word.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
pub(super) fn decode(format: Format, words: &Row<u32>, shift: u32, flush: bool) -> Row<f32> {
    // A constant format leaves much less to do.
    match format {
        Format::F32 => row_of(|lane| widen(Format::F32, words[lane], flush)),
        Format::BF16 => row_of(|lane| widen(Format::BF16, words[lane] >> shift, flush)),
        Format::F16 => row_of(|lane| widen(Format::F16, words[lane] >> shift, flush)),
        _ => row_of(|lane| widen(format, words[lane] >> shift, flush)),
    }
}

/// The exact sum rounded towards zero, as bits, and 1 if that is inexact.
#[inline(always)]
fn truncated_sum(a: f64, b: f64) -> (u64, u64) {
    let sum = a + b;
    let from_b = sum - a;
    let error = (a - (sum - from_b)) + (b - from_b);
    // An infinite sum has a NaN for its error, and stays as it is.
    let is_inexact = u64::from(error.abs() > 0.0);
    let is_too_large = (sum.to_bits() ^ error.to_bits()) >> 63 & is_inexact;
    (sum.to_bits().wrapping_sub(is_too_large), is_inexact)
}

#[inline(always)]
pub(super) fn sum_to_odd(a: f64, b: f64) -> f64 {
    let (bits, is_inexact) = truncated_sum(a, b);
    f64::from_bits(bits | is_inexact)
}

/// It holds if no step can overflow.
#[inline(always)]
pub(super) fn sum_towards_zero(a: f64, b: f64) -> f64 {
    f64::from_bits(truncated_sum(a, b).0)
}

/// The sign bit of the values that a rounding takes away from zero. No value has it if there are none.
#[inline(always)]
fn sign_rounded_away(rounding: Rounding) -> u32 {
    match rounding {
        Rounding::Up => 0,
        Rounding::Down => SIGN,
        _ => 1,
    }
}

/// Doubles as singles: rounded for good if the format is `F32`, and else to odd.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
pub(super) fn to_singles(format: Format, rounding: Rounding, values: &Row<f64>) -> Row<f32> {
    if format != Format::F32 && rounding == Rounding::Nearest {
        // This is quicker, but rounds again below the normal numbers.
        let to_odd = |bits: u64| (bits | ((bits & BEYOND_SINGLE) + BEYOND_SINGLE)) & !BEYOND_SINGLE;
        let odd = row_of(|lane| f64::from_bits(to_odd(values[lane].to_bits())) as f32);
        if mask_of(|lane| may_flush([odd[lane]])) == 0 {
            return odd;
        }
    }
    let nearest = row_of(|lane| values[lane] as f32);
    if format == Format::F32 && rounding == Rounding::Nearest {
        return nearest;
    }
    let (away, odd) = if format == Format::F32 { (sign_rounded_away(rounding), 0) } else { (1, 1) };
    let excess = row_of(|lane| f64::from(nearest[lane]).abs() - values[lane].abs());
    // Scaled so that no difference is lost to underflow. Between infinities it is a NaN, which counts as none.
    let excess = row_of(|lane| (excess[lane] * f64::MAX) as f32);
    row_of(|lane| {
        let bits = nearest[lane].to_bits();
        let is_inexact = u32::from(excess[lane].abs() > 0.0);
        let towards_zero = bits.wrapping_sub(u32::from(excess[lane] > 0.0));
        f32::from_bits(
            towards_zero.wrapping_add(is_inexact & u32::from(bits & SIGN == away)) | is_inexact & odd,
        )
    })
}

/// A double that is exact or rounded to odd, under a directed rounding. It holds only for a normal result.
#[inline(always)]
pub(super) fn directed_single(rounding: Rounding, value: f64) -> f32 {
    let goes_away = (value.to_bits() >> 32) as u32 & SIGN == sign_rounded_away(rounding);
    f64::from_bits(value.to_bits().wrapping_add(if goes_away { BEYOND_SINGLE } else { 0 }) & !BEYOND_SINGLE)
        as f32
}

/// Rounds to a format that is narrower than `F32`. Ties do not go away from zero.
#[inline(always)]
pub(super) fn narrow(format: Format, rounding: Rounding, value: f32) -> u32 {
    let sign = value.to_bits() & SIGN;
    let magnitude = value.to_bits() & !SIGN;
    // Below the format's normal numbers, the leading bit is spelt out and more bits are dropped.
    let least_exponent = (Format::F32.bias() + 1 - format.bias()) as u32;
    let exponent = (magnitude >> 23).max(1).min(least_exponent);
    let rebiased = magnitude - ((exponent - 1) << 23);
    let dropped = (23 - format.fraction_bits + least_exponent - exponent).min(31);
    let rest = (1_u32 << dropped) - 1;
    let is_nearest = rounding == Rounding::Nearest;
    let goes_away = sign == sign_rounded_away(rounding);
    let (to_nearest, directed) = (rest / 2 + (rebiased >> dropped & 1), if goes_away { rest } else { 0 });
    let rounded = (rebiased + if is_nearest { to_nearest } else { directed }) >> dropped;
    let may_be_infinite = (format != Format::E4M3) & (is_nearest | goes_away | (magnitude == INFINITY));
    let number =
        rounded.min(format.largest() as u32 + u32::from(may_be_infinite)) | sign >> (32 - format.width());
    if value.is_nan() { format.canonical_nan() as u32 } else { number }
}

/// The format's bits for singles that are exact or from [`to_singles`], under the mode's modifiers.
///
/// Also gives the lanes in which `.ftz` depends on bits that were rounded away.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
pub(super) fn encode(format: Format, mode: FloatMode, values: &Row<f32>) -> (Row<u32>, u32) {
    let bits = match (format, mode.rounding) {
        (Format::F32, _) => row_of(|lane| canonical(values[lane])),
        (Format::F16, Rounding::Nearest) => {
            row_of(|lane| narrow(Format::F16, Rounding::Nearest, values[lane]))
        }
        (Format::BF16, Rounding::Nearest) => {
            row_of(|lane| narrow(Format::BF16, Rounding::Nearest, values[lane]))
        }
        (_, rounding) => row_of(|lane| narrow(format, rounding, values[lane])),
    };
    if !(mode.flush || mode.saturate || mode.relu || mode.finite) {
        return (bits, 0);
    }
    let sign = format.sign() as u32;
    let nan = format.canonical_nan() as u32;
    let least = if mode.flush { format.smallest_normal() as i32 } else { -1 };
    let (most, for_nan) = match mode {
        FloatMode { saturate: true, .. } => (format.one() as i32, 0),
        FloatMode { finite: true, .. } => (format.largest() as i32, nan),
        _ => (i32::MAX, nan),
    };
    let zeroing_sign = if mode.saturate || mode.relu { sign } else { 0 };
    let finished = row_of(|lane| {
        let magnitude = (bits[lane] & nan) as i32;
        let number = bits[lane] & sign | if magnitude < least { 0 } else { magnitude.min(most) as u32 };
        let number = if bits[lane] & zeroing_sign != 0 { 0 } else { number };
        if bits[lane] == nan { for_nan } else { number }
    });
    (finished, mask_of(|lane| (bits[lane] & nan) as i32 == least))
}

/// A GPU gives one NaN for every single-precision operation.
#[inline(always)]
pub(super) fn canonical(value: f32) -> u32 {
    if value.is_nan() { !SIGN } else { value.to_bits() }
}

/// Whether any value is subnormal, or may have been before it was rounded. If none is, `.ftz` changes nothing.
#[inline(always)]
pub(super) fn may_flush<const N: usize>(values: [f32; N]) -> bool {
    let mut least = u32::MAX;
    for value in values {
        least = least.min((value.to_bits() << 1).wrapping_sub(1));
    }
    least < f32::MIN_POSITIVE.to_bits() << 1
}

/// A whole number below 2^51 in magnitude. `as` would saturate, which hosts do not do in vector code.
#[inline(always)]
pub(super) fn whole_to_integer(whole: f64) -> i64 {
    (whole + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}
