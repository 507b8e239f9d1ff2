//! Address space.

use std::io;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::driver::system::GRANULE;

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const UNRESERVED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// # Safety
/// With `MapFlags::FIXED`, nothing in the range may still be needed.
unsafe fn map(start: u64, size: u64, flags: MapFlags) -> io::Result<u64> {
    // SAFETY: the contract covers a fixed range, and any other is the system's choice.
    let mapped = unsafe { mm::mmap_anonymous(start as _, size as usize, READ_WRITE, flags | UNRESERVED) }?;
    // With huge pages, each small allocation would take 2 MiB.
    // SAFETY: this is only advice, about the range that was just mapped.
    let _ = unsafe { mm::madvise(mapped, size as usize, Advice::LinuxNoHugepage) };
    Ok(mapped as u64)
}

/// Zeroed pages that take memory only once they are touched, and are never unmapped.
pub fn reserve(size: u64) -> io::Result<u64> {
    // SAFETY: the range is not fixed.
    Ok(unsafe { map(0, size + GRANULE, MapFlags::empty()) }?.next_multiple_of(GRANULE))
}

/// Gives the pages' memory back, with their page tables. They stay mapped, and read as zero.
///
/// # Safety
/// The range must lie within one from [`reserve`], and hold nothing that is still needed.
pub unsafe fn discard(start: u64, size: u64) {
    // SAFETY: the contract gives a reserved range that holds nothing still needed.
    let _ = unsafe { map(start, size, MapFlags::FIXED) };
}

/// Addresses that are taken from the process, and that nothing may touch.
pub struct Placeholder(pub(super) u64, pub(super) u64);

impl Placeholder {
    pub fn new(size: u64) -> io::Result<Self> {
        // SAFETY: the range is the system's choice.
        let start = unsafe {
            mm::mmap_anonymous(std::ptr::null_mut(), size as usize, ProtFlags::empty(), UNRESERVED)
        }?;
        Ok(Self(start as u64, size))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        // SAFETY: the range is this value's alone.
        let _ = unsafe { mm::munmap(self.0 as _, self.1 as usize) };
    }
}
