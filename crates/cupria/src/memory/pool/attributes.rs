//! A pool's settings and statistics, and trimming.

use cupria_sys::driver::{self, CUmemPool_attribute, CUmemoryPool};

use super::MemoryPool;
use crate::context::outside_capture;
use crate::error::fetch;
use crate::{Error, Result};

/// A setting or a statistic of a pool. Flags are 0 or 1, and the rest count bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolAttribute {
    /// Whether a stream may reuse what another freed, if it has waited for an event after that free.
    ReuseFollowsEvents,
    /// Whether a stream may reuse what another freed, if that free has been carried out.
    ReuseIsOpportunistic,
    /// Whether the driver may make a stream wait for another, to reuse what that one freed.
    ReuseAddsDependencies,
    /// How much the pool keeps at a sync, used or not.
    ReleaseThreshold,
    /// How much memory the pool holds.
    Reserved,
    /// The most that it has held. Setting it to 0 starts it anew.
    ReservedPeak,
    /// How much is in allocations.
    Used,
    /// The most that has been in allocations. Setting it to 0 starts it anew.
    UsedPeak,
}

impl PoolAttribute {
    fn raw(self) -> CUmemPool_attribute {
        use CUmemPool_attribute as Raw;
        match self {
            Self::ReuseFollowsEvents => Raw::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
            Self::ReuseIsOpportunistic => Raw::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
            Self::ReuseAddsDependencies => Raw::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
            Self::ReleaseThreshold => Raw::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            Self::Reserved => Raw::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
            Self::ReservedPeak => Raw::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
            Self::Used => Raw::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            Self::UsedPeak => Raw::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
        }
    }

    /// A flag is an `int`, which on a little-endian host is the start of a 64-bit integer.
    ///
    /// # Safety
    /// The pool must be alive.
    pub(super) unsafe fn read(self, pool: CUmemoryPool) -> Result<u64> {
        // SAFETY: the contract gives a live pool, and no attribute exceeds 8 bytes.
        fetch(|value: *mut u64| unsafe { driver::cuMemPoolGetAttribute(pool, self.raw(), value.cast()) })
    }

    /// # Safety
    /// The pool must be alive.
    pub(super) unsafe fn write(self, pool: CUmemoryPool, mut value: u64) -> Result<()> {
        // SAFETY: as in `read`.
        Ok(unsafe { driver::cuMemPoolSetAttribute(pool, self.raw(), (&raw mut value).cast()) }?)
    }
}

/// Returns the bytes that the pool still holds: none, once a sync has seen the free of each allocation.
///
/// # Safety
/// The pool must be alive.
pub(super) unsafe fn trim_all(pool: CUmemoryPool) -> Result<u64> {
    // SAFETY: the contract gives a live pool.
    outside_capture(|| unsafe {
        driver::cuMemPoolTrimTo(pool, 0)?;
        PoolAttribute::Reserved.read(pool)
    })
}

impl MemoryPool {
    /// Makes a call that sees every free so far, and leaves any graph capture valid.
    fn manage<T>(&self, call: impl FnOnce(CUmemoryPool) -> Result<T>) -> Result<T> {
        if self.is_imported() {
            let explanation = "a mapped pool is managed by the process that created it";
            return Err(Error::refused(explanation));
        }
        let raw = self.raw()?;
        crate::run_deferred();
        crate::track::free_all_cached_blocks(None)?;
        outside_capture(|| call(raw))
    }

    /// Reads a setting or a statistic.
    pub fn attribute(&self, attribute: PoolAttribute) -> Result<u64> {
        // SAFETY: `self` keeps the pool alive.
        self.manage(|raw| unsafe { attribute.read(raw) })
    }

    /// Changes a setting, or starts a peak anew. Every user of the pool sees the change.
    pub fn set_attribute(&self, attribute: PoolAttribute, value: u64) -> Result<()> {
        use PoolAttribute::{ReleaseThreshold, Reserved, ReservedPeak, Used, UsedPeak};
        let value = match attribute {
            Reserved | Used => return Err(Error::invalid(format!("{attribute:?} can only be read"))),
            ReservedPeak | UsedPeak if value != 0 => {
                return Err(Error::invalid(format!("{attribute:?} may only be set to zero, got {value}")));
            }
            ReleaseThreshold => value,
            _ => value.min(1),
        };
        // SAFETY: `self` keeps the pool alive.
        self.manage(|raw| unsafe { attribute.write(raw, value) })
    }

    /// Returns unused memory to the system, until the pool holds `keep` bytes or has no more to return.
    /// A free counts once a sync has shown it to be done.
    pub fn trim(&self, keep: usize) -> Result<()> {
        // SAFETY: `self` keeps the pool alive.
        self.manage(|raw| Ok(unsafe { driver::cuMemPoolTrimTo(raw, keep) }?))
    }
}
