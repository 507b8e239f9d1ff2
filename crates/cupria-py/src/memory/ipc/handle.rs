//! `IPCAllocationHandle`.

use cupria::fd::{self, AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use cupria::uuid::Uuid;
use cupria_py_interpreter::cell::{Closable, Open};
use pyo3::exceptions::{PyEOFError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::{PICKLE_VERSION, travels_with_files, uuid_to_python};
use crate::error::{OrRaise, no_constructor};
use crate::pickling::{Reduced, check_version, reduced};

/// A file that stands for memory which another process may map. `multiprocessing` can send it, and `int()`
/// gives its descriptor, for a transport of your own.
#[pyclass(frozen, weakref, module = "cupria.core._ipc")]
pub struct IPCAllocationHandle {
    file: Closable<OwnedFd>,
    pub id: Option<Uuid>,
}

impl IPCAllocationHandle {
    /// A handle with a duplicate of `file`, which is closed on `exec`.
    pub fn duplicate<'py>(
        py: Python<'py>,
        file: BorrowedFd<'_>,
        id: Option<Uuid>,
    ) -> PyResult<Bound<'py, Self>> {
        travels_with_files(&py.get_type::<Self>())?;
        Bound::new(py, Self { file: Closable::new(file.try_clone_to_owned()?), id })
    }

    /// A handle as it is, or a new one with a duplicate of a file descriptor that stays the caller's.
    pub fn accept<'py>(name: &str, handle: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        if let Ok(handle) = handle.cast::<Self>() {
            return Ok(handle.clone());
        }
        let number: RawFd = handle.extract().map_err(|_| {
            crate::argument::wrong(name, "an IPCAllocationHandle or a file descriptor", handle)
        })?;
        Self::adopt(&handle.py().import("os")?.call_method1("dup", (number,))?, None)
    }

    /// Takes over a file descriptor that Python has just opened.
    fn adopt<'py>(number: &Bound<'py, PyAny>, id: Option<Uuid>) -> PyResult<Bound<'py, Self>> {
        let py = number.py();
        py.import("os")?.call_method1("set_inheritable", (number, false))?;
        // SAFETY: that call has shown the descriptor to be open, and nothing else owns it.
        let file = unsafe { fd::adopt(number.extract()?) }.or_raise()?;
        travels_with_files(&py.get_type::<Self>())?;
        Bound::new(py, Self { file: Closable::new(file), id })
    }

    pub fn open<'a>(&'a self, py: Python<'a>) -> PyResult<Open<'a, OwnedFd>> {
        self.file.open(py, "IPCAllocationHandle")
    }
}

#[crate::pymethods]
impl IPCAllocationHandle {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("IPCAllocationHandle", "a memory resource's allocation_handle")
    }

    /// Closes the file. What was imported from it stays usable.
    fn close(&self, py: Python<'_>) {
        self.file.close(py);
    }

    /// Whether `close` has been called.
    #[getter]
    pub fn is_closed(&self) -> bool {
        self.file.is_closed()
    }

    /// The file descriptor, or -1 once it is closed.
    #[getter]
    fn handle(&self, py: Python<'_>) -> RawFd {
        self.file.try_open(py).map_or(-1, |file| file.as_fd().as_raw_fd())
    }

    /// The identifier of the pool, if this is a pool's handle.
    #[getter]
    fn uuid<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.id.map(|id| uuid_to_python(py, id)).transpose()
    }

    fn __int__(&self, py: Python<'_>) -> PyResult<RawFd> {
        let file = self
            .file
            .try_open(py)
            .ok_or_else(|| PyValueError::new_err("IPCAllocationHandle has been closed"))?;
        Ok(file.as_raw_fd())
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(PyTypeError::new_err(
            "an IPCAllocationHandle holds a file, which only multiprocessing can pickle",
        ))
    }

    fn _reduce_for_process<'py>(this: &Bound<'py, Self>) -> Reduced<'py> {
        let py = this.py();
        let file = this.get().open(py)?;
        // A new process inherits its arguments' files after they are pickled, when this handle may be gone.
        let starter = py.import("multiprocessing.context")?.call_method0("get_spawning_popen")?;
        if !starter.is_none() {
            starter.setattr(format!("_cupria_file_{}", file.as_raw_fd()), this)?;
        }
        let parcel = py.import("multiprocessing.reduction")?.call_method1("DupFd", (file.as_raw_fd(),))?;
        let arguments = (PICKLE_VERSION, parcel, this.get().id.map(|id| id.as_u128()));
        reduced(py.get_type::<Self>(), arguments)
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, PyType>,
        version: u32,
        parcel: &Bound<'py, PyAny>,
        id: Option<u128>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = class.py();
        check_version("IPCAllocationHandle", version, PICKLE_VERSION)?;
        let number = parcel.call_method0("detach").map_err(|cause| {
            if !(cause.is_instance_of::<PyOSError>(py) || cause.is_instance_of::<PyEOFError>(py)) {
                return cause;
            }
            let error = PyRuntimeError::new_err(
                "cannot receive shared memory: the process that sent it has ended, or it was received before",
            );
            error.set_cause(py, Some(cause));
            error
        })?;
        Self::adopt(&number, id.map(Uuid::from_u128))
    }
}
