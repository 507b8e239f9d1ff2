//! Copies and fills that have been checked, to run once or at each launch of a graph.

use std::sync::Arc;

use cupria_sys::driver::CUmemAccess_flags;

use super::address_space::find_range;
use super::allocation::Allocation;
use super::call::{Failure, Result, ensure, fail};
use super::context::Context;
use super::location::Rights;
use crate::memory::WrittenBytes;

/// One side of a copy, whose bounds have been checked.
#[derive(Clone)]
pub struct Side {
    pub address: u64,
    access: CUmemAccess_flags,
    pub allocation: Option<Arc<Allocation>>,
}

impl Side {
    fn new(address: u64, size: usize, access: CUmemAccess_flags) -> Result<Self> {
        Ok(Self { address, access, allocation: find_range(address, size, access)? })
    }

    pub fn source(address: u64, size: usize) -> Result<Self> {
        Self::new(address, size, Rights::READ)
    }

    pub fn destination(address: u64, size: usize) -> Result<Self> {
        Self::new(address, size, Rights::FULL)
    }

    fn written(&self) -> Option<(&WrittenBytes, usize)> {
        let region = &self.allocation.as_ref()?.region;
        Some((region.written.as_deref()?, (self.address - region.start) as usize))
    }

    /// Notes that `size` bytes were written: all of them, or those that were initialised in `source`.
    pub fn mark(&self, size: usize, source: Option<&Self>) {
        let Some((written, offset)) = self.written() else { return };
        match source.and_then(Self::written).filter(|(known, start)| !known.covers(*start, size)) {
            Some((known, start)) => (0..size)
                .filter(|byte| known.covers(start + byte, 1))
                .for_each(|byte| written.mark(offset + byte, 1)),
            None => written.mark(offset, size),
        }
    }

    pub fn is_on_host(&self) -> bool {
        self.allocation.as_ref().is_none_or(|allocation| allocation.is_on_host())
    }

    /// Fails unless the memory is allocated now that its turn in the stream has come.
    pub fn check_is_there(&self, size: usize) -> Result {
        let is_present = find_range(self.address, size, self.access)?.is_none_or(|found| found.is_present());
        ensure!(
            is_present,
            CUDA_ERROR_INVALID_VALUE,
            "{:#x} is a graph's memory, and is not allocated now",
            self.address
        );
        Ok(())
    }

    /// The same, as a fault of the stream's context.
    fn is_still_there(&self, size: usize, context: &Context) -> bool {
        let fault = |failure: Failure| {
            context.set_fault(fail!(CUDA_ERROR_ILLEGAL_ADDRESS, "in a copy or fill, {}", failure.detail))
        };
        self.check_is_there(size).map_err(fault).is_ok()
    }
}

#[derive(Clone)]
pub struct Transfer {
    pub destination: Side,
    pub source: Side,
    pub size: usize,
}

impl Transfer {
    pub fn new(destination: u64, source: u64, size: usize) -> Result<Self> {
        Ok(Self {
            destination: Side::destination(destination, size)?,
            source: Side::source(source, size)?,
            size,
        })
    }

    pub fn run(&self, context: &Context) {
        let Self { destination, source, size } = self;
        if destination.is_still_there(*size, context) && source.is_still_there(*size, context) {
            // SAFETY: each range was just checked, or is the caller's own.
            unsafe { std::ptr::copy(source.address as *const u8, destination.address as *mut u8, *size) };
            destination.mark(*size, Some(source));
        }
    }
}

/// `height` rows, `pitch` bytes apart, of `width` values of `element` bytes.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub value: u32,
    pub element: usize,
    pub width: usize,
    pub height: usize,
    pub pitch: usize,
}

impl Rows {
    fn extent(&self) -> usize {
        self.height
            .saturating_sub(1)
            .saturating_mul(self.pitch)
            .saturating_add(self.width.saturating_mul(self.element))
    }

    /// Whether an executable graph may change so: several rows keep their shape.
    pub fn can_become(&self, new: &Self) -> bool {
        let shape =
            |rows: &Self| (rows.height > 1).then_some((rows.element, rows.width, rows.height, rows.pitch));
        shape(self) == shape(new)
    }
}

#[derive(Clone)]
pub struct Fill {
    pub rows: Rows,
    destination: Side,
}

impl Fill {
    pub fn new(rows: Rows, context: &Context) -> Result<Self> {
        let Rows { address, element, width, height, pitch, .. } = rows;
        let is_valid = matches!(element, 1 | 2 | 4)
            && width > 0
            && height > 0
            && (height == 1 || pitch / element >= width);
        ensure!(
            is_valid,
            CUDA_ERROR_INVALID_VALUE,
            "cannot fill {height} rows of {width} {element}-byte values, {pitch} bytes apart"
        );
        let destination = Side::destination(address, rows.extent())?;
        let found = destination
            .allocation
            .as_ref()
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is in no allocation"))?;
        // The host can do a copy, but only the device a fill.
        let is_allowed = !found.is_on_host() || found.access_from(context) == Rights::FULL;
        ensure!(
            is_allowed,
            CUDA_ERROR_INVALID_VALUE,
            "the device has not been given access to the host memory at {address:#x}"
        );
        let is_aligned =
            address.is_multiple_of(element as u64) && (height == 1 || pitch.is_multiple_of(element));
        ensure!(is_aligned, CUDA_ERROR_INVALID_VALUE, "{address:#x} is not aligned for the value");
        Ok(Self { rows, destination })
    }

    pub fn run(&self, context: &Context) {
        let Rows { address, value, element, width, height, pitch } = self.rows;
        if !self.destination.is_still_there(self.rows.extent(), context) {
            return;
        }
        for address in (0..height).map(|row| address + (row * pitch) as u64) {
            // SAFETY: the range was just checked, and is aligned.
            unsafe {
                match element {
                    1 => (address as *mut u8).write_bytes(value as u8, width),
                    2 => (0..width).for_each(|index| (address as *mut u16).add(index).write(value as u16)),
                    _ => (0..width).for_each(|index| (address as *mut u32).add(index).write(value)),
                }
            }
            Side { address, ..self.destination.clone() }.mark(width * element, None);
        }
    }
}
