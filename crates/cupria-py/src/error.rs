//! The exception classes, and the one place where the core's errors become them.

use cupria::ErrorKind;
use cupria_py_bindings::enum_member;
use cupria_sys::driver::CUresult;
use pyo3::create_exception;
use pyo3::exceptions::{
    PyException, PyMemoryError, PyNotImplementedError, PyOverflowError, PyRuntimeError, PyRuntimeWarning,
    PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

use crate::pathfinder::DynamicLibNotFoundError;

create_exception!(cupria.core, CUDAError, PyException, "A CUDA call failed. `code` is its status.");
create_exception!(cupria.core, NVRTCError, CUDAError, "NVRTC failed. The message holds the compiler's log.");
create_exception!(cupria.core, CUDAWarning, PyRuntimeWarning, "A failure that had no caller to raise to.");

fn out_of_memory_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = CLASS.get_or_try_init(py, || -> PyResult<_> {
        let namespace = PyDict::new(py);
        namespace.set_item("__module__", "cupria.core")?;
        namespace.set_item("__doc__", "A CUDA call failed for lack of memory.")?;
        let bases = (py.get_type::<CUDAError>(), py.get_type::<PyMemoryError>());
        Ok(py.get_type::<PyType>().call1(("CUDAOutOfMemoryError", bases, namespace))?.cast_into()?.unbind())
    })?;
    Ok(class.bind(py))
}

pub fn classes(py: Python<'_>) -> PyResult<[Bound<'_, PyType>; 4]> {
    let base = py.get_type::<CUDAError>();
    base.setattr("code", py.None())?;
    Ok([base, out_of_memory_class(py)?.clone(), py.get_type::<CUDAWarning>(), py.get_type::<NVRTCError>()])
}

fn with_code(class: &Bound<'_, PyType>, message: String, codes: &str, code: u32) -> PyResult<PyErr> {
    let error = class.call1((message,))?;
    error.setattr("code", enum_member(class.py(), codes, code.into())?)?;
    Ok(PyErr::from_value(error))
}

/// The class spells the status as upstream does, so the message loses its own first word.
fn with_status(py: Python<'_>, library: &str, status: u32, message: &str) -> PyResult<PyErr> {
    let module = py.import(format!("cupria.bindings.{}", library.to_lowercase()))?;
    let details = message.split_once(' ').map_or("", |(_, details)| details);
    Ok(PyErr::from_value(module.getattr(format!("{library}Error"))?.call1((status, details))?))
}

#[cold]
pub fn raise(error: cupria::Error) -> PyErr {
    let message = error.to_string();
    error.status().inspect(|status| cupria_py_bindings::note_status(status.0));
    let convert = |py: Python<'_>| match error.kind() {
        ErrorKind::Driver(status @ CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
            with_code(out_of_memory_class(py)?, message, "CUresult", status.0)
        }
        ErrorKind::Driver(status @ CUresult::CUDA_ERROR_LAUNCH_TIMEOUT) => {
            match crate::interrupt::exchange_interruption(None) {
                Some(exception) => Ok(PyErr::from_value(exception.bind(py))),
                None => with_code(&py.get_type::<CUDAError>(), message, "CUresult", status.0),
            }
        }
        ErrorKind::Driver(status) => with_code(&py.get_type::<CUDAError>(), message, "CUresult", status.0),
        ErrorKind::Nvrtc(status) => with_code(&py.get_type::<NVRTCError>(), message, "nvrtcResult", status.0),
        ErrorKind::NvJitLink(status) => with_status(py, "nvJitLink", status.0, &message),
        ErrorKind::Nvvm(status) => with_status(py, "nvvm", status.0, &message),
        ErrorKind::Nvml(status) => with_status(py, "Nvml", status.0, &message),
        ErrorKind::MissingLibrary => Ok(DynamicLibNotFoundError::new_err(message)),
        ErrorKind::Unsupported => Ok(PyNotImplementedError::new_err(message)),
        ErrorKind::InvalidValue => Ok(PyValueError::new_err(message)),
        ErrorKind::WrongType => Ok(PyTypeError::new_err(message)),
        ErrorKind::OutOfRange => Ok(PyOverflowError::new_err(message)),
        _ => Ok(PyRuntimeError::new_err(message)),
    };
    match cupria_py_interpreter::gil::if_attached(convert) {
        Some(Ok(exception) | Err(exception)) => exception,
        None => PyRuntimeError::new_err(error.to_string()),
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for cupria::Result<T> {
    #[inline(always)]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(raise)
    }
}

/// Calls the core without the GIL. Any driver call that takes the driver's locks can end up waiting for
/// a host function, and that may be waiting for the GIL.
#[inline(always)]
pub fn detached<T: Send>(py: Python<'_>, call: impl FnOnce() -> cupria::Result<T> + Send) -> PyResult<T> {
    py.detach(call).or_raise()
}

#[cold]
pub fn expected(what: &str, found: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(format!("expected {what}, got {}", type_name(found)))
}

/// The driver's error for a bad argument, where cuda-python lets the driver see it.
#[cold]
pub fn refused(problem: impl std::fmt::Display) -> PyErr {
    raise(cupria::Error::driver(CUresult::CUDA_ERROR_INVALID_VALUE, problem))
}

pub fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().fully_qualified_name().map_or_else(|_| "an object".to_owned(), |name| name.to_string())
}

/// The error of a class whose instances only come from `source`.
pub fn no_constructor<T>(class: &str, source: &str) -> PyResult<T> {
    Err(PyRuntimeError::new_err(format!("{class} objects cannot be instantiated directly; use {source}")))
}
