//! Memory pools. They keep accounts and access rights, but never reuse memory, so that a use after a
//! free is caught.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{
    CUmemAccess_flags, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute as Attribute,
};
use parking_lot::{Mutex, MutexGuard};

use super::frees::{self, Free};
use super::location::{Location, Rights};
use super::shared_pool::PoolFile;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::settings;
use crate::driver::handles::Object;
use crate::driver::system::Placeholder;
use crate::driver::work::queue::Point;

/// A GPU's pools grow and shrink by this much.
pub const CHUNK: u64 = 32 << 20;

/// What a pool holds. There is a default and a current pool for each value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Properties {
    /// For managed memory this is a preference, and optional.
    pub location: Option<Location>,
    pub is_managed: bool,
}

impl Properties {
    pub fn pinned(location: Location) -> Self {
        Self { location: Some(location), is_managed: false }
    }

    pub fn from_raw(location: &CUmemLocation, type_: CUmemAllocationType) -> Result<Self> {
        let read = || {
            Location::from_raw(location)
                .map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))
        };
        match type_ {
            CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED => read().map(Self::pinned),
            CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED
                if settings::get()?.driver_version >= 13000 =>
            {
                let has_preference = location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_NONE;
                let location = has_preference.then(read).transpose()?;
                Ok(Self { location, is_managed: true })
            }
            _ => Err(fail!(CUDA_ERROR_INVALID_VALUE, "a pool cannot hold {type_:?}")),
        }
    }

    /// Where pinned memory is.
    pub fn fixed_location(self) -> Option<Location> {
        self.location.filter(|_| !self.is_managed)
    }

    pub fn is_on_host(self) -> bool {
        self.fixed_location().is_some_and(|resides_at| resides_at.device().is_none())
    }
}

pub struct Pool {
    pub handle: OnceLock<usize>,
    pub properties: Properties,
    pub file: Option<Arc<PoolFile>>,
    /// In whole chunks; 0 means no limit of its own.
    max_size: u64,
    state: Mutex<State>,
    /// Nothing is put here. It makes a process run out of addresses when it would on a GPU.
    _addresses: Placeholder,
}

#[derive(Default)]
pub struct Gauge {
    pub current: u64,
    pub high: u64,
}

impl Gauge {
    pub fn set(&mut self, value: u64) {
        (self.current, self.high) = (value, self.high.max(value));
    }
}

#[derive(Default)]
struct State {
    used: Gauge,
    /// By stream.
    unseen: BTreeMap<usize, UnseenFrees>,
    reserved: Gauge,
    release_threshold: u64,
    /// The three reuse policies, in the order of their attributes.
    is_reuse_off: [bool; 3],
    syncs_seen: u64,
    rights: Rights,
}

/// The frees of one stream that no sync has seen. A trim cannot release their bytes until then.
struct UnseenFrees {
    latest: Free,
    end: Point,
    bytes: u64,
}

impl State {
    fn unseen_bytes(&self) -> u64 {
        self.unseen.values().fold(0, |sum, frees| sum.saturating_add(frees.bytes))
    }
}

/// Bytes that count as a pool's until this is dropped.
pub struct PoolCharge {
    pool: Arc<Pool>,
    size: u64,
}

impl PoolCharge {
    /// Ends the charge with a free that takes its turn in a stream.
    pub fn end_with(self, free: Free, end: Point) {
        let mut state = self.pool.state();
        let first = || UnseenFrees { latest: free.clone(), end: end.clone(), bytes: 0 };
        let frees = state.unseen.entry(free.stream()).or_insert_with(first);
        frees.latest.keep_later(&free);
        frees.end = end;
        frees.bytes = frees.bytes.saturating_add(self.size);
    }
}

impl Drop for PoolCharge {
    fn drop(&mut self) {
        self.pool.state().used.current -= self.size;
    }
}

impl Object for Pool {
    const NAME: &'static str = "memory pool";
    const COUNTED_AS: Option<&'static str> = Some("pools");
}

impl Pool {
    pub fn new(properties: Properties, max_size: u64, file: Option<PoolFile>) -> Result<Self> {
        let max_size = max_size.min(1 << 62).next_multiple_of(CHUNK);
        let span = 2 * if max_size == 0 { settings::get()?.memory as u64 } else { max_size };
        let addresses = Placeholder::new(span).map_err(|error| {
            fail!(CUDA_ERROR_OUT_OF_MEMORY, "could not reserve {span} bytes of addresses for a pool: {error}")
        })?;
        let mut state = State::default();
        state
            .rights
            .change(properties.fixed_location().map(|resides_at| (resides_at, Rights::FULL)).as_slice());
        Ok(Self {
            handle: OnceLock::new(),
            properties,
            file: file.map(Arc::new),
            max_size,
            state: Mutex::new(state),
            _addresses: addresses,
        })
    }

    pub fn is_imported(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.is_imported)
    }

    pub fn check_is_own(&self) -> Result {
        ensure!(!self.is_imported(), CUDA_ERROR_INVALID_VALUE, "an imported pool can only import pointers");
        Ok(())
    }

    /// Syncs take effect here, so that they need not visit every pool.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let syncs = frees::sync_count();
        if std::mem::replace(&mut state.syncs_seen, syncs) != syncs {
            state.unseen.retain(|_, frees| !frees.latest.is_seen());
            let keep = state.release_threshold;
            self.shrink(&mut state, keep);
        }
        state
    }

    /// As on a GPU, a pool that can be shared gives nothing back.
    fn shrink(&self, state: &mut State, keep: u64) {
        if self.file.is_none() {
            let needed =
                state.used.current.saturating_add(state.unseen_bytes()).max(keep).min(state.reserved.current);
            state.reserved.set(needed.next_multiple_of(CHUNK));
        }
    }

    pub fn lend(self: &Arc<Self>, size: u64) -> Result<PoolCharge> {
        let mut state = self.state();
        let limit = self.max_size;
        // As on a GPU, an allocation that needs their bytes takes over the frees that have run.
        if (state.used.current + size).saturating_add(state.unseen_bytes()) > state.reserved.current {
            let ends: Vec<_> =
                state.unseen.iter().map(|(&stream, frees)| (stream, frees.end.clone())).collect();
            // A queue's lock comes before a pool's.
            let have_run = MutexGuard::unlocked(&mut state, || {
                Vec::from_iter(ends.into_iter().filter(|(_, end)| end.is_reached()))
            });
            for (stream, end) in have_run {
                state.unseen.retain(|&own, frees| own != stream || !frees.end.is_same(&end));
            }
        }
        let used = state.used.current + size;
        ensure!(
            limit == 0 || used <= limit,
            CUDA_ERROR_OUT_OF_MEMORY,
            "the pool's max_size is {limit} bytes"
        );
        let reserved = state.reserved.current.max(used.next_multiple_of(CHUNK));
        state.used.set(used);
        state.reserved.set(reserved);
        Ok(PoolCharge { pool: self.clone(), size })
    }

    /// NVIDIA's documentation allows this, but the driver of CUDA 13.0 can crash in a later sync.
    pub fn check_can_be_destroyed(&self) -> Result {
        ensure!(
            self.state().unseen.values().all(|frees| frees.latest.is_seen()),
            CUDA_ERROR_ILLEGAL_STATE,
            "the pool has frees that no sync has seen, and destroying it now can crash a GPU's driver; \
             sync the stream of each free first"
        );
        Ok(())
    }

    pub fn trim(&self, keep: u64) -> Result {
        self.check_is_own()?;
        self.shrink(&mut self.state(), keep);
        Ok(())
    }

    /// What has been granted. Managed memory needs no grant.
    pub fn access(&self, from: Location) -> CUmemAccess_flags {
        self.state.lock().rights.of(from)
    }

    pub fn set_access(&self, changes: &[(Location, CUmemAccess_flags)]) -> Result {
        let resides_at = self.properties.fixed_location().map(Location::index);
        for &(location, flags) in changes {
            if Some(location.index()) == resides_at {
                ensure!(
                    flags != Rights::NONE,
                    CUDA_ERROR_INVALID_DEVICE,
                    "{location:?} always has access to its pool"
                );
                ensure!(
                    flags == Rights::FULL,
                    CUDA_ERROR_NOT_SUPPORTED,
                    "{location:?} can always write to its pool"
                );
            } else {
                ensure!(
                    location.device().is_some(),
                    CUDA_ERROR_NOT_SUPPORTED,
                    "this pool gives access to devices only"
                );
            }
        }
        self.state.lock().rights.change(changes);
        Ok(())
    }

    /// The size of an attribute's value.
    pub fn size_of(attribute: Attribute) -> usize {
        let counts_bytes =
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD.0..=Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH.0;
        if counts_bytes.contains(&attribute.0) || attribute == Attribute::CU_MEMPOOL_ATTR_MAX_POOL_SIZE {
            8
        } else {
            4
        }
    }

    fn reuse_policy(attribute: Attribute) -> Option<usize> {
        let policies = [
            Attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
            Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
            Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
        ];
        policies.iter().position(|&policy| policy == attribute)
    }

    /// The attributes that repeat how the pool was made.
    fn description(&self, attribute: Attribute) -> Option<u64> {
        let (type_, id) = self.properties.location.map(Location::to_raw).unwrap_or_default();
        Some(match attribute {
            Attribute::CU_MEMPOOL_ATTR_ALLOCATION_TYPE => match self.properties.is_managed {
                true => CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED.0.into(),
                false => CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED.0.into(),
            },
            Attribute::CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES => {
                (self.file.is_some() && !self.is_imported()).into()
            }
            Attribute::CU_MEMPOOL_ATTR_LOCATION_ID => id as u64,
            Attribute::CU_MEMPOOL_ATTR_LOCATION_TYPE => type_.0.into(),
            Attribute::CU_MEMPOOL_ATTR_MAX_POOL_SIZE => self.max_size,
            Attribute::CU_MEMPOOL_ATTR_HW_DECOMPRESS_ENABLED => 0,
            _ => return None,
        })
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u64> {
        let has_descriptions = settings::get()?.driver_version >= 13020;
        if let Some(value) = self.description(attribute).filter(|_| has_descriptions) {
            return Ok(value);
        }
        self.check_is_own()?;
        let state = self.state();
        let value = match attribute {
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => Some(state.used.current),
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH => Some(state.used.high),
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => Some(state.reserved.current),
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => Some(state.reserved.high),
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => Some(state.release_threshold),
            _ => Self::reuse_policy(attribute).map(|policy| (!state.is_reuse_off[policy]).into()),
        };
        value.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of a pool"))
    }

    pub fn set_attribute(&self, attribute: Attribute, value: u64) -> Result {
        self.check_is_own()?;
        let state = &mut *self.state();
        match (attribute, value, Self::reuse_policy(attribute)) {
            (Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0, _) => state.used.high = state.used.current,
            (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0, _) => {
                state.reserved.high = state.reserved.current
            }
            (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, ..) => state.release_threshold = value,
            (.., Some(policy)) => state.is_reuse_off[policy] = value == 0,
            _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} cannot be set to {value}")),
        }
        Ok(())
    }
}
