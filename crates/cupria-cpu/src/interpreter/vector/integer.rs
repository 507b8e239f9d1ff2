//! Integer arithmetic and logic.

use cupria_ptx::IntegerOp::{self, *};
use cupria_ptx::{PermuteMode, Type};

use super::Vectorised;
use super::formats::whole_to_integer;
use super::lane::{Lane, masks, vector};
use crate::interpreter::code::Op;
use crate::interpreter::registers::{Banks, Class};

/// The forms that every width has. `$double` holds a product.
macro_rules! forms {
    ($op:expr, $ty:ty, $double:ty) => {{
        type T = $ty;

        #[inline(always)]
        fn high_product(a: T, b: T) -> T {
            ((<$double>::from(a) * <$double>::from(b)) >> T::BITS) as T
        }

        match $op {
            Add => vector!(|a: T, b: T| -> T { a.wrapping_add(b) }),
            Sub => vector!(|a: T, b: T| -> T { a.wrapping_sub(b) }),
            MulLo => vector!(|a: T, b: T| -> T { a.wrapping_mul(b) }),
            MadLo => vector!(|a: T, b: T, c: T| -> T { a.wrapping_mul(b).wrapping_add(c) }),
            MulHi => vector!(|a: T, b: T| -> T { high_product(a, b) }),
            MadHi => vector!(|a: T, b: T, c: T| -> T { high_product(a, b).wrapping_add(c) }),
            Neg => vector!(|a: T| -> T { a.wrapping_neg() }),
            Abs => vector!(|a: T| -> T { a.abs_diff(0) as T }),
            Min => vector!(|a: T, b: T| -> T { a.min(b) }),
            Max => vector!(|a: T, b: T| -> T { a.max(b) }),
            And => vector!(|a: T, b: T| -> T { a & b }),
            Or => vector!(|a: T, b: T| -> T { a | b }),
            Xor => vector!(|a: T, b: T| -> T { a ^ b }),
            Not => vector!(|a: T| -> T { !a }),
            Shl => vector!(|a: T, by: u32| -> T { a.unbounded_shl(by) }),
            Shr => vector!(|a: T, by: u32| -> T { a.unbounded_shr(by) }),
            Div => vector!(|a: T, b: T| -> T { a.quotient(b) | T::from(b == 0).wrapping_neg() }),
            Rem => vector!(|a: T, b: T| -> T {
                a.wrapping_sub(a.quotient(b).wrapping_mul(b)) | T::from(b == 0).wrapping_neg()
            }),
            Bfe => vector!(|a: T, position: u32, length: u32| -> T {
                let spare = T::BITS.saturating_sub(length & 0xff);
                a.unbounded_shr(position & 0xff).unbounded_shl(spare).unbounded_shr(spare)
            }),
            Bfi => vector!(|a: T, b: T, position: u32, length: u32| -> T {
                let mask = (!T::unbounded_shl(!0, length & 0xff)).unbounded_shl(position & 0xff);
                b & !mask | a.wrapping_shl(position) & mask
            }),
            _ => return None,
        }
    }};
}

pub(super) fn select(op: IntegerOp, ty: Type) -> Option<Vectorised> {
    use Type::{B16, B32, B64, Pred, S16, S32, S64, U16, U32, U64};
    Some(match (op, ty) {
        (And, Pred) => masks!(|a, b| a & b),
        (Or, Pred) => masks!(|a, b| a | b),
        (Xor, Pred) => masks!(|a, b| a ^ b),
        (Not, Pred) => masks!(|a| !a),

        (MulWide, U16) => vector!(|a: u16, b: u16| -> u32 { u32::from(a) * u32::from(b) }),
        (MulWide, S16) => vector!(|a: i16, b: i16| -> i32 { i32::from(a) * i32::from(b) }),
        (MulWide, U32) => vector!(|a: u32, b: u32| -> u64 { u64::from(a) * u64::from(b) }),
        (MulWide, S32) => vector!(|a: i32, b: i32| -> i64 { i64::from(a) * i64::from(b) }),
        (MadWide, U32) => {
            vector!(|a: u32, b: u32, c: u64| -> u64 { c.wrapping_add(u64::from(a) * u64::from(b)) })
        }
        (MadWide, S32) => {
            vector!(|a: i32, b: i32, c: i64| -> i64 { c.wrapping_add(i64::from(a) * i64::from(b)) })
        }
        (Mul24Lo, U32) => vector!(|a: u32, b: u32| -> u32 { (a << 8 >> 8).wrapping_mul(b << 8 >> 8) }),
        (Mul24Lo, S32) => vector!(|a: i32, b: i32| -> i32 { (a << 8 >> 8).wrapping_mul(b << 8 >> 8) }),
        (Sad, U32) => vector!(|a: u32, b: u32, c: u32| -> u32 { c.wrapping_add(a.abs_diff(b)) }),
        (Sad, S32) => vector!(|a: i32, b: i32, c: u32| -> u32 { c.wrapping_add(a.abs_diff(b)) }),
        (Dp4a { b_signed }, U32 | S32) => dot_product::<4, 0>(ty.is_signed(), b_signed),
        (Dp2a { b_signed, high: false }, U32 | S32) => dot_product::<2, 0>(ty.is_signed(), b_signed),
        (Dp2a { b_signed, high: true }, U32 | S32) => dot_product::<2, 2>(ty.is_signed(), b_signed),

        (Popc, B32) => vector!(|a: u32| -> u32 { a.count_ones() }),
        (Popc, B64) => vector!(|a: u64| -> u32 { a.count_ones() }),
        (Clz, B32) => vector!(|a: u32| -> u32 { leading_zeros(a) }),
        (Clz, B64) => vector!(|a: u64| -> u32 {
            let (high, low) = ((a >> 32) as u32, a as u32);
            leading_zeros(if high == 0 { low } else { high }) + if high == 0 { 32 } else { 0 }
        }),
        (Brev, B32) => vector!(|a: u32| -> u32 { a.reverse_bits() }),
        (Brev, B64) => vector!(|a: u64| -> u64 { a.reverse_bits() }),
        (Bfind { shift_amount: false }, U32) => {
            vector!(|a: u32| -> u32 { 31_u32.wrapping_sub(leading_zeros(a)) })
        }
        (Bfind { shift_amount: true }, U32) => {
            vector!(|a: u32| -> u32 { if a == 0 { !0 } else { leading_zeros(a) } })
        }
        (Funnel { left, clamp }, B32) => match (left, clamp) {
            (true, true) => vector!(|a: u32, b: u32, by: u32| -> u32 { funnel(a, b, 32 - by.min(32)) }),
            (true, false) => vector!(|a: u32, b: u32, by: u32| -> u32 { funnel(a, b, 32 - by % 32) }),
            (false, true) => vector!(|a: u32, b: u32, by: u32| -> u32 { funnel(a, b, by.min(32)) }),
            (false, false) => vector!(|a: u32, b: u32, by: u32| -> u32 { funnel(a, b, by % 32) }),
        },
        (Bmsk { clamp: true }, B32) => vector!(|position: u32, length: u32| -> u32 {
            (!u32::MAX.unbounded_shl(length)).unbounded_shl(position)
        }),
        (Lop3, B32) => vector!(|a: u32, b: u32, c: u32, table: i32| -> u32 { look_up(a, b, c, table) }),
        (Prmt(PermuteMode::Generic), B32) => vector!(|a: u32, b: u32, selectors: u32| -> u32 {
            byte_at(a, b, selectors)
                | byte_at(a, b, selectors >> 4) << 8
                | byte_at(a, b, selectors >> 8) << 16
                | byte_at(a, b, selectors >> 12) << 24
        }),

        (_, B16 | U16) => forms!(op, u16, u32),
        (_, S16) => forms!(op, i16, i32),
        (_, B32 | U32) => forms!(op, u32, u64),
        (_, S32) => forms!(op, i32, i64),
        (_, B64 | U64) => forms!(op, u64, u128),
        (_, S64) => forms!(op, i64, i128),
        _ => return None,
    })
}

/// Division that rounds towards zero and wraps. A divisor of 0 gives any value.
trait Quotient {
    fn quotient(self, divisor: Self) -> Self;
}

/// Hosts have no vector division of integers. One of doubles is exact enough for up to 32 bits.
macro_rules! quotients_of_doubles {
    ($($ty:ty),*) => {$(
        impl Quotient for $ty {
            #[inline(always)]
            fn quotient(self, divisor: Self) -> Self {
                whole_to_integer((f64::from(self) / f64::from(divisor)).trunc()) as Self
            }
        }
    )*};
}

quotients_of_doubles!(u16, i16, u32, i32);

impl Quotient for u64 {
    #[inline(always)]
    fn quotient(self, divisor: Self) -> Self {
        self.checked_div(divisor).unwrap_or(0)
    }
}

impl Quotient for i64 {
    #[inline(always)]
    fn quotient(self, divisor: Self) -> Self {
        if divisor == 0 { 0 } else { self.wrapping_div(divisor) }
    }
}

/// From the exponent of a float, since AVX2 has no instruction for it.
#[inline(always)]
fn leading_zeros(word: u32) -> u32 {
    // With the bit after the leading one cleared, the conversion cannot round up to the next power of 2.
    let exponent = ((word & !(word >> 1)) as i32 as f32).to_bits() >> 23;
    158_u32.saturating_sub(exponent).min(32)
}

/// The word that starts `start` bits into `high` and `low` joined. `start` is at most 32.
#[inline(always)]
fn funnel(low: u32, high: u32, start: u32) -> u32 {
    low.unbounded_shr(start) | high.unbounded_shl(32 - start)
}

/// `lop3`, as a tree of choices among the table's bits.
#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: i32) -> u32 {
    let entry = |index: u32| (table << (31 - index) >> 31) as u32;
    let choose = |by: u32, clear: u32, set: u32| clear ^ (clear ^ set) & by;
    let by_c = |first: u32| choose(c, entry(first), entry(first + 1));
    choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6)))
}

/// The byte that one of `prmt`'s selectors names.
#[inline(always)]
fn byte_at(low: u32, high: u32, selector: u32) -> u32 {
    let word = if selector & 4 == 0 { low } else { high };
    let at_top = (word << (8 * (!selector & 3))) as i32;
    (at_top >> (selector & 8)) as u32 >> 24
}

/// `dp4a` or `dp2a`: `COUNT` parts of the first input, times the second's bytes from `FIRST` on.
fn dot_product<const COUNT: u32, const FIRST: u32>(a_signed: bool, b_signed: bool) -> Vectorised {
    #[inline(always)]
    fn part(word: u32, index: u32, width: u32, signed: bool) -> i32 {
        let at_top = word << (32 - width * (index + 1));
        if signed { at_top as i32 >> (32 - width) } else { (at_top >> (32 - width)) as i32 }
    }

    /// # Safety
    /// As for a [`WarpFunction`](super::WarpFunction).
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn run<const COUNT: u32, const FIRST: u32, const A_SIGNED: bool, const B_SIGNED: bool>(
        banks: &Banks,
        op: &Op,
        lanes: u32,
    ) {
        // SAFETY: the contract gives the narrow rows that are named below.
        unsafe {
            let input = |index: usize, lane| u32::read(banks, op.inputs[index], lane);
            u32::write(banks, op.outputs[0], lanes, |lane| {
                let a = input(0, lane);
                let b = input(1, lane);
                let mut sum = input(2, lane);
                for index in 0..COUNT {
                    let term = part(a, index, 32 / COUNT, A_SIGNED) * part(b, FIRST + index, 8, B_SIGNED);
                    sum = sum.wrapping_add_signed(term);
                }
                sum
            });
        }
    }

    let run = match (a_signed, b_signed) {
        (false, false) => run::<COUNT, FIRST, false, false>,
        (false, true) => run::<COUNT, FIRST, false, true>,
        (true, false) => run::<COUNT, FIRST, true, false>,
        (true, true) => run::<COUNT, FIRST, true, true>,
    };
    Vectorised { run, inputs: &[Class::Narrow; 3], output: Class::Narrow }
}
