//! Integer arithmetic and logic.

use cupria_ptx::IntegerOp::{self, *};
use cupria_ptx::{CarryOp, Type};

use super::{bits, field, number, on_halves, saturate};

#[inline]
pub(super) fn evaluate(op: IntegerOp, ty: Type, inputs: [u64; 4]) -> u64 {
    match ty {
        Type::U16x2 => on_halves(inputs, |halves| scalar(op, Type::U16, halves)),
        Type::S16x2 => on_halves(inputs, |halves| scalar(op, Type::S16, halves)),
        _ => scalar(op, ty, inputs),
    }
}

#[inline]
fn scalar(op: IntegerOp, ty: Type, [a, b, c, d]: [u64; 4]) -> u64 {
    let width = ty.bits();
    let signed = ty.is_signed();
    let x = number(ty, a);
    let y = number(ty, b);
    let product_24 = || field(a, 24, signed) * field(b, 24, signed);
    let saturating_add = |high: u64| saturate(number(ty, high) + number(ty, c), width, signed);
    let dot = |count: u32, b: u64, b_signed: bool| {
        let step = 32 / count;
        let term = |index| field(a >> (step * index), step, signed) * field(b >> (8 * index), 8, b_signed);
        let result_type = if signed || b_signed { Type::S32 } else { Type::U32 };
        result_type.extend(c.wrapping_add((0..count).map(term).sum::<i64>() as u64))
    };
    ty.extend(match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        AddSat => saturate(x + y, width, signed),
        SubSat => saturate(x - y, width, signed),
        MulLo => a.wrapping_mul(b),
        MulHi => high_product(ty, a, b),
        MadLo => a.wrapping_mul(b).wrapping_add(c),
        MadHi => high_product(ty, a, b).wrapping_add(c),
        MadHiSat => saturating_add(high_product(ty, a, b)),
        MulWide => return x.wrapping_mul(y) as u64,
        MadWide => {
            return field((x.wrapping_mul(y) as u64).wrapping_add(c), (2 * width).min(64), signed) as u64;
        }
        Mul24Lo => product_24() as u64,
        Mul24Hi => (product_24() >> 16) as u64,
        Mad24Lo => c.wrapping_add(product_24() as u64),
        Mad24Hi => c.wrapping_add((product_24() >> 16) as u64),
        Mad24HiSat => saturating_add((product_24() >> 16) as u64),
        Sad => c.wrapping_add(x.abs_diff(y) as u64),
        // PTX leaves this open. A GPU sets every bit.
        Div | Rem if y == 0 => u64::MAX,
        Div if signed => (x as i64).wrapping_div(y as i64) as u64,
        Div => x as u64 / y as u64,
        Rem if signed => (x as i64).wrapping_rem(y as i64) as u64,
        Rem => x as u64 % y as u64,
        Abs => x.unsigned_abs() as u64,
        Neg => a.wrapping_neg(),
        Min => x.min(y) as u64,
        Max => x.max(y) as u64,
        MinRelu => x.min(y).max(0) as u64,
        MaxRelu => x.max(y).max(0) as u64,
        Dp4a { b_signed } => return dot(4, b, b_signed),
        Dp2a { b_signed, high } => return dot(2, if high { b >> 16 } else { b }, b_signed),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not => !a,
        Cnot => (x == 0).into(),
        Lop3 => bits::look_up(a, b, c, d),
        Shl => a.unbounded_shl(b as u32),
        Shr => (x >> (b as u32).min(64)) as u64,
        Funnel { left, clamp } => {
            let joined = (b << 32) | (a & 0xffff_ffff);
            let shift = bits::amount(c, clamp);
            if left { joined << shift >> 32 } else { joined >> shift }
        }
        Popc => (a << (64 - width)).count_ones().into(),
        Clz => (a << (64 - width)).leading_zeros().min(width).into(),
        Brev => a.reverse_bits() >> (64 - width),
        Bfind { shift_amount } => {
            let position = (if x < 0 { !x } else { x }).checked_ilog2();
            return position.map_or(u32::MAX, |at| if shift_amount { width - 1 - at } else { at }).into();
        }
        Fns => bits::find_nth(a as u32, b as u32, c as i32).into(),
        Bfe => bits::extract(ty, a, b, c),
        Bfi => {
            let (position, length) = (c as u32 & 0xff, d as u32 & 0xff);
            let mask = bits::low_ones(length).unbounded_shl(position);
            (b & !mask) | (a.unbounded_shl(position) & mask)
        }
        Bmsk { clamp } => bits::low_ones(bits::amount(b, clamp)) << bits::amount(a, clamp),
        Szext { clamp } => match bits::amount(b, clamp) {
            0 => 0,
            length => field(a, length, signed) as u64,
        },
        Prmt(mode) => bits::permute(mode, a, b, c),
    })
}

#[inline]
fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    (number(ty, a).wrapping_mul(number(ty, b)) >> ty.bits()) as u64
}

/// The result and the carry out. As on a GPU, subtraction adds the complement: a set flag means no borrow.
pub(super) fn with_carry(op: CarryOp, ty: Type, [a, b, c]: [u64; 3], carry: Option<bool>) -> (u64, bool) {
    let (left, right) = match op {
        CarryOp::Add => (a, b),
        CarryOp::Sub => (a, !b),
        CarryOp::MadLo => (a.wrapping_mul(b), c),
        CarryOp::MadHi => (high_product(ty, a, b), c),
    };
    let mask = bits::low_ones(ty.bits());
    let sum =
        u128::from(left & mask) + u128::from(right & mask) + u128::from(carry.unwrap_or(op == CarryOp::Sub));
    (ty.extend(sum as u64), sum > mask.into())
}
