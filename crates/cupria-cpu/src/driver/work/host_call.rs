//! A function of the user's, which runs on one of the driver's threads.

use std::ffi::c_void;

use cupria_sys::driver::CUhostFn;

use crate::checks::progress;
use crate::driver::call::{IN_HOST_FUNCTION, Result, fail};

#[derive(Clone, Copy)]
pub struct HostCall {
    pub function: unsafe extern "C" fn(*mut c_void),
    pub data: usize,
}

/// Runs the user's code, which may not call the driver.
pub fn as_host_function(call: impl FnOnce()) {
    crate::output::flush();
    IN_HOST_FUNCTION.set(true);
    progress::with_host(call);
    IN_HOST_FUNCTION.set(false);
}

impl HostCall {
    pub fn new(function: CUhostFn, data: *mut c_void) -> Result<Self> {
        let function = function.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the function is null"))?;
        Ok(Self { function, data: data as usize })
    }

    pub fn run(self) {
        // SAFETY: the user gave this function for this data.
        as_host_function(|| unsafe { (self.function)(self.data as *mut c_void) });
    }
}
