//! Rows as Rust types, and vector code from functions of one lane.

use super::lane_by_lane;
use crate::interpreter::code::Op;
use crate::interpreter::registers::{ALL_LANES, Banks, Class, LANES, Reg, Row, row_of};

/// A Rust type that a row can be read and written as.
pub(in crate::interpreter) trait Lane: Copy + Default {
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
    ($bits:ty: $($ty:ty),*) => {$(
        impl Lane for $ty {
            const CLASS: Class = Class::of_bits(<$bits>::BITS);

            #[inline(always)]
            unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self {
                // SAFETY: a row of this class is 32 values of this size.
                unsafe { *banks.pointer::<Self>(reg).add(lane % LANES) }
            }

            #[inline(always)]
            unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, value: impl FnMut(usize) -> Self) {
                let values: Row<$bits> = bytemuck::cast(row_of(value));
                // SAFETY: a row of this class is 32 values of this size, and the inputs have been read.
                let row = unsafe { &mut *banks.pointer::<Row<$bits>>(reg) };
                if lanes == ALL_LANES {
                    *row = values;
                } else {
                    // On bits, since a choice between the two values compiles to a load for each lane.
                    let is_written = |lane: usize| <$bits>::from((lanes << (31 - lane)) as i32 >> 31);
                    *row = row_of(|lane| row[lane] ^ (row[lane] ^ values[lane]) & is_written(lane));
                }
            }
        }
    )*};
}

number_lanes!(i32: u32, i32, f32);
number_lanes!(i64: u64, i64, f64);

/// A 16-bit value is read from the low half of a narrow row, and extended by its type when written.
macro_rules! short_lanes {
    ($($ty:ty),*) => {$(
        impl Lane for $ty {
            const CLASS: Class = Class::Narrow;

            #[inline(always)]
            unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self {
                // SAFETY: the contract gives a narrow row.
                unsafe { i32::read(banks, reg, lane) as Self }
            }

            #[inline(always)]
            unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, mut value: impl FnMut(usize) -> Self) {
                // SAFETY: the contract gives a narrow output, and a host with vector code.
                unsafe { i32::write(banks, reg, lanes, #[inline(always)] |lane| value(lane).into()) }
            }
        }
    )*};
}

short_lanes!(u16, i16);

impl Lane for bool {
    const CLASS: Class = Class::Predicate;

    #[inline(always)]
    unsafe fn read(banks: &Banks, reg: Reg, lane: usize) -> Self {
        // SAFETY: a predicate's row is one mask.
        unsafe { *banks.pointer::<u32>(reg) >> lane & 1 != 0 }
    }

    #[inline(always)]
    unsafe fn write(banks: &Banks, reg: Reg, lanes: u32, value: impl FnMut(usize) -> Self) {
        // SAFETY: a predicate's row is one mask, and the contract gives a host with vector code.
        unsafe {
            let mask = gather_bits(value);
            let row = banks.pointer::<u32>(reg);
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
pub(in crate::interpreter) unsafe fn gather_bits(mut test: impl FnMut(usize) -> bool) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the host has AVX, and any 32 words are four of its vectors.
    unsafe {
        use std::arch::x86_64::{__m256, _mm256_movemask_ps as signs};
        let words = row_of(
            #[inline(always)]
            |lane| -i32::from(test(lane)),
        );
        let [a, b, c, d] = std::mem::transmute::<Row<i32>, [__m256; 4]>(words);
        (signs(a) | signs(b) << 8 | signs(c) << 16 | signs(d) << 24) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    crate::interpreter::registers::lanes_where(&mut test)
}

/// [`gather_bits`], for code that is itself compiled for the vector instructions.
#[inline]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
pub(super) fn mask_of(test: impl FnMut(usize) -> bool) -> u32 {
    // SAFETY: this function's own features are the ones needed.
    unsafe { gather_bits(test) }
}

/// # Safety
///
/// `reg` is of `T`'s class.
#[inline(always)]
pub(super) unsafe fn read_row<T: Lane>(banks: &Banks, reg: Reg) -> Row<T> {
    // SAFETY: the contract gives a row of `T`'s class.
    row_of(|lane| unsafe { T::read(banks, reg, lane) })
}

/// Writes an op's result, except in the `rare` lanes, which are computed one by one.
///
/// # Safety
///
/// As for [`Lane::write`], with the op's first output.
#[inline(always)]
pub(super) unsafe fn write_result<T: Lane>(banks: &Banks, op: &Op, lanes: u32, rare: u32, values: &Row<T>) {
    // SAFETY: the contract is that of this call.
    unsafe { T::write(banks, op.outputs[0], lanes & !rare, |lane| values[lane]) };
    if lanes & rare != 0 {
        lane_by_lane(banks, op, lanes & rare);
    }
}

/// Vector code from what reads like a closure over one lane's inputs.
///
/// After `unless` comes a test of the result and the inputs, for the lanes that the closure may get wrong.
macro_rules! vector {
    (|$($name:ident: $ty:ty),*| -> $output:ty $body:block $(unless |$result:pat_param| $is_rare:expr)?) => {{
        use $crate::interpreter::vector::{Lane, Vectorised, lane};
        use $crate::interpreter::{code::Op, registers};

        #[inline(always)]
        fn one_lane($($name: $ty),*) -> $output $body

        #[inline(always)]
        #[allow(unused_variables)]
        fn is_rare(result: $output, $($name: $ty),*) -> bool {
            false $(| { let $result = result; $is_rare })?
        }

        /// # Safety
        /// As for a `WarpFunction`.
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
        unsafe fn run(banks: &registers::Banks, op: &Op, lanes: u32) {
            let [$($name,)* ..] = op.inputs;
            // SAFETY: the contract gives the classes that are named below.
            unsafe {
                if false $(| { stringify!($result); true })? {
                    let values = registers::row_of(|lane| one_lane($(<$ty>::read(banks, $name, lane)),*));
                    let rare = lane::gather_bits(|lane| {
                        is_rare(values[lane], $(<$ty>::read(banks, $name, lane)),*)
                    });
                    lane::write_result(banks, op, lanes, rare, &values);
                } else {
                    <$output>::write(banks, op.outputs[0], lanes, |lane| {
                        one_lane($(<$ty>::read(banks, $name, lane)),*)
                    });
                }
            }
        }
        Vectorised { run, inputs: &[$(<$ty>::CLASS),*], output: <$output>::CLASS }
    }};
}

/// An operation on predicates, which takes all lanes in one word.
macro_rules! masks {
    (|$($name:ident),*| $body:expr) => {{
        use $crate::interpreter::registers::{Banks, Class};
        use $crate::interpreter::{code::Op, vector::Vectorised};

        /// # Safety
        /// As for a `WarpFunction`.
        unsafe fn run(banks: &Banks, op: &Op, lanes: u32) {
            let [$($name,)* ..] = op.inputs.map(|reg| banks.pointer::<u32>(reg));
            let row = banks.pointer::<u32>(op.outputs[0]);
            // SAFETY: the contract gives predicates, each of which is one mask.
            unsafe {
                $(let $name = *$name;)*
                *row = *row & !lanes | $body & lanes;
            }
        }
        Vectorised { run, inputs: &[$({ stringify!($name); Class::Predicate }),*], output: Class::Predicate }
    }};
}

pub(super) use {masks, vector};
