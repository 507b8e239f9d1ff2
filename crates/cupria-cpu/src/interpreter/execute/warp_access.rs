//! Plain loads and stores for a whole warp at once, when every lane is valid and in the same memory.
//!
//! A kernel that races on global memory races here too. The bytes are integers, reached only through raw
//! pointers, so the worst that it gets is a stale or torn value, as on a GPU.

use std::ops::{BitOr, BitXor};

use cupria_ptx::Order;

use super::Executor;
use crate::interpreter::address::Span;
use crate::interpreter::code::{Access, Kind, Op};
use crate::interpreter::registers::{ALL_LANES, Class, LANES, Reg, Row, each, first, row_of};
use crate::interpreter::vector::{self, Lane};

/// Makes an access and returns true, or does nothing and leaves it to be made lane by lane.
///
/// # Safety
///
/// [`choose_warp_access`] chose the function for this access and the op's rows.
pub(in crate::interpreter) type WarpAccess = unsafe fn(&mut Executor<'_>, &Op, &Access, u32) -> bool;

/// An integer in memory or in a row.
trait Integer: Copy + Default + PartialEq + BitOr<Output = Self> + BitXor<Output = Self> {
    fn widen(self) -> u64;
    fn narrow(bits: u64) -> Self;
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Integer for $ty {
            #[inline(always)]
            fn widen(self) -> u64 {
                self as u64
            }

            #[inline(always)]
            fn narrow(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64);

/// The class that all of `values` have, if the access can be made for a whole warp.
fn common_class(access: &Access, values: &[Reg]) -> Option<Class> {
    let class = values.first()?.class;
    let is_plain = access.order == Order::Weak && vector::is_available();
    (is_plain && values.iter().all(|reg| reg.class == class)).then_some(class)
}

macro_rules! for_base {
    ($access:expr, $base:expr, $function:ident, $memory:ty, $register:ty) => {
        match $base.class {
            Class::Narrow if $access.is_signed => Some($function::<i32, $memory, $register>),
            Class::Narrow => Some($function::<u32, $memory, $register>),
            Class::Wide => Some($function::<u64, $memory, $register>),
            _ => None,
        }
    };
}

/// Gives a load or store its code for a whole warp, if there is any.
pub(in crate::interpreter) fn choose_warp_access(op: &mut Op) {
    let [base, values @ ..] = op.inputs;
    match &mut op.kind {
        Kind::Load(access, code) => *code = warp_load(access, base, &op.outputs[..access.count.into()]),
        Kind::Store(access, code) => *code = warp_store(access, base, &values[..access.count.into()]),
        _ => {}
    }
}

fn warp_load(access: &Access, base: Reg, outputs: &[Reg]) -> Option<WarpAccess> {
    match (access.ty.bytes(), access.ty.is_signed(), common_class(access, outputs)?) {
        (1, false, Class::Narrow) => for_base!(access, base, load, u8, u32),
        (1, true, Class::Narrow) => for_base!(access, base, load, i8, u32),
        (2, false, Class::Narrow) => for_base!(access, base, load, u16, u32),
        (2, true, Class::Narrow) => for_base!(access, base, load, i16, u32),
        (4, _, Class::Narrow) => for_base!(access, base, load, u32, u32),
        (1, false, Class::Wide) => for_base!(access, base, load, u8, u64),
        (4, false, Class::Wide) => for_base!(access, base, load, u32, u64),
        (4, true, Class::Wide) => for_base!(access, base, load, i32, u64),
        (8, _, Class::Wide) => for_base!(access, base, load, u64, u64),
        _ => None,
    }
}

fn warp_store(access: &Access, base: Reg, inputs: &[Reg]) -> Option<WarpAccess> {
    match (access.ty.bytes(), common_class(access, inputs)?) {
        (1, Class::Narrow) => for_base!(access, base, store, u8, u32),
        (2, Class::Narrow) => for_base!(access, base, store, u16, u32),
        (4, Class::Narrow) => for_base!(access, base, store, u32, u32),
        (4, Class::Wide) => for_base!(access, base, store, u32, u64),
        (8, Class::Wide) => for_base!(access, base, store, u64, u64),
        _ => None,
    }
}

/// Where a warp's addresses lie, judged by its first active lane.
struct Reach<A> {
    bases: *const Row<A>,
    leader: u64,
    address: u64,
    span: Span,
}

impl<A: Integer + Lane> Reach<A> {
    /// # Safety
    ///
    /// The op's first input is a row of `A`.
    #[inline(always)]
    unsafe fn new(executor: &mut Executor<'_>, op: &Op, access: &Access, lanes: u32) -> Self {
        // SAFETY: the contract gives a row of `A`.
        let leader = unsafe { A::read(&executor.banks, op.inputs[0], first(lanes)) }.widen();
        let address = executor.generic(access, leader);
        Self {
            bases: executor.banks.pointer(op.inputs[0]),
            leader,
            address,
            span: *executor.span(access, address),
        }
    }

    #[inline(always)]
    fn base(&self, lane: usize) -> u64 {
        // SAFETY: `new` requires that this is a row of `A`.
        unsafe { (*self.bases)[lane].widen() }
    }

    /// The host's copy of 32 values of `T`, if the lanes take one each, in order.
    #[inline(always)]
    fn as_row<T>(&self, access: &Access, lanes: u32) -> Option<*mut Row<T>> {
        let size = size_of::<T>() as u64;
        let is_candidate = lanes == ALL_LANES && access.count == 1 && self.span.lane_stride == 0;
        if !is_candidate
            || !self.address.is_multiple_of(size)
            || !self.span.holds(self.address, size * LANES as u64)
        {
            return None;
        }
        let is_in_order = match 1 << access.shift {
            1 => self.steps_by(size),
            scale => scale == size && self.steps_by(1),
        };
        is_in_order.then(|| self.span.host_address(self.address, 0).cast())
    }

    #[inline(always)]
    fn steps_by(&self, step: u64) -> bool {
        let mut differences = A::default();
        for lane in 0..LANES {
            differences = differences
                | A::narrow(self.base(lane).wrapping_sub(lane as u64 * step)) ^ A::narrow(self.leader);
        }
        // A narrow base might have wrapped on the way.
        differences == A::default()
            && self.base(LANES - 1).wrapping_sub(self.leader) == step * (LANES as u64 - 1)
    }

    /// Each lane's offset in the span, if all the active ones are in bounds and aligned.
    #[inline(always)]
    fn offsets<T>(&self, access: &Access, lanes: u32) -> Option<Row<u64>> {
        let size = size_of::<T>() as u64 * u64::from(access.count);
        let last = self.span.size.checked_sub(size)?;
        let origin = self.address.wrapping_sub(self.span.start).wrapping_sub(self.leader << access.shift);
        let offsets = row_of(|lane| origin.wrapping_add(self.base(lane) << access.shift));
        let misalignment = |offset: u64| offset.wrapping_add(self.span.start) & (size - 1);
        // SAFETY: this code is chosen only where vector code is available.
        let wrong = unsafe {
            vector::gather_bits(|lane| (offsets[lane] > last) | (misalignment(offsets[lane]) != 0))
        };
        (wrong & lanes == 0).then_some(offsets)
    }

    #[inline(always)]
    fn pointer<T>(&self, offsets: &Row<u64>, lane: usize) -> *mut T {
        self.span.host.wrapping_add(lane * self.span.lane_stride + offsets[lane] as usize).cast()
    }
}

#[inline(always)]
fn for_lanes(lanes: u32, action: impl FnMut(usize)) {
    if lanes == ALL_LANES { (0..LANES).for_each(action) } else { each(lanes).for_each(action) }
}

/// # Safety
/// As for a [`WarpAccess`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn load<A: Integer + Lane, T: Integer, R: Integer + Lane>(
    executor: &mut Executor<'_>,
    op: &Op,
    access: &Access,
    lanes: u32,
) -> bool {
    // SAFETY: by the contract the base is a row of `A` and the outputs are rows of `R`. Each `T`
    // that is read was found to be aligned and inside a span, which is mapped.
    unsafe {
        let reach = Reach::<A>::new(executor, op, access, lanes);
        if let Some(row) = reach.as_row::<T>(access, lanes) {
            let values = row.read();
            R::write(&executor.banks, op.outputs[0], ALL_LANES, |lane| R::narrow(values[lane].widen()));
            return true;
        }
        let Some(offsets) = reach.offsets::<T>(access, lanes) else { return false };
        for (index, &output) in op.outputs.iter().take(access.count.into()).enumerate() {
            let row = executor.banks.pointer::<R>(output);
            for_lanes(lanes, |lane| {
                *row.add(lane) = R::narrow(reach.pointer::<T>(&offsets, lane).add(index).read().widen())
            });
        }
    }
    true
}

/// # Safety
/// As for a [`WarpAccess`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn store<A: Integer + Lane, T: Integer, R: Integer + Lane>(
    executor: &mut Executor<'_>,
    op: &Op,
    access: &Access,
    lanes: u32,
) -> bool {
    // SAFETY: by the contract the base is a row of `A` and the values are rows of `R`. Each `T`
    // that is written was found to be aligned and inside a writable span, which is mapped.
    unsafe {
        let reach = Reach::<A>::new(executor, op, access, lanes);
        let value = |input: Reg, lane: usize| T::narrow(R::read(&executor.banks, input, lane).widen());
        if !reach.span.is_writable {
            return false;
        }
        if let Some(row) = reach.as_row::<T>(access, lanes) {
            row.write(row_of(|lane| value(op.inputs[1], lane)));
            return true;
        }
        let Some(offsets) = reach.offsets::<T>(access, lanes) else { return false };
        for (index, &input) in op.inputs[1..].iter().take(access.count.into()).enumerate() {
            for_lanes(lanes, |lane| reach.pointer::<T>(&offsets, lane).add(index).write(value(input, lane)));
        }
    }
    true
}
