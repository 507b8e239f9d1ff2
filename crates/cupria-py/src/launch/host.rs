//! `host_launch`.

use std::ffi::{c_int, c_void};

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::{detached, expected};
use crate::host_view::HostView;
use crate::interpreter::{self, Held};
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

/// What a C function is passed.
enum UserData {
    Address(usize),
    /// A copy of the caller's bytes, aligned for any C type.
    Copy(Vec<u128>),
}

impl UserData {
    fn read(user_data: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let Some(user_data) = user_data else { return Ok(Self::Address(0)) };
        if user_data.is_instance_of::<PyInt>() {
            return user_data.extract().map(Self::Address);
        }
        let view = HostView::of(user_data)?;
        let bytes = view.bytes()?;
        let mut copy = vec![0; bytes.len().div_ceil(16)];
        cupria::bytemuck::cast_slice_mut(&mut copy)[..bytes.len()].copy_from_slice(bytes);
        Ok(if bytes.is_empty() { Self::Address(0) } else { Self::Copy(copy) })
    }

    fn pointer(&mut self) -> *mut c_void {
        match self {
            Self::Address(address) => *address as _,
            Self::Copy(copy) => copy.as_mut_ptr().cast(),
        }
    }
}

/// Hands a spent function to the main thread: what it holds may free GPU memory, which the driver's may not.
fn retire(function: Held) {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        cupria::run_deferred();
        0
    }
    cupria::drop_later(function);
    // If Python's short queue is full, one of the calls in it does the work.
    // SAFETY: any thread may call this while the interpreter lives.
    interpreter::while_alive(|| unsafe {
        ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut())
    });
}

/// Runs `fn` on one of the driver's threads, after the work now on `stream` and before any that follows.
///
/// `fn` takes no arguments, or is a `ctypes.CFUNCTYPE(None, ctypes.c_void_p)` that is passed `user_data`: an
/// address, or bytes to be copied. It must not call CUDA. What it raises goes to `sys.unraisablehook`.
#[pyfunction]
#[pyo3(signature = (stream, r#fn, *, user_data=None))]
pub fn host_launch(
    stream: &Bound<'_, PyAny>,
    r#fn: &Bound<'_, PyAny>,
    user_data: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    if interpreter::is_door_shut() {
        return Err(PyRuntimeError::new_err("the interpreter is ending, so a host function would not run"));
    }
    let (py, stream, function) = (stream.py(), &*stream::accept(stream)?, Held::new(r#fn));
    if let Some(code) = c_function(r#fn)? {
        let mut user_data = UserData::read(user_data)?;
        return detached(py, || {
            stream.launch_host(move || {
                // The code may be a Python function in disguise, so it too must not outlive the interpreter.
                // SAFETY: `function` keeps the code alive, and the caller vouches for what it does.
                interpreter::while_alive(|| unsafe { code(user_data.pointer()) });
                retire(function);
            })
        });
    }
    if !r#fn.is_callable() {
        return Err(expected("a callable", r#fn));
    }
    if user_data.is_some() {
        return Err(PyValueError::new_err("user_data is only for ctypes functions; use a closure"));
    }
    detached(py, || {
        stream.launch_host(move || {
            interpreter::attach(|py| {
                let callable = function.bind(py);
                if let Err(error) = callable.call0() {
                    error.write_unraisable(py, Some(&callable));
                }
            });
            retire(function);
        })
    })
}
