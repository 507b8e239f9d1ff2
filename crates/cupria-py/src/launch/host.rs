//! `host_launch`.

use std::ffi::c_void;

use cupria_py_interpreter::gil;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::host_copy;
use crate::argument::{read, wrong};
use crate::error::detached;
use crate::host_view::HostView;
use crate::interpreter::PythonOwner;
use crate::stream;

type CFunction = unsafe extern "C" fn(*mut c_void);

/// The code behind a ctypes function pointer, or `None` for any other object.
fn c_function(function: &Bound<'_, PyAny>) -> PyResult<Option<CFunction>> {
    // Function pointers export their address as a buffer, which spares other callables the import.
    if !HostView::is_offered_by(function) {
        return Ok(None);
    }
    let ctypes = function.py().import("ctypes")?;
    if !function.is_instance(&ctypes.getattr("_CFuncPtr")?)? {
        return Ok(None);
    }
    let void_pointer = ctypes.getattr("c_void_p")?;
    let parameters: Option<Vec<Bound<'_, PyAny>>> = function.getattr("argtypes")?.extract()?;
    if !function.getattr("restype")?.is_none()
        || !matches!(parameters.as_deref(), Some([only]) if only.is(&void_pointer))
    {
        return Err(PyTypeError::new_err(
            "a ctypes function must be declared as ctypes.CFUNCTYPE(None, ctypes.c_void_p)",
        ));
    }
    let address: Option<usize> =
        ctypes.call_method1("cast", (function, void_pointer))?.getattr("value")?.extract()?;
    let address = address.ok_or_else(|| PyValueError::new_err("the ctypes function pointer is null"))?;
    // SAFETY: it is not null, and is declared with this type.
    Ok(Some(unsafe { std::mem::transmute::<usize, CFunction>(address) }))
}

/// A Python callable, or a C function with what it is passed.
pub struct HostFunction {
    function: PythonOwner,
    code: Option<(CFunction, usize)>,
    /// A copy of the caller's bytes, aligned for any C type.
    _user_data: Vec<u128>,
}

impl HostFunction {
    pub fn new(function: &Bound<'_, PyAny>, user_data: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let code = c_function(function)?;
        let mut copy = Vec::new();
        let mut size = None;
        let argument = match (code, user_data) {
            (None, _) if !function.is_callable() => return Err(wrong("fn", "a callable", function)),
            (None, Some(_)) => {
                return Err(PyValueError::new_err(
                    "user_data is only supported with ctypes functions; use a closure",
                ));
            }
            (_, None) => 0,
            (_, Some(address)) if address.is_instance_of::<PyInt>() => read("user_data", address)?,
            (_, Some(bytes)) => {
                let bytes = match HostView::is_offered_by(bytes) {
                    true => HostView::of(bytes)?.bytes()?.to_vec(),
                    false => read("user_data", bytes)?,
                };
                copy.resize(size.insert(bytes.len()).div_ceil(16), 0);
                cupria::bytemuck::cast_slice_mut(&mut copy)[..bytes.len()].copy_from_slice(&bytes);
                if bytes.is_empty() { 0 } else { copy.as_mut_ptr() as usize }
            }
        };
        let is_a_copy = code.is_some_and(|code| code as usize == host_copy::_host_copy_address());
        if is_a_copy && (argument == 0 || size.is_some_and(|size| size != size_of::<cupria::HostCopy>())) {
            return Err(PyValueError::new_err(
                "HOST_COPY_FN needs the user_data that pack_host_copy_args returns",
            ));
        }
        Ok(Self {
            function: PythonOwner::new(function),
            code: code.map(|code| (code, argument)),
            _user_data: copy,
        })
    }

    pub fn held(&self) -> &PythonOwner {
        &self.function
    }

    /// For the `repr` of a node.
    pub fn summary(&self, py: Python<'_>) -> PyResult<String> {
        let function = self.function.bind(py);
        Ok(match self.code {
            Some((code, _)) => format!(" cfunc={:#x}", code as usize),
            None => format!(" callback={}", function.getattr_opt("__name__")?.unwrap_or(function).str()?),
        })
    }

    pub fn callable<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        self.code.is_none().then(|| self.function.bind(py))
    }
}

impl cupria::graph::HostFunction for HostFunction {
    fn run(&self) {
        match self.code {
            // The code may be a Python function in disguise, so it too must not outlive the interpreter.
            // SAFETY: `function` keeps the code alive. C code from Python is taken on trust, as ctypes does.
            Some((code, argument)) => gil::while_alive(|| unsafe { code(argument as _) }),
            None => gil::attach(|py| {
                let callable = self.function.bind(py);
                if let Err(error) = callable.call0() {
                    error.write_unraisable(py, Some(&callable));
                }
            }),
        };
    }
}

/// Runs `fn` on one of the driver's threads, after the work now on `stream` and before any that follows.
///
/// `fn` takes no arguments, or is a `ctypes.CFUNCTYPE(None, ctypes.c_void_p)` that is passed `user_data`: an
/// address, or bytes to be copied. It must not call CUDA. What it raises goes to `sys.unraisablehook`.
#[crate::pyfunction]
#[pyo3(signature = (stream, r#fn, *, user_data=None))]
pub fn host_launch(
    stream: &Bound<'_, PyAny>,
    r#fn: &Bound<'_, PyAny>,
    user_data: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    if gil::is_finalizing() {
        return Err(PyRuntimeError::new_err("the interpreter is ending, so a host function would not run"));
    }
    let py = stream.py();
    let function = HostFunction::new(r#fn, user_data)?;
    if let Ok(builder) = stream.cast::<crate::graph::GraphBuilder>() {
        return builder
            .get()
            .add(py, cupria::graph::Action::Callback(cupria::graph::Callback::new(function)));
    }
    let stream = &*stream::accept(stream)?;
    detached(py, || {
        stream.launch_host(move || {
            cupria::graph::HostFunction::run(&function);
            // What it holds may free GPU memory, which the driver's thread must not.
            cupria::drop_later(function);
        })
    })
}
