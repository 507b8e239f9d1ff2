use cu::{CUmemPool_attribute as A, CUpointer_attribute as P};
use cupria_cpu::testing;

use crate::peer::Peer;
use crate::support::*;

fn get(pool: cu::CUmemoryPool, attribute: A) -> usize {
    let mut value = 0usize;
    ok!(cuMemPoolGetAttribute(pool, attribute, (&raw mut value).cast()));
    value
}

fn set(pool: cu::CUmemoryPool, attribute: A, mut value: usize) {
    ok!(cuMemPoolSetAttribute(pool, attribute, (&raw mut value).cast()));
}

#[test]
fn reserved_memory_goes_at_a_sync_down_to_the_threshold_or_at_a_trim() {
    let session = Session::start();
    let pool = ok!(cuMemPoolCreate(out, &pool_properties(DEVICE, 100 * MIB)));
    let now = || {
        (get(pool, A::CU_MEMPOOL_ATTR_USED_MEM_CURRENT), get(pool, A::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
    };
    let high =
        || (get(pool, A::CU_MEMPOOL_ATTR_USED_MEM_HIGH), get(pool, A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH));
    set(pool, A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 64 * MIB);
    let small = session.allocate(1000, pool);
    let large = session.allocate(120 * MIB, pool);
    refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync(out, 8 * MIB, pool, session.stream));
    ok!(cuMemFreeAsync(large, session.stream));
    assert_eq!(now(), (1000, 128 * MIB));
    session.sync();
    assert_eq!(now(), (1000, 64 * MIB));
    ok!(cuMemPoolTrimTo(pool, 0));
    assert_eq!((now(), high()), ((1000, 32 * MIB), (120 * MIB + 1000, 128 * MIB)));
    set(pool, A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0);
    assert_eq!(high(), (120 * MIB + 1000, 32 * MIB));

    ok!(cuMemPoolDestroy(pool));
    session.fill(small, 1, 1);
    assert_eq!(session.kernel_copy(small, small, 1), Ok(()));
    session.free(small);
}

#[test]
fn a_host_pool_is_out_of_reach_until_access_is_granted() {
    let session = Session::start();
    for place in [HOST, NUMA] {
        let pool = ok!(cuMemPoolCreate(out, &pool_properties(place, MIB)));
        let address = session.allocate(8, pool);
        assert_eq!(pointer_attribute(address, P::CU_POINTER_ATTRIBUTE_HOST_POINTER), address);
        assert_eq!(pointer_attribute(address, P::CU_POINTER_ATTRIBUTE_DEVICE_POINTER), 0);
        assert_eq!(pointer_attribute(address, P::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), pool.0 as u64);
        session.assert_faults(address, address, 1, "device 0 has not been given access");
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemsetD8Async(address, 1, 8, session.stream));
        ok!(cuMemPoolSetAccess(pool, &access(DEVICE, READ), 1));
        session.assert_faults(address, address, 1, "read-only");
        ok!(cuMemPoolSetAccess(pool, &access(DEVICE, FULL), 1));
        assert_eq!(ok!(cuMemPoolGetAccess(out, pool, &mut location(DEVICE))), FULL);
        assert_eq!(session.kernel_copy(address, address, 2), Ok(()));
        session.free(address);
        ok!(cuMemPoolDestroy(pool));
    }
}

#[test]
fn each_location_and_type_has_a_default_and_a_current_pool() {
    let _session = Session::start();
    let current = |place, type_| ok!(cuMemGetMemPool(out, &mut location(place), type_));
    let default = ok!(cuMemGetDefaultMemPool(out, &mut location(HOST), PINNED));
    assert_eq!(current(DEVICE, PINNED), ok!(cuDeviceGetDefaultMemPool(out, 0)));
    assert!(current(HOST, MANAGED) != default && current(NUMA, PINNED) != default);
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolDestroy(default));

    let pool = ok!(cuMemPoolCreate(out, &pool_properties(HOST, MIB)));
    refused!(CUDA_ERROR_INVALID_VALUE, cuMemSetMemPool(&mut location(DEVICE), PINNED, pool));
    ok!(cuMemSetMemPool(&mut location(HOST), PINNED, pool));
    assert_eq!(current(HOST, PINNED), pool);
    ok!(cuMemPoolDestroy(pool));
    assert_eq!(current(HOST, PINNED), default);
}

#[test]
fn impossible_pools_are_refused() {
    let _session = Session::start();
    let mut far_node = pool_properties(NUMA, MIB);
    far_node.location.anon.id = 99;
    for properties in [
        far_node,
        pool_properties(Place::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, MIB),
        cu::CUmemPoolProps { handleTypes: FD, ..pool_properties(HOST, MIB) },
        cu::CUmemPoolProps { allocType: MANAGED, ..pool_properties(DEVICE, MIB) },
        cu::CUmemPoolProps { allocType: MANAGED, handleTypes: FD, ..pool_properties(DEVICE, 0) },
    ] {
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemPoolCreate(out, &properties));
    }
    refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemPoolCreate(out, &pool_properties(DEVICE, usize::MAX)));
    testing::fail_call(1, cu::CUresult::CUDA_ERROR_UNKNOWN);
    refused!(CUDA_ERROR_UNKNOWN, cuMemPoolCreate(out, &pool_properties(DEVICE, MIB)));
}

#[test]
fn uncapped_pools_exhaust_the_address_space() {
    let exhaust = |_: &Session, _: &mut Peer| {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let size = statm.split(' ').next().unwrap().parse::<u64>().unwrap() * 4096 + (40 << 30);
        let limit = libc::rlimit { rlim_cur: size, rlim_max: size };
        // SAFETY: the limit is a valid structure.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let mut pools =
            [0, 0, MIB].map(|cap| ok!(cuMemPoolCreate(out, &pool_properties(DEVICE, cap)))).to_vec();
        refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemPoolCreate(out, &pool_properties(DEVICE, 0)));
        refused!(CUDA_ERROR_OUT_OF_MEMORY, cuDeviceGetDefaultMemPool(out, 0));
        ok!(cuMemPoolDestroy(pools.remove(0)));
        ok!(cuDeviceGetDefaultMemPool(out, 0));
        pools.into_iter().for_each(|pool| ok!(cuMemPoolDestroy(pool)));
    };
    if !Peer::is_child_doing(exhaust) {
        let _session = Session::start();
        Peer::spawn(&[("CUPRIA_CPU_MEMORY_MB", "8192")]).join();
    }
}
