//! Stream-ordered pools of device memory.

use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUmemPool_attribute, CUmemoryPool};

use super::{MemoryResource, Placement, SynchronousDeviceMemory};
use crate::context::outside_capture;
use crate::device::cached;
use crate::error::fetch;
use crate::{Device, Error, Result, Stream};

/// A pool whose allocations and frees take their turn in a stream, so that neither waits for the device.
#[derive(Debug)]
pub struct MemoryPool {
    device: Device,
    /// Asking for the default pool reserves twice the device's memory in address space, so that waits
    /// until the pool is used.
    raw: OnceLock<CUmemoryPool>,
}

impl MemoryPool {
    /// The pool that `device` allocates from by default, which other libraries share.
    pub fn current(device: Device) -> Self {
        Self { device, raw: OnceLock::new() }
    }

    /// The device that the pool's memory is on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> Result<CUmemoryPool> {
        cached(&self.raw, || outside_capture(|| self.open())).copied()
    }

    fn open(&self) -> Result<CUmemoryPool> {
        // SAFETY: `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuDeviceGetMemPool(raw, self.device.raw()) })?;
        // By default a pool gives its free memory back at every sync, and the next allocation takes
        // a hundred times as long. A threshold that somebody chose is left alone.
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the attribute is a 64-bit integer.
        if fetch(|kept: *mut u64| unsafe { driver::cuMemPoolGetAttribute(raw, attribute, kept.cast()) })? == 0
        {
            let mut everything = u64::MAX;
            // SAFETY: as above.
            unsafe { driver::cuMemPoolSetAttribute(raw, attribute, (&raw mut everything).cast()) }?;
        }
        Ok(raw)
    }
}

#[inline]
fn required(stream: Option<&Stream>) -> Result<&Stream> {
    stream.ok_or_else(|| Error::wrong_type("a memory pool needs a stream to order its work on"))
}

// SAFETY: the driver aligns a pool's allocations to at least 256 bytes.
unsafe impl MemoryResource for MemoryPool {
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64> {
        let (pool, stream) = (self.raw()?, required(stream)?);
        if stream.is_capturing()? {
            return Err(Error::state("cannot allocate from a pool on a stream that is capturing a graph"));
        }
        stream.within(|raw| {
            // SAFETY: the pool and the stream are alive, and `fetch` passes a valid pointer.
            fetch(|address| unsafe { driver::cuMemAllocFromPoolAsync(address, size, pool, raw) })
        })
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        // SAFETY: the stream is alive, and the caller vouches for the address.
        required(stream)?.releasing(|raw| Ok(unsafe { driver::cuMemFreeAsync(address, raw) }?))
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::Device(self.device))
    }
}

impl Device {
    /// Where this device's buffers come from by default: its pool, if it has pools.
    #[inline]
    pub fn memory_resource(self) -> Result<&'static Arc<dyn MemoryResource>> {
        static DEFAULTS: OnceLock<Vec<Arc<dyn MemoryResource>>> = OnceLock::new();
        let default_for = |device: Self| -> Result<Arc<dyn MemoryResource>> {
            Ok(if device.properties().memory_pools_supported()? {
                Arc::new(MemoryPool::current(device))
            } else {
                Arc::new(SynchronousDeviceMemory(device))
            })
        };
        Ok(&cached(&DEFAULTS, || Self::all()?.map(default_for).collect())?[self.ordinal()])
    }
}
