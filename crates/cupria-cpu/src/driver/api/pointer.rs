//! Questions about an address.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{
    CU_DEVICE_INVALID, CU_STREAM_LEGACY, CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute,
};

use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::memory::allocation::Allocation;
use crate::driver::memory::{address_space, reservations};

/// The start and the size of what holds an address. For a mapping, that is its reservation.
fn range(address: u64, allocation: Option<&Allocation>) -> (u64, u64) {
    match (reservations::holding(address), allocation) {
        (Some(reserved), _) => (reserved.start, reserved.end - reserved.start),
        // NVIDIA's driver gives no usable start in a host pool, so no program may count on one.
        (None, Some(found)) if found.is_on_host() && found.kind.pool().is_some() => (0, found.size() as u64),
        (None, found) => found.map_or((0, 0), |found| (found.region.start, found.size() as u64)),
    }
}

/// Writes an attribute. Most answers about an unknown address are zero.
///
/// # Safety
/// `place` must be null, or have room for the attribute's type.
unsafe fn answer(
    place: *mut c_void,
    attribute: Attribute,
    address: u64,
    allocation: Option<&Allocation>,
) -> Result {
    let narrow = |read: &dyn Fn(&Allocation) -> u32| (allocation.map_or(0, read).into(), 4);
    let wide = |read: &dyn Fn(&Allocation) -> u64| (allocation.map_or(0, read), 8);
    let address_if = |is_valid: bool| if is_valid { address } else { 0 };
    let (value, size) = match attribute {
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => narrow(&|found| match found.is_on_host() {
            true => CUmemorytype::CU_MEMORYTYPE_HOST.0,
            false => CUmemorytype::CU_MEMORYTYPE_DEVICE.0,
        }),
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => narrow(&|found| found.is_managed().into()),
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            (allocation.map_or(CU_DEVICE_INVALID as u64, |found| found.device as u64), 4)
        }
        Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => {
            narrow(&|found| found.syncs_transfers.load(Ordering::Relaxed).into())
        }
        Attribute::CU_POINTER_ATTRIBUTE_MAPPED => narrow(&|_| 1),
        Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => wide(&|found| found.context.1 as u64),
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => (range(address, allocation).0, 8),
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => (range(address, allocation).1, 8),
        Attribute::CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => wide(&|found| found.region.start),
        Attribute::CU_POINTER_ATTRIBUTE_MAPPING_SIZE => wide(&|found| found.size() as u64),
        Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => wide(&|found| {
            found.kind.pool().and_then(|pool| pool.handle.get()).map_or(0, |&handle| handle as u64)
        }),
        Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER => {
            (address_if(allocation.is_none_or(|found| found.is_on_host() || found.is_managed())), 8)
        }
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
            let context = Context::current()?;
            wide(&|found| address_if(found.reached_from(&context).is_some()))
        }
        Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => {
            let context = Context::current()?;
            narrow(&|found| found.access_from(&context).0)
        }
        _ => return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not answer {attribute:?}")),
    };
    // SAFETY: the contract gives room for the attribute's type, which has this size.
    unsafe { call::write_number(place, value, size) }
}

fn find(address: u64) -> Result<Arc<Allocation>> {
    address_space::find(address)
        .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is in no allocation"))
}

entry_points! {
    Work fn cuPointerGetAttribute(place: *mut c_void, attribute: Attribute, address: CUdeviceptr) {
        let found = find(address)?;
        // SAFETY: the caller gives room for the attribute.
        unsafe { answer(place, attribute, address, Some(&found)) }
    }

    Work fn cuPointerGetAttributes(count: u32, attributes: *mut Attribute, places: *mut *mut c_void, address: CUdeviceptr) {
        let found = address_space::find(address);
        // SAFETY: the caller gives `count` attributes, and room for each.
        unsafe {
            let mut requests = call::array(attributes, count as usize)?.iter().zip(call::array(places, count as usize)?);
            requests.try_for_each(|(&attribute, &place)| answer(place, attribute, address, found.as_deref()))
        }
    }

    Work fn cuPointerSetAttribute(place: *const c_void, attribute: Attribute, address: CUdeviceptr) {
        ensure!(attribute == Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUDA_ERROR_INVALID_VALUE, "{attribute:?} cannot be set");
        // SAFETY: the caller gives an unsigned integer.
        let is_wanted = unsafe { call::read(place.cast_mut().cast::<[u8; 4]>()) }? != [0; 4];
        find(address)?.syncs_transfers.store(is_wanted, Ordering::Relaxed);
        // Copies and fills that took no stream may be pending on this one.
        if is_wanted { Stream::find(CU_STREAM_LEGACY)?.ends().iter().try_for_each(|end| end.wait()) } else { Ok(()) }
    }

    Work fn cuMemGetAddressRange(start: Out<CUdeviceptr>, size: Out<usize>, address: CUdeviceptr) {
        let context = Context::current()?;
        let region = address_space::find(address).and_then(|found| found.reached_from(&context));
        let region = region.ok_or_else(|| fail!(CUDA_ERROR_NOT_FOUND, "{address:#x} is in no allocation that the device reaches"))?;
        start.set_if_wanted(region.start);
        size.set_if_wanted((region.end - region.start) as usize);
        Ok(())
    }
}
