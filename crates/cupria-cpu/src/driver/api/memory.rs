//! Allocating and freeing outside pools.

use std::ffi::c_void;

use cupria_sys::driver::CUdeviceptr;

use crate::driver::allocation::Kind;
use crate::driver::call::{Out, Result, ensure, entry_points};
use crate::driver::context::{self, Context};
use crate::driver::graph::capture;
use crate::driver::graph::memory::Block;
use crate::driver::{address_space, budget, settings};

fn allocate(size: usize, kind: Kind) -> Result<u64> {
    capture::refuse_unless_relaxed("an allocation outside a stream")?;
    address_space::allocate(size, kind, &*Context::usable()?)
}

/// As on a GPU, such a free first waits for all work that might use the memory.
fn free(address: u64, is_right_kind: fn(&Kind) -> bool) -> Result {
    if address == 0 {
        return Ok(());
    }
    capture::refuse_unless_relaxed("a free outside a stream")?;
    address_space::find_to_free(address, is_right_kind)?;
    context::after_all_work(|| {
        address_space::free(address);
        Ok(())
    })
}

entry_points! {
    Work fn cuMemGetInfo(free: Out<usize>, total: Out<usize>) {
        let size = settings::get()?.memory;
        free.set(size - budget::used(Context::current()?.device))?;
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
        if let Some(block) = Block::find(address) {
            return context::after_all_work(|| block.release().map(|()| block.set_present(false)));
        }
        free(address, |kind| matches!(kind, Kind::Device | Kind::Managed | Kind::Pooled(..)))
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
}
