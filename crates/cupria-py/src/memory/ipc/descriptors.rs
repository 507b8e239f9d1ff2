//! `IPCBufferDescriptor` and `IPCEventDescriptor`. Their bytes are checked when they are imported.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple, PyType};

use crate::error::{OrRaise, no_constructor};

/// Names a buffer to another process. Any pickler can carry it; import it with `Buffer.from_ipc_descriptor`.
#[pyclass(frozen, weakref, subclass, module = "cupria.core._ipc")]
pub struct IPCBufferDescriptor {
    bytes: Vec<u8>,
    /// The buffer's size in bytes.
    #[pyo3(get)]
    pub size: usize,
}

impl From<cupria::BufferDescriptor> for IPCBufferDescriptor {
    fn from(descriptor: cupria::BufferDescriptor) -> Self {
        Self { bytes: descriptor.to_bytes(), size: descriptor.size() }
    }
}

impl IPCBufferDescriptor {
    /// The base of a subclass, which has contents of its own.
    pub fn of_size(size: usize) -> Self {
        Self { bytes: Vec::new(), size }
    }

    pub fn read(&self) -> PyResult<cupria::BufferDescriptor> {
        cupria::BufferDescriptor::from_bytes(&self.bytes)
            .and_then(|whole| whole.truncated(self.size))
            .or_raise()
    }
}

#[crate::pymethods]
impl IPCBufferDescriptor {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("IPCBufferDescriptor", "Buffer.ipc_descriptor")
    }

    #[classmethod]
    fn _init(_class: &Bound<'_, PyType>, reserved: &[u8], size: usize) -> Self {
        Self { bytes: reserved.to_vec(), size }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>().getattr("_init")?, (PyBytes::new(py, &self.bytes), self.size))
            .into_pyobject(py)
    }
}

/// Names an event to another process. Any pickler can carry it; import it with `Event.from_ipc_descriptor`.
#[pyclass(frozen, weakref, eq, hash, module = "cupria.core._ipc")]
#[derive(PartialEq, Hash)]
pub struct IPCEventDescriptor(Vec<u8>);

impl From<cupria::EventDescriptor> for IPCEventDescriptor {
    fn from(descriptor: cupria::EventDescriptor) -> Self {
        Self(descriptor.to_bytes())
    }
}

impl IPCEventDescriptor {
    pub fn read(&self) -> PyResult<cupria::EventDescriptor> {
        cupria::EventDescriptor::from_bytes(&self.0).or_raise()
    }
}

#[crate::pymethods]
impl IPCEventDescriptor {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("IPCEventDescriptor", "Event.ipc_descriptor")
    }

    #[classmethod]
    fn _init(_class: &Bound<'_, PyType>, reserved: &[u8]) -> Self {
        Self(reserved.to_vec())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>().getattr("_init")?, (PyBytes::new(py, &self.0),)).into_pyobject(py)
    }
}
