//! DLPack in Python: capsules for buffers and views, and reading other libraries' arrays.
//!
//! 1. An export makes the consumer's stream wait for the memory, and counts as a use on that stream. It never copies.
//! 2. The capsule owns a tensor, which keeps the memory alive. A consumer takes the tensor by renaming the capsule. If
//!    none has, the capsule's destructor deletes it.
//! 3. An import calls `__dlpack__` with the stream that will use the array, which the other library then orders. `take`
//!    claims the tensor for a view, and its deleter runs once, even if the tensor is refused.
//! 4. A launch leaves the tensor in its capsule, and holds that until the kernel has run.
//!
//! The C structures are in the core. `abi` has the capsules' names, and the table of the C exchange API.

mod abi;
mod export;
mod import;

use cupria_py_interpreter::parameters::present;
use cupria_sys::driver::CUstream;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;

pub use self::abi::{ExchangeApi, NO_STREAM, SetError};
pub use self::export::{Request, check_is_in_place, device_of, export, order_after_buffer, used_on};
pub use self::import::{adopt, from_capsule, is_immutable, request, request_for, take};
use crate::foreign::scalars::small_int;

/// The protocol's error for an array that cannot be exchanged.
#[cold]
pub fn refusal(error: cupria::Error) -> PyErr {
    PyBufferError::new_err(error.to_string())
}

/// The stream that an array protocol names. It is a default one, or the protocol's caller keeps it alive during the call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConsumerStream(CUstream);

impl ConsumerStream {
    pub const LEGACY: Self = Self(cupria_sys::driver::CU_STREAM_LEGACY);

    #[inline(always)]
    pub fn raw(self) -> CUstream {
        self.0
    }

    /// The stream for use during the call. With an `owner` that keeps it alive, it may be stored.
    #[inline(always)]
    pub fn wrap(self, owner: Option<cupria::Owner>) -> cupria::Stream {
        // SAFETY: only `consumer` makes one that is not a default stream, from a protocol's argument.
        unsafe { cupria::Stream::from_raw(self.0, owner) }
    }
}

/// A consumer's stream, as a handle or a stream. DLPack numbers the default streams as the driver does, and means
/// the legacy one by `None`. The result is `None` for a consumer that wants no ordering.
#[inline(always)]
pub fn consumer(name: &str, stream: Option<&Bound<'_, PyAny>>) -> PyResult<Option<ConsumerStream>> {
    let read = |stream| small_int(stream).map_or_else(|| other_handle(name, stream), Ok);
    match present(stream).map_or(Ok(1), read)? {
        NO_STREAM => Ok(None),
        ..0 => Err(PyValueError::new_err(format!("{name} must be None, -1 or a stream's handle"))),
        handle => Ok(Some(ConsumerStream(CUstream(handle as _)))),
    }
}

#[inline(never)]
fn other_handle(name: &str, object: &Bound<'_, PyAny>) -> PyResult<i64> {
    match crate::stream::foreign_handle(object)? {
        Some(handle) => Ok(handle as i64),
        None => crate::argument::read(name, object),
    }
}
