//! The exceptions of calls that fail, or cannot be made.

use cupria_sys::ErrorKind;
use cupria_sys::erased::Unavailable;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::tables::{Module, module_path};

fn instance<'py>(py: Python<'py>, module: &str, class: &str, arguments: impl PyCallArgs<'py>) -> PyErr {
    py.import(module)
        .and_then(|module| module.call_method1(class, arguments))
        .map_or_else(|error| error, PyErr::from_value)
}

#[cold]
pub(crate) fn unavailable(py: Python<'_>, (kind, message): Unavailable) -> PyErr {
    match kind {
        ErrorKind::NoLibrary => instance(py, "cupria.pathfinder", "DynamicLibNotFoundError", (message,)),
        ErrorKind::MissingFunction => {
            instance(py, "cupria.bindings._internal.utils", "FunctionNotFoundError", (message,))
        }
        _ => PyRuntimeError::new_err(message),
    }
}

/// The module's own exception.
#[cold]
pub(crate) fn of_status<'py>(py: Python<'py>, module: &Module, arguments: impl PyCallArgs<'py>) -> PyErr {
    instance(
        py,
        &format!("cupria.bindings.{}", module_path(module.library)),
        module.error.unwrap_or_default(),
        arguments,
    )
}

/// The exception for what a function returned. Where cuFile blames the driver, the upper half is the driver's status.
#[cold]
pub(crate) fn of_returned(py: Python<'_>, module: &Module, returned: u64) -> PyErr {
    const CUDA_DRIVER_ERROR: u32 = 5011;
    match (module.library, returned as u32) {
        ("cufile", CUDA_DRIVER_ERROR) => of_status(py, module, (returned as u32, (returned >> 32) as i32)),
        _ => of_status(py, module, (returned as u32,)),
    }
}

/// Whether Python code has been given the status of a kernel's fault, since a test last cleared this.
pub static HAS_GIVEN_FAULT: AtomicBool = AtomicBool::new(false);

/// Notes a status of the driver or the runtime that Python code is about to get.
#[inline]
pub fn note_status(status: u32) {
    // An illegal address, a timeout, an assertion, a misaligned address and any other failed launch.
    if matches!(status, 700 | 702 | 710 | 716 | 719) {
        HAS_GIVEN_FAULT.store(true, Ordering::Relaxed);
    }
}
