use cupria_cpu::testing;

use crate::peer::Peer;
use crate::support::*;

const PAGE: usize = 2 * MIB;

fn properties(place: Place) -> cu::CUmemAllocationProp {
    cu::CUmemAllocationProp { type_: PINNED, location: location(place), ..Default::default() }
}

fn reserve(size: usize, hint: u64) -> u64 {
    ok!(cuMemAddressReserve(out, size, 0, hint, 0))
}

/// Maps a page for reading and writing, and leaves it to the mapping.
fn map_and_release(start: u64, handle: u64) {
    ok!(cuMemMap(start, PAGE, 0, handle, 0));
    ok!(cuMemSetAccess(start, PAGE, &access(DEVICE, FULL), 1));
    ok!(cuMemRelease(handle));
}

fn unmap_and_free(start: u64, size: usize) {
    ok!(cuMemUnmap(start, size));
    ok!(cuMemAddressFree(start, size));
}

#[test]
fn a_range_grows_in_place_and_an_array_spans_its_mappings() {
    let session = Session::start();
    let start = reserve(PAGE, 0);
    let aligned = ok!(cuMemAddressReserve(out, PAGE, 1 << 33, 0, 0));
    let seam = start + PAGE as u64;
    assert_eq!((reserve(PAGE, seam), aligned % (1 << 33)), (seam, 0));
    let elsewhere = reserve(PAGE, seam);
    assert_ne!(elsewhere, seam);
    map_and_release(start, ok!(cuMemCreate(out, PAGE, &properties(DEVICE), 0)));
    session.assert_faults(seam - 64, start, 32, "where nothing is mapped");
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemsetD8Async(seam - 4, 0, 8, session.stream));
    map_and_release(seam, ok!(cuMemCreate(out, PAGE, &properties(NUMA), 0)));
    session.fill(start, 4, 32);
    assert_eq!(session.kernel_copy(seam - 64, start, 32), Ok(()));
    assert_eq!(session.read(seam - 64), [4; 32]);
    let counts = testing::live_handles();
    assert_eq!((counts["reservations"], counts["mappings"], counts["physical_allocations"]), (4, 2, 0));
    ok!(cuMemUnmap(start, 2 * PAGE));
    [start, seam, aligned, elsewhere].into_iter().for_each(|start| unmap_and_free(start, PAGE));
}

#[test]
fn two_mappings_of_one_allocation_have_their_own_rights() {
    let session = Session::start();
    let first = reserve(2 * PAGE, 0);
    let handle = ok!(cuMemCreate(out, PAGE, &properties(DEVICE), 0));
    let second = first + PAGE as u64;
    map_and_release(first, handle);
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemRelease(handle));
    assert_eq!(ok!(cuMemRetainAllocationHandle(out, (first + 8) as _)), handle);
    ok!(cuMemMap(second, PAGE, 0, handle, 0));
    session.fill(first, 8, 1);
    session.assert_faults(first, second, 1, "has not been given access");
    ok!(cuMemSetAccess(second, PAGE, &access(DEVICE, READ), 1));
    assert_eq!(ok!(cuMemGetAccess(out, &location(DEVICE), second)), u64::from(READ.0));
    session.assert_faults(second, first, 1, "is to read-only memory");
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemsetD8Async(second, 0, 4, session.stream));
    assert_eq!(session.kernel_copy(first + 4, second, 1), Ok(()));
    assert_eq!(session.read(second), [8, 8]);

    refused!(CUDA_ERROR_NOT_SUPPORTED, cuMemSetAccess(first, PAGE, &access(HOST, FULL), 1));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemMap(first, PAGE, 0, handle, 0));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemUnmap(first, MIB));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemAddressFree(first, 2 * PAGE));
    testing::fail_call(1, cu::CUresult::CUDA_ERROR_UNKNOWN);
    refused!(CUDA_ERROR_UNKNOWN, cuMemRelease(handle));
    unmap_and_free(first, 2 * PAGE);
}

#[test]
fn impossible_sizes_and_places_are_refused() {
    let _session = Session::start();
    for size in [0, 4096, usize::MAX] {
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemCreate(out, size, &properties(DEVICE), 0));
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemAddressReserve(out, size, 0, 0, 0));
    }
    refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemCreate(out, 1 << 50, &properties(DEVICE), 0));
    refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemAddressReserve(out, 1 << 63, 1 << 63, u64::MAX, 0));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemAddressReserve(out, PAGE, 3, 0, 0));
    let fabric = cu::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC;
    let shared = |place, types| cu::CUmemAllocationProp { requestedHandleTypes: types, ..properties(place) };
    refused!(CUDA_ERROR_NOT_SUPPORTED, cuMemCreate(out, PAGE, &shared(DEVICE, fabric), 0));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemCreate(out, PAGE, &shared(HOST, FD), 0));
    let plain = ok!(cuMemAlloc(out, 2 * PAGE));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemUnmap(plain.next_multiple_of(PAGE as u64), PAGE));
}

#[test]
fn a_child_maps_exported_memory() {
    let child = |session: &Session, parent: &mut Peer| {
        let handle =
            ok!(cuMemImportFromShareableHandle(out, i32::from_le_bytes(parent.receive()) as usize as _, FD));
        let known: cu::CUmemAllocationProp = ok!(cuMemGetAllocationPropertiesFromHandle(out, handle));
        assert_eq!(known.location.type_, NUMA);
        let start = reserve(PAGE, 0);
        map_and_release(start, handle);
        session.fill(start, 11, 1);
        unmap_and_free(start, PAGE);
    };
    if Peer::is_child_doing(child) {
        return;
    }
    let session = Session::start();
    let mut descriptor = -1i32;
    let handle = ok!(cuMemCreate(
        out,
        PAGE,
        &cu::CUmemAllocationProp { requestedHandleTypes: FD, ..properties(NUMA) },
        0
    ));
    ok!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), handle, FD, 0));
    refused!(CUDA_ERROR_UNKNOWN, cuMemPoolImportFromShareableHandle(out, descriptor as usize as _, FD, 0));
    let start = reserve(PAGE, 0);
    let mut child = Peer::spawn(&[]);
    map_and_release(start, handle);
    child.send(&descriptor.to_le_bytes());
    child.join();
    assert_eq!(session.read(start), [11]);
    close(descriptor);
    unmap_and_free(start, PAGE);
}
