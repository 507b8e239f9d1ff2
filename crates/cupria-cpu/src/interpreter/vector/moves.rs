//! `mov` and `selp`.

use cupria_ptx::Type;

use super::Vectorised;
use super::lane::{Lane, masks, read_row, vector};
use crate::interpreter::code::Op;
use crate::interpreter::registers::{Banks, Class};

pub(super) fn copy(class: Class) -> Vectorised {
    match class {
        Class::Predicate => masks!(|a| a),
        Class::Narrow => vector!(|a: u32| -> u32 { a }),
        _ => vector!(|a: u64| -> u64 { a }),
    }
}

pub(super) fn choose(ty: Type) -> Option<Vectorised> {
    Some(match ty.bits() {
        16 if ty.is_signed() => vector!(|a: u32, b: u32, p: bool| -> i16 { (if p { a } else { b }) as i16 }),
        16 => vector!(|a: u32, b: u32, p: bool| -> u16 { (if p { a } else { b }) as u16 }),
        32 => vector!(|a: u32, b: u32, p: bool| -> u32 { if p { a } else { b } }),
        64 => vector!(|a: u64, b: u64, p: bool| -> u64 { if p { a } else { b } }),
        _ => return None,
    })
}

pub(super) fn pack(bits: u32, output: Class) -> Option<Vectorised> {
    Some(match (bits, output) {
        (16, Class::Narrow) => vector!(|a: u32, b: u32| -> u32 { a & 0xffff | b << 16 }),
        (16, Class::Wide) => vector!(|a: u32, b: u32, c: u32, d: u32| -> u64 {
            u64::from(a & 0xffff | b << 16) | u64::from(c & 0xffff | d << 16) << 32
        }),
        (32, Class::Wide) => vector!(|a: u32, b: u32| -> u64 { u64::from(a) | u64::from(b) << 32 }),
        _ => return None,
    })
}

pub(super) fn unpack(bits: u32, parts: usize) -> Option<Vectorised> {
    let output = Class::Narrow;
    Some(match (bits, parts) {
        (16, 2) => Vectorised { run: split::<u32, 16>, inputs: &[Class::Narrow], output },
        (16, 4) => Vectorised { run: split::<u64, 16>, inputs: &[Class::Wide], output },
        (32, 2) => Vectorised { run: split::<u64, 32>, inputs: &[Class::Wide], output },
        _ => return None,
    })
}

/// # Safety
/// As for a [`WarpFunction`](super::WarpFunction).
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn split<T: Lane + Into<u64>, const BITS: usize>(banks: &Banks, op: &Op, lanes: u32) {
    // SAFETY: the contract gives the input that `unpack` chose, which is of `T`'s class.
    let whole = unsafe { read_row::<T>(banks, op.inputs[0]) };
    for (index, &part) in op.outputs.iter().enumerate().take(8 * size_of::<T>() / BITS) {
        if part.is_present() {
            // SAFETY: `select` has seen that each output that is present is narrow.
            unsafe { u32::write(banks, part, lanes, |lane| (whole[lane].into() >> (index * BITS)) as u32) };
        }
    }
}
