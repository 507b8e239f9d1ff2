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
        let library = cupria_pathfinder::load_library("cuda").map_err(|error| error.to_string())?;
        let address = library
            .symbol(c"cuGetProcAddress_v2")
            .ok_or("the NVIDIA driver is older than CUDA 12.0; install version 525 or newer")?;
        // SAFETY: this is the signature of the symbol.
        let driver = Driver(unsafe { transmute::<NonNull<c_void>, pfn::cuGetProcAddress>(address) });
        // A driver cannot know signatures from its future, so it must not get to offer an older one in their place.
        if version > driver.version()? { Ok(None) } else { driver.look_up(name, version) }
    }
}

struct Driver(pfn::cuGetProcAddress);

impl Driver {
    fn look_up(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let flags = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_LEGACY_STREAM.0.into();
        let (mut address, mut outcome) = (ptr::null_mut(), Default::default());
        // SAFETY: the name is a C string, and both results have a valid place.
        match unsafe { self.0(name.as_ptr(), &mut address, version, flags, &mut outcome) } {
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
