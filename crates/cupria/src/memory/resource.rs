//! Sources of memory, and the two that do without a pool.

use std::any::Any;
use std::ffi::c_void;

use cupria_sys::driver;

use super::Placement;
use crate::context::outside_capture;
use crate::error::fetch;
use crate::{Context, Device, Result, Stream};

/// A source of memory. [`Buffer::allocate`](super::Buffer::allocate) pairs its two calls.
///
/// # Safety
/// `allocate` must return at least `size` bytes that nothing else uses until they are deallocated,
/// aligned to 256 bytes, and located where `placement` says.
pub unsafe trait MemoryResource: Any + Send + Sync {
    /// Allocates `size` bytes, which is not zero, for use by work that comes later on `stream`.
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64>;

    /// Frees an allocation once the work now on `stream` has finished with it.
    ///
    /// # Safety
    /// The address and size must be those of an allocation from this resource that is not yet freed.
    unsafe fn deallocate(&self, address: u64, size: usize, stream: Option<&Stream>) -> Result<()>;

    /// Where the allocations are.
    fn placement(&self) -> Result<Placement>;
}

/// Page-locked host memory, which copies at the bus's full speed. Allocating and freeing it are slow
/// and wait for the device, so keep such buffers for long.
#[derive(Clone, Copy, Debug, Default)]
pub struct LegacyPinnedMemory;

/// Runs a call that needs some context, though its result serves all of them.
fn in_any_context<T>(stream: Option<&Stream>, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let context = stream.map_or_else(Context::current_or_first, Stream::context)?;
    let _scope = context.enter()?;
    outside_capture(call)
}

// SAFETY: the driver aligns these allocations for any variable, to at least 256 bytes.
unsafe impl MemoryResource for LegacyPinnedMemory {
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64> {
        let mut start: *mut c_void = std::ptr::null_mut();
        // SAFETY: `start` is a valid place for the result.
        in_any_context(stream, || Ok(unsafe { driver::cuMemAllocHost(&mut start, size) }?))?;
        Ok(start as u64)
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        in_any_context(stream, || {
            let waited = stream.map_or(Ok(()), Stream::sync);
            // SAFETY: the caller vouches for the address.
            unsafe { driver::cuMemFreeHost(address as *mut c_void) }?;
            waited
        })
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::PinnedHost)
    }
}

/// Device memory straight from the driver, for devices that have no pools.
#[derive(Clone, Debug)]
pub struct SynchronousDeviceMemory(pub Device);

// SAFETY: the driver aligns these allocations for any variable, to at least 256 bytes.
unsafe impl MemoryResource for SynchronousDeviceMemory {
    fn allocate(&self, size: usize, _stream: Option<&Stream>) -> Result<u64> {
        let _scope = self.0.primary_context()?.enter()?;
        // SAFETY: `fetch` passes a valid pointer.
        outside_capture(|| fetch(|address| unsafe { driver::cuMemAlloc(address, size) }))
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        let _scope = self.0.primary_context()?.enter()?;
        outside_capture(|| {
            let waited = stream.map_or(Ok(()), Stream::sync);
            // SAFETY: the caller vouches for the address.
            unsafe { driver::cuMemFree(address) }?;
            waited
        })
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::Device(self.0))
    }
}
