//! `cupria.bindings.utils`.

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_sys::{ErrorKind, driver, nvvm};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyString};

use crate::keep_alive::MOST_ELEMENTS;
use crate::tables::{Module, Storage};
use crate::to_c::{Object, expected, located};
use crate::types::Type;
use crate::{errors, handle_value, sequence};

fn text<'a>(place: &str, object: &'a Object<'_>) -> PyResult<&'a str> {
    let text = object.cast::<PyString>().map_err(|_| expected("a str", object));
    text.and_then(|text| text.to_str()).map_err(|error| located(object.py(), place, error))
}

/// Whether an environment variable is on. Unset or blank gives `default`; 0, false, no and off are false.
#[pyfunction]
#[pyo3(signature = (name, default=Python::attach(|py| PyBool::new(py, false).to_owned().into_any().unbind())))]
#[pyo3(text_signature = "(name, default=False)")]
fn envvar_bool(name: &Object<'_>, default: Py<PyAny>) -> PyResult<Py<PyAny>> {
    switch(text("envvar_bool(): name", name)?).map_or(Ok(default), |is_on| is_on.into_py_any(name.py()))
}

/// Whether an environment variable is on, or `None` if it is unset or blank.
pub(crate) fn switch(name: &str) -> Option<bool> {
    let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_lowercase();
    let number = value.trim_start_matches(['+', '-']);
    let digits = ["0x", "0o", "0b"].iter().find_map(|base| number.strip_prefix(base)).unwrap_or(number);
    match value.as_str() {
        "" => None,
        "false" | "no" | "off" => Some(false),
        _ => Some(digits.split('_').any(|part| part.is_empty() || part.bytes().any(|digit| digit != b'0'))),
    }
}

/// The address that a handle holds.
#[pyfunction]
fn get_cuda_native_handle(obj: &Object<'_>) -> PyResult<u64> {
    let pointer = handle_value(obj).filter(|(kind, _)| kind.storage() == Storage::Pointer);
    let refusal = || expected("a handle of the driver or the runtime", obj);
    pointer
        .map(|(_, address)| address)
        .ok_or_else(|| located(obj.py(), "get_cuda_native_handle(): obj", refusal()))
}

/// The version in the `.version` directive of PTX, such as "8.8".
#[pyfunction]
fn get_ptx_ver(ptx: &Object<'_>) -> PyResult<String> {
    fn digits(text: &str) -> Option<(&str, &str)> {
        let end = text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len());
        (end > 0).then(|| text.split_at(end))
    }
    let version = |rest: &str| {
        let (major, rest) = digits(rest.strip_prefix(char::is_whitespace)?.trim_start())?;
        Some(format!("{major}.{}", digits(rest.strip_prefix('.')?)?.0))
    };
    let found = text("get_ptx_ver(): ptx", ptx)?.split(".version").skip(1).find_map(version);
    found.ok_or_else(|| PyValueError::new_err("the PTX has no .version directive"))
}

fn split_version(text: &str) -> Option<(usize, usize)> {
    let (major, minor) = text.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok()).filter(|(major, minor)| format!("{major}.{minor}") == text)
}

/// The CUDA release, times ten, that introduced each version of PTX: by major version from 1, then by minor.
const PTX_RELEASES: [&[u32]; 9] = [
    &[10, 11, 20, 21, 22],
    &[30, 31, 32, 40],
    &[41, 50, 55],
    &[60, 65, 70, 75],
    &[80],
    &[90, 91, 92, 100, 101, 102],
    &[110, 111, 112, 113, 114, 115, 116, 117, 118],
    &[120, 121, 122, 123, 124, 125, 127, 128, 129],
    &[130, 131, 132, 133, 134, 135],
];

/// The oldest CUDA that loads a version of PTX, as 1000 * major + 10 * minor.
#[pyfunction]
fn get_minimal_required_cuda_ver_from_ptx_ver(ptx_version: &Object<'_>) -> PyResult<u32> {
    let release = (ptx_version.extract().ok().and_then(split_version))
        .and_then(|(major, minor)| PTX_RELEASES.get(major.checked_sub(1)?)?.get(minor));
    let release = release.ok_or_else(|| {
        PyValueError::new_err(format!("Unknown or unsupported PTX ISA version: {ptx_version}"))
    })?;
    Ok(release / 10 * 1000 + release % 10 * 10)
}

/// Whether NVVM is installed and accepts these options.
#[pyfunction]
fn check_nvvm_compiler_options(py: Python<'_>, options: &Object<'_>) -> PyResult<bool> {
    const PLACE: &str = "check_nvvm_compiler_options(): options";
    let option = |option: Object<'_>| {
        let bytes = match option.cast::<PyBytes>() {
            Ok(bytes) => bytes.as_bytes(),
            Err(_) => text(PLACE, &option)?.as_bytes(),
        };
        CString::new(bytes).map_err(|_| PyValueError::new_err(format!("{PLACE}: an option holds a NUL")))
    };
    let options = sequence::of_iterable(options, MOST_ELEMENTS).map_err(|error| located(py, PLACE, error))?;
    let options: Vec<_> = options.into_iter().map(option).collect::<PyResult<_>>()?;
    let Err(error) = py.detach(|| compile_nothing(&options)) else { return Ok(true) };
    match (error.kind(), Module::named("nvvm")) {
        (ErrorKind::Status(status), Some(module))
            if status != nvvm::nvvmResult::NVVM_ERROR_INVALID_OPTION =>
        {
            Err(errors::of_status(py, module, (status.0,)))
        }
        _ => Ok(false),
    }
}

fn compile_nothing(options: &[CString]) -> Result<(), nvvm::Error> {
    let mut options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let mut program = nvvm::nvvmProgram::default();
    let [mut major, mut minor, mut unused, mut also_unused] = [0; 4];
    // SAFETY: every pointer is valid for its call, and the program is destroyed once.
    unsafe {
        nvvm::nvvmIRVersion(&mut major, &mut minor, &mut unused, &mut also_unused)?;
        let module = format!(
            "target triple = \"nvptx64-nvidia-cuda\"\n\
             target datalayout = \"e-i64:64-i128:128-v16:16-v32:32-n16:32:64\"\n\
             !nvvmir.version = !{{!0}}\n!0 = !{{i32 {major}, i32 {minor}}}\n"
        );
        nvvm::nvvmCreateProgram(&mut program)?;
        nvvm::nvvmAddModuleToProgram(program, module.as_ptr().cast(), module.len(), c"empty".as_ptr())
            .and_then(|()| nvvm::nvvmCompileProgram(program, options.len() as _, options.as_mut_ptr()))
            .and(nvvm::nvvmDestroyProgram(&mut program))
    }
}

/// Warns, once, if the driver is of an older major version than these bindings, and so lacks some functions.
///
/// CUDA_PYTHON_DISABLE_MAJOR_VERSION_WARNING=1 turns that off.
#[pyfunction]
fn warn_if_cuda_major_version_mismatch(py: Python<'_>) -> PyResult<()> {
    static IS_CHECKED: AtomicBool = AtomicBool::new(false);
    const SWITCH: &str = "CUDA_PYTHON_DISABLE_MAJOR_VERSION_WARNING";
    if IS_CHECKED.swap(true, Ordering::Relaxed) || switch(SWITCH) == Some(true) {
        return Ok(());
    }
    let mut version = 0;
    // SAFETY: `version` is a valid place.
    unsafe { driver::cuDriverGetVersion(&mut version) }
        .map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    let (theirs, ours) = (version as u32 / 1000, driver::CUDA_VERSION / 1000);
    if theirs >= ours {
        return Ok(());
    }
    let message = format!(
        "the driver is for CUDA {theirs}, so it lacks the functions of CUDA {ours}; {SWITCH}=1 hides this"
    );
    PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(message)?, 2)
}

/// The address of a library's C function, or 0 if it has none of that name.
#[pyfunction]
fn _function_address(py: Python<'_>, library: &str, name: &str) -> PyResult<usize> {
    match Module::named(library).and_then(|module| (module.erased)(name)).map(|entry| entry.address()) {
        Some(Ok(address)) => Ok(address.as_ptr() as usize),
        None | Some(Err((ErrorKind::MissingFunction, _))) => Ok(0),
        Some(Err(why)) => Err(errors::unavailable(py, why)),
    }
}

/// The size in bytes of the C type that a class of handle or struct stands for.
#[pyfunction]
#[allow(non_snake_case)]
pub(crate) fn sizeof(objType: &Object<'_>) -> PyResult<usize> {
    let class = objType
        .cast()
        .map_err(|_| located(objType.py(), "sizeof(): objType", expected("a class", objType)))?;
    let ty = crate::handle::kind_of_class(class).map(Type::Handle);
    let ty = ty.or_else(|| crate::struct_class::StructClass::of(class).ok().map(Type::Record));
    ty.map(Type::size).ok_or_else(|| pyo3::exceptions::PyTypeError::new_err(format!("Unknown type: {class}")))
}

pub(crate) fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let functions = [
        wrap_pyfunction!(_function_address, py)?,
        wrap_pyfunction!(check_nvvm_compiler_options, py)?,
        wrap_pyfunction!(envvar_bool, py)?,
        wrap_pyfunction!(get_cuda_native_handle, py)?,
        wrap_pyfunction!(get_minimal_required_cuda_ver_from_ptx_ver, py)?,
        wrap_pyfunction!(get_ptx_ver, py)?,
        wrap_pyfunction!(warn_if_cuda_major_version_mismatch, py)?,
    ];
    functions.into_iter().try_for_each(|function| {
        function.setattr("__module__", namespace.get_item("__name__")?)?;
        namespace.set_item(function.getattr("__name__")?, function)
    })
}
