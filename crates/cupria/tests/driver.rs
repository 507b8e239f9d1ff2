//! The driver's own rules, through its C API. The same tests pass on a GPU and on the CPU device.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cupria::sys::driver::{self as cu, CUresult};
use cupria::{Device, Result};

const PTX: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .global .u32 total = 40;
.visible .entry add(.param .u64 out, .param .u32 value) {
    .reg .u64 %a; .reg .u32 %r<3>;
    ld.param.u64 %a, [out]; ld.param.u32 %r0, [value]; ld.global.u32 %r1, [total];
    add.u32 %r2, %r0, %r1; st.global.u32 [total], %r2; st.u32 [%a], %r2; ret;
}";

/// Calls a driver function whose first parameter is its result.
macro_rules! made {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        cu::$function(&mut result, $($argument),*).map(|()| result)
    }};
}

fn status<T>(outcome: Result<T, cu::Error>) -> CUresult {
    outcome.err().and_then(|error| error.status()).unwrap_or(CUresult::CUDA_SUCCESS)
}

/// # Safety
/// `out` must be null, or a place for a `u32` that the stream's device can reach.
unsafe fn add(function: cu::CUfunction, mut out: u64, mut value: u32, stream: cu::CUstream) -> Result<()> {
    let mut arguments: [*mut c_void; 2] = [(&raw mut out).cast(), (&raw mut value).cast()];
    // SAFETY: those are the kernel's two parameters.
    Ok(unsafe {
        cu::cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_mut_ptr(), null_mut())
    }?)
}

#[test]
fn modules_keep_their_variables_and_write_managed_and_registered_memory() -> Result<()> {
    Device::new(0)?.set_current()?;
    let mut own = Box::new(0u32);
    let own_address = (&raw mut *own).cast::<c_void>();
    // SAFETY: every handle and address is used between its creation and its release.
    unsafe {
        let module = made!(cuModuleLoadData(PTX.as_ptr().cast()))?;
        let function = made!(cuModuleGetFunction(module, c"add".as_ptr()))?;
        assert_eq!(
            status(made!(cuModuleGetFunction(module, c"other".as_ptr()))),
            CUresult::CUDA_ERROR_NOT_FOUND
        );
        let managed = made!(cuMemAllocManaged(4, 1))?;
        cu::cuMemHostRegister(own_address, 4, 2)?;
        add(function, managed, 1, cu::CU_STREAM_LEGACY)?;
        add(function, made!(cuMemHostGetDevicePointer(own_address, 0))?, 1, cu::CU_STREAM_LEGACY)?;
        cu::cuCtxSynchronize()?;

        let (mut size, mut total) = (0, 0u32);
        let variable = made!(cuModuleGetGlobal(&mut size, module, c"total".as_ptr()))?;
        cu::cuMemcpyDtoH((&raw mut total).cast(), variable, size)?;
        assert_eq!((*(managed as *const u32), *own_address.cast::<u32>(), total, size), (41, 42, 42, 4));
        assert_eq!(cupria::Placement::of(managed)?, cupria::Placement::Managed(Some(Device::new(0)?)));
        cu::cuMemHostUnregister(own_address)?;
        cu::cuMemFree(managed)?;
        Ok(cu::cuModuleUnload(module)?)
    }
}

#[test]
fn a_pool_keeps_accounts_and_its_limit() -> Result<()> {
    let stream = Device::new(0)?.create_stream()?;
    stream.context()?.set_current()?;
    let mut properties = cu::CUmemPoolProps {
        allocType: cu::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        maxSize: 64 << 20,
        ..Default::default()
    };
    properties.location.type_ = cu::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    // SAFETY: every handle and address is used between its creation and its release.
    unsafe {
        let pool = made!(cuMemPoolCreate(&properties))?;
        let in_use = || {
            let (attribute, mut bytes) = (cu::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0u64);
            stream.sync()?;
            cu::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast())?;
            Result::<u64>::Ok(bytes)
        };
        let address = made!(cuMemAllocFromPoolAsync(1 << 20, pool, stream.raw()))?;
        assert_eq!(in_use(), Ok(1 << 20));
        let too_much = made!(cuMemAllocFromPoolAsync(1 << 30, pool, stream.raw()));
        assert_eq!(status(too_much), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        cu::cuMemFreeAsync(address, stream.raw())?;
        assert_eq!(in_use(), Ok(0));
        Ok(cu::cuMemPoolDestroy(pool)?)
    }
}

#[test]
fn mistakes_get_the_same_codes() -> Result<()> {
    use CUresult as R;

    let device = Device::new(0)?;
    // SAFETY: every handle and address is live, or is one that the driver checks.
    unsafe {
        assert_eq!(status(made!(cuMemAlloc(4))), R::CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(status(made!(cuDeviceGet(99))), R::CUDA_ERROR_INVALID_DEVICE);
        device.set_current()?;
        let address = made!(cuMemAlloc(1 << 21))?;
        let timed = made!(cuEventCreate(0))?;
        let created = made!(cuCtxCreate_v2(0, device.raw()))?;
        let elsewhere = made!(cuStreamCreate(0))?;
        assert_eq!(made!(cuCtxPopCurrent())?, created);
        for (outcome, expected) in [
            (status(made!(cuMemAlloc(0))), R::CUDA_ERROR_INVALID_VALUE),
            (status(made!(cuEventCreate(4))), R::CUDA_ERROR_INVALID_VALUE),
            (status(made!(cuEventElapsedTime(timed, timed))), R::CUDA_ERROR_INVALID_HANDLE),
            (status(cu::cuEventRecord(timed, elsewhere)), R::CUDA_ERROR_INVALID_HANDLE),
            (status(cu::cuMemsetD8(address, 0, 1 << 23)), R::CUDA_ERROR_INVALID_VALUE),
            (status(cu::cuMemFree(address + 256)), R::CUDA_ERROR_INVALID_VALUE),
            (status(cu::cuMemFree(address)), R::CUDA_SUCCESS),
            (status(cu::cuMemFree(0)), R::CUDA_SUCCESS),
        ] {
            assert_eq!(outcome, expected);
        }
        cu::cuEventDestroy(timed)?;
        Ok(cu::cuCtxDestroy(created)?)
    }
}
