//! Comparisons and tests.

use std::cmp::Ordering;

use cupria_ptx::Comparison::{self, *};
use cupria_ptx::{FloatClass, Logic, Type};

use super::format::Format;
use super::number;

/// `order` is `None` if either value is a NaN.
#[inline]
pub(crate) fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    let Some(order) = order else { return matches!(comparison, Equ | Neu | Ltu | Leu | Gtu | Geu | Nan) };
    match comparison {
        Eq | Equ => order.is_eq(),
        Ne | Neu => order.is_ne(),
        Lt | Ltu => order.is_lt(),
        Le | Leu => order.is_le(),
        Gt | Gtu => order.is_gt(),
        Ge | Geu => order.is_ge(),
        Num => true,
        Nan => false,
    }
}

#[inline]
fn float_order(format: Format, flush: bool, a: u64, b: u64) -> Option<Ordering> {
    let a = format.read(a, flush);
    let b = format.read(b, flush);
    if format.is_nan(a) || format.is_nan(b) {
        None
    } else if format.magnitude(a | b) == 0 {
        Some(Ordering::Equal)
    } else {
        Some(format.rank(a).cmp(&format.rank(b)))
    }
}

fn is_pair(ty: Type) -> bool {
    matches!(ty, Type::F16x2 | Type::BF16x2)
}

/// The outcome and its opposite, or for pairs that of the lower halves and that of the upper.
#[inline]
pub(super) fn outcomes(comparison: Comparison, ty: Type, flush: bool, a: u64, b: u64) -> [bool; 2] {
    let floats = |shift: u32| holds(comparison, float_order(Format::of(ty), flush, a >> shift, b >> shift));
    let first =
        if ty.is_float() { floats(0) } else { holds(comparison, Some(number(ty, a).cmp(&number(ty, b)))) };
    [first, if is_pair(ty) { floats(16) } else { !first }]
}

/// What `setp` or `set` writes.
#[inline]
pub(super) fn results(
    outcomes: [bool; 2],
    combine: Option<(Logic, bool)>,
    ty: Type,
    result: Type,
) -> [u64; 2] {
    let [first, second] = outcomes.map(|outcome| match combine {
        None => u64::from(outcome),
        Some((Logic::And, other)) => u64::from(outcome & other),
        Some((Logic::Or, other)) => u64::from(outcome | other),
        Some((Logic::Xor, other)) => u64::from(outcome ^ other),
    });
    if result == Type::Pred {
        return [first, second];
    }
    let truth = if result.is_float() { Format::of(result).one() } else { u64::MAX };
    [result.extend(if is_pair(ty) { (truth & 0xffff) * (first | (second << 16)) } else { truth * first }), 0]
}

pub(super) fn is_in_class(class: FloatClass, ty: Type, bits: u64) -> bool {
    let format = Format::of(ty);
    let magnitude = format.magnitude(bits);
    let is_subnormal = (1..format.smallest_normal()).contains(&magnitude);
    match class {
        FloatClass::Finite => magnitude < format.infinity(),
        FloatClass::Infinite => magnitude == format.infinity(),
        FloatClass::Number => !format.is_nan(bits),
        FloatClass::NotANumber => format.is_nan(bits),
        // PTX counts zero as normal.
        FloatClass::Normal => magnitude < format.infinity() && !is_subnormal,
        FloatClass::Subnormal => is_subnormal,
    }
}
