//! Pools, and allocations that take their turn in a stream.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use cupria_sys::driver::{
    CUdevice, CUdeviceptr, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType, CUmemLocation,
    CUmemLocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUstream,
};

use super::device::ordinal;
use crate::driver::address_space::{self, Kind};
use crate::driver::call::{self, In, Out, Result, ensure, entry_points, fail};
use crate::driver::context::Stream;
use crate::driver::handles::{self, Handle, Key};
use crate::driver::lock;
use crate::driver::pool::Pool;
use crate::driver::settings::MAX_DEVICES;

/// The pool that each device was told to use, if any.
static CHOSEN: Mutex<[usize; MAX_DEVICES]> = Mutex::new([0; MAX_DEVICES]);

fn default_pool(device: usize) -> Result<Handle> {
    handles::member([0, 0], Key::Device(device), || Ok(Pool::new(device, 0)))
}

fn current_pool(device: usize) -> Result<Handle> {
    let chosen = lock(&CHOSEN)[device] as Handle;
    handles::get::<Pool>(chosen).map_or_else(|_| default_pool(device), |_| Ok(chosen))
}

fn device_of(location: &CUmemLocation) -> Result<usize> {
    let is_device = location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    ensure!(is_device, CUDA_ERROR_NOT_SUPPORTED, "the CPU device's pools hold device memory only");
    // SAFETY: a device's location holds its ordinal.
    ordinal(unsafe { location.anon.id })
}

fn allocate(size: usize, pool: Handle, stream: &Stream) -> Result<u64> {
    let pool = handles::get(pool)?;
    if size == 0 { Ok(0) } else { address_space::allocate(size, Kind::Pooled(pool), &stream.context) }
}

entry_points! {
    Work fn cuDeviceGetDefaultMemPool(pool: Out<CUmemoryPool>, device: CUdevice) {
        pool.set(CUmemoryPool(default_pool(ordinal(device)?)?))
    }

    Work fn cuDeviceGetMemPool(pool: Out<CUmemoryPool>, device: CUdevice) {
        pool.set(CUmemoryPool(current_pool(ordinal(device)?)?))
    }

    Work fn cuDeviceSetMemPool(device: CUdevice, pool: CUmemoryPool) {
        let device = ordinal(device)?;
        ensure!(handles::get::<Pool>(pool.0)?.device == device, CUDA_ERROR_INVALID_VALUE, "the pool is on another device");
        lock(&CHOSEN)[device] = pool.0.addr();
        Ok(())
    }

    Work fn cuMemPoolCreate(pool: Out<CUmemoryPool>, properties: In<CUmemPoolProps>) {
        let properties = properties.get()?;
        let is_plain = properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED && properties.handleTypes.0 == 0;
        ensure!(is_plain, CUDA_ERROR_NOT_SUPPORTED, "the CPU device has no managed or shareable pools");
        let created = Arc::new(Pool::new(device_of(&properties.location)?, properties.maxSize));
        pool.make(|| Ok(CUmemoryPool(handles::insert(created, 0))))
    }

    Undo fn cuMemPoolDestroy(pool: CUmemoryPool) {
        let is_default = default_pool(handles::get::<Pool>(pool.0)?.device)? == pool.0;
        ensure!(!is_default, CUDA_ERROR_INVALID_VALUE, "a default pool cannot be destroyed");
        handles::remove::<Pool>(pool.0).map(drop)
    }

    Work fn cuMemPoolTrimTo(pool: CUmemoryPool, _keep: usize) {
        // A pool here holds no unused memory.
        handles::get::<Pool>(pool.0).map(drop)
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
        let descriptions = unsafe { call::array(descriptions, count) }?;
        let changes = descriptions.iter().map(|each| Ok((device_of(&each.location)?, each.flags))).collect::<Result<Vec<_>>>()?;
        let full = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let keeps_home = changes.iter().all(|&(device, flags)| device != pool.device || flags == full);
        ensure!(keeps_home, CUDA_ERROR_INVALID_DEVICE, "a pool's own device always has access");
        lock(&pool.state).access.extend(changes);
        Ok(())
    }

    Work fn cuMemPoolGetAccess(flags: Out<CUmemAccess_flags>, pool: CUmemoryPool, location: *mut CUmemLocation) {
        // SAFETY: it is null or valid.
        let location = unsafe { location.as_ref() }.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the location is null"))?;
        let (pool, device) = (handles::get::<Pool>(pool.0)?, device_of(location)?);
        flags.set(lock(&pool.state).access.get(&device).copied().unwrap_or_default())
    }

    Work fn cuMemAllocAsync(address: Out<CUdeviceptr>, size: usize, stream: CUstream) {
        let stream = Stream::usable(stream)?;
        address.make(|| allocate(size, current_pool(stream.context.device)?, &stream))
    }

    Work fn cuMemAllocFromPoolAsync(address: Out<CUdeviceptr>, size: usize, pool: CUmemoryPool, stream: CUstream) {
        address.make(|| allocate(size, pool.0, &Stream::usable(stream)?))
    }

    Undo fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream) {
        let stream = Stream::find(stream)?;
        if address != 0 {
            address_space::find_to_free(address, |kind| matches!(kind, Kind::Pooled(_) | Kind::Device))?;
            address_space::expect_free(address, stream.mark(None, move || address_space::free(address))?);
        }
        Ok(())
    }
}
