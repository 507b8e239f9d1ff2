//! The parts of DLPack that belong to Python: its capsules, and the table of the C exchange API.

use std::ffi::{CStr, c_char, c_int, c_void};

use cupria::dlpack::{Tensor, Versioned};
use pyo3::ffi::PyObject;

/// The names of a capsule that no consumer has taken yet, and of one that has been taken.
pub const VERSIONED: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];
pub const UNVERSIONED: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

/// What a consumer passes as its stream to say that it needs no ordering.
pub const NO_STREAM: i64 = -1;

/// Takes a context, the name of an exception class, and a message.
pub type SetError = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

/// The table behind a class's `__dlpack_c_exchange_api__`, which lives as long as the process. Each function
/// returns 0, or else sets an exception.
#[repr(C)]
pub struct ExchangeApi {
    pub version: [u32; 2],
    pub previous: usize,
    pub allocate: Option<
        unsafe extern "C" fn(*mut Tensor, *mut *mut Versioned, *mut c_void, Option<SetError>) -> c_int,
    >,
    pub export: Option<unsafe extern "C" fn(*mut PyObject, *mut *mut Versioned) -> c_int>,
    pub import: Option<unsafe extern "C" fn(*mut Versioned, *mut *mut PyObject) -> c_int>,
    pub borrow_tensor: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    pub current_stream: Option<unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int>,
}

impl ExchangeApi {
    pub const CAPSULE: &CStr = c"dlpack_exchange_api";
}
