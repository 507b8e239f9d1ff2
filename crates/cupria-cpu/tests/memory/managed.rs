use cu::{CUmem_advise as Advice, CUmem_range_attribute as A};

use crate::support::*;

fn get<const N: usize>(attribute: A, start: u64, size: usize) -> [i32; N] {
    let mut values = [7; N];
    ok!(cuMemRangeGetAttribute(values.as_mut_ptr().cast(), 4 * N, attribute, start, size));
    values
}

#[test]
fn advice_holds_for_the_pages_that_it_touches() {
    let session = Session::start();
    let start = ok!(cuMemAllocManaged(out, 4 * 4096, 1));
    ok!(cuMemAdvise(start + 4100, 4096, Advice::CU_MEM_ADVISE_SET_READ_MOSTLY, cu::CUmemLocation::default()));
    let by_page =
        [0, 1, 2, 3].map(|page| get(A::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, start + page * 4096, 4096));
    assert_eq!(by_page, [[0], [1], [1], [0]]);
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, start + 4096, 3 * 4096), [0]);

    ok!(cuMemAdvise(start, 8192, Advice::CU_MEM_ADVISE_SET_ACCESSED_BY, location(DEVICE)));
    ok!(cuMemAdvise_v1(start, 8192, Advice::CU_MEM_ADVISE_SET_ACCESSED_BY, cu::CU_DEVICE_CPU));
    ok!(cuMemAdvise_v1(start + 4096, 1, Advice::CU_MEM_ADVISE_UNSET_ACCESSED_BY, 0));
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, start, 1), [0, -1, -2]);
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, start, 8192), [-1, -2]);

    ok!(cuMemPrefetchAsync(start, 4096, location(NUMA), 0, session.stream));
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE, start, 4096), [NUMA.0 as i32]);
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, start, 4097), [-2]);

    let plain = ok!(cuMemAlloc(out, 4));
    for (start, size) in [(plain, 4), (start, 0), (start, MIB), (start, usize::MAX)] {
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemPrefetchAsync_v1(start, size, 0, session.stream));
    }
    refused!(
        CUDA_ERROR_INVALID_VALUE,
        cuMemAdvise(start, 1, Advice::CU_MEM_ADVISE_SET_ACCESSED_BY, location(NUMA))
    );
}

#[test]
fn a_managed_pool_gives_its_preference_and_a_discard_spoils_the_contents() {
    let session = Session::start();
    let pool =
        ok!(cuMemPoolCreate(out, &cu::CUmemPoolProps { allocType: MANAGED, ..pool_properties(HOST, 0) }));
    let mut starts = [(); 3].map(|()| session.allocate(8, pool));
    let mut sizes = [4; 3];
    assert_eq!(pointer_attribute(starts[0], cu::CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED), 1);
    assert_eq!(get(A::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, starts[0], 8), [-1]);
    session.fill(starts[0], 5, 2);
    assert_eq!(session.kernel_copy(starts[1], starts[0], 2), Ok(()));

    let ranges = starts.as_mut_ptr();
    let sizes = sizes.as_mut_ptr();
    let places = &mut [DEVICE, HOST].map(location);
    let places = places.as_mut_ptr();
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemDiscardBatchAsync(ranges, sizes, 3, 0, cu::CU_STREAM_LEGACY));
    for mut firsts in [[1, 2], [0, 0], [0, 3]] {
        refused!(
            CUDA_ERROR_INVALID_VALUE,
            cuMemPrefetchBatchAsync(ranges, sizes, 3, places, firsts.as_mut_ptr(), 2, 0, session.stream)
        );
    }
    ok!(cuMemDiscardAndPrefetchBatchAsync(
        ranges,
        sizes,
        3,
        places,
        [0, 2].as_mut_ptr(),
        2,
        0,
        session.stream
    ));
    assert_eq!(
        starts.map(|start| get(A::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, start, 4)),
        [[0], [0], [-1]]
    );
    assert_eq!(session.read(starts[1]), [u32::MAX, 5]);
    starts.into_iter().for_each(|start| session.free(start));
    ok!(cuMemPoolDestroy(pool));
}
