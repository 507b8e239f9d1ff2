//! The exceptions of `cupria.pathfinder`.

use cupria_pathfinder::Error;
use cupria_pathfinder::catalog::PROGRAMS;
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, create_exception};

use crate::options::add_method;

create_exception!(cupria.pathfinder, DynamicLibNotFoundError, PyRuntimeError, "A library was not found.");
create_exception!(
    cupria.pathfinder,
    DynamicLibNotAvailableError,
    DynamicLibNotFoundError,
    "A library does not exist for this platform."
);
create_exception!(
    cupria.pathfinder,
    DynamicLibUnknownError,
    DynamicLibNotFoundError,
    "The catalog has no library of that name."
);
create_exception!(
    cupria.pathfinder,
    StaticLibNotFoundError,
    PyRuntimeError,
    "A static library was not found."
);
create_exception!(
    cupria.pathfinder,
    BitcodeLibNotFoundError,
    PyRuntimeError,
    "A bitcode library was not found."
);
create_exception!(
    cupria.pathfinder,
    UnsupportedBinaryError,
    PyException,
    "The catalog has no program of that name."
);
create_exception!(
    cupria.pathfinder,
    UnsupportedArchError,
    PyRuntimeError,
    "This Python is for a kind of Windows that NVIDIA ships no libraries for."
);

pub(super) fn classes(py: Python<'_>) -> PyResult<[Bound<'_, PyAny>; 7]> {
    let arch = py.get_type::<UnsupportedArchError>();
    let binary = py.get_type::<UnsupportedBinaryError>();
    add_method(&arch, wrap_pyfunction!(keep_platform_tag, py)?)?;
    add_method(&arch, wrap_pyfunction!(describe_platform_tag, py)?)?;
    add_method(&binary, wrap_pyfunction!(keep_utility, py)?)?;
    add_method(&binary, wrap_pyfunction!(describe_utility, py)?)?;
    let classes = [
        py.get_type::<BitcodeLibNotFoundError>(),
        py.get_type::<DynamicLibNotAvailableError>(),
        py.get_type::<DynamicLibNotFoundError>(),
        py.get_type::<DynamicLibUnknownError>(),
        py.get_type::<StaticLibNotFoundError>(),
        arch,
        binary,
    ];
    Ok(classes.map(Bound::into_any))
}

#[pyfunction(name = "__init__", text_signature = "(self, platform_tag)")]
fn keep_platform_tag(this: &Bound<'_, PyAny>, platform_tag: &str) -> PyResult<()> {
    this.setattr("args", (platform_tag,))?;
    this.setattr("platform_tag", platform_tag)
}

#[pyfunction(name = "__str__")]
fn describe_platform_tag(this: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(format!(
        "CUDA on Windows needs a Python for win-amd64 or win-arm64, not {}",
        this.getattr("platform_tag")?
    ))
}

#[pyfunction(name = "__init__", text_signature = "(self, utility)")]
fn keep_utility(this: &Bound<'_, PyAny>, utility: &str) -> PyResult<()> {
    this.setattr("args", (utility,))?;
    this.setattr("utility", utility)
}

#[pyfunction(name = "__str__")]
fn describe_utility(this: &Bound<'_, PyAny>) -> PyResult<String> {
    let known = PROGRAMS.iter().map(|program| program.name).collect();
    Ok(Error::unknown_name("program", &this.getattr("utility")?.extract::<String>()?, known).to_string())
}

pub(super) fn of_shared_library(error: Error) -> PyErr {
    match error {
        Error::UnknownName { .. } => DynamicLibUnknownError::new_err(error.to_string()),
        Error::NotAvailable { .. } => DynamicLibNotAvailableError::new_err(error.to_string()),
        _ if error.is_missing() => DynamicLibNotFoundError::new_err(error.to_string()),
        // Not "not found": callers take that to mean that an optional library is absent.
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The error of a static or bitcode library.
pub(super) fn of_file<Missing: PyTypeInfo>(error: Error) -> PyErr {
    match error.is_missing() {
        true => PyErr::new::<Missing, _>(error.to_string()),
        false => PyValueError::new_err(error.to_string()),
    }
}
