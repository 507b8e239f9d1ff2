//! Memory that graphs allocate. Its address is fixed when its node is made, and can be used only between an
//! allocation's turn in a stream and a free's.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cupria_sys::driver::{CUgraphMem_attribute as Attribute, CUmemAccessDesc};
use parking_lot::Mutex;

use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::context::Context;
use crate::driver::device::settings;
use crate::driver::memory::address_space;
use crate::driver::memory::allocation::{Allocation, Kind};
use crate::driver::memory::budget::Charge;
use crate::driver::memory::location::Location;
use crate::driver::memory::pool::{CHUNK, Gauge};
use crate::driver::work::findings::{self, LifetimeStep};

static BLOCKS: Mutex<BTreeMap<u64, Weak<Block>>> = Mutex::new(BTreeMap::new());
static USAGE: Mutex<BTreeMap<usize, Usage>> = Mutex::new(BTreeMap::new());

/// One device's. As on a GPU, a freed block stays reserved for graphs until a trim.
#[derive(Default)]
struct Usage {
    allocated: u64,
    used: Gauge,
    reserved: Gauge,
}

/// What kernels and copies need to know of a block.
pub struct Presence {
    pub is_present: AtomicBool,
    /// One bit for each device that may use it.
    pub devices: u32,
}

pub struct Block {
    pub address: u64,
    pub size: usize,
    pub device: usize,
    /// Its peers as the driver reports them.
    pub grants: Vec<CUmemAccessDesc>,
    presence: Arc<Presence>,
    /// The graphs that have a node to free it.
    freed_in: Mutex<Vec<usize>>,
    /// From when its allocation is enqueued until its free is. Meanwhile it keeps itself alive.
    allocated: Mutex<Option<(Arc<Self>, Charge)>>,
}

impl Drop for Block {
    fn drop(&mut self) {
        BLOCKS.lock().remove(&self.address);
        address_space::free(self.address);
    }
}

impl Block {
    pub fn new(size: usize, resides_at: Option<Location>, grants: &[CUmemAccessDesc]) -> Result<Arc<Self>> {
        let device = resides_at.and_then(Location::device);
        let device = device
            .ok_or_else(|| fail!(CUDA_ERROR_NOT_SUPPORTED, "a graph can allocate only a device's memory"))?;
        ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
        let limit = settings::get()?.memory;
        ensure!(
            size <= limit,
            CUDA_ERROR_OUT_OF_MEMORY,
            "the CPU device has {limit} bytes; CUPRIA_CPU_MEMORY_MB sets its size"
        );
        let mut devices = 1 << device;
        for grant in grants {
            let peer = Location::from_raw(&grant.location)?.device();
            devices |= 1
                << peer.ok_or_else(|| {
                    fail!(CUDA_ERROR_INVALID_VALUE, "only devices can use a graph's memory")
                })?;
        }
        let presence = Arc::new(Presence { is_present: AtomicBool::new(false), devices });
        let allocation =
            Allocation { device, ..Allocation::new(size as u64, Kind::Graph(presence.clone()), None) };
        let address = address_space::settle(allocation)?;
        let grants = grants.to_vec();
        let (freed_in, allocated) = Default::default();
        let block = Arc::new(Self { address, size, device, grants, presence, freed_in, allocated });
        BLOCKS.lock().insert(address, Arc::downgrade(&block));
        Ok(block)
    }

    pub fn find(address: u64) -> Option<Arc<Self>> {
        BLOCKS.lock().get(&address)?.upgrade()
    }

    pub fn to_free(address: u64) -> Result<Arc<Self>> {
        Self::find(address).ok_or_else(|| {
            fail!(
                CUDA_ERROR_INVALID_VALUE,
                "a graph can free only what a graph allocates, and not {address:#x}"
            )
        })
    }

    pub fn note_free_node(&self, graph: usize) -> Result {
        let mut graphs = self.freed_in.lock();
        ensure!(
            !graphs.contains(&graph),
            CUDA_ERROR_INVALID_VALUE,
            "the graph frees {:#x} already",
            self.address
        );
        graphs.push(graph);
        Ok(())
    }

    pub fn is_allocated(&self) -> bool {
        self.allocated.lock().is_some()
    }

    /// Counts the block as allocated, if it is not yet.
    pub fn allocate(self: &Arc<Self>) -> Result {
        let mut allocated = self.allocated.lock();
        if allocated.is_none() {
            *allocated = Some((self.clone(), Charge::new(Location::Device(self.device), self.size)?));
            let mut all = USAGE.lock();
            let usage = all.entry(self.device).or_default();
            usage.allocated += self.size as u64;
            let held = usage.reserved.current.max(usage.allocated.next_multiple_of(CHUNK));
            usage.used.set(held);
            usage.reserved.set(held);
        }
        Ok(())
    }

    /// Counts the block as free.
    pub fn release(self: &Arc<Self>) -> Result {
        let was_allocated = self.allocated.lock().take().is_some();
        ensure!(
            was_allocated,
            CUDA_ERROR_INVALID_VALUE,
            "no launch of a graph has allocated {:#x}",
            self.address
        );
        USAGE.lock().entry(self.device).or_default().allocated -= self.size as u64;
        Ok(())
    }

    /// At its turn in a stream or a graph.
    pub fn appear(&self, context: &Context) {
        let shadow = address_space::shadow_at(self.address);
        findings::check_lifetime(shadow.as_deref(), LifetimeStep::Allocation)
            .unwrap_or_else(|race| context.set_fault(race));
        shadow.inspect(|shadow| shadow.reset());
        self.set_present(true);
    }

    /// The same.
    pub fn vanish(&self, context: &Context) {
        findings::check_lifetime(
            address_space::shadow_at(self.address).as_deref(),
            LifetimeStep::FreeInOrder,
        )
        .unwrap_or_else(|race| context.set_fault(race));
        self.set_present(false);
    }

    /// Lets kernels and copies use the block from now on, or no longer.
    pub fn set_present(&self, is_present: bool) {
        self.presence.is_present.store(is_present, Ordering::Release);
        address_space::forget_regions();
    }
}

fn with_gauge<T>(
    device: usize,
    attribute: Attribute,
    use_: impl FnOnce(&mut Gauge, bool) -> Result<T>,
) -> Result<T> {
    let mut all = USAGE.lock();
    let usage = all.entry(device).or_default();
    match attribute {
        Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT => use_(&mut usage.used, false),
        Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => use_(&mut usage.used, true),
        Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => use_(&mut usage.reserved, false),
        Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => use_(&mut usage.reserved, true),
        _ => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of graph memory")),
    }
}

pub fn attribute(device: usize, attribute: Attribute) -> Result<u64> {
    with_gauge(device, attribute, |gauge, is_peak| Ok(if is_peak { gauge.high } else { gauge.current }))
}

pub fn set_attribute(device: usize, attribute: Attribute, value: u64) -> Result {
    with_gauge(device, attribute, |gauge, is_peak| {
        ensure!(is_peak && value == 0, CUDA_ERROR_INVALID_VALUE, "{attribute:?} cannot be set to {value}");
        gauge.high = gauge.current;
        Ok(())
    })
}

pub fn trim(device: usize) {
    if let Some(usage) = USAGE.lock().get_mut(&device) {
        let held = usage.allocated.next_multiple_of(CHUNK);
        usage.used.set(held);
        usage.reserved.set(held);
    }
}
