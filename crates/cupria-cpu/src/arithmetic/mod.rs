//! What each computation gives for one thread, bit for bit as an H100 does.
//!
//! Where PTX calls a result approximate, this gives one that is at least as close to the true value.
//! Rounding to nearest uses the host's arithmetic. Other modes use integers, so the host's floating-point
//! environment is never changed.

#![forbid(unsafe_code)]

pub(crate) mod approximate;
mod bits;
mod compare;
mod convert;
mod exact;
mod float;
mod format;
mod integer;
pub(crate) mod matrix;
#[cfg(test)]
mod tests;
mod video;

use cupria_ptx::{AtomicOp, Computation, FloatMode, FloatOp, IntegerOp, Type};

pub(crate) use compare::holds;
pub(crate) use format::Format;

/// Inputs may hold anything above their type's width. Outputs are extended to 64 bits by their type.
#[inline]
pub(crate) fn evaluate(op: Computation, inputs: [u64; 5], carry: &mut bool) -> [u64; 2] {
    let [a, b, c, d, _] = inputs;
    let result = match op {
        Computation::Integer { op, ty } => integer::evaluate(op, ty, [a, b, c, d]),
        Computation::Carry { op, ty, carry_in, carry_out } => {
            let (result, carried) = integer::with_carry(op, ty, [a, b, c], carry_in.then_some(*carry));
            if carry_out {
                *carry = carried;
            }
            result
        }
        Computation::Float { op, ty, mode } => float::evaluate(op, ty, mode, [a, b, c]),
        Computation::Compare { comparison, ty, flush, combine, result } => {
            let outcomes = compare::outcomes(comparison, ty, flush, a, b);
            return compare::results(outcomes, combine.map(|logic| (logic, c & 1 != 0)), ty, result);
        }
        Computation::Select { ty } => ty.extend(if c & 1 != 0 { a } else { b }),
        Computation::SelectBySign { ty, by, flush } => {
            ty.extend(if compare::outcomes(cupria_ptx::Comparison::Ge, by, flush, c, 0)[0] { a } else { b })
        }
        Computation::Test { class, ty } => compare::is_in_class(class, ty, a).into(),
        Computation::Convert { to, from, mode, integral } => {
            convert::evaluate(to, from, mode, integral, a, b)
        }
        Computation::ConvertPack { bits, signed } => convert::pack(bits.into(), signed, [a, b, c]),
        Computation::Video(video) => video::evaluate(video, [a, b, c]),
    };
    [result, 0]
}

/// What an atomic operation leaves in global memory that held `old`.
#[inline]
pub(crate) fn atomic(op: AtomicOp, ty: Type, old: u64, b: u64, c: u64) -> u64 {
    let old = ty.extend(old);
    let b = ty.extend(b);
    let mode = FloatMode { flush: ty == Type::F32, ..FloatMode::PLAIN };
    let either = |float_op, integer_op| match ty.is_float() {
        true => float::evaluate(float_op, ty, mode, [old, b, 0]),
        false => integer::evaluate(integer_op, ty, [old, b, 0, 0]),
    };
    match op {
        // The memory system passes a NaN on as it is, with no change to its quiet bit.
        AtomicOp::Add if ty == Type::F64 && f64::from_bits(b).is_nan() => b,
        AtomicOp::Add if ty == Type::F64 && f64::from_bits(old).is_nan() => old,
        AtomicOp::Add => either(FloatOp::Add, IntegerOp::Add),
        AtomicOp::Min => either(FloatOp::Min { nan: false, xorsign_abs: false }, IntegerOp::Min),
        AtomicOp::Max => either(FloatOp::Max { nan: false, xorsign_abs: false }, IntegerOp::Max),
        AtomicOp::And => old & b,
        AtomicOp::Or => old | b,
        AtomicOp::Xor => old ^ b,
        AtomicOp::Increment if old >= b => 0,
        AtomicOp::Increment => old + 1,
        AtomicOp::Decrement if old == 0 || old > b => b,
        AtomicOp::Decrement => old - 1,
        AtomicOp::Exchange => b,
        AtomicOp::CompareAndSwap if old == b => ty.extend(c),
        AtomicOp::CompareAndSwap => old,
    }
}

/// The same for shared memory, where a GPU adds floats as `add` does, and so keeps subnormals.
#[inline]
pub(crate) fn shared_atomic(op: AtomicOp, ty: Type, old: u64, b: u64, c: u64) -> u64 {
    match op {
        AtomicOp::Add if ty.is_float() => float::evaluate(FloatOp::Add, ty, FloatMode::PLAIN, [b, old, 0]),
        _ => atomic(op, ty, old, b, c),
    }
}

/// Applies `each` to both 16-bit halves of the inputs.
#[inline]
fn on_halves<const N: usize>(inputs: [u64; N], each: impl Fn([u64; N]) -> u64) -> u64 {
    let half = |shift: u32| (each(inputs.map(|input| (input >> shift) & 0xffff)) & 0xffff) << shift;
    half(0) | half(16)
}

/// The low `width` bits of a value, as a number.
#[inline]
fn field(bits: u64, width: u32, signed: bool) -> i64 {
    let spare = 64 - width;
    if signed { (bits << spare) as i64 >> spare } else { (bits << spare >> spare) as i64 }
}

/// Clamps a value to what `width` bits hold.
#[inline]
fn saturate(value: i128, width: u32, signed: bool) -> u64 {
    let limit = 1_i128 << (width - u32::from(signed));
    value.clamp(if signed { -limit } else { 0 }, limit - 1) as u64
}

/// The number that an integer's bits stand for.
#[inline]
fn number(ty: Type, bits: u64) -> i128 {
    if ty.is_signed() { (ty.extend(bits) as i64).into() } else { ty.extend(bits).into() }
}
