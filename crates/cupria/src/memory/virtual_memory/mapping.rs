//! The driver's three objects: physical allocations, address ranges, and mappings of one into the other.
//!
//! Each is owned from the call that makes it, so a failure at any later step undoes all before it.

use std::sync::Arc;

use cupria_sys::driver::{self, CUmemGenericAllocationHandle, CUresult};

use super::options::raw_grant;
use super::{HandleType, VirtualAccess, VirtualOptions};
use crate::context::outside_capture;
use crate::error::fetch;
use crate::{Location, Result, track};

pub(super) struct Physical {
    pub(super) raw: CUmemGenericAllocationHandle,
    pub(super) size: usize,
    pub(super) is_imported: bool,
}

impl Physical {
    pub(super) fn create(size: usize, options: &VirtualOptions) -> Result<Self> {
        // SAFETY: both pointers are valid.
        let created = fetch(|raw| unsafe { driver::cuMemCreate(raw, size, &options.properties(), 0) });
        let raw = created.map_err(|error| match (error.status(), options.handle_type) {
            (
                Some(CUresult::CUDA_ERROR_NOT_PERMITTED | CUresult::CUDA_ERROR_NOT_SUPPORTED),
                Some(HandleType::Fabric),
            ) => error.explained(
                "fabric handles need an NVLink fabric, and an IMEX channel that this user can open",
            ),
            _ => error.explained(format_args!("could not allocate {size} bytes")),
        })?;
        Ok(Self { raw, size, is_imported: false })
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        let raw = self.raw;
        track::release("a physical allocation", move || {
            // SAFETY: this is the last reference to the handle.
            outside_capture(|| Ok(unsafe { driver::cuMemRelease(raw) }?))
        });
    }
}

pub(super) struct Reservation {
    pub(super) address: u64,
    size: usize,
}

impl Reservation {
    pub(super) fn new(size: usize, alignment: usize, hint: u64) -> Result<Self> {
        // SAFETY: `fetch` passes a valid pointer.
        let address =
            fetch(|address| unsafe { driver::cuMemAddressReserve(address, size, alignment, hint, 0) })
                .map_err(|error| {
                    error.explained(format_args!("could not reserve {size} bytes of address space"))
                })?;
        Ok(Self { address, size })
    }

    /// Maps the chunks one after another from the start of the range, which they fill.
    pub(super) fn fill(self, chunks: impl IntoIterator<Item = Chunk>) -> Result<Vec<Arc<Mapping>>> {
        let mut next = self.address;
        let range = Arc::new(self);
        let map = |chunk: Chunk| {
            let (address, size) = (next, chunk.physical.size);
            next += size as u64;
            // SAFETY: the handle is alive, and these addresses are ours and unmapped.
            unsafe { driver::cuMemMap(address, size, 0, chunk.physical.raw, 0) }?;
            let mapping = Mapping { address, chunk, range: range.clone() };
            let grants: Vec<_> = mapping.chunk.grants.iter().map(raw_grant).collect();
            if !grants.is_empty() {
                // SAFETY: the range was just mapped, and the array has that length.
                unsafe { driver::cuMemSetAccess(address, size, grants.as_ptr(), grants.len()) }?;
            }
            Ok(Arc::new(mapping))
        };
        chunks.into_iter().map(map).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Self { address, size } = *self;
        track::release("an address range", move || {
            // SAFETY: each mapping held the range, so none is left in it.
            outside_capture(|| Ok(unsafe { driver::cuMemAddressFree(address, size) }?))
        });
    }
}

/// A physical allocation, and who may do what with it wherever it is mapped.
#[derive(Clone)]
pub(super) struct Chunk {
    pub(super) physical: Arc<Physical>,
    grants: Vec<(Location, VirtualAccess)>,
}

impl Chunk {
    pub(super) fn new(physical: Physical, options: &VirtualOptions) -> Self {
        Self { physical: Arc::new(physical), grants: options.grants() }
    }

    pub(super) fn host_access(&self) -> VirtualAccess {
        let grant = self.grants.iter().find(|(location, _)| location.device().is_none());
        grant.map_or(VirtualAccess::None, |&(_, access)| access)
    }
}

/// Whoever lets go of a mapping has waited for its own work on it.
pub(super) struct Mapping {
    pub(super) address: u64,
    pub(super) chunk: Chunk,
    range: Arc<Reservation>,
}

impl Mapping {
    pub(super) fn size(&self) -> usize {
        self.chunk.physical.size
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let address = self.address;
        let size = self.size();
        let kept = (self.chunk.physical.clone(), self.range.clone());
        track::release("a mapping", move || {
            let _kept = &kept;
            // SAFETY: this is the last reference, so no work uses these addresses.
            outside_capture(|| Ok(unsafe { driver::cuMemUnmap(address, size) }?))
        });
    }
}
