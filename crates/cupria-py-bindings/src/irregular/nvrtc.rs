//! The irregular functions of NVRTC's snake_case module.

use std::ffi::{CStr, c_char};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::Caller;
use crate::structure::Structure;
use crate::to_c::{self, Object, expected};
use crate::types::{Scalar, Type};
use crate::{errors, sequence};

pub(super) const LIBRARY: &str = "nvrtc_v2";

type Log<'py> = Bound<'py, PyBytes>;

pub(super) fn export(module: &Bound<'_, PyModule>) -> PyResult<()> {
    offer!(module: create_program compile_program get_pch_create_status);
    offer!(module: get_bundled_headers_info install_bundled_headers remove_bundled_headers);
    Ok(())
}

impl<'py> Caller<'py> {
    /// The length and the address of an array of strings.
    fn texts(&mut self, parameter: &str, object: Option<&Object<'_>>) -> PyResult<[u64; 2]> {
        let none = PyTuple::empty(self.py).into_any();
        let object = object.unwrap_or(&none);
        let made = sequence::of_sequence(object).and_then(|all| {
            let all = all.ok_or_else(|| expected("a list or None", object))?;
            Ok([all.len() as u64, to_c::array(Type::Bytes, &all, &mut self.keep_alive)? as u64])
        });
        made.map_err(|error| self.locate(parameter, error))
    }

    /// Calls a function whose last parameter receives a log, which an exception then shows.
    ///
    /// # Safety
    /// As for [`Caller::call`], with a word for each of the other parameters.
    unsafe fn check_with_log(&self, name: &str, words: &[u64]) -> PyResult<Log<'py>> {
        let mut log: *const c_char = std::ptr::null();
        // SAFETY: the log has a place, and the contract gives the other words.
        let (returned, _) = unsafe { self.call(name, &[words, &[&raw mut log as u64]].concat()) }?;
        // SAFETY: NVRTC gives a C string, which lasts until this thread's next such call.
        let log = if log.is_null() { c"" } else { unsafe { CStr::from_ptr(log) } };
        match returned as u32 {
            0 => Ok(PyBytes::new(self.py, log.to_bytes())),
            status => Err(errors::of_status(self.py, self.module, (status, log.to_string_lossy()))),
        }
    }
}

/// nvrtcCreateProgram. A `name` of None stands for "default_program".
#[pyfunction]
#[pyo3(signature = (src, name, headers=None, include_names=None))]
fn create_program(
    src: &Object<'_>,
    name: &Object<'_>,
    headers: Option<&Object<'_>>,
    include_names: Option<&Object<'_>>,
) -> PyResult<u64> {
    let mut caller = Caller::new(src.py(), LIBRARY, "create_program")?;
    let src = caller.text("src", src)?;
    let name = if name.is_none() { 0 } else { caller.text("name", name)? };
    let [count, headers] = caller.texts("headers", headers)?;
    let [name_count, names] = caller.texts("include_names", include_names)?;
    if name_count != count {
        return Err(caller.refusal("include_names", format!("has {name_count} names for {count} headers")));
    }
    let mut program = 0u64;
    // SAFETY: the program has a place, the strings are held, and both arrays have that length.
    unsafe {
        caller.check("nvrtcCreateProgram", &[&raw mut program as u64, src, name, count, headers, names])
    }?;
    Ok(program)
}

/// nvrtcCompileProgram. After a CompilationError, get_program_log has the compiler's messages.
#[pyfunction]
#[pyo3(signature = (prog, options=None))]
fn compile_program(prog: &Object<'_>, options: Option<&Object<'_>>) -> PyResult<()> {
    let mut caller = Caller::new(prog.py(), LIBRARY, "compile_program")?;
    let program = caller.number("prog", Scalar::Address, prog)?;
    let [count, options] = caller.texts("options", options)?;
    // SAFETY: the array is kept alive, and has that length. A raw handle is taken on trust, as ctypes does.
    unsafe { caller.check("nvrtcCompileProgram", &[program, count, options]) }
}

/// nvrtcGetPCHCreateStatus: the value of a Result, which is returned and not raised.
#[pyfunction]
fn get_pch_create_status(prog: &Object<'_>) -> PyResult<u32> {
    let caller = Caller::new(prog.py(), LIBRARY, "get_pch_create_status")?;
    let program = caller.number("prog", Scalar::Address, prog)?;
    // SAFETY: a raw handle from Python is taken on trust, as ctypes does.
    Ok(unsafe { caller.call("nvrtcGetPCHCreateStatus", &[program]) }?.0 as u32)
}

/// nvrtcGetBundledHeadersInfo: a BundledHeadersInfo, and the log.
#[pyfunction]
fn get_bundled_headers_info(py: Python<'_>) -> PyResult<(Object<'_>, Log<'_>)> {
    let caller = Caller::new(py, LIBRARY, "get_bundled_headers_info")?;
    let info = Structure::zeroed(caller.class("BundledHeadersInfo")?, 1)?;
    // SAFETY: the struct is of the parameter's type.
    let log = unsafe { caller.check_with_log("nvrtcGetBundledHeadersInfo", &[info.start() as u64]) }?;
    Ok((info.into_python(py)?, log))
}

/// nvrtcInstallBundledHeaders, with the bits of InstallHeadersFlag. Returns the log.
#[pyfunction]
fn install_bundled_headers<'py>(install_path: &Object<'py>, flags: &Object<'py>) -> PyResult<Log<'py>> {
    let mut caller = Caller::new(flags.py(), LIBRARY, "install_bundled_headers")?;
    let words = [caller.text("install_path", install_path)?, caller.number("flags", Scalar::U32, flags)?];
    // SAFETY: the path is held.
    unsafe { caller.check_with_log("nvrtcInstallBundledHeaders", &words) }
}

/// nvrtcRemoveBundledHeaders. Returns the log.
#[pyfunction]
fn remove_bundled_headers<'py>(install_path: &Object<'py>) -> PyResult<Log<'py>> {
    let mut caller = Caller::new(install_path.py(), LIBRARY, "remove_bundled_headers")?;
    let path = caller.text("install_path", install_path)?;
    // SAFETY: the path is held.
    unsafe { caller.check_with_log("nvrtcRemoveBundledHeaders", &[path]) }
}
