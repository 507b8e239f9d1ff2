//! Python functions in place of the C ones that a stream, or a user object, calls.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::OnceLock;

use cupria_sys::driver::{self, CUstream, CUstreamCaptureStatus};
use pyo3::prelude::*;

use crate::generated::HandleKind;
use crate::to_c::{self, Object};
use crate::types::Type;

/// Runs its argument attached, on one of the driver's threads, unless the interpreter is ending.
pub type EnterPython = fn(&mut dyn FnMut(Python<'_>));

pub(crate) static ENTER_PYTHON: OnceLock<EnterPython> = OnceLock::new();

struct Pending {
    function: Py<PyAny>,
    data: Py<PyAny>,
    /// The types of the stream and the status, for a function that takes those first.
    leading: Option<[Type; 2]>,
    /// A graph may run what it captured any number of times, so that is never freed.
    is_captured: bool,
}

/// Frees the function when dropped, so forget it once the driver has taken it.
pub(super) struct PythonCallback {
    pub code: u64,
    /// Not a box, since the driver's thread may free it before the call that gave it has returned.
    pending: NonNull<Pending>,
}

impl Drop for PythonCallback {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the driver has not taken it.
        drop(unsafe { Box::from_raw(self.pending.as_ptr()) });
    }
}

impl PythonCallback {
    /// `None` if `function` is not a plain Python callable.
    pub fn wrap(
        ty: Type,
        function: &Object<'_>,
        data: &Object<'_>,
        stream: Option<u64>,
    ) -> PyResult<Option<Self>> {
        if !function.is_callable() || to_c::function_pointer(function)?.is_some() {
            return Ok(None);
        }
        let types = |module, stream, status| {
            let parse = |name| Type::parse(crate::tables::Module::named(module)?, name);
            Some([parse(stream)?, parse(status)?])
        };
        let leading = match ty {
            Type::Handle(HandleKind::CUstreamCallback) => types("driver", "CUstream", "CUresult"),
            Type::Handle(kind) if kind.name() == "cudaStreamCallback_t" => {
                types("runtime", "cudaStream_t", "cudaError_t")
            }
            _ => None,
        };
        let code = if leading.is_some() { after_stream as *const () } else { alone as *const () } as u64;
        let py = function.py();
        let function = function.clone().unbind();
        let data = data.clone().unbind();
        let is_captured = stream.is_some_and(|stream| py.detach(|| is_capturing(stream)));
        let pending = Box::leak(Box::new(Pending { function, data, leading, is_captured })).into();
        Ok(Some(Self { code, pending }))
    }

    pub fn data(&self) -> u64 {
        self.pending.as_ptr() as u64
    }
}

fn is_capturing(stream: u64) -> bool {
    let stream = if stream == 0 && super::is_per_thread() {
        driver::CU_STREAM_PER_THREAD
    } else {
        CUstream(stream as _)
    };
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: `status` is a valid place, and a raw stream from Python is taken on trust, as ctypes does.
    let _ = unsafe { driver::cuStreamIsCapturing(stream, &mut status) };
    status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
}

/// # Safety
/// `pending` must be the `data` of a forgotten [`PythonCallback`] that has not been freed.
unsafe extern "C" fn alone(pending: *mut c_void) {
    // SAFETY: the contract is that of this call.
    unsafe { after_stream(0, 0, pending) }
}

/// # Safety
/// As for [`alone`].
unsafe extern "C" fn after_stream(stream: usize, status: u32, pending: *mut c_void) {
    let Some(enter) = ENTER_PYTHON.get() else { return };
    enter(&mut |py| {
        // SAFETY: the contract gives a `Pending` that has not been freed.
        let &Pending { ref function, ref data, leading, is_captured } =
            unsafe { &*pending.cast::<Pending>() };
        let outcome = match leading {
            None => function.call1(py, (data,)),
            // SAFETY: neither is a string.
            Some([stream_type, status_type]) => unsafe {
                (stream_type.object_of(py, stream as u64)).and_then(|stream| {
                    function.call1(py, (stream, status_type.object_of(py, status.into())?, data))
                })
            },
        };
        if let Err(error) = outcome {
            error.write_unraisable(py, Some(function.bind(py)));
        }
        if !is_captured {
            // SAFETY: it came from a box, and the driver calls it once.
            drop(unsafe { Box::from_raw(pending.cast::<Pending>()) });
        }
    });
}
