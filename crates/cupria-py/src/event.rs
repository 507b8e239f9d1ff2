//! `Event`.

use cupria_py_bindings::{HandleKind, handle};
use cupria_py_interpreter::cell::{Closable, Open, cached};
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, Nothing};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::context::Context;
use crate::device::Device;
use crate::error::{detached, no_constructor};
use crate::memory::ipc::IPCEventDescriptor;
use crate::options::{Field, Initial, OptionsClass};

pub static EVENT_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "EventOptions",
    "How an event behaves: whether it keeps a timestamp, whether `sync` sleeps instead of spinning, and \
     whether other processes may open it.",
    &[
        Field::new("timing_enabled", "bool | None", Initial::False),
        Field::new("blocking_sync", "bool | None", Initial::False),
        Field::new("ipc_enabled", "bool | None", Initial::False),
    ],
);

#[inline]
pub fn read_options(options: Option<&Bound<'_, PyAny>>) -> PyResult<cupria::EventOptions> {
    let defaults = cupria::EventOptions::default();
    let Some(options) = options else { return Ok(defaults) };
    let options = EVENT_OPTIONS.coerce(options)?;
    let flag = |index| options.get(index)?.is_truthy();
    Ok(defaults.with_timing(flag(0)?).with_blocking_sync(flag(1)?).with_interprocess(flag(2)?))
}

/// A point in a stream. Get one from `Stream.record` or `Device.create_event`.
///
/// With timing enabled, `end - start` is the time between two events in milliseconds.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Event {
    event: Closable<cupria::Event>,
    address: usize,
    is_imported: bool,
    descriptor: PyOnceLock<Py<IPCEventDescriptor>>,
}

impl crate::argument::Referenced for Event {}

impl From<cupria::Event> for Event {
    #[inline]
    fn from(event: cupria::Event) -> Self {
        Self {
            address: event.address(),
            is_imported: false,
            descriptor: PyOnceLock::new(),
            event: Closable::new(event),
        }
    }
}

impl Event {
    #[inline(always)]
    pub fn open<'a>(&'a self, py: Python<'a>) -> PyResult<Open<'a, cupria::Event>> {
        self.event.open(py, "Event")
    }

    fn address_if_open(&self) -> usize {
        if self.is_closed() { 0 } else { self.address }
    }
}

fast_methods!(Event {
    /// Drops this object's reference to the event.
    close() "($self)";
    /// Waits for the work before the latest record.
    sync() "($self)";
});

impl Event {
    #[inline(always)]
    fn close(this: &Bound<'_, Self>, []: Given<'_, '_, 0>) -> PyResult<Nothing> {
        this.get().event.close(this.py());
        Ok(None)
    }

    #[inline(always)]
    fn sync(this: &Bound<'_, Self>, []: Given<'_, '_, 0>) -> PyResult<Nothing> {
        let event = &*this.get().open(this.py())?;
        detached(this.py(), || event.wait_interruptibly().and_then(|()| event.sync())).map(|()| None)
    }
}

#[crate::pymethods]
impl Event {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("Event", "Stream.record or Device.create_event")
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::awaiting::iterator(py, &*self.open(py)?)
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.event.is_closed()
    }

    /// Whether the event keeps a timestamp.
    #[getter]
    fn is_timing_enabled(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.open(py)?.options().timing)
    }

    /// Whether `sync` sleeps instead of spinning.
    #[getter]
    fn is_blocking_sync(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.open(py)?.options().blocking_sync)
    }

    /// Whether other processes may open the event.
    #[getter]
    fn is_ipc_enabled(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.open(py)?.options().interprocess)
    }

    /// Whether the work before the latest record has finished.
    #[getter]
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        let event = &*self.open(py)?;
        detached(py, || event.is_done())
    }

    /// What another process needs to import this IPC-enabled event. Keep the event open while others use it.
    #[getter]
    fn ipc_descriptor(&self, py: Python<'_>) -> PyResult<&Py<IPCEventDescriptor>> {
        let event = &*self.open(py)?;
        cached(py, &self.descriptor, || {
            Py::new(py, IPCEventDescriptor::from(detached(py, || event.export())?))
        })
    }

    /// Opens another process's event, in the current context.
    #[classmethod]
    fn from_ipc_descriptor(
        class: &Bound<'_, PyType>,
        ipc_descriptor: &Bound<'_, IPCEventDescriptor>,
    ) -> PyResult<Self> {
        let descriptor = ipc_descriptor.get().read()?;
        detached(class.py(), || cupria::Context::current_or_first()?.import_event(&descriptor))
            .map(|event| Self { is_imported: true, ..event.into() })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (&Py<IPCEventDescriptor>,))> {
        if !self.is_ipc_enabled(py)? {
            return Err(PyTypeError::new_err("cannot pickle an Event that is not IPC-enabled"));
        }
        Ok((py.get_type::<Self>().getattr("from_ipc_descriptor")?, (self.ipc_descriptor(py)?,)))
    }

    /// The driver's CUevent.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        handle(py, HandleKind::CUevent, self.event.try_open(py).map_or(0, |event| event.raw().0 as u64))
    }

    /// The event's device, or None for one that was imported.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let device = self.open(py)?.context().device();
        (!self.is_imported).then(|| Device::wrap(py, device)).transpose()
    }

    /// The event's context, or None for one that was imported.
    #[getter]
    fn context(&self, py: Python<'_>) -> PyResult<Option<Context>> {
        let context = self.open(py)?.context().clone();
        Ok((!self.is_imported).then(|| context.into()))
    }

    fn __sub__(&self, py: Python<'_>, other: &Self) -> PyResult<f32> {
        let end = &*self.open(py)?;
        let start = &*other.open(py)?;
        detached(py, || end.elapsed_ms_since(start))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.address == other.address && self.is_closed() == other.is_closed()
    }

    fn __hash__(&self) -> usize {
        self.address
    }

    fn __repr__(&self) -> String {
        format!("<Event handle={:#x}>", self.address_if_open())
    }
}
