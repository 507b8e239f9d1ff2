//! Floating-point arithmetic.

use cupria_ptx::FloatOp::{self, *};
use cupria_ptx::{Computation, FloatMode, Rounding, Type};

use super::Vectorised;
use super::formats::{
    canonical, decode, directed_single, encode, may_flush, sum_to_odd, sum_towards_zero, to_singles,
};
use super::lane::{mask_of, read_row, vector, write_result};
use crate::arithmetic::{Format, approximate};
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::registers::{Banks, Class, LANES, Row, row_of};

pub(super) fn select(op: FloatOp, ty: Type, mode: FloatMode) -> Option<Vectorised> {
    let has_limits = mode.saturate || mode.relu || mode.finite;
    let own_code = match (ty, mode.rounding) {
        (_, Rounding::NearestAway) => return None,
        (Type::F64, _) if has_limits => return None,
        (Type::F64, Rounding::Nearest) => return if mode.flush { coarse(op) } else { double(op) },
        // `round` is made of this.
        (Type::F64, Rounding::Zero) if op == Add && !mode.flush => {
            return Some(vector!(|a: f64, b: f64| -> f64 { sum_towards_zero(a, b) }
                unless |_| !(a.abs() + b.abs()).lt(&(f64::MAX / 2.0))));
        }
        (Type::F32, Rounding::Nearest) if !has_limits => single(op, mode.flush),
        (Type::F32, rounding) if !has_limits => directed(op, rounding),
        (Type::F32 | Type::F16 | Type::F16x2 | Type::BF16 | Type::BF16x2, _) => None,
        _ => return None,
    };
    own_code.or(Some(Vectorised {
        run: any_form,
        inputs: &[Class::Narrow; 3][..arity(op)],
        output: Class::Narrow,
    }))
}

fn arity(op: FloatOp) -> usize {
    match op {
        Fma => 3,
        Add | Sub | Mul | Div | DivApprox | Copysign | Min { .. } | Max { .. } => 2,
        Rcp | Sqrt | Rsqrt | Abs | Neg | Sin | Cos | Lg2 | Ex2 | Tanh => 1,
    }
}

/// The lesser, with −0 below +0. A NaN gives way to a number.
macro_rules! least {
    ($ty:ty, $a:expr, $b:expr) => {{
        let (a, b): ($ty, $ty) = ($a, $b);
        let lesser = if (a < b) | b.is_nan() { a } else { b };
        if a == b { <$ty>::from_bits(a.to_bits() | b.to_bits()) } else { lesser }
    }};
}

fn single(op: FloatOp, flush: bool) -> Option<Vectorised> {
    macro_rules! singles {
        (|$($name:ident),*| $body:expr) => {
            if flush {
                vector!(|$($name: f32),*| -> u32 { canonical($body) }
                    unless |result| may_flush([f32::from_bits(result), $($name),*]))
            } else {
                vector!(|$($name: f32),*| -> u32 { canonical($body) })
            }
        };
    }
    Some(match op {
        Add => singles!(|a, b| a + b),
        Sub => singles!(|a, b| a - b),
        Mul => singles!(|a, b| a * b),
        Fma => singles!(|a, b, c| a.mul_add(b, c)),
        Div => singles!(|a, b| a / b),
        // The reciprocal of a huge divisor is subnormal, and is flushed.
        DivApprox => singles!(|a, b| {
            let is_huge = b.abs() > f32::MIN_POSITIVE.recip();
            a / if is_huge { f32::INFINITY.copysign(b) } else { b }
        }),
        Rcp => singles!(|a| a.recip()),
        Sqrt => singles!(|a| a.sqrt()),
        Rsqrt => singles!(|a| approximate::rsqrt(a.into()) as f32),
        Lg2 => singles!(|a| approximate::lg2(a.into()) as f32),
        // Underflow is common here, and is flushed in place.
        Ex2 if flush => vector!(|a: f32| -> u32 {
            let power = approximate::ex2(a.into()) as f32;
            canonical(if power < f32::MIN_POSITIVE { 0.0 } else { power })
        }),
        Ex2 => vector!(|a: f32| -> u32 { canonical(approximate::ex2(a.into()) as f32) }),
        Abs => singles!(|a| a.abs()),
        Neg => singles!(|a| -a),
        Min { nan: false, xorsign_abs: false } => singles!(|a, b| least!(f32, a, b)),
        Max { nan: false, xorsign_abs: false } => singles!(|a, b| -least!(f32, -a, -b)),
        Copysign if !flush => vector!(|a: f32, b: f32| -> f32 { b.copysign(a) }),
        _ => return None,
    })
}

/// The directed roundings that `expf`, `roundf` and their kin are made of, with or without `.ftz`.
fn directed(op: FloatOp, rounding: Rounding) -> Option<Vectorised> {
    macro_rules! sums {
        ($rounding:ident, |$($name:ident),*| $first:expr, $second:expr) => {
            vector!(|$($name: f32),*| -> f32 {
                $(let $name = f64::from($name);)*
                directed_single(Rounding::$rounding, sum_to_odd($first, $second))
            } unless |result| !result.is_finite() | (result == 0.0) | may_flush([result, $($name),*]))
        };
    }
    Some(match (op, rounding) {
        (Fma, Rounding::Down) => sums!(Down, |a, b, c| a * b, c),
        (Fma, Rounding::Zero) => sums!(Zero, |a, b, c| a * b, c),
        (Add, Rounding::Zero) => sums!(Zero, |a, b| a, b),
        _ => return None,
    })
}

fn double(op: FloatOp) -> Option<Vectorised> {
    // A NaN passes its payload on, by rules that are not the host's.
    macro_rules! doubles {
        (|$($name:ident),*| $body:expr) => {
            vector!(|$($name: f64),*| -> f64 { $body } unless |result| result.is_nan())
        };
    }
    Some(match op {
        Add => doubles!(|a, b| a + b),
        Sub => doubles!(|a, b| a - b),
        Mul => doubles!(|a, b| a * b),
        Fma => doubles!(|a, b, c| a.mul_add(b, c)),
        Div => doubles!(|a, b| a / b),
        Rcp => doubles!(|a| a.recip()),
        Sqrt => doubles!(|a| a.sqrt()),
        Rsqrt => doubles!(|a| approximate::rsqrt(a)),
        Abs => doubles!(|a| a.abs()),
        Neg => doubles!(|a| -a),
        Min { nan: false, xorsign_abs: false } => doubles!(|a, b| least!(f64, a, b)),
        Max { nan: false, xorsign_abs: false } => doubles!(|a, b| -least!(f64, -a, -b)),
        Copysign => vector!(|a: f64, b: f64| -> f64 { b.copysign(a) }),
        _ => return None,
    })
}

/// `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64`, which read and write only the upper word.
fn coarse(op: FloatOp) -> Option<Vectorised> {
    #[inline(always)]
    fn upper(value: f64) -> f64 {
        f64::from_bits(value.to_bits() & !0 << 32)
    }
    macro_rules! upper_words {
        ($function:expr) => {
            vector!(|a: f64| -> f64 { upper($function(upper(a))) }
                unless |result| !(a.abs().ge(&f64::MIN_POSITIVE) & result.abs().ge(&f64::MIN_POSITIVE)))
        };
    }
    match op {
        Rcp => Some(upper_words!(f64::recip)),
        Rsqrt => Some(upper_words!(approximate::rsqrt)),
        _ => None,
    }
}

/// Any operation, with any modifiers, on `F32` or on one or two halves.
///
/// # Safety
/// As for a [`WarpFunction`](super::WarpFunction).
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn any_form(banks: &Banks, op: &Op, lanes: u32) {
    let Kind::Compute(Formula::Computation(Computation::Float { op: operation, ty, mode }), _) = op.kind
    else {
        return;
    };
    let format = Format::of(ty);
    let (mut results, mut rare) = ([0; LANES], 0);
    let mut shift = 0;
    while shift < ty.bits() {
        let input = |index: usize| {
            // SAFETY: `compute` asks only for the operation's own inputs, which the contract makes narrow.
            decode(format, &unsafe { read_row(banks, op.inputs[index]) }, shift, mode.flush)
        };
        let values = compute(operation, format, mode.rounding, input, &mut rare);
        let (bits, borderline) = encode(format, mode, &values);
        results = row_of(|lane| results[lane] | bits[lane] << shift);
        rare |= borderline;
        shift += format.width();
    }
    // SAFETY: the contract gives the narrow output that `select` chose.
    unsafe { write_result::<u32>(banks, op, lanes, rare, &results) }
}

/// Results for [`encode`], from the first [`arity`] inputs. Adds the lanes that it may get wrong to `rare`.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
fn compute(
    op: FloatOp,
    format: Format,
    rounding: Rounding,
    input: impl Fn(usize) -> Row<f32>,
    rare: &mut u32,
) -> Row<f32> {
    /// A row from an expression of the inputs, each as a `$ty`.
    macro_rules! each_lane {
        ($ty:ty, |$($name:ident = $index:literal),*| $body:expr) => {{
            $(let $name = input($index);)*
            row_of(|lane| {
                $(let $name = <$ty>::from($name[lane]);)*
                $body
            })
        }};
    }
    // `f32` has more than twice the bits of a half, so rounding twice is harmless unless it is fused.
    let is_nearest = rounding == Rounding::Nearest;
    let doubles = match op {
        Add if is_nearest => return each_lane!(f32, |a = 0, b = 1| a + b),
        Sub if is_nearest => return each_lane!(f32, |a = 0, b = 1| a - b),
        Mul if is_nearest => return each_lane!(f32, |a = 0, b = 1| a * b),
        Abs => return each_lane!(f32, |a = 0| a.abs()),
        Neg => return each_lane!(f32, |a = 0| -a),
        Min { nan, xorsign_abs } | Max { nan, xorsign_abs } => {
            return extremes(matches!(op, Max { .. }), nan, xorsign_abs, &input(0), &input(1));
        }
        Add => each_lane!(f64, |a = 0, b = 1| sum_to_odd(a, b)),
        Sub => each_lane!(f64, |a = 0, b = 1| sum_to_odd(a, -b)),
        Mul => each_lane!(f64, |a = 0, b = 1| a * b),
        Fma => each_lane!(f64, |a = 0, b = 1, c = 2| sum_to_odd(a * b, c)),
        // An inexact quotient or root of singles is never so near to a single that a double confuses the two.
        Div => each_lane!(f64, |a = 0, b = 1| a / b),
        Rcp => each_lane!(f64, |a = 0| a.recip()),
        Sqrt => each_lane!(f64, |a = 0| a.sqrt()),
        Rsqrt => each_lane!(f64, |a = 0| approximate::rsqrt(a)),
        Ex2 => each_lane!(f64, |a = 0| approximate::ex2(a)),
        Lg2 => each_lane!(f64, |a = 0| approximate::lg2(a)),
        Tanh => each_lane!(f64, |a = 0| approximate::tanh(a)),
        Sin | Cos => {
            let angles = input(0);
            *rare |= mask_of(|lane| angles[lane].abs() > approximate::LARGEST_ANGLE);
            row_of(|lane| approximate::sine_or_cosine(angles[lane].into(), op == Cos))
        }
        // PTX has no form of these but those of `single`.
        Copysign | DivApprox => {
            *rare = u32::MAX;
            [0.0; LANES]
        }
    };
    // Terms that cancel give −0 in this mode alone.
    if rounding == Rounding::Down {
        *rare |= mask_of(|lane| doubles[lane] == 0.0);
    }
    to_singles(format, rounding, &doubles)
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
fn extremes(largest: bool, nan_wins: bool, xorsign_abs: bool, a: &Row<f32>, b: &Row<f32>) -> Row<f32> {
    let flipped = u32::from(largest) << 31;
    let dropped = u32::from(xorsign_abs) << 31;
    let key = |value: f32| f32::from_bits(value.to_bits() & !dropped ^ flipped);
    row_of(|lane| {
        let (a, b) = (a[lane], b[lane]);
        let bits = least!(f32, key(a), key(b)).to_bits() ^ flipped | (a.to_bits() ^ b.to_bits()) & dropped;
        if nan_wins & (a.is_nan() | b.is_nan()) { f32::NAN } else { f32::from_bits(bits) }
    })
}
