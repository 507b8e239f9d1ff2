//! `cupria.pathfinder`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use cupria_pathfinder::{Error, FoundVia};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use pyo3::{create_exception, intern};

use crate::options::{Field, Initial, OptionsClass};

const MODULE: &str = "cupria.pathfinder";
/// The release of `cuda.pathfinder` whose API this is. Clients parse it.
const UPSTREAM_VERSION: &str = "1.10.2";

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

static LOADED_DL: OptionsClass = OptionsClass::new(
    MODULE,
    "LoadedDL",
    "A loaded library. Its handle is shared by the whole process, so never close it.",
    &[
        Field::new("abs_path", "str | None", Initial::Required),
        Field::new("was_already_loaded_from_elsewhere", "bool", Initial::Required),
        Field::new("_handle_uint", "int", Initial::Required),
        Field::new("found_via", "str", Initial::Required),
    ],
);

static LOCATED_HEADER_DIR: OptionsClass = OptionsClass::new(
    MODULE,
    "LocatedHeaderDir",
    "A folder of headers, and the step of the search that found it.",
    &[
        Field::new("abs_path", "str | None", Initial::Required),
        Field::new("found_via", "str", Initial::Required),
    ],
);

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    namespace.set_item("__version__", UPSTREAM_VERSION)?;
    let members = [
        py.get_type::<DynamicLibNotAvailableError>().into_any(),
        py.get_type::<DynamicLibNotFoundError>().into_any(),
        py.get_type::<DynamicLibUnknownError>().into_any(),
        LOADED_DL.type_object(py)?.into_any(),
        LOCATED_HEADER_DIR.type_object(py)?.into_any(),
        wrap_pyfunction!(find_nvidia_header_directory, py)?.into_any(),
        wrap_pyfunction!(load_nvidia_dynamic_lib, py)?.into_any(),
        wrap_pyfunction!(locate_nvidia_header_directory, py)?.into_any(),
    ];
    crate::publish(namespace, members)
}

/// Tells the search where this interpreter has its wheels. This touches no file.
///
/// `site-packages` folders come first, as upstream searches only those. The rest of `sys.path` follows, so
/// that `pip install --target` works, but never the working directory.
pub fn share_import_path(py: Python<'_>) -> PyResult<()> {
    let entries = py.import(intern!(py, "sys"))?.getattr(intern!(py, "path"))?.try_iter()?;
    let dirs = entries.filter_map(|entry| entry.ok()?.cast::<PyString>().ok()?.extract::<OsString>().ok());
    let (mut sites, others): (Vec<_>, Vec<_>) = dirs
        .map(PathBuf::from)
        .partition(|dir| dir.ends_with("site-packages") || dir.ends_with("dist-packages"));
    let working_dir = env::current_dir().ok();
    sites.extend(others.into_iter().filter(|dir| Some(dir) != working_dir.as_ref()));
    cupria_pathfinder::set_site_packages(sites);
    Ok(())
}

/// Loads one of NVIDIA's libraries, such as "nvrtc", and keeps it loaded.
///
/// A copy that the process already has wins. Then come wheels, conda, the system's loader, CUDA_PATH or
/// CUDA_HOME, and other installed toolkits. Later calls return the same object.
#[pyfunction]
fn load_nvidia_dynamic_lib<'py>(libname: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    static RESULTS: Results = Results::new();
    RESULTS.get_or_find(libname, |py, name| {
        let library = py.detach(|| cupria_pathfinder::load_library(name)).map_err(library_error)?;
        let found_via = library.found_via();
        let handle = library.raw_handle().as_ptr().expose_provenance();
        let fields =
            (library.path().as_os_str(), found_via == FoundVia::AlreadyLoaded, handle, found_via.as_str());
        LOADED_DL.type_object(py)?.call1(fields)
    })
}

/// Finds a set of headers, such as "cudart" or "cccl", and says how. Gives None if it is not installed.
#[pyfunction]
fn locate_nvidia_header_directory<'py>(libname: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    static RESULTS: Results = Results::new();
    RESULTS.get_or_find(libname, |py, name| {
        match py.detach(|| cupria_pathfinder::find_header_directory(name)) {
            Ok(Some(dir)) => {
                LOCATED_HEADER_DIR.type_object(py)?.call1((dir.path.as_os_str(), dir.found_via.as_str()))
            }
            Ok(None) => Ok(py.None().into_bound(py)),
            Err(error) => Err(PyRuntimeError::new_err(error.to_string())),
        }
    })
}

/// The folder of a set of headers, such as "cudart" or "cccl", or None if it is not installed.
#[pyfunction]
fn find_nvidia_header_directory<'py>(libname: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    let located = locate_nvidia_header_directory(libname)?;
    if located.is_none() { Ok(located) } else { located.getattr(intern!(libname.py(), "abs_path")) }
}

fn library_error(error: Error) -> PyErr {
    match error {
        Error::UnknownName { .. } => DynamicLibUnknownError::new_err(error.to_string()),
        Error::NotFound { .. } => DynamicLibNotFoundError::new_err(error.to_string()),
        // Not "not found": callers take that to mean that an optional library is absent.
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// One object for each name that was found, since clients assign to its fields and ask again.
struct Results(PyOnceLock<Py<PyDict>>);

impl Results {
    const fn new() -> Self {
        Self(PyOnceLock::new())
    }

    fn get_or_find<'py>(
        &self,
        name: &Bound<'py, PyString>,
        find: impl FnOnce(Python<'py>, &str) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = name.py();
        let results = self.0.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        if let Some(result) = results.get_item(name)? {
            return Ok(result);
        }
        share_import_path(py)?;
        let result = find(py, &name.to_string_lossy())?;
        if result.is_none() {
            Ok(result)
        } else {
            results.call_method1(intern!(py, "setdefault"), (name, result))
        }
    }
}
