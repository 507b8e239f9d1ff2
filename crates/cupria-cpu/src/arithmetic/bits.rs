//! The longer bit operations.

use cupria_ptx::{PermuteMode, Type};

use super::field;

#[inline]
pub(super) fn low_ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// A count of bits in a word, under `.clamp` or `.wrap`.
#[inline]
pub(super) fn amount(count: u64, clamp: bool) -> u32 {
    if clamp { (count as u32).min(32) } else { count as u32 % 32 }
}

/// `lop3`.
pub(super) fn look_up(a: u64, b: u64, c: u64, table: u64) -> u64 {
    let literal = |input: u64, is_set: u32| if is_set != 0 { input } else { !input };
    let rows = (0..8).filter(|row| (table >> row) & 1 != 0);
    rows.fold(0, |sum, row| sum | (literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)))
}

/// `fns`.
pub(super) fn find_nth(mask: u32, base: u32, offset: i32) -> u32 {
    let is_set = |position: &u32| mask.unbounded_shr(*position) & 1 != 0;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        _ if base >= 32 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u32::MAX)
}

/// `bfe`. Past its top, the value is taken to go on with its sign.
pub(super) fn extract(ty: Type, value: u64, position: u64, length: u64) -> u64 {
    let shifted = super::number(ty, value) >> (position & 0xff).min(64);
    match length as u32 & 0xff {
        0 => 0,
        length => field(shifted as u64, length.min(64), ty.is_signed()) as u64,
    }
}

/// `prmt`.
pub(super) fn permute(mode: PermuteMode, a: u64, b: u64, control: u64) -> u64 {
    let bytes = ((b << 32) | (a & 0xffff_ffff)).to_le_bytes();
    let (control, start) = (control as usize, control as usize & 3);
    let pick = |index: usize| {
        let selector = match mode {
            PermuteMode::Generic => control >> (4 * index),
            PermuteMode::F4e => start + index,
            PermuteMode::B4e => (8 + start - index) & 7,
            PermuteMode::Rc8 => start,
            PermuteMode::Ecl => index.max(start),
            PermuteMode::Ecr => index.min(start),
            PermuteMode::Rc16 => 2 * (start & 1) + (index & 1),
        };
        let byte = bytes[selector & 7];
        if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}
