//! Allocating and freeing outside pools, and asking about pointers.

use std::ffi::c_void;

use cupria_sys::driver::{CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute};

use crate::driver::address_space::{self, Allocation, Kind};
use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::context::Context;
use crate::driver::{handles, settings};

fn allocate(size: usize, kind: Kind) -> Result<u64> {
    address_space::allocate(size, kind, &*Context::usable()?)
}

/// As on a GPU, such a free first waits for all work that might use the memory.
fn free(address: u64, is_right_kind: fn(&Kind) -> bool) -> Result {
    if address == 0 {
        return Ok(());
    }
    address_space::find_to_free(address, is_right_kind)?;
    let wait = || handles::all::<Context>().iter().try_for_each(|context| context.wait_until_idle());
    // An interruption stops the kernels, so a second wait is short and nothing need leak.
    let outcome = wait();
    if outcome.is_err() {
        wait()?;
    }
    address_space::free(address);
    outcome
}

/// Writes an attribute. Every answer about an unknown address is zero.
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
    let is_managed = |found: &Allocation| matches!(found.kind, Kind::Managed);
    let address_if = |is_valid: bool| if is_valid { address } else { 0 };
    let (value, size) = match attribute {
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => narrow(&|found| match found.is_on_host() {
            true => CUmemorytype::CU_MEMORYTYPE_HOST.0,
            false => CUmemorytype::CU_MEMORYTYPE_DEVICE.0,
        }),
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => narrow(&|found| is_managed(found).into()),
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => narrow(&|found| found.device as u32),
        Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => wide(&|found| found.context.1 as u64),
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => wide(&|found| found.region.start),
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => wide(&|found| found.size() as u64),
        Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER => {
            wide(&|found| address_if(found.is_on_host() || is_managed(found)))
        }
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
            let context = Context::current()?;
            wide(&|found| address_if(found.reached_from(&context).is_some()))
        }
        _ => return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not answer {attribute:?}")),
    };
    // SAFETY: the caller vouches for the room.
    unsafe { call::write_number(place, value, size) }
}

entry_points! {
    Work fn cuMemGetInfo(free: Out<usize>, total: Out<usize>) {
        let size = settings::get()?.memory;
        free.set(size - address_space::used(Context::current()?.device))?;
        total.set(size)
    }

    Work fn cuMemAlloc(address: Out<CUdeviceptr>, size: usize) {
        address.make(|| allocate(size, Kind::Device))
    }

    Work fn cuMemAllocManaged(address: Out<CUdeviceptr>, size: usize, flags: u32) {
        ensure!(matches!(flags, 1 | 2), CUDA_ERROR_INVALID_VALUE, "the flags must attach the memory globally or to the host");
        address.make(|| allocate(size, Kind::Managed))
    }

    Undo fn cuMemFree(address: CUdeviceptr) {
        free(address, |kind| matches!(kind, Kind::Device | Kind::Managed | Kind::Pooled(_)))
    }

    Work fn cuMemAllocHost(address: Out<*mut c_void>, size: usize) {
        address.make(|| Ok(allocate(size, Kind::Pinned)? as _))
    }

    Work fn cuMemHostAlloc(address: Out<*mut c_void>, size: usize, _flags: u32) {
        address.make(|| Ok(allocate(size, Kind::Pinned)? as _))
    }

    Undo fn cuMemFreeHost(address: *mut c_void) {
        free(address as u64, |kind| matches!(kind, Kind::Pinned))
    }

    Work fn cuMemHostRegister(address: *mut c_void, size: usize, _flags: u32) {
        address_space::register(address as u64, size, &*Context::usable()?)
    }

    Undo fn cuMemHostUnregister(address: *mut c_void) {
        let is_known = address_space::find(address as u64).is_some();
        ensure!(is_known, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "{address:p} is not registered");
        free(address as u64, |kind| matches!(kind, Kind::Registered))
    }

    Work fn cuMemHostGetDevicePointer(mapped: Out<CUdeviceptr>, address: *mut c_void, _flags: u32) {
        let is_pinned = address_space::find(address as u64).is_some_and(|found| found.is_on_host());
        ensure!(is_pinned, CUDA_ERROR_INVALID_VALUE, "{address:p} is not pinned memory");
        mapped.set(address as u64)
    }

    Work fn cuPointerGetAttribute(place: *mut c_void, attribute: Attribute, address: CUdeviceptr) {
        let found = address_space::find(address).ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is in no allocation"))?;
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
}
