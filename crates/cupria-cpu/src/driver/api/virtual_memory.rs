//! Addresses and memory, managed apart.

use std::ffi::c_void;

use cupria_sys::driver::{
    CUdeviceptr, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation,
};

use super::pool_sharing::export;
use crate::driver::call::{self, In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context;
use crate::driver::memory::location::{Location, Rights, require_file_descriptor};
use crate::driver::memory::physical::{GRANULARITY, Mapping, Physical};
use crate::driver::memory::{address_space, reservations};

const PINNED: CUmemAllocationType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;

fn create(size: usize, properties: &CUmemAllocationProp) -> Result<u64> {
    let (type_, flags) = (properties.type_, properties.allocFlags);
    ensure!(type_ == PINNED, CUDA_ERROR_INVALID_VALUE, "physical memory is pinned, not {type_:?}");
    let location = Location::from_raw(&properties.location)?;
    let is_shared = location.is_to_be_shared(properties.requestedHandleTypes)?;
    if flags.gpuDirectRDMACapable != 0 || flags.usage != 0 {
        ensure!(location.device().is_some(), CUDA_ERROR_INVALID_VALUE, "host memory has no special uses");
        return Err(fail!(
            CUDA_ERROR_NOT_SUPPORTED,
            "the CPU device has no memory for RDMA or other special uses"
        ));
    }
    Ok(Physical::create(location, size as u64, is_shared)?.retain())
}

fn with_mapping<T>(address: u64, read: impl FnOnce(&Mapping) -> T) -> Result<T> {
    let found = address_space::find(address).and_then(|found| Some(read(found.kind.mapping()?)));
    found.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is in no mapping"))
}

fn set_access(start: u64, size: u64, descriptions: &[CUmemAccessDesc]) -> Result {
    let changes = Rights::parse(descriptions)?;
    let found = reservations::mappings(start, size)?;
    let mappings: Vec<_> = found.iter().filter_map(|each| each.kind.mapping()).collect();
    let is_filled = mappings.iter().map(|mapping| mapping.physical.size).sum::<u64>() == size;
    ensure!(is_filled, CUDA_ERROR_INVALID_VALUE, "{size} bytes at {start:#x} are not all mapped");
    ensure!(!changes.is_empty(), CUDA_ERROR_INVALID_VALUE, "no location is given");
    let is_possible = changes.iter().all(|(location, _)| location.device().is_some())
        || found.iter().all(|each| each.is_on_host());
    ensure!(is_possible, CUDA_ERROR_NOT_SUPPORTED, "the host cannot be given access to a device's memory");
    mappings.iter().for_each(|mapping| mapping.rights.lock().change(&changes));
    address_space::forget_regions();
    Ok(())
}

entry_points! {
    Work fn cuMemGetAllocationGranularity(granularity: Out<usize>, properties: In<CUmemAllocationProp>, option: CUmemAllocationGranularity_flags) {
        ensure!(option.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{option:?} is not a kind of granularity");
        Location::from_raw_or_current(&properties.get()?.location)?;
        granularity.set(GRANULARITY as usize)
    }

    Work fn cuMemAddressReserve(start: Out<CUdeviceptr>, size: usize, alignment: usize, hint: CUdeviceptr, flags: u64) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        start.make(|| reservations::reserve(size as u64, alignment as u64, hint))
    }

    Undo fn cuMemAddressFree(start: CUdeviceptr, size: usize) {
        reservations::free(start, size as u64)
    }

    Work fn cuMemCreate(handle: Out<u64>, size: usize, properties: In<CUmemAllocationProp>, flags: u64) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        handle.make(|| create(size, properties.get()?))
    }

    Undo fn cuMemRelease(handle: u64) {
        Physical::find(handle)?.release()
    }

    Work fn cuMemRetainAllocationHandle(handle: Out<u64>, address: *mut c_void) {
        handle.make(|| with_mapping(address as u64, |mapping| mapping.physical.retain()))
    }

    Work fn cuMemGetAllocationPropertiesFromHandle(properties: Out<CUmemAllocationProp>, handle: u64) {
        let physical = Physical::find(handle)?;
        let requested = CUmemAllocationHandleType(physical.file.is_some().into());
        let mut answer = CUmemAllocationProp { type_: PINNED, requestedHandleTypes: requested, ..Default::default() };
        (answer.location.type_, answer.location.anon.id) = physical.location.to_raw();
        properties.set(answer)
    }

    Work fn cuMemMap(start: CUdeviceptr, size: usize, offset: usize, handle: u64, flags: u64) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        ensure!(offset == 0, CUDA_ERROR_NOT_SUPPORTED, "the offset must be 0");
        reservations::map(start, size as u64, Physical::find(handle)?)
    }

    Undo fn cuMemUnmap(start: CUdeviceptr, size: usize) {
        context::after_all_work(|| reservations::unmap(start, size as u64))
    }

    Work fn cuMemSetAccess(start: CUdeviceptr, size: usize, descriptions: *const CUmemAccessDesc, count: usize) {
        // SAFETY: the caller gives `count` descriptions.
        set_access(start, size as u64, unsafe { call::array(descriptions, count) }?)
    }

    Work fn cuMemGetAccess(flags: Out<u64>, location: In<CUmemLocation>, address: CUdeviceptr) {
        let location = Location::from_raw_or_current(location.get()?)?;
        flags.set(with_mapping(address, |mapping| mapping.rights.lock().of(location))?.0.into())
    }

    Work fn cuMemExportToShareableHandle(place: *mut c_void, handle: u64, type_: CUmemAllocationHandleType, flags: u64) {
        // SAFETY: the caller gives room for a descriptor.
        unsafe { export(place, Physical::find(handle)?.file.as_ref(), type_, flags) }
    }

    Work fn cuMemImportFromShareableHandle(handle: Out<u64>, descriptor: *mut c_void, type_: CUmemAllocationHandleType) {
        require_file_descriptor(type_)?;
        handle.make(|| Ok(Physical::import(descriptor.addr() as i32)?.retain()))
    }
}
