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

    /// Whether allocations and frees become nodes of the graph that is being captured, as those of
    /// [`GraphMemory`](crate::graph::GraphMemory) do. Any other free waits for the capture to end.
    fn is_part_of_graph(&self) -> bool {
        false
    }

    /// Whether `deallocate` returns at once. If it waits for the device instead, a dropped buffer is freed at the
    /// next device sync, or once too many wait.
    fn is_stream_ordered(&self) -> bool {
        true
    }

    /// Whether memory that is not stream-ordered outlives a reset of the device, and so must still be freed.
    fn survives_reset(&self) -> bool {
        false
    }
}

/// Page-locked host memory, which copies at the bus's full speed. Allocating and freeing it are slow,
/// so keep such buffers for long.
#[derive(Clone, Copy, Debug, Default)]
pub struct LegacyPinnedMemory;

/// Pinned memory serves every context, but the driver wants one to be current.
fn any_context(stream: Option<&Stream>) -> Result<Context> {
    stream.map_or_else(Context::current_or_first, Stream::context)
}

/// Waits for `stream`, and then frees whether or not `context` could be had, rather than leak.
pub(super) fn sync_and_free(
    context: Result<Context>,
    stream: Option<&Stream>,
    free: impl FnOnce() -> Result<(), driver::Error>,
) -> Result<()> {
    let release = || outside_capture(|| stream.map_or(Ok(()), Stream::sync).and(free().map_err(Into::into)));
    match context {
        Ok(context) => context.releasing(release),
        Err(error) => release().and(Err(error)),
    }
}

// SAFETY: the driver aligns these allocations for any variable, to at least 256 bytes.
unsafe impl MemoryResource for LegacyPinnedMemory {
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64> {
        let mut start: *mut c_void = std::ptr::null_mut();
        let context = any_context(stream)?;
        let _scope = context.enter()?;
        // SAFETY: `start` is a valid place for the result.
        outside_capture(|| Ok(unsafe { driver::cuMemAllocHost(&mut start, size) }?))?;
        Ok(start as u64)
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        // SAFETY: the contract gives a live allocation from this resource.
        sync_and_free(any_context(stream), stream, || unsafe {
            driver::cuMemFreeHost(address as *mut c_void)
        })
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::PinnedHost)
    }

    fn is_stream_ordered(&self) -> bool {
        false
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
        // SAFETY: the contract gives a live allocation from this resource.
        sync_and_free(self.0.primary_context().cloned(), stream, || unsafe { driver::cuMemFree(address) })
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::Device(self.0))
    }

    fn is_stream_ordered(&self) -> bool {
        false
    }
}
