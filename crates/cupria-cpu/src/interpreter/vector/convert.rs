//! `cvt`. A NaN is mostly left to the loop over lanes, since each pair of formats treats it in its own way.

use cupria_ptx::{Computation, FloatMode, Rounding, Type};

use super::formats::{
    canonical, decode, encode, may_flush, narrow, sum_to_odd, to_singles, whole_to_integer, widen,
};
use super::lane::{mask_of, read_row, vector, write_result};
use super::{Vectorised, WarpFunction};
use crate::arithmetic::Format;
use crate::arithmetic::approximate::small_to_double;
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::registers::{Banks, Class, LANES, Reg, Row, row_of};

pub(super) fn select(
    to: Type,
    from: Type,
    mode: FloatMode,
    integral: bool,
    output: Class,
) -> Option<Vectorised> {
    use Type::{F32, F64, Pred, S16x2, TF32, U16x2};
    if let Some(code) = frequent(to, from, mode, integral) {
        return Some(code);
    }
    let is_plain = !(mode.saturate || mode.relu || mode.finite);
    // No value of the source is rounded on its way to a double.
    let fits_double = from == F64 || from.bits() <= 32;
    let (run, output): (WarpFunction, _) = match (to, from) {
        (Pred | U16x2 | S16x2, _) | (_, Pred | U16x2 | S16x2 | TF32) => return None,
        _ if mode.rounding == Rounding::NearestAway => return None,
        _ if (count(to) == 2 && from != F32) != (count(from) == 2) => return None,
        (F64, _) if is_plain && (fits_double || mode.rounding == Rounding::Nearest) => {
            (to_double, Class::Wide)
        }
        (F64, _) => return None,
        (TF32, _) if from != F32 => return None,
        _ if to.is_float() => (to_any_float, Class::Narrow),
        _ if !matches!(output, Class::Narrow | Class::Wide) => return None,
        _ if from.is_float() => (float_to_integer, output),
        _ if from.bits() <= 32 || !mode.saturate => (between_integers, output),
        _ => return None,
    };
    let inputs: &[Class] = match from {
        F32 if count(to) == 2 => &[Class::Narrow; 2],
        _ if from.bits() == 64 => &[Class::Wide],
        _ => &[Class::Narrow],
    };
    Some(Vectorised { run, inputs, output })
}

fn frequent(to: Type, from: Type, mode: FloatMode, integral: bool) -> Option<Vectorised> {
    use Rounding::{Down, Nearest, NearestAway, Up, Zero};
    use Type::{BF16, BF16x2, F16, F16x2, F32, F64, S16, S32, S64, TF32, U16, U32, U64};
    // These serve with or without `.ftz`.
    macro_rules! from_single {
        (|$a:ident| -> $output:ty $body:block) => {
            vector!(|$a: f32| -> $output $body unless |_| $a.is_nan() | may_flush([$a]))
        };
    }
    if mode.relu || mode.finite {
        return None;
    }
    if mode.saturate {
        let clamp =
            vector!(|a: f32| -> f32 { if a > 0.0 { a.min(1.0) } else { 0.0 } } unless |_| may_flush([a]));
        return (to == F32 && from == F32 && !integral).then_some(clamp);
    }
    Some(match (to, from, mode.rounding) {
        (F32, F32, Nearest) if integral => from_single!(|a| -> f32 { a.round_ties_even() }),
        (F32, F32, Zero) if integral => from_single!(|a| -> f32 { a.trunc() }),
        (F32, F32, Down) if integral => from_single!(|a| -> f32 { a.floor() }),
        (F32, F32, Up) if integral => from_single!(|a| -> f32 { a.ceil() }),
        _ if integral && to.is_float() => return None,
        (U64 | S64, U32, _) => vector!(|a: u32| -> u64 { a.into() }),
        (U64 | S64, S32, _) => vector!(|a: i32| -> i64 { a.into() }),
        (U32 | S32, U64 | S64, _) => vector!(|a: u64| -> u32 { a as u32 }),
        (U32 | S32, U16, _) | (U16, U32 | S32, _) => vector!(|a: u32| -> u32 { a & 0xffff }),
        (F32, S32, Nearest) => vector!(|a: i32| -> f32 { a as f32 }),
        (F32, U32, Nearest) => vector!(|a: u32| -> f32 { a as f32 }),
        (F64, S32, _) => vector!(|a: i32| -> f64 { a.into() }),
        (F32, S16, _) => vector!(|a: i16| -> f32 { a.into() }),
        (F32, U16, _) => vector!(|a: u16| -> f32 { a.into() }),
        (F32, S64, Nearest) => vector!(|a: i64| -> f32 { a as f32 }),
        (F32, U64, Nearest) => vector!(|a: u64| -> f32 { a as f32 }),
        (F64, F32, _) => from_single!(|a| -> f64 { a.into() }),
        (F32, F16, _) => vector!(|a: u32| -> u32 { canonical(widen(Format::F16, a, false)) }),
        (F32, BF16, _) if !mode.flush => vector!(|a: u32| -> u32 { a << 16 }),
        (F16, F32, Nearest) => vector!(|a: f32| -> u32 { narrow(Format::F16, Nearest, a) }),
        (BF16, F32, Nearest) if !mode.flush => vector!(|a: f32| -> u32 { narrow(Format::BF16, Nearest, a) }),
        (F16x2, F32, Nearest) => vector!(|a: f32, b: f32| -> u32 {
            narrow(Format::F16, Nearest, a) << 16 | narrow(Format::F16, Nearest, b)
        }),
        (BF16x2, F32, Nearest) if !mode.flush => vector!(|a: f32, b: f32| -> u32 {
            narrow(Format::BF16, Nearest, a) << 16 | narrow(Format::BF16, Nearest, b)
        }),
        (F32, F64, Nearest) => {
            vector!(|a: f64| -> f32 { a as f32 } unless |result| result.is_nan() | may_flush([result]))
        }
        (S32, F32, Zero) => vector!(|a: f32| -> i32 {
            let whole = f64::from(a).trunc().clamp(i32::MIN.into(), i32::MAX.into());
            if a.is_nan() { 0 } else { whole_to_integer(whole) as i32 }
        }),
        (TF32, F32, NearestAway) => {
            vector!(|a: f32| -> u32 { (a.to_bits() + if a.is_finite() { 1 << 12 } else { 0 }) & !0 << 13 })
        }
        _ => return None,
    })
}

/// How many numbers a value of the type holds.
fn count(ty: Type) -> u32 {
    if matches!(ty, Type::F16x2 | Type::BF16x2 | Type::E4M3x2 | Type::E5M2x2) { 2 } else { 1 }
}

#[derive(Clone, Copy)]
struct Conversion {
    to: Type,
    from: Type,
    mode: FloatMode,
    integral: bool,
}

impl Conversion {
    #[inline(always)]
    fn of(op: &Op) -> Option<Self> {
        let Kind::Compute(Formula::Computation(Computation::Convert { to, from, mode, integral }), _) =
            op.kind
        else {
            return None;
        };
        Some(Self { to, from, mode, integral })
    }

    /// Whether the source is first rounded to a whole number.
    #[inline(always)]
    fn makes_whole(self) -> bool {
        self.from.is_float() && (self.integral || !self.to.is_float())
    }

    /// The source's floats at `shift` in each word.
    ///
    /// # Safety
    ///
    /// `reg` is narrow.
    #[inline]
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn singles(self, banks: &Banks, reg: Reg, shift: u32) -> Row<f32> {
        // `.ftz` is for `F32` alone, and a GPU ignores it on the way to `F16`.
        let flush = self.mode.flush && self.from == Type::F32 && Format::of(self.to) != Format::F16;
        // SAFETY: the contract gives a narrow row.
        decode(Format::of(self.from), &unsafe { read_row(banks, reg) }, shift, flush)
    }

    /// The source, made whole if it is to be. A 64-bit integer is rounded: for good to `F64`, else to odd.
    ///
    /// # Safety
    ///
    /// `reg` is of the source's class.
    #[inline]
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn doubles(self, banks: &Banks, reg: Reg, shift: u32) -> Row<f64> {
        // SAFETY: the contract gives the source's class, which follows from the type's width.
        let values = unsafe {
            match self.from {
                Type::F64 => read_row(banks, reg),
                from if from.is_float() => {
                    let singles = self.singles(banks, reg, shift);
                    row_of(|lane| singles[lane].into())
                }
                from => {
                    let integers = integers(banks, reg, from);
                    let high = |lane: usize| (integers[lane] >> 32) as u32;
                    let low = |lane: usize| f64::from(integers[lane] as u32);
                    // Flipping the top bit and taking it off again reads the word as signed.
                    let sign = u32::from(from.is_signed()) << 31;
                    let high = |lane| (f64::from(high(lane) ^ sign) - f64::from(sign)) * 4_294_967_296.0;
                    return if from.bits() <= 32 {
                        row_of(|lane| small_to_double(integers[lane]))
                    } else if self.to == Type::F64 {
                        row_of(|lane| high(lane) + low(lane))
                    } else {
                        row_of(|lane| sum_to_odd(high(lane), low(lane)))
                    };
                }
            }
        };
        match self.mode.rounding {
            _ if !self.makes_whole() => values,
            Rounding::Zero => row_of(|lane| values[lane].trunc()),
            Rounding::Down => row_of(|lane| values[lane].floor()),
            Rounding::Up => row_of(|lane| values[lane].ceil()),
            _ => row_of(|lane| values[lane].round_ties_even()),
        }
    }
}

/// Drops the bits above a type's width, and extends the rest by the type.
#[inline(always)]
fn extension(ty: Type) -> impl Fn(i64) -> i64 {
    let mask = (u64::MAX >> (64 - ty.bits())) as i64;
    let sign = i64::from(ty.is_signed()) << (ty.bits() - 1);
    move |bits| (bits & mask ^ sign).wrapping_sub(sign)
}

/// The least and the greatest value of an integer type, as far as they are within `limit` of zero.
#[inline(always)]
fn range(ty: Type, limit: i64) -> (i64, i64) {
    let greatest = (u64::MAX >> (64 - ty.bits() + u32::from(ty.is_signed()))).min(limit as u64) as i64;
    (if ty.is_signed() { !greatest } else { 0 }, greatest)
}

/// # Safety
///
/// `reg` is of the type's class.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn integers(banks: &Banks, reg: Reg, ty: Type) -> Row<i64> {
    if ty.bits() == 64 {
        // SAFETY: the contract gives the type's class, which is wide.
        return unsafe { read_row(banks, reg) };
    }
    // SAFETY: as above.
    let words = unsafe { read_row::<u32>(banks, reg) };
    let extend = extension(ty);
    row_of(|lane| extend(words[lane].into()))
}

/// A register may be wider than the type that is written to it.
///
/// # Safety
///
/// The op's output is narrow or wide.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn write_integers(banks: &Banks, op: &Op, lanes: u32, rare: u32, value: impl Fn(usize) -> i64) {
    // SAFETY: each is written as the class that it has.
    unsafe {
        match op.outputs[0].class {
            Class::Wide => write_result(banks, op, lanes, rare, &row_of(value)),
            _ => write_result(banks, op, lanes, rare, &row_of(|lane| value(lane) as i32)),
        }
    }
}

/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn between_integers(banks: &Banks, op: &Op, lanes: u32) {
    let Some(Conversion { to, from, mode, .. }) = Conversion::of(op) else { return };
    // SAFETY: the contract gives the classes that `select` chose.
    unsafe {
        let values = integers(banks, op.inputs[0], from);
        if mode.saturate {
            let (least, greatest) = range(to, i64::MAX);
            write_integers(banks, op, lanes, 0, |lane| values[lane].max(least).min(greatest));
        } else {
            let extend = extension(to);
            write_integers(banks, op, lanes, 0, |lane| extend(values[lane]));
        }
    }
}

/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn float_to_integer(banks: &Banks, op: &Op, lanes: u32) {
    const LIMIT: i64 = (1 << 51) - 1;
    let Some(conversion) = Conversion::of(op) else { return };
    let (least, greatest) = range(conversion.to, LIMIT);
    let (least, greatest) = (least as f64, greatest as f64);
    let limit = if conversion.to.bits() == 64 { LIMIT as f64 } else { f64::INFINITY };
    // SAFETY: the contract gives the classes that `select` chose.
    unsafe {
        let values = conversion.doubles(banks, op.inputs[0], 0);
        let rare = !mask_of(|lane| values[lane].abs() <= limit);
        write_integers(banks, op, lanes, rare, |lane| {
            let raised = if values[lane] > least { values[lane] } else { least };
            whole_to_integer(if raised < greatest { raised } else { greatest })
        });
    }
}

/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn to_double(banks: &Banks, op: &Op, lanes: u32) {
    let Some(conversion) = Conversion::of(op) else { return };
    // SAFETY: the contract gives the classes that `select` chose.
    unsafe {
        let values = conversion.doubles(banks, op.inputs[0], 0);
        write_result(banks, op, lanes, mask_of(|lane| values[lane].is_nan()), &values);
    }
}

/// To one or two floats in a word.
///
/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn to_any_float(banks: &Banks, op: &Op, lanes: u32) {
    let Some(conversion @ Conversion { to, from, mode, .. }) = Conversion::of(op) else { return };
    let target = Format::of(to);
    let count = count(to);
    let mode = FloatMode { flush: mode.flush && (to == Type::F32 || !from.is_float()), ..mode };
    let is_single = from.is_float() && from != Type::F64 && !conversion.makes_whole();
    let (mut results, mut rare) = ([0; LANES], 0);
    for index in 0..count {
        // A pair is made from two singles, the upper first, or from another pair.
        let (reg, shift) = match from {
            Type::F32 => (op.inputs[(count - 1 - index) as usize], 0),
            _ => (op.inputs[0], index * from.bits() / 2),
        };
        // SAFETY: the contract gives the classes that `select` chose.
        let values = unsafe {
            match is_single {
                true => conversion.singles(banks, reg, shift),
                false => to_singles(target, mode.rounding, &conversion.doubles(banks, reg, shift)),
            }
        };
        let (bits, borderline) = encode(target, mode, &values);
        let position = if to == Type::TF32 { 32 - target.width() } else { index * target.width() };
        results = row_of(|lane| results[lane] | bits[lane] << position);
        rare |= borderline | mask_of(|lane| values[lane].is_nan());
    }
    // SAFETY: the contract gives the narrow output that `select` chose.
    unsafe { write_result::<u32>(banks, op, lanes, rare, &results) }
}
