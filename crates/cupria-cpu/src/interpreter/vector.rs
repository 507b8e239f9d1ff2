//! Computations for a whole warp: vector code for the common forms, and a loop over lanes for the rest.

use cupria_ptx::{Comparison, Computation, FloatMode, FloatOp, IntegerOp, Rounding, Type};

use super::code::{Formula, Kind, Op};
use super::registers::{ALL_LANES, Banks, Class, LANES, Reg, Row, each, row_of};
use crate::arithmetic::evaluate;

/// Computes an op for the lanes in a mask.
///
/// # Safety
///
/// The op's rows have the classes that [`select`] gave for the function.
pub(super) type WarpFunction = unsafe fn(&Banks, &Op, u32);

pub(super) struct Vectorised {
    pub run: WarpFunction,
    pub inputs: &'static [Class],
    output: Class,
}

/// Whether the host has the instructions that the vector code is compiled for.
pub(super) fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

pub(super) fn lane_by_lane(banks: &Banks, op: &Op, lanes: u32) {
    let Kind::Compute(formula, _) = op.kind else { return };
    for lane in each(lanes) {
        let inputs = op.inputs.map(|reg| banks.get(reg, lane));
        match formula {
            Formula::Move => banks.set(op.outputs[0], lane, inputs[0]),
            Formula::Computation(computation) => {
                let [result, second] = evaluate(computation, inputs, &mut false);
                banks.set(op.outputs[0], lane, result);
                banks.set(op.outputs[1], lane, second);
            }
            Formula::Pack(bits) => {
                let parts = inputs[..4].iter().rev().map(|part| part & u64::MAX >> (64 - bits));
                banks.set(
                    op.outputs[0],
                    lane,
                    parts.fold(0, |whole: u64, part| whole.unbounded_shl(bits) | part),
                );
            }
            Formula::Unpack(bits) => {
                for (index, &part) in (0..).zip(&op.outputs) {
                    banks.set(part, lane, inputs[0].unbounded_shr(index * bits));
                }
            }
        }
    }
}

/// A Rust type that a row can be read and written as.
pub(super) trait Lane: Copy + Default {
    const CLASS: Class;

    /// # Safety
    ///
    /// `reg` is of this class.
    unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self;

    /// # Safety
    ///
    /// `reg` is an output of this class, and [`is_available`] is true.
    unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, value: impl FnMut(usize) -> Self);
}

macro_rules! number_lanes {
    ($($ty:ty),*) => {$(
        impl Lane for $ty {
            const CLASS: Class = Class::of_bits(8 * size_of::<$ty>() as u32);

            #[inline(always)]
            unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self {
                // SAFETY: a row of this class is 32 values of this size.
                unsafe { *banks.pointer::<Self>(reg).add(lane % LANES) }
            }

            #[inline(always)]
            unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, value: impl FnMut(usize) -> Self) {
                let row = banks.pointer::<Row<Self>>(reg);
                // SAFETY: a row of this class is 32 values of this size.
                unsafe {
                    if lanes == ALL_LANES {
                        *row = row_of(value);
                    } else {
                        let values = row_of(value);
                        *row = row_of(|lane| if lanes >> lane & 1 != 0 { values[lane] } else { (*row)[lane] });
                    }
                }
            }
        }
    )*};
}

number_lanes!(u32, i32, f32, u64, i64, f64);

impl Lane for bool {
    const CLASS: Class = Class::Predicate;

    #[inline(always)]
    unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self {
        // SAFETY: a predicate's row is one mask.
        unsafe { *banks.pointer::<u32>(reg) >> lane & 1 != 0 }
    }

    #[inline(always)]
    unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, value: impl FnMut(usize) -> Self) {
        // SAFETY: a predicate's row is one mask, and the caller vouches for the host.
        unsafe {
            let (mask, row) = (gather_bits(value), banks.pointer::<u32>(reg));
            *row = if lanes == ALL_LANES { mask } else { *row & !lanes | mask & lanes };
        }
    }
}

/// The lanes for which `test` holds, for tests of 32- or 64-bit values.
///
/// # Safety
///
/// [`is_available`] is true.
#[inline(always)]
pub(super) unsafe fn gather_bits(mut test: impl FnMut(usize) -> bool) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the host has AVX, and any 32 words are four of its vectors.
    unsafe {
        use std::arch::x86_64::{__m256, _mm256_movemask_ps as signs};
        let words = row_of(|lane| -i32::from(test(lane)));
        let [a, b, c, d] = std::mem::transmute::<Row<i32>, [__m256; 4]>(words);
        (signs(a) | signs(b) << 8 | signs(c) << 16 | signs(d) << 24) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    super::registers::lanes_where(&mut test)
}

/// Vector code from what reads like a closure over one lane's inputs.
macro_rules! vector {
    (|$($name:ident: $ty:ty),*| -> $output:ty $body:block) => {{
        fn one_lane($($name: $ty),*) -> $output $body

        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
        unsafe fn run(banks: &Banks, op: &Op, lanes: u32) {
            let [$($name,)* ..] = op.inputs;
            // SAFETY: the caller vouches for the classes.
            unsafe {
                <$output>::write(banks, op.outputs[0], lanes, |lane| one_lane($(<$ty>::read(banks, $name, lane)),*));
            }
        }
        Vectorised { run, inputs: &[$(<$ty>::CLASS),*], output: <$output>::CLASS }
    }};
}

/// An operation on predicates, which takes all lanes in one word.
macro_rules! masks {
    (|$($name:ident),*| $body:expr) => {{
        unsafe fn run(banks: &Banks, op: &Op, lanes: u32) {
            let [$($name,)* ..] = op.inputs.map(|reg| banks.pointer::<u32>(reg));
            let row = banks.pointer::<u32>(op.outputs[0]);
            // SAFETY: the caller vouches that these are predicates, each one mask.
            unsafe {
                $(let $name = *$name;)*
                *row = *row & !lanes | $body & lanes;
            }
        }
        Vectorised { run, inputs: &[$({ stringify!($name); Class::Predicate }),*], output: Class::Predicate }
    }};
}

/// Vector code for a formula with these outputs, if there is any.
pub(super) fn select(formula: Formula, outputs: &[Reg]) -> Option<Vectorised> {
    let (output, others) = outputs.split_first()?;
    if !is_available() || others.iter().any(|reg| reg.is_present()) {
        return None;
    }
    let code = match formula {
        Formula::Move => match output.class {
            Class::Predicate => masks!(|a| a),
            Class::Narrow => vector!(|a: u32| -> u32 { a }),
            _ => vector!(|a: u64| -> u64 { a }),
        },
        Formula::Computation(computation) => match computation {
            Computation::Integer { op, ty } => integer(op, ty)?,
            Computation::Float { op, ty, mode: FloatMode::PLAIN } => float(op, ty)?,
            Computation::Compare { comparison, ty, flush: false, combine: None, result: Type::Pred } => {
                compare(comparison, ty)?
            }
            Computation::Select { ty } => match Class::of_bits(ty.bits()) {
                Class::Narrow => vector!(|a: u32, b: u32, p: bool| -> u32 { if p { a } else { b } }),
                Class::Wide => vector!(|a: u64, b: u64, p: bool| -> u64 { if p { a } else { b } }),
                _ => return None,
            },
            Computation::Convert { to, from, mode, .. } => convert(to, from, mode)?,
            _ => return None,
        },
        Formula::Pack(_) | Formula::Unpack(_) => return None,
    };
    (code.output == output.class).then_some(code)
}

macro_rules! integer_forms {
    ($op:expr, $is_signed:expr, $unsigned:ty, $signed:ty) => {{
        type U = $unsigned;
        type S = $signed;
        match ($op, $is_signed) {
            (IntegerOp::Add, _) => vector!(|a: U, b: U| -> U { a.wrapping_add(b) }),
            (IntegerOp::Sub, _) => vector!(|a: U, b: U| -> U { a.wrapping_sub(b) }),
            (IntegerOp::MulLo, _) => vector!(|a: U, b: U| -> U { a.wrapping_mul(b) }),
            (IntegerOp::MadLo, _) => vector!(|a: U, b: U, c: U| -> U { a.wrapping_mul(b).wrapping_add(c) }),
            (IntegerOp::Neg, _) => vector!(|a: U| -> U { a.wrapping_neg() }),
            (IntegerOp::And, _) => vector!(|a: U, b: U| -> U { a & b }),
            (IntegerOp::Or, _) => vector!(|a: U, b: U| -> U { a | b }),
            (IntegerOp::Xor, _) => vector!(|a: U, b: U| -> U { a ^ b }),
            (IntegerOp::Not, _) => vector!(|a: U| -> U { !a }),
            (IntegerOp::Shl, _) => vector!(|a: U, by: u32| -> U { a.unbounded_shl(by) }),
            (IntegerOp::Shr, false) => vector!(|a: U, by: u32| -> U { a.unbounded_shr(by) }),
            (IntegerOp::Shr, true) => vector!(|a: S, by: u32| -> S { a >> by.min(S::BITS - 1) }),
            (IntegerOp::Min, false) => vector!(|a: U, b: U| -> U { a.min(b) }),
            (IntegerOp::Min, true) => vector!(|a: S, b: S| -> S { a.min(b) }),
            (IntegerOp::Max, false) => vector!(|a: U, b: U| -> U { a.max(b) }),
            (IntegerOp::Max, true) => vector!(|a: S, b: S| -> S { a.max(b) }),
            (IntegerOp::Abs, true) => vector!(|a: S| -> S { a.wrapping_abs() }),
            _ => return None,
        }
    }};
}

fn integer(op: IntegerOp, ty: Type) -> Option<Vectorised> {
    use IntegerOp::{And, MadWide, MulHi, MulWide, Not, Or, Xor};
    Some(match (op, ty) {
        (And, Type::Pred) => masks!(|a, b| a & b),
        (Or, Type::Pred) => masks!(|a, b| a | b),
        (Xor, Type::Pred) => masks!(|a, b| a ^ b),
        (Not, Type::Pred) => masks!(|a| !a),
        (And, Type::B16) => vector!(|a: u32, b: u32| -> u32 { a & b & 0xFFFF }),
        (MulWide, Type::U32) => vector!(|a: u32, b: u32| -> u64 { u64::from(a) * u64::from(b) }),
        (MulWide, Type::S32) => vector!(|a: i32, b: i32| -> i64 { i64::from(a) * i64::from(b) }),
        (MadWide, Type::U32) => {
            vector!(|a: u32, b: u32, c: u64| -> u64 { c.wrapping_add(u64::from(a) * u64::from(b)) })
        }
        (MadWide, Type::S32) => {
            vector!(|a: i32, b: i32, c: i64| -> i64 { c.wrapping_add(i64::from(a) * i64::from(b)) })
        }
        (MulHi, Type::U32) => {
            vector!(|a: u32, b: u32| -> u32 { ((u64::from(a) * u64::from(b)) >> 32) as u32 })
        }
        (MulHi, Type::S32) => {
            vector!(|a: i32, b: i32| -> i32 { ((i64::from(a) * i64::from(b)) >> 32) as i32 })
        }
        (_, Type::B32 | Type::U32 | Type::S32) => integer_forms!(op, ty.is_signed(), u32, i32),
        (_, Type::B64 | Type::U64 | Type::S64) => integer_forms!(op, ty.is_signed(), u64, i64),
        _ => return None,
    })
}

/// A GPU gives one NaN for every single-precision operation.
#[inline(always)]
fn canonical(value: f32) -> u32 {
    if value.is_nan() { 0x7FFF_FFFF } else { value.to_bits() }
}

/// Double-precision code, which leaves a warp that has a NaN to the exact rules for its payload.
macro_rules! doubles {
    (|$($name:ident),*| $body:expr) => {{
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
        unsafe fn run(banks: &Banks, op: &Op, lanes: u32) {
            let [$($name,)* ..] = op.inputs;
            // SAFETY: the caller vouches that the rows are wide.
            unsafe {
                let values = row_of(|lane| {
                    $(let $name = f64::read(banks, $name, lane);)*
                    $body
                });
                if gather_bits(|lane| values[lane].is_nan()) & lanes == 0 {
                    f64::write(banks, op.outputs[0], lanes, |lane| values[lane]);
                } else {
                    lane_by_lane(banks, op, lanes);
                }
            }
        }
        Vectorised { run, inputs: &[$({ stringify!($name); Class::Wide }),*], output: Class::Wide }
    }};
}

fn float(op: FloatOp, ty: Type) -> Option<Vectorised> {
    use FloatOp::{Abs, Add, Div, Fma, Mul, Neg, Rcp, Sqrt, Sub};
    Some(match (op, ty) {
        (Add, Type::F32) => vector!(|a: f32, b: f32| -> u32 { canonical(a + b) }),
        (Sub, Type::F32) => vector!(|a: f32, b: f32| -> u32 { canonical(a - b) }),
        (Mul, Type::F32) => vector!(|a: f32, b: f32| -> u32 { canonical(a * b) }),
        (Div, Type::F32) => vector!(|a: f32, b: f32| -> u32 { canonical(a / b) }),
        (Fma, Type::F32) => vector!(|a: f32, b: f32, c: f32| -> u32 { canonical(a.mul_add(b, c)) }),
        (Rcp, Type::F32) => vector!(|a: f32| -> u32 { canonical(a.recip()) }),
        (Sqrt, Type::F32) => vector!(|a: f32| -> u32 { canonical(a.sqrt()) }),
        (Add, Type::F64) => doubles!(|a, b| a + b),
        (Sub, Type::F64) => doubles!(|a, b| a - b),
        (Mul, Type::F64) => doubles!(|a, b| a * b),
        (Div, Type::F64) => doubles!(|a, b| a / b),
        (Fma, Type::F64) => doubles!(|a, b, c| a.mul_add(b, c)),
        (Sqrt, Type::F64) => doubles!(|a| a.sqrt()),
        (Abs, Type::F64) => doubles!(|a| a.abs()),
        (Neg, Type::F64) => doubles!(|a| -a),
        _ => return None,
    })
}

macro_rules! ordered_forms {
    ($comparison:expr, $ty:ty, $($other:pat => $code:expr),*) => {{
        type T = $ty;
        match $comparison {
            Comparison::Eq => vector!(|a: T, b: T| -> bool { a == b }),
            Comparison::Lt => vector!(|a: T, b: T| -> bool { a < b }),
            Comparison::Le => vector!(|a: T, b: T| -> bool { a <= b }),
            Comparison::Gt => vector!(|a: T, b: T| -> bool { a > b }),
            Comparison::Ge => vector!(|a: T, b: T| -> bool { a >= b }),
            $($other => $code,)*
            _ => return None,
        }
    }};
}

macro_rules! integer_comparisons {
    ($comparison:expr, $ty:ty) => {
        ordered_forms!($comparison, $ty, Comparison::Ne => vector!(|a: $ty, b: $ty| -> bool { a != b }))
    };
}

macro_rules! float_comparisons {
    ($comparison:expr, $ty:ty) => {
        ordered_forms!($comparison, $ty,
            Comparison::Neu => vector!(|a: $ty, b: $ty| -> bool { a != b }),
            Comparison::Ltu => vector!(|a: $ty, b: $ty| -> bool { !a.ge(&b) }),
            Comparison::Leu => vector!(|a: $ty, b: $ty| -> bool { !a.gt(&b) }),
            Comparison::Gtu => vector!(|a: $ty, b: $ty| -> bool { !a.le(&b) }),
            Comparison::Geu => vector!(|a: $ty, b: $ty| -> bool { !a.lt(&b) })
        )
    };
}

fn compare(comparison: Comparison, ty: Type) -> Option<Vectorised> {
    Some(match ty {
        Type::B32 | Type::U32 => integer_comparisons!(comparison, u32),
        Type::B64 | Type::U64 => integer_comparisons!(comparison, u64),
        Type::S32 => integer_comparisons!(comparison, i32),
        Type::S64 => integer_comparisons!(comparison, i64),
        Type::F32 => float_comparisons!(comparison, f32),
        Type::F64 => float_comparisons!(comparison, f64),
        Type::B16 | Type::U16 | Type::S16 => match comparison {
            Comparison::Eq => vector!(|a: u32, b: u32| -> bool { (a ^ b) & 0xFFFF == 0 }),
            Comparison::Ne => vector!(|a: u32, b: u32| -> bool { (a ^ b) & 0xFFFF != 0 }),
            _ => return None,
        },
        _ => return None,
    })
}

fn convert(to: Type, from: Type, mode: FloatMode) -> Option<Vectorised> {
    use Type::{F32, F64, S32, S64, U16, U32, U64};
    if (FloatMode { rounding: Rounding::Nearest, ..mode }) != FloatMode::PLAIN {
        return None;
    }
    Some(match (to, from, mode.rounding) {
        (U64 | S64, U32, _) => vector!(|a: u32| -> u64 { a.into() }),
        (U64 | S64, S32, _) => vector!(|a: i32| -> i64 { a.into() }),
        (U32 | S32, U64 | S64, _) => vector!(|a: u64| -> u32 { a as u32 }),
        (U32 | S32, U16, _) | (U16, U32 | S32, _) => vector!(|a: u32| -> u32 { a & 0xFFFF }),
        (F32, S32, Rounding::Nearest) => vector!(|a: i32| -> f32 { a as f32 }),
        (F32, U32, Rounding::Nearest) => vector!(|a: u32| -> f32 { a as f32 }),
        (F64, S32, _) => vector!(|a: i32| -> f64 { a.into() }),
        (S32, F32, Rounding::Zero) => vector!(|a: f32| -> i32 { a as i32 }),
        _ => return None,
    })
}
