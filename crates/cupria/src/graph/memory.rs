//! Memory that a captured graph allocates for itself.

use cupria_sys::driver::{self, CUgraphMem_attribute, CUresult};

use crate::context::outside_capture;
use crate::error::fetch;
use crate::track::Capture;
use crate::{Context, Device, Error, MemoryPool, MemoryResource, Placement, PoolAttribute, Result, Stream};

/// Allocates during a capture: each launch of the graph gets the memory anew, at the same address.
///
/// A buffer that is dropped during the capture is freed by the graph. One that outlives it holds what the
/// latest launch left there, and once it is dropped, the next device sync frees that.
#[derive(Clone, Copy, Debug)]
pub struct GraphMemory(pub Device);

fn capturing(stream: Option<&Stream>) -> Result<Option<&Stream>> {
    let stream = stream.ok_or_else(|| Error::wrong_type("graph memory needs a stream"))?;
    Ok(stream.is_capturing()?.then_some(stream))
}

// SAFETY: the driver aligns these allocations as a pool's.
unsafe impl MemoryResource for GraphMemory {
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64> {
        let refusal =
            || Error::state("graph memory can only be allocated on a stream that is capturing a graph");
        let stream = capturing(stream)?.ok_or_else(refusal)?;
        if stream.device()? != self.0 {
            return Err(Error::invalid(format!("the stream is not on device {}", self.0.ordinal())));
        }
        // SAFETY: the stream is alive, and `fetch` passes a valid pointer.
        stream.within(|raw| fetch(|address| unsafe { driver::cuMemAllocAsync(address, size, raw) }))
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        // A failure before the free is reported after it, so that nothing leaks.
        let asked = capturing(stream).map(|stream| stream.is_some());
        let waited = match asked.clone().unwrap_or_else(|_| Capture::is_any_open()) {
            true => Ok(()),
            // Which streams have launched the graph is not known here.
            false => self.0.primary_context().and_then(Context::wait_beside_captures),
        };
        // SAFETY: the contract gives a live allocation from this resource, which the driver frees as a pool's.
        match unsafe { MemoryPool::free(address, stream) } {
            // No launch has allocated it.
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_INVALID_VALUE) => Ok(()),
            outcome => outcome,
        }
        .and(asked)
        .and(waited)
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::Device(self.0))
    }

    fn is_part_of_graph(&self) -> bool {
        true
    }
}

fn raw(attribute: PoolAttribute) -> Result<CUgraphMem_attribute> {
    Ok(match attribute {
        PoolAttribute::Used => CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT,
        PoolAttribute::UsedPeak => CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH,
        PoolAttribute::Reserved => CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
        PoolAttribute::ReservedPeak => CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH,
        _ => return Err(Error::invalid(format!("graph memory has no {attribute:?}"))),
    })
}

impl GraphMemory {
    /// The bytes that all of the device's graphs use or have reserved, or the peak of either.
    pub fn attribute(self, attribute: PoolAttribute) -> Result<u64> {
        let attribute = raw(attribute)?;
        let _scope = self.0.primary_context()?.enter()?;
        outside_capture(|| {
            // SAFETY: each attribute is a 64-bit integer.
            fetch(|value: *mut u64| unsafe {
                driver::cuDeviceGetGraphMemAttribute(self.0.raw(), attribute, value.cast())
            })
        })
    }

    /// Starts a peak anew.
    pub fn reset(self, peak: PoolAttribute) -> Result<()> {
        let attribute = raw(peak)?;
        let mut zero = 0u64;
        let _scope = self.0.primary_context()?.enter()?;
        outside_capture(|| {
            // SAFETY: each attribute is a 64-bit integer.
            Ok(unsafe {
                driver::cuDeviceSetGraphMemAttribute(self.0.raw(), attribute, (&raw mut zero).cast())
            }?)
        })
    }

    /// Returns to the system the memory that no running or scheduled graph needs.
    pub fn trim(self) -> Result<()> {
        let _scope = self.0.primary_context()?.enter()?;
        // SAFETY: it takes only the device.
        outside_capture(|| Ok(unsafe { driver::cuDeviceGraphMemTrim(self.0.raw()) }?))
    }
}
