//! What the process's pools have reserved, and which shortage an "out of memory" stands for.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use cupria_sys::driver::CUresult;
use parking_lot::Mutex;

use super::{MemoryPool, Origin, PoolAttribute, PoolKind};
use crate::{Device, Error, Result};

/// Pools take memory in multiples of this.
const CHUNK: u64 = 32 << 20;

static POOLS: Mutex<Vec<Weak<MemoryPool>>> = Mutex::new(Vec::new());
static UNCAPPED_CREATED: AtomicU64 = AtomicU64::new(0);

fn waiting_note() -> String {
    match crate::track::waiting_pools() {
        0 => String::new(),
        count => format!(". {count} closed pool(s) last until a sync has seen their frees"),
    }
}

pub(super) fn enter(pool: &Arc<MemoryPool>) {
    if pool.origin == (Origin::Created { max_size: 0 }) {
        UNCAPPED_CREATED.fetch_add(1, Ordering::Relaxed);
    }
    let mut pools = POOLS.lock();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

/// No call reports this. The rule is what drivers of CUDA 13.0 were measured to do.
fn address_space(kind: PoolKind, max_size: usize) -> Result<u64> {
    let host = crate::platform::host_memory();
    Ok(match kind {
        _ if max_size > 0 => (max_size as u64).div_ceil(CHUNK).saturating_mul(2 * CHUNK),
        PoolKind::Device(device) => 2 * device.total_memory()? as u64,
        PoolKind::Pinned(_) => 2 * host,
        PoolKind::Managed(_) => Device::all()?
            .try_fold(host, |sum, device| device.total_memory().map(|size| sum + size as u64))?,
    })
}

struct Bytes(u64);

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0..0x10_0000 => write!(formatter, "{} bytes", self.0),
            0x10_0000..0x4000_0000 => write!(formatter, "{} MiB", self.0 >> 20),
            _ => write!(formatter, "{:.1} GiB", self.0 as f64 / f64::from(1 << 30)),
        }
    }
}

/// A new pool holds no memory, so address space is all that it can lack.
#[cold]
pub(super) fn explain_opening(error: Error, kind: PoolKind, max_size: usize) -> Error {
    if let (Some(CUresult::CUDA_ERROR_INVALID_VALUE), PoolKind::Pinned(Some(node))) = (error.status(), kind) {
        return error.explained(format_args!("does the host have a NUMA node {node}?"));
    }
    let (Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY), Ok(needed)) =
        (error.status(), address_space(kind, max_size))
    else {
        return error;
    };
    let pools = MemoryPool::all();
    let taken = pools.iter().filter_map(|pool| pool.address_space().ok()?).fold(0, u64::saturating_add);
    let limit = if max_size == 0 { "no max_size" } else { "that max_size" };
    error.explained(format_args!(
        "the process is out of address space; the device is not full. A pool with {limit} reserves about {}, \
         and the {} open pools have about {}. Give each pool a small max_size, and close unused ones{}",
        Bytes(needed),
        pools.len(),
        Bytes(taken),
        waiting_note(),
    ))
}

/// What a pool has taken, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// Its [address space](MemoryPool::address_space).
    pub address_space: u64,
    /// The memory that it holds.
    pub reserved: u64,
    /// How much of that is in allocations.
    pub used: u64,
}

impl MemoryPool {
    /// The pools that this crate holds and has used, oldest first.
    pub fn all() -> Vec<Arc<Self>> {
        let alive: Vec<_> = POOLS.lock().iter().filter_map(Weak::upgrade).collect();
        let mut seen = std::collections::HashSet::new();
        alive.into_iter().filter(|pool| pool.raw.get().is_some_and(|raw| seen.insert(raw.0))).collect()
    }

    /// About how much of the process's address space the pool has reserved: twice its `max_size`, or else
    /// twice all the memory that it could draw on. That of an imported pool is not known.
    pub fn address_space(&self) -> Result<Option<u64>> {
        (!self.is_imported()).then(|| address_space(self.kind, self.max_size().unwrap_or(0))).transpose()
    }

    /// What the pool has taken. That is not known of an imported one.
    pub fn usage(&self) -> Result<Option<PoolUsage>> {
        let Some(address_space) = self.address_space()? else { return Ok(None) };
        let reserved = self.attribute(PoolAttribute::Reserved)?;
        let used = self.attribute(PoolAttribute::Used)?;
        Ok(Some(PoolUsage { address_space, reserved, used }))
    }

    /// How many pools with no `max_size` this process has created. Tests watch it.
    #[doc(hidden)]
    pub fn uncapped_count() -> u64 {
        UNCAPPED_CREATED.load(Ordering::Relaxed)
    }

    #[cold]
    pub(super) fn explain_shortage(&self, error: Error, size: usize) -> Error {
        let (Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY), Ok(used)) =
            (error.status(), self.attribute(PoolAttribute::Used))
        else {
            return error;
        };
        /// A pool grows by this much at a time.
        const POOL_STEP: usize = 32 << 20;
        let max_size = self.max_size().map(|max_size| max_size as u64);
        let cause = match (max_size.filter(|&most| used.saturating_add(size as u64) > most), self.kind) {
            (Some(most), _) => format!("the pool is full: its max_size is {}", Bytes(most)),
            (None, PoolKind::Device(device)) => match device.free_memory() {
                Ok(free) if free < size.saturating_add(POOL_STEP) => {
                    format!("device {} is full: it has {} free", device.ordinal(), Bytes(free as u64))
                }
                _ => return error,
            },
            (None, _) => "the host is short of memory".to_owned(),
        };
        error.explained(format_args!("{cause}, and the pool has {} in use{}", Bytes(used), waiting_note()))
    }
}
