//! NVIDIA's driver as a resolver.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr::{self, NonNull};

use super::{CUdriverProcAddress_flags, CUresult, Resolver, entry, pfn};

/// The driver that is installed on this machine, and the default resolver.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemDriver;

// SAFETY: the library is never unloaded, and `cuGetProcAddress` returns the signature of the version asked for.
unsafe impl Resolver for SystemDriver {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Driver::load(LEGACY_STREAM)?.resolve(name, version)
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Driver::load(CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)?
            .resolve(name, version)
    }
}

const LEGACY_STREAM: CUdriverProcAddress_flags = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_LEGACY_STREAM;

struct Driver(pfn::cuGetProcAddress, CUdriverProcAddress_flags);

impl Driver {
    fn load(flags: CUdriverProcAddress_flags) -> Result<Self, String> {
        let library = cupria_pathfinder::load_library("cuda").map_err(|error| error.to_string())?;
        let address = library
            .symbol(c"cuGetProcAddress_v2")
            .ok_or("the NVIDIA driver is older than CUDA 12.0; install version 525 or newer")?;
        // SAFETY: this is the signature of the symbol.
        Ok(Self(unsafe { transmute::<NonNull<c_void>, pfn::cuGetProcAddress>(address) }, flags))
    }

    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        // A driver cannot know signatures from its future, so it must not get to offer an older one in their place.
        if version > self.version()? { Ok(None) } else { self.look_up(name, version) }
    }

    fn look_up(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let mut address = ptr::null_mut();
        let mut outcome = Default::default();
        // SAFETY: the name is a C string, and both results have a valid place.
        match unsafe { self.0(name.as_ptr(), &mut address, version, self.1.0.into(), &mut outcome) } {
            CUresult::CUDA_SUCCESS => Ok(NonNull::new(address)),
            CUresult::CUDA_ERROR_NOT_FOUND | CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            status => Err(unusable(status)),
        }
    }

    fn version(&self) -> Result<i32, String> {
        let function = entry::cuDriverGetVersion.function();
        let address = self.look_up(function.symbol, function.version)?;
        let address = address.ok_or("the NVIDIA driver does not report its version")?;
        let mut version = 0;
        // SAFETY: the driver returned this function for its name and version, and the result has a valid place.
        match unsafe { transmute::<NonNull<c_void>, pfn::cuDriverGetVersion>(address)(&mut version) } {
            CUresult::CUDA_SUCCESS => Ok(version),
            status => Err(unusable(status)),
        }
    }
}

fn unusable(status: CUresult) -> String {
    let advice = match status {
        CUresult::CUDA_ERROR_STUB_LIBRARY => "take the toolkit's stubs folder off the library search path",
        _ => "check the installation with nvidia-smi",
    };
    format!("{status:?}: the NVIDIA driver was loaded but does not work; {advice}")
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_char, c_int};

    use super::super::CUdriverProcAddressQueryResult;
    use super::*;

    /// A CUDA 12.4 driver whose version query returns `STATUS`, and which has `cuInit` at any version.
    unsafe extern "C" fn get_proc_address<const STATUS: u32>(
        name: *const c_char,
        address: *mut *mut c_void,
        _: c_int,
        _: u64,
        _: *mut CUdriverProcAddressQueryResult,
    ) -> CUresult {
        unsafe extern "C" fn version<const STATUS: u32>(version: *mut c_int) -> CUresult {
            // SAFETY: the resolver passes a valid place.
            unsafe { *version = 12040 };
            CUresult(STATUS)
        }
        // SAFETY: the resolver passes a C string and a valid place.
        unsafe {
            *address = match CStr::from_ptr(name).to_bytes() {
                b"cuDriverGetVersion" => version::<STATUS> as *mut c_void,
                b"cuInit" => ptr::dangling_mut(),
                _ => ptr::null_mut(),
            };
        }
        CUresult::CUDA_SUCCESS
    }

    #[test]
    fn a_driver_is_not_asked_for_versions_after_its_own() {
        let driver = Driver(get_proc_address::<0>, LEGACY_STREAM);
        assert_eq!(driver.resolve(c"cuInit", 12040), Ok(Some(NonNull::dangling())));
        assert_eq!(driver.resolve(c"cuInit", 12050), Ok(None));
        assert_eq!(driver.resolve(c"cuUnknown", 2000), Ok(None));
    }

    #[test]
    fn a_stub_library_is_named() {
        let driver = Driver(get_proc_address::<{ CUresult::CUDA_ERROR_STUB_LIBRARY.0 }>, LEGACY_STREAM);
        assert!(driver.resolve(c"cuInit", 2000).unwrap_err().starts_with("CUDA_ERROR_STUB_LIBRARY: "));
    }
}
