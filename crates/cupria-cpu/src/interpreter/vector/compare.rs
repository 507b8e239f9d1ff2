//! `setp` and `set`.

use std::cmp::Ordering;

use cupria_ptx::Comparison::{self, *};
use cupria_ptx::{Computation, Logic, Type};

use super::formats::{decode, may_flush};
use super::lane::{Lane, mask_of, read_row, vector};
use super::{Vectorised, WarpFunction};
use crate::arithmetic::{Format, holds};
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::registers::{Banks, Class, Row};

/// One predicate from one comparison. The rest of the arguments are passed on to `vector!`.
macro_rules! ordered_forms {
    ($comparison:expr, |$a:ident, $b:ident: $ty:ty| $($rare:tt)*) => {
        match $comparison {
            Eq => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a == $b } $($rare)*)),
            Lt => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a < $b } $($rare)*)),
            Le => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a <= $b } $($rare)*)),
            Gt => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a > $b } $($rare)*)),
            Ge => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a >= $b } $($rare)*)),
            _ => None,
        }
    };
}

macro_rules! integer_forms {
    ($comparison:expr, $ty:ty) => {
        match $comparison {
            Ne => Some(vector!(|a: $ty, b: $ty| -> bool { a != b })),
            other => ordered_forms!(other, |a, b: $ty|),
        }
    };
}

macro_rules! float_forms {
    ($comparison:expr, |$a:ident, $b:ident: $ty:ty| $($rare:tt)*) => {
        match $comparison {
            Neu => Some(vector!(|$a: $ty, $b: $ty| -> bool { $a != $b } $($rare)*)),
            Ltu => Some(vector!(|$a: $ty, $b: $ty| -> bool { !$a.ge(&$b) } $($rare)*)),
            Leu => Some(vector!(|$a: $ty, $b: $ty| -> bool { !$a.gt(&$b) } $($rare)*)),
            Gtu => Some(vector!(|$a: $ty, $b: $ty| -> bool { !$a.le(&$b) } $($rare)*)),
            Geu => Some(vector!(|$a: $ty, $b: $ty| -> bool { !$a.lt(&$b) } $($rare)*)),
            other => ordered_forms!(other, |$a, $b: $ty| $($rare)*),
        }
    };
}

pub(super) fn select(
    comparison: Comparison,
    ty: Type,
    flush: bool,
    combine: Option<Logic>,
    result: Type,
    has_second: bool,
) -> Option<Vectorised> {
    use Type::*;
    let (run, own_code): (WarpFunction, _) = match ty {
        B16 | U16 => (of_numbers::<u16>, integer_forms!(comparison, u16)),
        S16 => (of_numbers::<i16>, integer_forms!(comparison, i16)),
        B32 | U32 => (of_numbers::<u32>, integer_forms!(comparison, u32)),
        S32 => (of_numbers::<i32>, integer_forms!(comparison, i32)),
        B64 | U64 => (of_numbers::<u64>, integer_forms!(comparison, u64)),
        S64 => (of_numbers::<i64>, integer_forms!(comparison, i64)),
        F64 if !flush => (of_numbers::<f64>, float_forms!(comparison, |a, b: f64|)),
        F32 if !flush => (of_numbers::<f32>, float_forms!(comparison, |a, b: f32|)),
        F32 => (of_any_floats, float_forms!(comparison, |a, b: f32| unless | _ | may_flush([a, b]))),
        F16 | F16x2 | BF16 | BF16x2 => (of_any_floats, None),
        _ => return None,
    };
    let output = Class::of_bits(result.bits());
    if output == Class::Wide || (has_second && result != Pred) {
        return None;
    }
    let inputs = match Class::of_bits(ty.bits()) {
        Class::Wide => &[Class::Wide, Class::Wide, Class::Predicate],
        _ => &[Class::Narrow, Class::Narrow, Class::Predicate],
    };
    let is_simple = combine.is_none() && result == Pred && !has_second;
    let any_form = Vectorised { run, inputs: &inputs[..2 + usize::from(combine.is_some())], output };
    Some(own_code.filter(|_| is_simple).unwrap_or(any_form))
}

/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn of_numbers<T: Lane + PartialOrd>(banks: &Banks, op: &Op, lanes: u32) {
    let Kind::Compute(Formula::Computation(Computation::Compare { comparison, .. }), _) = op.kind else {
        return;
    };
    // SAFETY: the contract gives the classes that `select` chose.
    unsafe {
        let outcome =
            outcome::<T>(comparison, &read_row(banks, op.inputs[0]), &read_row(banks, op.inputs[1]));
        write_outcomes(banks, op, lanes, outcome, None);
    }
}

/// For `F32`, and for one or two halves.
///
/// # Safety
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn of_any_floats(banks: &Banks, op: &Op, lanes: u32) {
    let Kind::Compute(Formula::Computation(Computation::Compare { comparison, ty, flush, .. }), _) = op.kind
    else {
        return;
    };
    let format = Format::of(ty);
    // SAFETY: the contract gives the classes that `select` chose.
    unsafe {
        let a = read_row(banks, op.inputs[0]);
        let b = read_row(banks, op.inputs[1]);
        let at =
            |shift| outcome(comparison, &decode(format, &a, shift, flush), &decode(format, &b, shift, flush));
        write_outcomes(banks, op, lanes, at(0), (ty.bits() > format.width()).then(|| at(16)));
    }
}

#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
fn outcome<T: PartialOrd>(comparison: Comparison, a: &Row<T>, b: &Row<T>) -> u32 {
    let at_most = mask_of(|lane| a[lane] <= b[lane]);
    let at_least = mask_of(|lane| a[lane] >= b[lane]);
    let counted = |order, lanes: u32| if holds(comparison, order) { lanes } else { 0 };
    counted(Some(Ordering::Less), at_most & !at_least)
        | counted(Some(Ordering::Equal), at_most & at_least)
        | counted(Some(Ordering::Greater), !at_most & at_least)
        | counted(None, !at_most & !at_least)
}

/// Writes the results for the lanes in which a comparison held. `upper` is for the upper halves of pairs.
///
/// # Safety
///
/// As for a [`WarpFunction`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn write_outcomes(banks: &Banks, op: &Op, lanes: u32, outcome: u32, upper: Option<u32>) {
    let Kind::Compute(Formula::Computation(Computation::Compare { combine, result, .. }), _) = op.kind else {
        return;
    };
    let combined = |outcome: u32| match combine {
        None => outcome,
        Some(Logic::And) => outcome & banks.mask(op.inputs[2]),
        Some(Logic::Or) => outcome | banks.mask(op.inputs[2]),
        Some(Logic::Xor) => outcome ^ banks.mask(op.inputs[2]),
    };
    let first = combined(outcome);
    let second = combined(upper.unwrap_or(!outcome));
    if result == Type::Pred {
        for (reg, mask) in [(op.outputs[0], first), (op.outputs[1], second)] {
            if reg.is_present() {
                let row = banks.pointer::<u32>(reg);
                // SAFETY: `select` has seen that each output that is present is a predicate, which is one mask.
                unsafe { *row = *row & !lanes | mask & lanes };
            }
        }
        return;
    }
    let truth = if result.is_float() { Format::of(result).one() } else { u64::MAX };
    let parts = if upper.is_some() { [truth & 0xffff, (truth & 0xffff) << 16] } else { [truth, 0] };
    let [low, high] = parts.map(|part| result.extend(part) as u32);
    let part = |mask: u32, lane: usize, bits: u32| if mask & 1 << lane != 0 { bits } else { 0 };
    // SAFETY: `select` gives `set` a narrow output, and the contract gives that class.
    unsafe {
        u32::write(banks, op.outputs[0], lanes, |lane| part(first, lane, low) | part(second, lane, high))
    }
}
