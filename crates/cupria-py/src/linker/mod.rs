//! `Linker` and `LinkerOptions`.

mod options;

use cupria::compile::{self, LinkerBackend, LinkerHandle, LinkerOptions};
use cupria::{CodeKind, Error};
use cupria_py_bindings::{HandleKind, handle};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::code::ObjectCode;
use crate::error::{detached, expected};
use crate::options::typing_member;
pub use options::LINKER_OPTIONS;

/// Joins object code into one `ObjectCode`, with nvJitLink or else the driver's linker.
///
/// The result keeps its inputs' name expressions and kernel signatures.
#[pyclass(frozen, subclass, weakref, module = "cupria.core")]
#[derive(Default)]
pub struct Linker {
    /// Held throughout a link, so only ever locked while detached.
    state: Mutex<State>,
}

enum State {
    Open(Box<compile::Linker>),
    /// What still answers.
    Closed {
        backend: LinkerBackend,
        error_log: String,
        info_log: String,
    },
}

impl Default for State {
    fn default() -> Self {
        Self::Closed { backend: LinkerBackend::NvJitLink, error_log: String::new(), info_log: String::new() }
    }
}

fn backend_member(py: Python<'_>, backend: LinkerBackend) -> PyResult<Bound<'_, PyAny>> {
    let member = if backend == LinkerBackend::Driver { "driver" } else { "nvJitLink" };
    typing_member(py, "CompilerBackendType", member)
}

/// As upstream has them: nvJitLink's is a plain integer.
pub fn handle_object(py: Python<'_>, raw: LinkerHandle) -> PyResult<Bound<'_, PyAny>> {
    match raw {
        LinkerHandle::NvJitLink(raw) => raw.0.addr().into_bound_py_any(py),
        LinkerHandle::Driver(raw) => handle(py, HandleKind::CUlinkState, raw.0 as u64),
    }
}

#[crate::pymethods]
impl Linker {
    /// Takes any arguments, so that a subclass may have its own.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*object_codes, options=None)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*object_codes, options = None))]
    fn __init__(
        &self,
        object_codes: &Bound<'_, PyTuple>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let input = |code: Bound<'_, PyAny>| match code.cast::<ObjectCode>() {
            Ok(code) => Ok(code.get().code.clone()),
            Err(_) => Err(expected("an ObjectCode as each of object_codes", &code)),
        };
        let inputs = object_codes.iter().map(input).collect::<PyResult<Vec<_>>>()?;
        let options = options.map_or_else(|| Ok(LinkerOptions::new()), options::convert)?;
        detached(object_codes.py(), || {
            let linker = compile::Linker::new(&inputs, options)?;
            let _old = std::mem::replace(&mut *self.state.lock(), State::Open(linker.into()));
            Ok(())
        })
    }

    /// Links to "cubin", "ptx" or "ltoir".
    ///
    /// The last two need the option `link_time_optimization`, and "ptx" needs the option `ptx` too.
    fn link<'py>(&self, py: Python<'py>, target_type: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let target: CodeKind = target_type.str()?.to_string_lossy().parse().map_err(|_| {
            PyValueError::new_err(format!(
                "Unsupported target type {target_type}: the target_type of a link is cubin, ptx or ltoir"
            ))
        })?;
        let code = detached(py, || match &mut *self.state.lock() {
            State::Open(linker) => linker.link(target),
            State::Closed { .. } => Err(Error::state("Linker has been closed")),
        })?;
        ObjectCode::wrap(py, code)
    }

    /// The linker's errors.
    fn get_error_log(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || match &*self.state.lock() {
            State::Open(linker) => linker.error_log(),
            State::Closed { error_log, .. } => Ok(error_log.clone()),
        })
    }

    /// The linker's warnings and remarks.
    fn get_info_log(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || match &*self.state.lock() {
            State::Open(linker) => linker.info_log(),
            State::Closed { info_log, .. } => Ok(info_log.clone()),
        })
    }

    /// Frees the linker's state. The logs and the object code that was linked stay.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            let mut state = self.state.lock();
            let State::Open(linker) = &*state else { return };
            let error_log = linker.error_log().unwrap_or_default();
            let info_log = linker.info_log().unwrap_or_default();
            let closed = State::Closed { backend: linker.backend(), error_log, info_log };
            let _old = std::mem::replace(&mut *state, closed);
            drop(state);
        });
    }

    /// Whether `close` was called.
    #[getter]
    fn is_closed(&self, py: Python<'_>) -> bool {
        py.detach(|| matches!(*self.state.lock(), State::Closed { .. }))
    }

    /// nvJitLink's handle as an integer, or the driver's CUlinkState. It is null once the linker is closed.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let raw = py.detach(|| match &*self.state.lock() {
            State::Open(linker) => linker.handle(),
            State::Closed { backend: LinkerBackend::Driver, .. } => LinkerHandle::Driver(Default::default()),
            State::Closed { .. } => LinkerHandle::NvJitLink(Default::default()),
        });
        handle_object(py, raw)
    }

    /// The library that a new linker would use. The variable CUPRIA_LINKER can demand one.
    #[classmethod]
    fn which_backend<'py>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>> {
        backend_member(class.py(), detached(class.py(), LinkerBackend::current)?)
    }
}
