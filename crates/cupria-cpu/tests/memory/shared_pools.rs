use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use crate::peer::Peer;
use crate::support::*;

fn export_pool(place: Place) -> (cu::CUmemoryPool, i32) {
    let pool =
        ok!(cuMemPoolCreate(out, &cu::CUmemPoolProps { handleTypes: FD, ..pool_properties(place, MIB) }));
    let mut descriptor = -1;
    ok!(cuMemPoolExportToShareableHandle((&raw mut descriptor).cast(), pool, FD, 0));
    (pool, descriptor)
}

fn import_pool(descriptor: i32) -> cu::CUmemoryPool {
    ok!(cuMemPoolImportFromShareableHandle(out, descriptor as usize as _, FD, 0))
}

fn export(address: u64) -> cu::CUmemPoolPtrExportData {
    ok!(cuMemPoolExportPointer(out, address))
}

#[test]
fn a_child_shares_memory_within_its_bounds() {
    let child = |session: &Session, parent: &mut Peer| {
        let descriptor = i32::from_le_bytes(parent.receive());
        let pool = import_pool(descriptor);
        let mut data = cu::CUmemPoolPtrExportData { reserved: parent.receive() };
        let address = ok!(cuMemPoolImportPointer(out, pool, &raw mut data));
        assert_eq!(ok!(cuMemPoolImportPointer(out, pool, &raw mut data)), address);
        assert_eq!(pointer_attribute(address, cu::CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE), 12);
        assert_eq!(session.kernel_copy(address + 8, address, 1), Ok(()));
        session.assert_faults(address + 12, address, 1, "offset 12 of an allocation of 12 bytes");
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolExportPointer(out, address));
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemAllocFromPoolAsync(out, 4, pool, session.stream));
        session.free(address);
        session.assert_faults(address, address, 1, "a freed allocation");
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemFree(address));
        ok!(cuMemPoolDestroy(pool));
    };
    if Peer::is_child_doing(child) {
        return;
    }
    let session = Session::start();
    let (pool, descriptor) = export_pool(DEVICE);
    let address = session.allocate(12, pool);
    let mut child = Peer::spawn(&[]);
    session.fill(address, 9, 1);
    child.send(&descriptor.to_le_bytes());
    child.send(&export(address).reserved);
    child.join();
    assert_eq!(session.read(address), [9, 0, 9]);
    session.free(address);
    close(descriptor);
    ok!(cuMemPoolDestroy(pool));
}

#[test]
fn an_importer_outlives_the_exporter() {
    let child = |session: &Session, parent: &mut Peer| {
        let (pool, descriptor) = export_pool(DEVICE);
        let address = session.allocate(8, pool);
        session.fill(address, 6, 1);
        parent.send(&[std::process::id(), descriptor as u32].map(u32::to_le_bytes).concat());
        parent.send(&export(address).reserved);
        parent.wait();
    };
    if Peer::is_child_doing(child) {
        return;
    }
    let session = Session::start();
    let mut child = Peer::spawn(&[]);
    let [process, descriptor] = [(); 2].map(|()| u32::from_le_bytes(child.receive()));
    let file = std::fs::File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/{process}/fd/{descriptor}"))
        .unwrap();
    let pool = import_pool(file.as_raw_fd());
    let mut data = cu::CUmemPoolPtrExportData { reserved: child.receive() };
    let address = ok!(cuMemPoolImportPointer(out, pool, &raw mut data));
    child.kill();
    assert_eq!(session.kernel_copy(address + 4, address, 1), Ok(()));
    assert_eq!(session.read(address), [6, 6]);
    ok!(cuMemFree(address));
    ok!(cuMemPoolDestroy(pool));
}

#[test]
fn damaged_foreign_and_stale_data_are_refused_and_the_last_holder_frees() {
    let session = Session::start();
    let (pool, descriptor) = export_pool(DEVICE);
    let (other, other_descriptor) = export_pool(NUMA);
    let address = session.allocate(MIB, pool);
    let foreign = session.allocate(MIB, other);
    let imported = import_pool(descriptor);
    let other_imported = import_pool(other_descriptor);
    let mut data = export(address);
    for index in 0..64 {
        let mut damaged = data;
        damaged.reserved[index] ^= 0x40;
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolImportPointer(out, imported, &raw mut damaged));
    }
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolImportPointer(out, imported, &mut export(foreign)));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolImportPointer(out, pool, &raw mut data));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolExportPointer(out, address + 256));
    for not_a_pool in [std::io::stdout().as_raw_fd(), 9999, -1] {
        refused!(
            CUDA_ERROR_UNKNOWN,
            cuMemPoolImportFromShareableHandle(out, not_a_pool as usize as _, FD, 0)
        );
    }
    let on_host = ok!(cuMemPoolImportPointer(out, other_imported, &mut export(foreign)));
    refused!(CUDA_ERROR_ALREADY_MAPPED, cuMemPoolImportPointer(out, other_imported, &mut export(foreign)));

    let held = || std::fs::metadata(format!("/proc/self/fd/{descriptor}")).unwrap().blocks() as usize * 512;
    session.fill(address, 3, MIB / 4);
    let alias = ok!(cuMemPoolImportPointer(out, imported, &raw mut data));
    session.free(address);
    assert!(session.read(alias) == [3] && held() >= MIB);
    session.free(alias);
    assert!(held() < MIB);
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolImportPointer(out, imported, &raw mut data));

    [on_host, foreign].into_iter().for_each(|address| session.free(address));
    [descriptor, other_descriptor].into_iter().for_each(close);
    [pool, other, imported, other_imported].into_iter().for_each(|pool| ok!(cuMemPoolDestroy(pool)));
}
