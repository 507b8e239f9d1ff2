//! Allocations, pools, managed memory, and questions about addresses and symbols.

use std::ffi::c_void;
use std::ptr::null_mut;

use cupria_sys::driver::{CUmemoryPool, CUstream};
use cupria_sys::runtime::{
    cudaExtent, cudaInvalidDeviceId, cudaMemoryType, cudaPitchedPtr, cudaPointerAttributes,
};

use super::call::{forwarded, functions};
use super::registry;
use crate::driver::api::memory::{cuMemAlloc, cuMemAllocManaged, cuMemAllocPitch, cuMemHostAlloc};
use crate::driver::api::pool::{cuMemAllocAsync, cuMemAllocFromPoolAsync};
use crate::driver::call::{Out, Result, checked, ensure};
use crate::driver::device::context::Context;
use crate::driver::memory::address_space;

/// The runtime gives a null pointer for no bytes, where the driver refuses.
fn allocate(
    address: Out<*mut c_void>,
    size: usize,
    call: impl FnOnce(*mut u64) -> cupria_sys::driver::CUresult,
) -> Result {
    let mut start = 0;
    address.make(|| if size == 0 { Ok(null_mut()) } else { checked(call(&mut start)).map(|()| start as _) })
}

/// The address and the pitch.
fn allocate_rows(width: usize, rows: usize) -> Result<(*mut c_void, usize)> {
    let (mut start, mut pitch) = (0, 0);
    if width > 0 && rows > 0 {
        // SAFETY: both results have a place.
        checked(unsafe { cuMemAllocPitch(&mut start, &mut pitch, width, rows, 4) })?;
    }
    Ok((start as _, pitch))
}

forwarded! {
    Release cudaFree(address) => memory::cuMemFree(address);
    Release cudaFreeHost(address) => memory::cuMemFreeHost(address);
    Context cudaMemGetInfo(free, total) => memory::cuMemGetInfo(free, total);
    Context cudaHostRegister(address, size, flags) => memory::cuMemHostRegister(address, size, flags);
    Release cudaHostUnregister(address) => memory::cuMemHostUnregister(address);
    Context cudaHostGetDevicePointer(mapped, address, flags) => memory::cuMemHostGetDevicePointer(mapped, address, flags);
    Context cudaHostGetFlags(flags, address) => memory::cuMemHostGetFlags(flags, address);

    Context cudaMemAdvise(address, size, advice, location) => managed::cuMemAdvise(address, size, advice, location);
    Context cudaMemPrefetchAsync(address, size, location, flags, stream) => managed::cuMemPrefetchAsync(address, size, location, flags, stream);
    Context cudaMemPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream) =>
        managed::cuMemPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream);
    Context cudaMemDiscardBatchAsync(addresses, sizes, count, flags, stream) => managed::cuMemDiscardBatchAsync(addresses, sizes, count, flags, stream);
    Context cudaMemDiscardAndPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream) =>
        managed::cuMemDiscardAndPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream);
    Context cudaMemRangeGetAttribute(value, room, attribute, address, size) => managed::cuMemRangeGetAttribute(value, room, attribute, address, size);
    Context cudaMemRangeGetAttributes(values, rooms, attributes, count, address, size) =>
        managed::cuMemRangeGetAttributes(values, rooms, attributes, count, address, size);

    Context cudaFreeAsync(address, stream) => pool::cuMemFreeAsync(address, stream);
    Driver cudaDeviceGetDefaultMemPool(pool, device) => pool::cuDeviceGetDefaultMemPool(pool, device);
    Driver cudaDeviceGetMemPool(pool, device) => pool::cuDeviceGetMemPool(pool, device);
    Driver cudaDeviceSetMemPool(device, pool) => pool::cuDeviceSetMemPool(device, pool);
    Context cudaMemGetDefaultMemPool(pool, location, kind) => pool::cuMemGetDefaultMemPool(pool, location, kind);
    Context cudaMemGetMemPool(pool, location, kind) => pool::cuMemGetMemPool(pool, location, kind);
    Context cudaMemSetMemPool(location, kind, pool) => pool::cuMemSetMemPool(location, kind, pool);
    Context cudaMemPoolCreate(pool, properties) => pool::cuMemPoolCreate(pool, properties);
    Release cudaMemPoolDestroy(pool) => pool::cuMemPoolDestroy(pool);
    Context cudaMemPoolTrimTo(pool, size) => pool::cuMemPoolTrimTo(pool, size);
    Context cudaMemPoolGetAttribute(pool, attribute, value) => pool::cuMemPoolGetAttribute(pool, attribute, value);
    Context cudaMemPoolSetAttribute(pool, attribute, value) => pool::cuMemPoolSetAttribute(pool, attribute, value);
    Context cudaMemPoolGetAccess(access, pool, location) => pool::cuMemPoolGetAccess(access, pool, location);
    Context cudaMemPoolSetAccess(pool, accesses, count) => pool::cuMemPoolSetAccess(pool, accesses, count);
    Context cudaMemPoolExportToShareableHandle(handle, pool, kind, flags) =>
        pool_sharing::cuMemPoolExportToShareableHandle(handle, pool, kind, widen(flags));
    Context cudaMemPoolImportFromShareableHandle(pool, handle, kind, flags) =>
        pool_sharing::cuMemPoolImportFromShareableHandle(pool, handle, kind, widen(flags));
    Context cudaMemPoolExportPointer(data, address) => pool_sharing::cuMemPoolExportPointer(data, address);
    Context cudaMemPoolImportPointer(address, pool, data) => pool_sharing::cuMemPoolImportPointer(address, pool, data);
}

/// Flags of 32 bits, for a call of the driver that takes 64.
///
/// # Safety
/// They must be an integer.
unsafe fn widen(flags: impl Copy) -> u64 {
    // SAFETY: any integer of that size is a `u32`.
    unsafe { super::call::recast::<_, u32>(flags) }.into()
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaMalloc(address: Out<*mut c_void>, size: usize) {
        // SAFETY: `allocate` gives a place for the result.
        allocate(address, size, |start| unsafe { cuMemAlloc(start, size) })
    }

    Context fn cudaMallocManaged(address: Out<*mut c_void>, size: usize, flags: u32) {
        // SAFETY: as above.
        allocate(address, size, |start| unsafe { cuMemAllocManaged(start, size, flags) })
    }

    Context fn cudaMallocHost(address: Out<*mut c_void>, size: usize) {
        // SAFETY: as above.
        allocate(address, size, |start| unsafe { cuMemHostAlloc(start.cast(), size, 0) })
    }

    Context fn cudaHostAlloc(address: Out<*mut c_void>, size: usize, flags: u32) {
        // SAFETY: as above.
        allocate(address, size, |start| unsafe { cuMemHostAlloc(start.cast(), size, flags) })
    }

    Context fn cudaMallocAsync(address: Out<*mut c_void>, size: usize, stream: CUstream) {
        // SAFETY: as above.
        allocate(address, size, |start| unsafe { cuMemAllocAsync(start, size, stream) })
    }

    Context fn cudaMallocFromPoolAsync(address: Out<*mut c_void>, size: usize, pool: CUmemoryPool, stream: CUstream) {
        // SAFETY: as above.
        allocate(address, size, |start| unsafe { cuMemAllocFromPoolAsync(start, size, pool, stream) })
    }

    Context fn cudaMallocPitch(address: Out<*mut c_void>, pitch: Out<usize>, width: usize, height: usize) {
        ensure!(pitch.is_wanted(), CUDA_ERROR_INVALID_VALUE, "the pointer for the pitch is null");
        address.make(|| allocate_rows(width, height).and_then(|(start, step)| pitch.set(step).map(|()| start)))
    }

    Context fn cudaMalloc3D(rows: Out<cudaPitchedPtr>, extent: cudaExtent) {
        rows.make(|| {
            let (ptr, pitch) = allocate_rows(extent.width, extent.height.saturating_mul(extent.depth))?;
            Ok(cudaPitchedPtr { ptr, pitch, xsize: extent.width, ysize: extent.height })
        })
    }

    Context fn cudaPointerGetAttributes(attributes: *mut cudaPointerAttributes, address: *const c_void) {
        ensure!(!attributes.is_null(), CUDA_ERROR_INVALID_VALUE, "the pointer for a result is null");
        let found = address_space::find(address as u64);
        let context = Context::current()?;
        let kind = match &found {
            None => cudaMemoryType::cudaMemoryTypeUnregistered,
            Some(found) if found.is_managed() => cudaMemoryType::cudaMemoryTypeManaged,
            Some(found) if found.is_on_host() => cudaMemoryType::cudaMemoryTypeHost,
            Some(_) => cudaMemoryType::cudaMemoryTypeDevice,
        };
        let address_if = |is_valid: bool| if is_valid { address.cast_mut() } else { null_mut() };
        // SAFETY: it is not null, so it is valid. CUDA 12's structure has only these fields.
        unsafe {
            (*attributes).type_ = kind;
            (*attributes).device = found.as_ref().map_or(cudaInvalidDeviceId, |found| found.device as i32);
            (*attributes).devicePointer = address_if(found.is_some_and(|found| found.reached_from(&context).is_some()));
            (*attributes).hostPointer = address_if(kind != cudaMemoryType::cudaMemoryTypeDevice);
        }
        Ok(())
    }

    Context fn cudaGetSymbolAddress(address: Out<*mut c_void>, symbol: *const c_void) {
        address.set(registry::variable(symbol)?.0 as _)
    }

    Context fn cudaGetSymbolSize(size: Out<usize>, symbol: *const c_void) {
        size.set(registry::variable(symbol)?.1)
    }
}
