//! What `Stream.batch` returns.

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::current_stream;
use crate::error::detached;
use crate::stream::Stream;

/// A `with` block whose launches on a stream are sent as graphs. Inside it, that is the current stream.
#[pyclass(frozen, module = "cupria.core")]
pub struct Batch {
    stream: Py<Stream>,
    open: Mutex<Vec<cupria::Batch>>,
}

impl Batch {
    pub fn on(stream: Py<Stream>) -> Self {
        Self { stream, open: Mutex::default() }
    }
}

#[crate::pymethods]
impl Batch {
    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let stream = &*self.stream.get().open(py)?;
        let batch = detached(py, || stream.begin_batch())?;
        current_stream::enter(self.stream.bind(py)).map(|()| self.open.lock().push(batch))
    }

    #[pyo3(signature = (*details))]
    fn __exit__(&self, py: Python<'_>, details: &Bound<'_, PyAny>) -> PyResult<()> {
        let batch = self.open.lock().pop();
        let Some(batch) = batch else { return Ok(()) };
        let chain = |error: &PyErr| {
            let own = details.get_item(1).ok().filter(|own| !own.is_none());
            error.set_context(py, own.map(PyErr::from_value));
        };
        detached(py, || batch.end()).inspect_err(chain).and(current_stream::exit(self.stream.bind(py)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.stream)
    }
}
