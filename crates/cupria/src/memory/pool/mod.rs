//! Stream-ordered pools of device, pinned or managed memory.
//!
//! 1. A pool is the driver's current one, or was created here, or was imported from another process. Only the last two
//!    are ever destroyed. A current pool's handle is asked for at first use, since that reserves its addresses.
//! 2. Each buffer holds its pool. Allocations and frees take their turn in a stream, and an allocation is refused on a
//!    stream that is capturing.
//! 3. When a created pool's last reference goes, the blocks that streams have kept for reuse are freed. It is destroyed
//!    at once if it can be trimmed to nothing, and is otherwise postponed until syncs have seen its frees.
//!
//! `access` says which devices reach a pool, `sharing` and `imports` pass pools and buffers between processes, and
//! `usage` explains an "out of memory".

mod access;
mod attributes;
mod imports;
mod sharing;
mod usage;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use cupria_sys::driver::{
    self, CUmemAllocationHandleType, CUmemAllocationType, CUmemPoolProps, CUmemoryPool,
};

pub use self::attributes::PoolAttribute;
pub use self::imports::BufferDescriptor;
pub(super) use self::imports::Import;
pub use self::sharing::PoolHandle;
use self::sharing::Sharing;
pub use self::usage::PoolUsage;
use super::{Buffer, Location, MemoryResource, Placement, SynchronousDeviceMemory, with_room};
use crate::context::outside_capture;
use crate::device::cached;
use crate::error::fetch;
use crate::stream::is_capturing;
use crate::track::{ClosedPool, Postponed, Work};
use crate::{Context, Device, Error, ErrorKind, Result, Stream, track};

/// What a pool hands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// A device's own memory.
    Device(Device),
    /// Page-locked host memory, on this NUMA node or on any. A device is given access when one of its
    /// streams first allocates from the pool.
    Pinned(Option<u32>),
    /// Memory that the driver moves to where it is used, and would rather keep at this location.
    Managed(Option<Location>),
}

impl From<Device> for PoolKind {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}

impl PoolKind {
    /// Where such a pool's buffers are.
    pub fn placement(self) -> Placement {
        match self {
            Self::Device(device) => Placement::Device(device),
            Self::Pinned(_) => Placement::PinnedHost,
            Self::Managed(location) => Placement::Managed(location.and_then(Location::device)),
        }
    }

    pub(crate) fn properties(self) -> CUmemPoolProps {
        let pinned = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let (allocation, location) = match self {
            Self::Device(device) => (pinned, Some(device.into())),
            Self::Pinned(node) => (pinned, Some(node.map_or(Location::Host, Location::HostNuma))),
            Self::Managed(location) => (CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED, location),
        };
        let location = location.map(Location::raw).unwrap_or_default();
        CUmemPoolProps { allocType: allocation, location, ..Default::default() }
    }

    /// The driver's own refusal would be a bare "invalid argument".
    fn check_support(self, is_new: bool) -> Result<()> {
        let problem = match self {
            Self::Device(device) if !device.properties().memory_pools_supported()? => {
                format!("device {} has no memory pools", device.ordinal())
            }
            Self::Pinned(node) if crate::driver_version()? < 13000 && !(is_new && node.is_some()) => {
                "before CUDA 13 a pinned pool must be a new one, with a NUMA node".to_owned()
            }
            Self::Managed(_) if crate::driver_version()? < 13000 => {
                "managed pools need a driver of CUDA 13".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, problem))
    }
}

/// The settings of a new pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The most bytes that the pool may hold, which the driver rounds up; 0 for no limit. Set it: a pool
    /// without one takes [a great deal of address space](MemoryPool::address_space).
    pub max_size: usize,
    /// Whether other processes may [import](MemoryPool::import) the pool and its buffers.
    pub interprocess: bool,
}

impl PoolOptions {
    /// Sets [`max_size`](Self::max_size).
    pub fn with_max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }

    /// Sets [`interprocess`](Self::interprocess).
    pub fn with_interprocess(self, interprocess: bool) -> Self {
        Self { interprocess, ..self }
    }
}

/// A pool whose allocations and frees take their turn in a stream, so that neither waits for the device.
/// Its buffers keep it alive.
///
/// ```
/// use cupria::{Device, MemoryPool, PoolAttribute, PoolOptions};
///
/// let device = Device::new(0)?;
/// let pool = MemoryPool::create(device, PoolOptions::default().with_max_size(64 << 20))?;
/// let _buffer = pool.alloc(1000, &device.create_stream()?)?;
/// assert_eq!(pool.attribute(PoolAttribute::Used)?, 1000);
/// # Ok::<(), cupria::Error>(())
/// ```
pub struct MemoryPool {
    kind: PoolKind,
    origin: Origin,
    /// Asking for a default pool reserves its address space, so that waits until the pool is used.
    raw: OnceLock<CUmemoryPool>,
    sharing: OnceLock<Sharing>,
    /// A bit for each device that is known to reach a pinned pool.
    granted: AtomicU64,
    this: Weak<Self>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The driver's, or another library's.
    Current,
    Created {
        max_size: usize,
    },
    Imported,
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        let Some(&raw) = self.raw.get().filter(|_| self.origin != Origin::Current) else { return };
        let kind = self.kind;
        let is_imported = self.is_imported();
        // A shared pool may never give its memory back, so more syncs would tell nothing.
        let spare_syncs = if self.is_interprocess() { 0 } else { SPARE_SYNCS };
        // SAFETY: this was the last reference to the pool.
        track::release(WHAT, move || unsafe {
            if is_imported { destroy(kind, raw) } else { retire(kind, raw, spare_syncs) }
        });
    }
}

const WHAT: &str = "a memory pool";
/// One device sync is not always enough while other threads sync too. The count is bounded because another
/// library may hold an allocation for good.
const SPARE_SYNCS: u8 = 8;

/// A pool that is alive for as long as this is used.
struct Retiring(CUmemoryPool);

impl ClosedPool for Retiring {
    fn is_drained(&self) -> bool {
        // SAFETY: the pool is alive.
        (unsafe { attributes::trim_all(self.0) }) == Ok(0)
    }

    /// An allocation of all that the pool has free takes over the frees that have run, even if it then fails. The sync
    /// sees its own.
    fn drain(&self, context: &Context) -> Result<()> {
        let stream = context.create_stream(Default::default())?;
        outside_capture(|| {
            // SAFETY: the pool and the stream are alive, and nothing else has the allocation.
            stream.within(|raw| unsafe {
                let size =
                    PoolAttribute::Reserved.read(self.0)?.saturating_sub(PoolAttribute::Used.read(self.0)?);
                fetch(|address| driver::cuMemAllocFromPoolAsync(address, size as usize, self.0, raw))
                    .map_or(Ok(()), |address| Ok(driver::cuMemFreeAsync(address, raw)?))
            })?;
            stream.wait_until_idle()
        })
    }
}

/// NVIDIA allows destroying a pool whose frees no sync has seen yet, but the driver of CUDA 13.0 can then crash in
/// a later sync. Asking an event whether they have run does not help.
///
/// # Safety
/// The pool must be alive, and nothing else may use or destroy it from now on.
unsafe fn retire(kind: PoolKind, raw: CUmemoryPool, spare_syncs: u8) -> Result<()> {
    let returned = track::free_all_cached_blocks(Some(raw));
    if let Ok(Some(capturing)) = returned {
        // SAFETY: the pool is handed on.
        Work::on(capturing).release(WHAT, move |_| unsafe { retire(kind, raw, spare_syncs) });
        return Ok(());
    }
    let pool = Retiring(raw);
    // SAFETY: each path below destroys the pool once.
    let destroy = move || unsafe { destroy(kind, raw) };
    if pool.is_drained() {
        return destroy().and(returned.map(drop));
    }
    // Any library's next sync then returns its memory, and only its address space is left waiting.
    // SAFETY: the pool is still alive.
    let lowered = outside_capture(|| unsafe { PoolAttribute::ReleaseThreshold.write(raw, 0) });
    let contexts = Device::all()?.filter_map(Device::primary_context_if_created).cloned().collect();
    let destroy = Postponed::new(WHAT, Postponed::POOL_BYTES, destroy);
    destroy.after_sync_of(contexts).or_when_drained(spare_syncs, pool).enqueue();
    returned.and(lowered)
}

/// # Safety
/// The pool must be alive, and nothing else may use or destroy it from now on.
unsafe fn destroy(kind: PoolKind, raw: CUmemoryPool) -> Result<()> {
    // SAFETY: the contract gives a live pool.
    let revoked = unsafe { access::revoke_peers(kind, raw) };
    // SAFETY: the contract gives the pool up.
    outside_capture(|| Ok(unsafe { driver::cuMemPoolDestroy(raw) }?)).and(revoked)
}

impl MemoryPool {
    fn assemble(kind: PoolKind, origin: Origin, raw: OnceLock<CUmemoryPool>) -> Arc<Self> {
        let (sharing, granted) = Default::default();
        let pool = Arc::new_cyclic(|this| Self { kind, origin, raw, sharing, granted, this: this.clone() });
        usage::enter(&pool);
        pool
    }

    /// The pool that this kind of memory comes from by default, which other libraries share.
    pub fn current(kind: impl Into<PoolKind>) -> Result<Arc<Self>> {
        let kind = kind.into();
        kind.check_support(false)?;
        Self::assemble(kind, Origin::Current, OnceLock::new()).open_to_current_device()
    }

    /// Creates a pool. A pinned one that is to be shared needs a NUMA node, and gets the current device's.
    pub fn create(kind: impl Into<PoolKind>, options: PoolOptions) -> Result<Arc<Self>> {
        let PoolOptions { max_size, interprocess } = options;
        let kind = match kind.into() {
            PoolKind::Pinned(None) if interprocess => {
                PoolKind::Pinned(Some(Device::current_or_first()?.nearest_numa_node()?))
            }
            PoolKind::Managed(_) if options != PoolOptions::default() => {
                return Err(Error::invalid("a managed pool can have no max_size, and cannot be shared"));
            }
            kind => kind,
        };
        kind.check_support(true)?;
        // Pools that waited for their frees still take address space.
        track::after_sync();
        let mut properties = CUmemPoolProps { maxSize: max_size, ..kind.properties() };
        if interprocess {
            properties.handleTypes = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        }
        let raw = with_room(|| {
            // SAFETY: both pointers are valid.
            outside_capture(|| fetch(|raw| unsafe { driver::cuMemPoolCreate(raw, &properties) }))
        })
        .map_err(|error| usage::explain_opening(error, kind, max_size))?;
        let pool = Self::assemble(kind, Origin::Created { max_size }, raw.into());
        if interprocess {
            pool.start_sharing()?;
        }
        pool.open_to_current_device()
    }

    /// Allocates `size` bytes, for work that comes later on `stream`.
    #[inline]
    pub fn alloc(self: &Arc<Self>, size: usize, stream: &Stream) -> Result<Buffer> {
        Buffer::allocate(self.clone(), size, Some(stream))
    }

    /// What the pool hands out.
    pub fn kind(&self) -> PoolKind {
        self.kind
    }

    /// Whether dropping the last reference destroys the pool, which it does to all but a current one.
    pub fn is_owned(&self) -> bool {
        self.origin != Origin::Current
    }

    /// The limit that the pool was created with, if any.
    pub fn max_size(&self) -> Option<usize> {
        match self.origin {
            Origin::Created { max_size } if max_size > 0 => Some(max_size),
            _ => None,
        }
    }

    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> Result<CUmemoryPool> {
        let open =
            || outside_capture(|| self.open()).map_err(|error| usage::explain_opening(error, self.kind, 0));
        cached(&self.raw, open).copied()
    }

    fn open(&self) -> Result<CUmemoryPool> {
        let PoolKind::Device(device) = self.kind else {
            let CUmemPoolProps { mut location, allocType: allocation, .. } = self.kind.properties();
            // SAFETY: both pointers are valid.
            return fetch(|raw| unsafe { driver::cuMemGetMemPool(raw, &mut location, allocation) });
        };
        // SAFETY: `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuDeviceGetMemPool(raw, device.raw()) })?;
        // By default a pool gives its free memory back at every sync, and the next allocation takes
        // a hundred times as long. A threshold that somebody chose is left alone.
        // SAFETY: the driver has just named this pool as the device's.
        unsafe {
            if PoolAttribute::ReleaseThreshold.read(raw)? == 0 {
                PoolAttribute::ReleaseThreshold.write(raw, u64::MAX)?;
            }
        }
        Ok(raw)
    }

    /// Whether a stream may hand a freed block out again. Other blocks carry advice, or an identity that
    /// another process knows.
    #[inline]
    pub(super) fn has_plain_blocks(&self) -> bool {
        matches!(self.kind, PoolKind::Device(_)) && self.sharing.get().is_none()
    }

    /// Frees an allocation from any pool, even one that is gone, once the work now on `stream` is done.
    ///
    /// # Safety
    /// The address must be that of a live allocation from a pool, which nothing else frees.
    #[inline]
    pub unsafe fn free(address: u64, stream: Option<&Stream>) -> Result<()> {
        let stream = required(stream)?;
        stream.check_not_lost()?;
        // SAFETY: the contract is the same.
        unsafe { Self::free_unchecked(address, stream) }
    }

    /// The same on a stream that has just been found not to be lost.
    ///
    /// # Safety
    /// As for [`free`](Self::free).
    #[inline]
    pub(super) unsafe fn free_unchecked(address: u64, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is alive, and the contract gives a live allocation that nothing else frees.
        outside_capture(|| stream.call_unchecked(|raw| Ok(unsafe { driver::cuMemFreeAsync(address, raw) }?)))
    }

    #[inline]
    pub(super) fn check_not_capturing(stream: &Stream) -> Result<()> {
        if stream.is_capturing()? { Err(refusal_in_capture()) } else { Ok(()) }
    }
}

#[cold]
fn refusal_in_capture() -> Error {
    Error::state("cannot allocate from a pool on a stream that is capturing a graph")
}

#[inline]
fn required(stream: Option<&Stream>) -> Result<&Stream> {
    stream.ok_or_else(|| Error::wrong_type("a memory pool needs a stream to order its work on"))
}

// SAFETY: the driver aligns a pool's allocations to at least 256 bytes.
unsafe impl MemoryResource for MemoryPool {
    #[inline]
    fn allocate(&self, size: usize, stream: Option<&Stream>) -> Result<u64> {
        if self.is_imported() {
            return Err(Error::wrong_type("cannot allocate from a pool that is mapped from another process"));
        }
        let pool = self.raw()?;
        let stream = required(stream)?;
        if let PoolKind::Pinned(_) = self.kind {
            self.admit(stream.device()?)?;
        }
        let allocated = stream.call(|raw| {
            // SAFETY: the stream is alive.
            if unsafe { is_capturing(raw) }? {
                return Err(refusal_in_capture());
            }
            outside_capture(|| {
                // SAFETY: the pool and the stream are alive, and `fetch` passes a valid pointer.
                fetch(|address| unsafe { driver::cuMemAllocFromPoolAsync(address, size, pool, raw) })
            })
        });
        allocated.map_err(|error| self.explain_shortage(error, size))
    }

    #[inline]
    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        if let Some(sharing) = self.sharing.get() {
            sharing.forget_export(address);
        }
        // SAFETY: the trait's contract gives an allocation from this pool that is not yet freed.
        unsafe { Self::free(address, stream) }
    }

    fn placement(&self) -> Result<Placement> {
        Ok(self.kind.placement())
    }
}

impl fmt::Debug for MemoryPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "MemoryPool({:?})", self.kind)
    }
}

impl dyn MemoryResource {
    /// This resource, if it is a pool.
    #[inline]
    pub fn as_pool(&self) -> Option<&MemoryPool> {
        (self as &dyn std::any::Any).downcast_ref()
    }

    /// A reference of its own to this resource, if it is a pool.
    #[doc(hidden)]
    pub fn to_pool(&self) -> Option<Arc<MemoryPool>> {
        self.as_pool()?.this.upgrade()
    }
}

impl Device {
    /// Where this device's buffers come from by default: its pool, if it has pools.
    #[inline]
    pub fn memory_resource(self) -> Result<&'static Arc<dyn MemoryResource>> {
        static DEFAULTS: OnceLock<Vec<Arc<dyn MemoryResource>>> = OnceLock::new();
        let default_for = |device: Self| -> Result<Arc<dyn MemoryResource>> {
            Ok(if device.properties().memory_pools_supported()? {
                MemoryPool::current(device)?
            } else {
                Arc::new(SynchronousDeviceMemory(device))
            })
        };
        Ok(&cached(&DEFAULTS, || Self::all()?.map(default_for).collect())?[self.ordinal()])
    }

    /// The host's NUMA node that is nearest to the device: 0 on a host that has no such nodes.
    pub fn nearest_numa_node(self) -> Result<u32> {
        Ok(self.properties().host_numa_id()?.try_into().unwrap_or(0))
    }
}
