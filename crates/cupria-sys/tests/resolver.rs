//! The life of the driver's table. It is global, so one test walks through it in order.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use cupria_sys::driver::*;

struct Absent(&'static str);

// SAFETY: it returns no address.
unsafe impl Resolver for Absent {
    fn resolve(&self, _: &CStr, _: i32) -> Result<Option<NonNull<c_void>>, String> {
        Err(self.0.into())
    }
}

/// A few functions of a CUDA 12.0 driver.
struct OldDriver(Mutex<Vec<(String, i32)>>);

static OLD_DRIVER: OldDriver = OldDriver(Mutex::new(Vec::new()));

// SAFETY: `provide` checks each function's type.
unsafe impl Resolver for OldDriver {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        self.0.lock().map_err(|error| error.to_string())?.push((name.to_string_lossy().into(), version));
        Ok(entry::cuDeviceGet.provide(name, version, device_get).or(entry::cuEventElapsedTime_v1.provide(
            name,
            version,
            elapsed_time,
        )))
    }
}

unsafe extern "C" fn device_get(device: *mut CUdevice, ordinal: c_int) -> CUresult {
    // SAFETY: the test passes a valid place.
    unsafe { *device = ordinal };
    match ordinal {
        0..4 => CUresult::CUDA_SUCCESS,
        4 => CUresult::CUDA_ERROR_INVALID_DEVICE,
        _ => CUresult(123_456),
    }
}

unsafe extern "C" fn elapsed_time(milliseconds: *mut f32, _: CUevent, _: CUevent) -> CUresult {
    // SAFETY: the test passes a valid place.
    unsafe { *milliseconds = 1.5 };
    CUresult::CUDA_SUCCESS
}

fn device(ordinal: c_int) -> Result<CUdevice, Error> {
    let mut device = -1;
    // SAFETY: the result has a valid place.
    unsafe { cuDeviceGet(&mut device, ordinal) }.map(|()| device)
}

#[test]
fn functions_resolve_once_from_the_first_resolver_that_answers() {
    // A failed load carries the loader's message, and is tried again.
    for absent in [&Absent("not in /one"), &Absent("not in /two")] {
        set_resolver(absent).unwrap();
        let error = device(0).unwrap_err();
        assert_eq!((error.kind(), error.status()), (ErrorKind::NoLibrary, None));
        assert_eq!(error.to_string(), absent.0);
    }
    set_resolver(&OLD_DRIVER).unwrap();
    assert_eq!(device(3), Ok(3));
    assert_eq!(set_resolver(&SystemDriver), Err(ResolverInUse));

    let error = device(4).unwrap_err();
    assert_eq!(
        (error.function(), error.status()),
        ("cuDeviceGet", Some(CUresult::CUDA_ERROR_INVALID_DEVICE))
    );
    assert_eq!(error.to_string(), "CUDA_ERROR_INVALID_DEVICE from cuDeviceGet");
    assert_eq!(device(5).unwrap_err().to_string(), "CUresult(123456) from cuDeviceGet");

    for _ in 0..2 {
        let mut milliseconds = 0.0;
        // SAFETY: the result has a valid place, and this driver ignores the events.
        unsafe { cuEventElapsedTime(&mut milliseconds, CUevent::default(), CUevent::default()) }.unwrap();
        assert_eq!(milliseconds, 1.5);

        // SAFETY: this driver lacks the function, so it never runs.
        let error = unsafe { cuCtxCreate(ptr::null_mut(), ptr::null_mut(), 0, 0) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MissingFunction);
        assert_eq!(error.to_string(), "the CUDA driver lacks cuCtxCreate, which needs CUDA 12.5 or newer");
    }

    let asked = [
        ("cuDeviceGet", 2000),
        ("cuEventElapsedTime", 12080),
        ("cuEventElapsedTime", 2000),
        ("cuCtxCreate", 12050),
    ];
    assert_eq!(*OLD_DRIVER.0.lock().unwrap(), asked.map(|(name, version)| (name.to_owned(), version)));
}
