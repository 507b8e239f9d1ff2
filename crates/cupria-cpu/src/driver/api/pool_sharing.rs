//! Pools and their allocations, shared between processes.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{CUdeviceptr, CUmemAllocationHandleType, CUmemPoolPtrExportData, CUmemoryPool};
use parking_lot::Mutex;

use super::pool::insert;
use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::handles;
use crate::driver::memory::address_space;
use crate::driver::memory::location::require_file_descriptor;
use crate::driver::memory::pool::{Pool, Properties};
use crate::driver::memory::shared_pool::{Block, PoolFile, exhausted};
use crate::driver::system::SharedFile;
use crate::driver::ticket::Ticket;

/// Writes a new descriptor of the file, which is there if the memory may be exported.
///
/// # Safety
/// `place` must be null, or have room for a descriptor.
pub unsafe fn export(
    place: *mut c_void,
    file: Option<&SharedFile>,
    type_: CUmemAllocationHandleType,
    flags: u64,
) -> Result {
    ensure!(
        flags == 0 && !place.is_null(),
        CUDA_ERROR_INVALID_VALUE,
        "the flags must be 0, and the pointer not null"
    );
    let file = file.filter(|_| require_file_descriptor(type_).is_ok());
    let file =
        file.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the memory was not made here for {type_:?}"))?;
    // SAFETY: the contract gives room for a descriptor.
    unsafe { call::write_number(place, file.export().map_err(exhausted)? as u64, size_of::<i32>()) }
}

fn import_pointer(pool: CUmemoryPool, ticket: &Ticket) -> Result<u64> {
    static IMPORTING: Mutex<()> = Mutex::new(());
    let pool = handles::get::<Pool>(pool.0)?;
    let file = pool.file.clone().filter(|file| file.is_imported);
    let file =
        file.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "only an imported pool imports pointers"))?;
    let _importing = IMPORTING.lock();
    let known = address_space::select(|live| {
        live.kind.block().is_some_and(|block| block.is_import_of(&file, ticket))
    });
    let Some(known) = known.first() else { return address_space::import(pool, Block::open(&file, ticket)?) };
    ensure!(!known.is_on_host(), CUDA_ERROR_ALREADY_MAPPED, "the host memory has been imported already");
    Ok(known.region.start)
}

entry_points! {
    Work fn cuMemPoolExportToShareableHandle(place: *mut c_void, pool: CUmemoryPool, type_: CUmemAllocationHandleType, flags: u64) {
        let pool = handles::get::<Pool>(pool.0)?;
        let shared = pool.file.as_ref().filter(|file| !file.is_imported);
        // SAFETY: the caller gives room for a descriptor.
        unsafe { export(place, shared.map(|shared| &shared.file), type_, flags) }?;
        shared.iter().for_each(|shared| shared.is_exported.store(true, Ordering::Relaxed));
        Ok(())
    }

    Work fn cuMemPoolImportFromShareableHandle(pool: Out<CUmemoryPool>, descriptor: *mut c_void, type_: CUmemAllocationHandleType, flags: u64) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        require_file_descriptor(type_)?;
        let (file, location, max_size) = PoolFile::open(descriptor.addr() as i32)?;
        pool.make(|| insert(Pool::new(Properties::pinned(location), max_size, Some(file))?))
    }

    Work fn cuMemPoolExportPointer(data: Out<CUmemPoolPtrExportData>, address: CUdeviceptr) {
        let found = address_space::find(address).filter(|found| found.region.start == address && found.freed_at.get().is_none());
        let ticket = found.and_then(|found| found.kind.block()?.export()).ok_or_else(|| {
            fail!(CUDA_ERROR_INVALID_VALUE, "{address:#x} does not start an allocation in a pool that this process has exported")
        })?;
        data.set(CUmemPoolPtrExportData { reserved: ticket })
    }

    Work fn cuMemPoolImportPointer(address: Out<CUdeviceptr>, pool: CUmemoryPool, data: *mut CUmemPoolPtrExportData) {
        // SAFETY: it is null or valid.
        address.make(|| import_pointer(pool, &unsafe { call::read(data) }?.reserved))
    }
}
