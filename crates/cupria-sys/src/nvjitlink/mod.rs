//! nvJitLink, the linker of device code. It needs no driver, and works in a forked child.

#[rustfmt::skip]
mod generated;

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

pub use generated::*;

use crate::resolver::{Catalogued, Resolver};

c_library!("nvJitLink", nvJitLinkResult::NVJITLINK_SUCCESS, AnyRelease);

/// nvJitLink exports each function once for every release so far of its major version, as
/// `__nvJitLinkCreate_12_0`. The plain names serve both majors, but the first releases of CUDA 12 lack them.
struct AnyRelease;

// SAFETY: a function has one signature under all of its names.
unsafe impl Resolver for AnyRelease {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let library = Catalogued("nvJitLink");
        match (library.resolve(name, version)?, CString::new([b"__", name.to_bytes(), b"_12_0"].concat())) {
            (None, Ok(oldest)) => library.resolve(&oldest, version),
            (found, _) => Ok(found),
        }
    }
}
