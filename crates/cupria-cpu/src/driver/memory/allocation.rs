//! One allocation: what backs it, and which kernels reach it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::CUmemAccess_flags;
use parking_lot::Mutex;

use super::advice::AdviceMap;
use super::budget::Charge;
use super::location::{Location, Rights};
use super::physical::Mapping;
use super::pool::{Pool, PoolCharge};
use super::shared_pool::Block;
use crate::checks::{Shadow, Writers};
use crate::driver::device::context::Context;
use crate::driver::graph::memory::Presence;
use crate::driver::work::findings;
use crate::driver::work::queue::Point;
use crate::memory::Region;

#[derive(Clone)]
pub enum Kind {
    Device,
    /// It has a block if the pool is shared between processes.
    Pooled(Arc<Pool>, Option<Arc<Block>>),
    /// A module's variable, which is freed with the module.
    Variable {
        is_managed: bool,
    },
    Managed,
    Pinned,
    /// The caller's own memory, made reachable.
    Registered,
    /// Physical memory in a range that the caller reserved.
    Mapped(Arc<Mapping>),
    /// An address that a graph allocates at each launch.
    Graph(Arc<Presence>),
    /// The elements of the array with this handle.
    Array(usize),
}

impl Kind {
    pub fn pool(&self) -> Option<&Arc<Pool>> {
        if let Self::Pooled(pool, _) = self { Some(pool) } else { None }
    }

    pub fn block(&self) -> Option<&Arc<Block>> {
        if let Self::Pooled(_, block) = self { block.as_ref() } else { None }
    }

    pub fn mapping(&self) -> Option<&Arc<Mapping>> {
        if let Self::Mapped(mapping) = self { Some(mapping) } else { None }
    }
}

pub struct Allocation {
    pub region: Region,
    pub kind: Kind,
    pub device: usize,
    /// The id and the handle of the context that made it. Pools and mappings outlive contexts, and have none.
    pub context: (u64, usize),
    /// Set once a free has been enqueued.
    pub freed_at: OnceLock<Point>,
    /// What it counts against: the device and its pool, until a free has been enqueued.
    pub accounts: Mutex<(Option<Charge>, Option<PoolCharge>)>,
    pub advice: Mutex<AdviceMap>,
    /// The flags that pinned memory was asked for with.
    pub host_flags: OnceLock<u32>,
    /// Whether copies and fills that take no stream must finish before they return.
    pub syncs_transfers: AtomicBool,
}

impl Allocation {
    /// At address 0, until it is placed.
    pub fn new(size: u64, kind: Kind, context: Option<&Context>) -> Self {
        let resides_at = match &kind {
            Kind::Pooled(pool, _) => pool.properties.location,
            Kind::Mapped(mapping) => Some(mapping.physical.location),
            _ => None,
        };
        let owner = context.filter(|_| kind.pool().is_none()).map(Context::primary_or_self);
        let preferred = kind.pool().filter(|pool| pool.properties.is_managed).and(resides_at);
        Self {
            region: Region { start: 0, end: size, is_writable: true, shadow: None },
            device: resides_at
                .and_then(Location::device)
                .or(context.map(|context| context.device))
                .unwrap_or(0),
            context: owner.map_or((0, 0), |context| (context.id, context.handle)),
            kind,
            freed_at: OnceLock::new(),
            accounts: Mutex::default(),
            host_flags: OnceLock::new(),
            syncs_transfers: AtomicBool::new(false),
            advice: Mutex::new(AdviceMap::preferring(preferred)),
        }
    }

    pub fn at(mut self, start: u64) -> Self {
        (self.region.start, self.region.end) = (start, start + self.size() as u64);
        self.region.shadow =
            findings::are_sought().then(|| Arc::new(Shadow::new(start..self.region.end, self.writers())));
        self
    }

    fn writers(&self) -> Writers {
        match &self.kind {
            _ if self.is_managed() || self.is_on_host() => Writers::Anyone,
            Kind::Pooled(_, Some(_)) => Writers::Anyone,
            // One physical allocation can be mapped in many places, and keeps its contents.
            Kind::Variable { .. } | Kind::Mapped(_) => Writers::Loader,
            _ => Writers::Device,
        }
    }

    pub fn size(&self) -> usize {
        (self.region.end - self.region.start) as usize
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed | Kind::Variable { is_managed: true })
            || self.kind.pool().is_some_and(|pool| pool.properties.is_managed)
    }

    pub fn is_on_host(&self) -> bool {
        match &self.kind {
            Kind::Pinned | Kind::Registered => true,
            Kind::Device | Kind::Variable { .. } | Kind::Managed | Kind::Graph(_) | Kind::Array(_) => false,
            Kind::Pooled(pool, _) => pool.properties.is_on_host(),
            Kind::Mapped(mapping) => mapping.physical.location.device().is_none(),
        }
    }

    /// False for a graph's memory before its allocation's turn, and after its free's.
    pub fn is_present(&self) -> bool {
        !matches!(&self.kind, Kind::Graph(presence) if !presence.is_present.load(Ordering::Acquire))
    }

    pub fn location(&self) -> Location {
        if self.is_on_host() { Location::Host } else { Location::Device(self.device) }
    }

    /// What `context`'s kernels may do with it.
    pub fn access_from(&self, context: &Context) -> CUmemAccess_flags {
        let is_peer = context.primary_or_self().peers.load(Ordering::Relaxed) >> self.device & 1 != 0;
        match &self.kind {
            Kind::Pooled(pool, _) if !pool.properties.is_managed => {
                pool.access(Location::Device(context.device))
            }
            Kind::Graph(presence) if presence.devices >> context.device & 1 == 0 => Rights::NONE,
            Kind::Mapped(mapping) => mapping.rights.lock().of(Location::Device(context.device)),
            Kind::Device | Kind::Variable { is_managed: false } | Kind::Array(_)
                if self.device != context.device && !is_peer =>
            {
                Rights::NONE
            }
            _ => Rights::FULL,
        }
    }

    /// The region as `context`'s kernels may use it, if at all.
    pub fn reached_from(&self, context: &Context) -> Option<Region> {
        let access = self.access_from(context);
        (access != Rights::NONE && self.is_present())
            .then(|| Region { is_writable: access == Rights::FULL, ..self.region.clone() })
    }
}
