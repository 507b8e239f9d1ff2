//! The structures of DLPack 1.x.

use std::ffi::{CStr, c_int, c_void};

use pyo3::ffi::PyObject;

pub const MAJOR_VERSION: u32 = 1;

pub const DEVICE_CPU: i32 = 1;
pub const DEVICE_CUDA: i32 = 2;
pub const DEVICE_CUDA_HOST: i32 = 3;
pub const DEVICE_CUDA_MANAGED: i32 = 13;

pub const TYPE_INT: u8 = 0;
pub const TYPE_COMPLEX: u8 = 5;

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub type_code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

pub type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

#[repr(C)]
pub struct Unversioned {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
}

#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
    pub flags: u64,
    pub tensor: Tensor,
}

/// A tensor with its deleter, in either of the two layouts.
pub trait Managed: Sized {
    /// The name of a capsule that no consumer has taken yet.
    const CAPSULE: &'static CStr;

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self;
}

impl Managed for Unversioned {
    const CAPSULE: &'static CStr = c"dltensor";

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter }
    }
}

impl Managed for Versioned {
    const CAPSULE: &'static CStr = c"dltensor_versioned";

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        Self { version: [MAJOR_VERSION, 0], context: std::ptr::null_mut(), deleter, flags: 0, tensor }
    }
}

/// The table behind a class's `__dlpack_c_exchange_api__`, which lives as long as the process.
#[repr(C)]
pub struct ExchangeApi {
    pub(super) version: [u32; 2],
    previous: usize,
    unused: [usize; 3],
    pub(super) borrow_tensor: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    pub(super) current_stream: Option<unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int>,
}
