//! DLPack in Python: capsules for buffers and views, and reading other libraries' arrays.

mod abi;
mod export;
mod import;

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;

pub use self::abi::{ExchangeApi, NO_STREAM, SetError};
pub use self::export::{Request, device_of, export, used_on};
pub use self::import::{adopt, from_capsule, request, request_for, take};

/// The protocol's error for an array that cannot be exchanged.
#[cold]
pub fn refusal(error: cupria::Error) -> PyErr {
    PyBufferError::new_err(error.to_string())
}

/// A consumer's stream. DLPack numbers the default streams as the driver does, and means the legacy one by
/// `None`. The result is `None` for a consumer that wants no ordering.
#[inline(always)]
pub fn consumer(stream: Option<i64>) -> PyResult<Option<cupria_sys::driver::CUstream>> {
    match stream.unwrap_or(1) {
        NO_STREAM => Ok(None),
        ..0 => Err(PyValueError::new_err("the stream must be None, -1 or a stream's handle")),
        handle => Ok(Some(cupria_sys::driver::CUstream(handle as _))),
    }
}
