//! Allocating and freeing outside pools.

use std::ffi::c_void;

use cupria_sys::driver::{CU_MEMHOSTALLOC_DEVICEMAP, CUdeviceptr};

use crate::checks::progress;
use crate::driver::call::{Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{self, Context};
use crate::driver::device::settings;
use crate::driver::graph::capture;
use crate::driver::graph::memory::Block;
use crate::driver::memory::allocation::Kind;
use crate::driver::memory::{address_space, budget};
use crate::driver::work::findings::{self, LifetimeStep};

/// A pitch is a multiple of this, as on a GPU.
const ROW_ALIGNMENT: usize = 512;

fn allocate(size: usize, kind: Kind) -> Result<u64> {
    capture::refuse_unless_relaxed("an allocation outside a stream")?;
    address_space::allocate(size, kind, &*Context::usable()?)
}

/// As on a GPU, such a free first waits for all work that might use the memory, unless that is a pool's.
fn free(address: u64, is_right_kind: fn(&Kind) -> bool) -> Result {
    if address == 0 {
        return Ok(());
    }
    capture::refuse_unless_relaxed("a free outside a stream")?;
    let found = address_space::find_to_free(address, is_right_kind)?;
    let free = || {
        address_space::free(address);
        Ok(())
    };
    if found.kind.pool().is_none() {
        drop(found);
        return context::after_all_work(free);
    }
    let mut outcome = Ok(());
    progress::after(progress::of_host(), || {
        outcome = findings::check_lifetime(found.region.shadow.as_deref(), LifetimeStep::FreeAtOnce)
    });
    if let (Err(race), Ok(context)) = (&outcome, Context::current()) {
        context.set_fault(race.clone());
    }
    free().and(outcome)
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

    Work fn cuMemAllocPitch(address: Out<CUdeviceptr>, pitch: Out<usize>, width: usize, height: usize, element: u32) {
        ensure!(matches!(element, 4 | 8 | 16), CUDA_ERROR_INVALID_VALUE, "an element has 4, 8 or 16 bytes, not {element}");
        let padded = width.checked_next_multiple_of(ROW_ALIGNMENT).unwrap_or(usize::MAX);
        pitch.set(padded)?;
        address.make(|| allocate(padded.saturating_mul(height), Kind::Device))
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

    Work fn cuMemHostAlloc(address: Out<*mut c_void>, size: usize, flags: u32) {
        ensure!(flags < 8, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags of pinned memory");
        address.make(|| {
            let start = allocate(size, Kind::Pinned)?;
            address_space::find(start).map(|made| made.host_flags.set(flags));
            Ok(start as _)
        })
    }

    Work fn cuMemHostGetFlags(flags: Out<u32>, address: *mut c_void) {
        let found = address_space::find(address as u64).filter(|found| matches!(found.kind, Kind::Pinned | Kind::Registered));
        let found = found.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{address:p} is not pinned memory"))?;
        // With unified addressing, all pinned memory is mapped.
        flags.set(found.host_flags.get().unwrap_or(&0) | CU_MEMHOSTALLOC_DEVICEMAP)
    }

    Undo fn cuMemFreeHost(address: *mut c_void) {
        free(address as u64, |kind| matches!(kind, Kind::Pinned))
    }

    Work fn cuMemHostRegister(address: *mut c_void, size: usize, flags: u32) {
        ensure!(flags < 16, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags of registered memory");
        address_space::register(address as u64, size, &*Context::usable()?)
    }

    Undo fn cuMemHostUnregister(address: *mut c_void) {
        let is_known = address_space::find(address as u64).is_some();
        ensure!(is_known, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "{address:p} is not registered");
        free(address as u64, |kind| matches!(kind, Kind::Registered))
    }

    Work fn cuMemHostGetDevicePointer(mapped: Out<CUdeviceptr>, address: *mut c_void, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        let is_pinned = address_space::find(address as u64).is_some_and(|found| found.is_on_host());
        ensure!(is_pinned, CUDA_ERROR_INVALID_VALUE, "{address:p} is not pinned memory");
        mapped.set(address as u64)
    }
}
