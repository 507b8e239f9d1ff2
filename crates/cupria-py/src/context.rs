//! `Context`.

use cupria_py_bindings::{HandleKind, handle};
use cupria_py_interpreter::cell::{Closable, Open};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::{OrRaise, detached, no_constructor};
use crate::identity::Identities;
use crate::resources::DeviceResources;
use crate::stream::{self, Stream};

/// An address space on a device. Get one from a Device, a Stream or an Event.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Context {
    context: Closable<cupria::Context>,
    address: usize,
    ordinal: usize,
}

impl From<cupria::Context> for Context {
    fn from(context: cupria::Context) -> Self {
        let address = context.raw().0.addr();
        let ordinal = context.device().ordinal();
        Self { context: Closable::new(context), address, ordinal }
    }
}

/// What a `Device` gives for each context, by its address.
static CONTEXTS: Identities<usize> = Identities::new();

impl Context {
    pub fn share(this: &Bound<'_, Self>) -> PyResult<()> {
        CONTEXTS.set(this.get().address, this)
    }

    /// The object that was last shared for `context`, unless it is gone or closed.
    pub fn shared(py: Python<'_>, context: cupria::Context) -> PyResult<Bound<'_, PyAny>> {
        let is_open =
            |known: &Bound<'_, PyAny>| known.cast::<Self>().is_ok_and(|known| !known.get().is_closed());
        if let Some(known) = CONTEXTS.get(py, &context.raw().0.addr()).filter(is_open) {
            return Ok(known);
        }
        let object = Bound::new(py, Self::from(context))?;
        Self::share(&object).map(|()| object.into_any())
    }

    pub fn open<'a>(&'a self, py: Python<'a>) -> PyResult<Open<'a, cupria::Context>> {
        self.context.open(py, "Context")
    }
}

#[crate::pymethods]
impl Context {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("Context", "Device.context")
    }

    /// The driver's CUcontext, or None once closed.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        (!self.is_closed()).then(|| handle(py, HandleKind::CUcontext, self.address as u64)).transpose()
    }

    /// The ordinal of the context's device.
    #[getter]
    fn device_id(&self) -> usize {
        self.ordinal
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.context.is_closed()
    }

    /// Drops this object's reference to the context, which must not be current.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if let Some(context) = self.context.try_open(py)
            && context.is_current().or_raise()?
        {
            return Err(PyRuntimeError::new_err("cannot close a context while it is current"));
        }
        self.context.close(py);
        Ok(())
    }

    /// Whether the context was made from a share of its device.
    #[getter]
    fn is_green(&self, py: Python<'_>) -> bool {
        self.context.try_open(py).is_some_and(|context| context.raw_green().is_some())
    }

    /// The resources that the context's work runs on.
    #[getter]
    fn resources(&self, py: Python<'_>) -> PyResult<DeviceResources> {
        Ok(DeviceResources(self.open(py)?.resources()))
    }

    /// Creates a stream in this context.
    #[pyo3(signature = (options=None))]
    fn create_stream(&self, py: Python<'_>, options: Option<&Bound<'_, PyAny>>) -> PyResult<Stream> {
        let context = &*self.open(py)?;
        let options = stream::read_options(options)?;
        detached(py, || context.create_stream(options)).map(Stream::from)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.address == other.address && self.is_closed() == other.is_closed()
    }

    fn __hash__(&self) -> usize {
        self.address
    }

    fn __repr__(&self) -> String {
        let address = if self.is_closed() { 0 } else { self.address };
        format!("<Context handle={address:#x} device={}>", self.ordinal)
    }
}
