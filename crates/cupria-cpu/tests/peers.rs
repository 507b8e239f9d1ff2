//! Two devices. This is one test, since it sets the environment and faults are sticky.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cupria_cpu::{DEVICE, testing};
use cupria_sys::driver::{self as cu, CUresult};

const PTX: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .entry touch(.param .u64 out) { .reg .u64 %a; ld.param.u64 %a, [out]; st.u32 [%a], 1; ret; }";

#[test]
fn kernels_reach_another_device_only_with_peer_access() -> Result<(), cu::Error> {
    // SAFETY: no other thread exists yet, and every handle is used while it lives.
    unsafe {
        std::env::set_var("CUPRIA_CPU_DEVICES", "2");
        assert_eq!(cu::set_resolver(&DEVICE), Ok(()));
        cu::cuInit(0)?;
        let (mut near, mut far, mut module, mut function, mut pool) = Default::default();
        let (mut plain, mut pooled) = (0, 0);
        cu::cuDevicePrimaryCtxRetain(&mut far, 1)?;
        cu::cuCtxSetCurrent(far)?;
        cu::cuMemAlloc(&mut plain, 4)?;
        cu::cuMemAllocAsync(&mut pooled, 4, cu::CU_STREAM_LEGACY)?;
        cu::cuDeviceGetDefaultMemPool(&mut pool, 1)?;
        cu::cuDevicePrimaryCtxRetain(&mut near, 0)?;
        cu::cuCtxSetCurrent(near)?;
        cu::cuModuleLoadData(&mut module, PTX.as_ptr().cast())?;
        cu::cuModuleGetFunction(&mut function, module, c"touch".as_ptr())?;
        let reaches = |mut address: u64| {
            let mut arguments = [(&raw mut address).cast::<c_void>()];
            cu::cuLaunchKernel(
                function,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                cu::CU_STREAM_LEGACY,
                arguments.as_mut_ptr(),
                null_mut(),
            )?;
            let fault = cu::cuCtxSynchronize().err().and_then(|error| error.status());
            assert!(matches!(fault, None | Some(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS)));
            testing::clear_fault();
            Ok::<_, cu::Error>(fault.is_none())
        };

        assert_eq!((reaches(plain)?, reaches(pooled)?), (false, false));
        cu::cuCtxEnablePeerAccess(far, 0)?;
        assert_eq!((reaches(plain)?, reaches(pooled)?), (true, false));
        let mut access = cu::CUmemAccessDesc {
            flags: cu::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            ..Default::default()
        };
        access.location.type_ = cu::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        cu::cuMemPoolSetAccess(pool, &access, 1)?;
        cu::cuCtxDisablePeerAccess(far)?;
        assert_eq!((reaches(plain)?, reaches(pooled)?), (false, true));

        // A context takes its memory with it, but not its pool's.
        cu::cuDevicePrimaryCtxRelease(1)?;
        assert_eq!((testing::live_handles()["allocations"], testing::live_handles()["contexts"]), (1, 1));
    }
    Ok(())
}
