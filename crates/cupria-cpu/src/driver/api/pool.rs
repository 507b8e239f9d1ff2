//! Pools, and allocations that take their turn in a stream.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use cupria_sys::driver::{
    CUdevice, CUdeviceptr, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType, CUmemLocation,
    CUmemLocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUstream,
};
use parking_lot::Mutex;

use crate::driver::call::{self, In, Out, Result, ensure, entry_points};
use crate::driver::device::context::Stream;
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::graph::memory::Block;
use crate::driver::handles::{self, Handle, Key};
use crate::driver::memory::address_space;
use crate::driver::memory::allocation::Kind;
use crate::driver::memory::location::{Location, Rights, ordinal};
use crate::driver::memory::pool::{Pool, Properties};
use crate::driver::memory::shared_pool::PoolFile;
use crate::driver::work::findings::{self, LifetimeStep};

/// The pools that were chosen in place of default ones.
static CHOSEN: Mutex<BTreeMap<Properties, usize>> = Mutex::new(BTreeMap::new());

/// Lets a pool know its handle, which pointers into it report.
fn adopt(handle: Handle) -> Result<CUmemoryPool> {
    handles::get::<Pool>(handle)?.handle.get_or_init(|| handle.addr());
    Ok(CUmemoryPool(handle))
}

pub fn insert(pool: Pool) -> Result<CUmemoryPool> {
    adopt(handles::insert(Arc::new(pool), 0))
}

fn default_pool(properties: Properties) -> Result<CUmemoryPool> {
    adopt(handles::member([0, 0], Key::Pool(properties), || Pool::new(properties, 0, None))?)
}

fn current_pool(properties: Properties) -> Result<CUmemoryPool> {
    let chosen = CHOSEN.lock().get(&properties).copied();
    chosen.and_then(|chosen| adopt(chosen as Handle).ok()).map_or_else(|| default_pool(properties), Ok)
}

fn choose(properties: Properties, handle: CUmemoryPool) -> Result {
    let pool = handles::get::<Pool>(handle.0)?;
    pool.check_is_own()?;
    ensure!(
        pool.properties == properties,
        CUDA_ERROR_INVALID_VALUE,
        "the pool is of another location or type"
    );
    CHOSEN.lock().insert(properties, handle.0.addr());
    Ok(())
}

fn of_device(device: CUdevice) -> Result<Properties> {
    ordinal(device).map(Location::Device).map(Properties::pinned)
}

/// # Safety
/// `location` must be null or valid.
unsafe fn of_location(location: *mut CUmemLocation, type_: CUmemAllocationType) -> Result<Properties> {
    // SAFETY: the contract gives a null or valid pointer.
    let location = unsafe { call::read(location) }?;
    let is_fixed = location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    ensure!(is_fixed, CUDA_ERROR_NOT_SUPPORTED, "a pool's NUMA node must be given by its number");
    Properties::from_raw(&location, type_)
}

fn create(raw: &CUmemPoolProps) -> Result<CUmemoryPool> {
    let properties = Properties::from_raw(&raw.location, raw.allocType)?;
    let max_size = raw.maxSize as u64;
    let file = match properties.fixed_location() {
        Some(resides_at) => resides_at
            .is_to_be_shared(raw.handleTypes)?
            .then(|| PoolFile::create(resides_at, max_size))
            .transpose()?,
        None => {
            let is_plain = max_size == 0 && raw.handleTypes.0 == 0;
            ensure!(
                is_plain,
                CUDA_ERROR_INVALID_VALUE,
                "a managed pool has no max_size, and cannot be shared"
            );
            None
        }
    };
    ensure!(raw.usage == 0, CUDA_ERROR_NOT_SUPPORTED, "the CPU device has no memory for special uses");
    insert(Pool::new(properties, max_size, file)?)
}

fn allocate(size: usize, pool: CUmemoryPool, stream: &Stream) -> Result<u64> {
    let pool = handles::get::<Pool>(pool.0)?;
    pool.check_is_own()?;
    let mut address = 0;
    let node = || {
        Block::new(size, pool.properties.fixed_location(), &[])
            .inspect(|block| address = block.address)
            .map(Action::Allocate)
    };
    if size == 0 || capture::add(stream, node)? {
        return Ok(address);
    }
    capture::refuse_unless_relaxed("an allocation on a stream that is not capturing")?;
    let address = address_space::allocate(size, Kind::Pooled(pool, None), &stream.context)?;
    if findings::are_sought() {
        let context = stream.context.clone();
        // A free that is not ordered with the allocation may run first.
        let shadow = address_space::shadow_at(address);
        let check = move || {
            findings::check_lifetime(shadow.as_deref(), LifetimeStep::Allocation)
                .unwrap_or_else(|race| context.set_fault(race))
        };
        stream.mark(None, check).inspect_err(|_| address_space::free(address))?;
    }
    Ok(address)
}

fn free(address: u64, stream: &Stream) -> Result {
    if address == 0 || capture::add(stream, || Block::to_free(address).map(Action::Free))? {
        return Ok(());
    }
    capture::refuse_unless_relaxed("a free on a stream that is not capturing")?;
    if let Some(block) = Block::find(address) {
        block.release()?;
        let context = stream.context.clone();
        return stream.mark(None, move || block.vanish(&context)).map(drop);
    }
    let found = address_space::find_to_free(address, |kind| matches!(kind, Kind::Pooled(..) | Kind::Device))?;
    address_space::free_in_order(&found, stream)
}

entry_points! {
    Work fn cuDeviceGetDefaultMemPool(pool: Out<CUmemoryPool>, device: CUdevice) {
        pool.make(|| default_pool(of_device(device)?))
    }

    Work fn cuDeviceGetMemPool(pool: Out<CUmemoryPool>, device: CUdevice) {
        pool.make(|| current_pool(of_device(device)?))
    }

    Work fn cuDeviceSetMemPool(device: CUdevice, pool: CUmemoryPool) {
        choose(of_device(device)?, pool)
    }

    Work fn cuMemGetDefaultMemPool(pool: Out<CUmemoryPool>, location: *mut CUmemLocation, type_: CUmemAllocationType) {
        // SAFETY: it is null or valid.
        pool.make(|| default_pool(unsafe { of_location(location, type_) }?))
    }

    Work fn cuMemGetMemPool(pool: Out<CUmemoryPool>, location: *mut CUmemLocation, type_: CUmemAllocationType) {
        // SAFETY: it is null or valid.
        pool.make(|| current_pool(unsafe { of_location(location, type_) }?))
    }

    Work fn cuMemSetMemPool(location: *mut CUmemLocation, type_: CUmemAllocationType, pool: CUmemoryPool) {
        // SAFETY: it is null or valid.
        choose(unsafe { of_location(location, type_) }?, pool)
    }

    Work fn cuMemPoolCreate(pool: Out<CUmemoryPool>, properties: In<CUmemPoolProps>) {
        pool.make(|| create(properties.get()?))
    }

    Undo fn cuMemPoolDestroy(pool: CUmemoryPool) {
        let found = handles::get::<Pool>(pool.0)?;
        let key = Key::Pool(found.properties);
        ensure!(handles::find_member(0, key) != Some(pool.0), CUDA_ERROR_INVALID_VALUE, "a default pool cannot be destroyed");
        found.check_can_be_destroyed()?;
        handles::remove::<Pool>(pool.0).map(drop)
    }

    Work fn cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize) {
        handles::get::<Pool>(pool.0)?.trim(keep as u64)
    }

    Work fn cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, place: *mut c_void) {
        let value = handles::get::<Pool>(pool.0)?.attribute(attribute)?;
        // SAFETY: the caller gives room for the attribute.
        unsafe { call::write_number(place, value, Pool::size_of(attribute)) }
    }

    Work fn cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, place: *mut c_void) {
        let mut value = [0; 8];
        // SAFETY: the caller gives a value of the attribute's type.
        let given = unsafe { call::array(place.cast::<u8>(), Pool::size_of(attribute)) }?;
        value[..given.len()].copy_from_slice(given);
        handles::get::<Pool>(pool.0)?.set_attribute(attribute, u64::from_le_bytes(value))
    }

    Work fn cuMemPoolSetAccess(pool: CUmemoryPool, descriptions: *const CUmemAccessDesc, count: usize) {
        let pool = handles::get::<Pool>(pool.0)?;
        // SAFETY: the caller gives `count` descriptions.
        pool.set_access(&Rights::parse(unsafe { call::array(descriptions, count) }?)?)?;
        address_space::forget_regions();
        Ok(())
    }

    Work fn cuMemPoolGetAccess(flags: Out<CUmemAccess_flags>, pool: CUmemoryPool, location: *mut CUmemLocation) {
        // SAFETY: it is null or valid.
        let location = Location::from_raw(&unsafe { call::read(location) }?)?;
        flags.set(handles::get::<Pool>(pool.0)?.access(location))
    }

    Work fn cuMemAllocAsync(address: Out<CUdeviceptr>, size: usize, stream: CUstream) {
        let stream = Stream::usable(stream)?;
        address.make(|| allocate(size, current_pool(Properties::pinned(Location::Device(stream.context.device)))?, &stream))
    }

    Work fn cuMemAllocFromPoolAsync(address: Out<CUdeviceptr>, size: usize, pool: CUmemoryPool, stream: CUstream) {
        address.make(|| allocate(size, pool, &Stream::usable(stream)?))
    }

    Undo fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream) {
        free(address, &Stream::find(stream)?)
    }
}
