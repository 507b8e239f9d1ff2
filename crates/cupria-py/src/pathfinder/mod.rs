//! `cupria.pathfinder`.

mod errors;

use std::collections::BTreeSet;
use std::env;
use std::ffi::{CString, OsString};
use std::path::PathBuf;

use cupria_pathfinder::catalog::{self, Entry, Family, Platform};
use cupria_pathfinder::{Error, FoundVia, Located};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyUserWarning};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};

pub use errors::DynamicLibNotFoundError;
use errors::{BitcodeLibNotFoundError, StaticLibNotFoundError, UnsupportedArchError, UnsupportedBinaryError};

use crate::argument::FromArgument;
use crate::options::{Field, Initial, Options, OptionsClass};

const MODULE: &str = "cupria.pathfinder";
/// The release of `cuda.pathfinder` whose API this is. Clients parse it.
const UPSTREAM_VERSION: &str = "1.10.2";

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
)
.post_init(resolve_header_dir);

fn resolve_header_dir(record: &Options<'_>) -> PyResult<()> {
    let path = record.extract::<Option<PathBuf>>("abs_path")?.filter(|path| !path.as_os_str().is_empty());
    let path = path.map(|path| cupria_pathfinder::resolved(&path).into_os_string());
    record.set("abs_path", &path.into_pyobject(record.py())?)
}

const fn located_class(name: &'static str, doc: &'static str) -> OptionsClass {
    const FIELDS: &[Field] = &[
        Field::new("name", "str", Initial::Required),
        Field::new("abs_path", "str", Initial::Required),
        Field::new("filename", "str", Initial::Required),
        Field::new("found_via", "str", Initial::Required),
    ];
    OptionsClass::new(MODULE, name, doc, FIELDS).frozen()
}

static LOCATED_DYNAMIC_LIB: OptionsClass =
    located_class("LocatedDynamicLib", "A shared library's file, and the step of the search that found it.");
static LOCATED_STATIC_LIB: OptionsClass =
    located_class("LocatedStaticLib", "A static library's file, and the step of the search that found it.");
static LOCATED_BITCODE_LIB: OptionsClass =
    located_class("LocatedBitcodeLib", "A bitcode library's file, and the step of the search that found it.");

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let errors = errors::classes(py)?;
    if cfg!(all(windows, target_pointer_width = "32")) {
        return Err(UnsupportedArchError::new_err(
            py.import("sysconfig")?.call_method0("get_platform")?.unbind(),
        ));
    }
    let members = [
        LOADED_DL.type_object(py)?.into_any(),
        LOCATED_BITCODE_LIB.type_object(py)?.into_any(),
        LOCATED_DYNAMIC_LIB.type_object(py)?.into_any(),
        LOCATED_HEADER_DIR.type_object(py)?.into_any(),
        LOCATED_STATIC_LIB.type_object(py)?.into_any(),
        wrap_pyfunction!(find_bitcode_lib, py)?.into_any(),
        wrap_pyfunction!(find_nvidia_binary_utility, py)?.into_any(),
        wrap_pyfunction!(find_nvidia_dynamic_lib, py)?.into_any(),
        wrap_pyfunction!(find_nvidia_header_directory, py)?.into_any(),
        wrap_pyfunction!(find_static_lib, py)?.into_any(),
        wrap_pyfunction!(get_cuda_path_or_home, py)?.into_any(),
        wrap_pyfunction!(load_nvidia_dynamic_lib, py)?.into_any(),
        wrap_pyfunction!(locate_bitcode_lib, py)?.into_any(),
        wrap_pyfunction!(locate_nvidia_dynamic_lib, py)?.into_any(),
        wrap_pyfunction!(locate_nvidia_header_directory, py)?.into_any(),
        wrap_pyfunction!(locate_static_lib, py)?.into_any(),
    ];
    crate::publish(namespace, errors.into_iter().chain(members))?;
    for (name, value) in constants(py)? {
        crate::publish_value(namespace, name, value)?;
    }
    // Upstream's first name for it, which clients of that time call.
    let alias = namespace.as_any().get_item("find_nvidia_header_directory")?;
    namespace.set_item("_find_nvidia_header_directory", alias)?;
    namespace.set_item("__version__", UPSTREAM_VERSION)
}

fn constants(py: Python<'_>) -> PyResult<[(&'static str, Bound<'_, PyAny>); 5]> {
    let here = |table: &'static [Entry]| table.iter().filter(|entry| entry.exists_on(Platform::CURRENT));
    let in_toolkit = |table| here(table).filter(|entry| entry.family == Family::Toolkit);
    let names = |entries: &mut dyn Iterator<Item = &Entry>| {
        PyTuple::new(py, entries.map(|entry| entry.name).collect::<Vec<_>>()).map(Bound::into_any)
    };
    // Upstream has no `crt`, and clients ask upstream for each name in this.
    let headers = in_toolkit(catalog::HEADER_SETS).filter(|set| set.name != "crt");
    let headers = headers.map(|set| (set.name, set.layout(Platform::CURRENT).names.first()));
    Ok([
        ("SUPPORTED_BINARY_UTILITIES", names(&mut here(catalog::PROGRAMS))?),
        ("SUPPORTED_BITCODE_LIBS", names(&mut here(catalog::BITCODE_LIBRARIES))?),
        ("SUPPORTED_HEADERS_CTK", headers.into_py_dict(py)?.into_any()),
        ("SUPPORTED_NVIDIA_LIBNAMES", names(&mut in_toolkit(catalog::LIBRARIES))?),
        ("SUPPORTED_STATIC_LIBS", names(&mut here(catalog::STATIC_LIBRARIES))?),
    ])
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

/// A name to look up. As upstream has it, what is no `str` is an unknown name like any other.
struct Name(String);

impl FromArgument<'_, '_> for Name {
    fn convert(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let text = match object.cast::<PyString>() {
            Ok(text) => text.to_owned(),
            Err(_) => object.repr()?,
        };
        Ok(Self(text.to_string_lossy().into()))
    }
}

/// Loads one of NVIDIA's libraries, such as "nvrtc", after those that it needs, and keeps it loaded.
///
/// A copy that the process already has wins. Then come wheels, conda, the system's loader, CUDA_PATH or
/// CUDA_HOME, and other installed toolkits. Later calls return the same object.
#[crate::pyfunction]
fn load_nvidia_dynamic_lib(py: Python<'_>, libname: Name) -> PyResult<Bound<'_, PyAny>> {
    share_import_path(py)?;
    let library =
        py.detach(|| cupria_pathfinder::load_library(&libname.0)).map_err(errors::of_shared_library)?;
    let handle = library.raw_handle().as_ptr().expose_provenance();
    // After `cache_clear`, the first step of a new search would find the library in the process.
    static GIVEN: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    let is_new = GIVEN.lock().insert(handle);
    let found_via = if is_new { library.found_via() } else { FoundVia::AlreadyLoaded };
    let fields =
        (library.path().as_os_str(), found_via == FoundVia::AlreadyLoaded, handle, found_via.as_str());
    LOADED_DL.type_object(py)?.call1(fields)
}

/// Finds a set of headers, such as "cudart" or "cccl", and says how. Gives None if it is not installed.
#[crate::pyfunction]
fn locate_nvidia_header_directory(py: Python<'_>, libname: Name) -> PyResult<Bound<'_, PyAny>> {
    share_import_path(py)?;
    match py.detach(|| cupria_pathfinder::find_header_directory(&libname.0)) {
        Ok(Some(dir)) => {
            LOCATED_HEADER_DIR.type_object(py)?.call1((dir.path.as_os_str(), dir.found_via.as_str()))
        }
        Ok(None) => Ok(py.None().into_bound(py)),
        Err(error) => Err(PyRuntimeError::new_err(error.to_string())),
    }
}

/// The folder of a set of headers, such as "cudart" or "cccl", or None if it is not installed.
#[crate::pyfunction]
fn find_nvidia_header_directory<'py>(libname: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // The module's own function remembers its results.
    let located = libname.py().import(MODULE)?.call_method1("locate_nvidia_header_directory", (libname,))?;
    if located.is_none() { Ok(located) } else { located.getattr(intern!(libname.py(), "abs_path")) }
}

/// Runs a search for one file, with the GIL released.
fn search(
    py: Python<'_>,
    name: &str,
    find: fn(&str) -> Result<Located, Error>,
) -> PyResult<Result<Located, Error>> {
    share_import_path(py)?;
    Ok(py.detach(|| find(name)))
}

fn shared_library(py: Python<'_>, name: &str) -> PyResult<Located> {
    search(py, name, cupria_pathfinder::find_library)?.map_err(errors::of_shared_library)
}

fn static_library(py: Python<'_>, name: &str) -> PyResult<Located> {
    search(py, name, cupria_pathfinder::find_static_library)?
        .map_err(errors::of_file::<StaticLibNotFoundError>)
}

fn bitcode_library(py: Python<'_>, name: &str) -> PyResult<Located> {
    search(py, name, cupria_pathfinder::find_bitcode_library)?
        .map_err(errors::of_file::<BitcodeLibNotFoundError>)
}

fn record<'py>(
    py: Python<'py>,
    class: &'static OptionsClass,
    name: &str,
    found: &Located,
) -> PyResult<Bound<'py, PyAny>> {
    class.type_object(py)?.call1((name, found.path.as_os_str(), &found.filename, found.found_via.as_str()))
}

/// The file that `load_nvidia_dynamic_lib` would load, or has loaded. It loads nothing.
#[crate::pyfunction]
fn find_nvidia_dynamic_lib(py: Python<'_>, libname: Name) -> PyResult<OsString> {
    Ok(shared_library(py, &libname.0)?.path.into())
}

/// Finds the file that `load_nvidia_dynamic_lib` would load, or has loaded, and says how. It loads nothing.
#[crate::pyfunction]
fn locate_nvidia_dynamic_lib<'py>(py: Python<'py>, libname: Name) -> PyResult<Bound<'py, PyAny>> {
    record(py, &LOCATED_DYNAMIC_LIB, &libname.0, &shared_library(py, &libname.0)?)
}

/// The file of a static library, such as "cudadevrt".
#[crate::pyfunction]
fn find_static_lib(py: Python<'_>, name: Name) -> PyResult<OsString> {
    Ok(static_library(py, &name.0)?.path.into())
}

/// Finds a static library, such as "cudadevrt", and says how.
#[crate::pyfunction]
fn locate_static_lib<'py>(py: Python<'py>, name: Name) -> PyResult<Bound<'py, PyAny>> {
    record(py, &LOCATED_STATIC_LIB, &name.0, &static_library(py, &name.0)?)
}

/// The file of a bitcode library, such as "device".
#[crate::pyfunction]
fn find_bitcode_lib(py: Python<'_>, name: Name) -> PyResult<OsString> {
    Ok(bitcode_library(py, &name.0)?.path.into())
}

/// Finds a bitcode library, such as "device", and says how.
#[crate::pyfunction]
fn locate_bitcode_lib<'py>(py: Python<'py>, name: Name) -> PyResult<Bound<'py, PyAny>> {
    record(py, &LOCATED_BITCODE_LIB, &name.0, &bitcode_library(py, &name.0)?)
}

/// The file of one of NVIDIA's programs, such as "nvdisasm", or None if it is not installed.
#[crate::pyfunction]
fn find_nvidia_binary_utility(py: Python<'_>, utility_name: Name) -> PyResult<Option<OsString>> {
    match search(py, &utility_name.0, cupria_pathfinder::find_program)? {
        Err(Error::UnknownName { name, .. }) => Err(UnsupportedBinaryError::new_err(name)),
        result => Ok(result.ok().map(|found| found.path.into())),
    }
}

/// The value of CUDA_PATH, or else of CUDA_HOME, or None. It warns if the two name different folders.
#[crate::pyfunction]
fn get_cuda_path_or_home(py: Python<'_>) -> PyResult<Option<OsString>> {
    let path = cupria_pathfinder::cuda_path();
    if let (Some(path), Some(home)) = (&path, cupria_pathfinder::overridden_cuda_home()) {
        let message = format!(
            "CUDA_PATH ({}) and CUDA_HOME ({}) differ; CUDA_PATH is used",
            path.display(),
            home.display()
        );
        // The first frame is that of the wrapper which remembers the result.
        PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(message)?, 2)?;
    }
    Ok(path)
}
