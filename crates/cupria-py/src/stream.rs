//! `Stream`, and what counts as one in an argument.

use std::ops::Deref;

use cupria_py_bindings::{HandleKind, handle};
use cupria_py_interpreter::cell::{Closable, Open};
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, Nothing, present};
use cupria_sys::driver::{CU_STREAM_PER_THREAD, CUstream};
use pyo3::exceptions::{PyDeprecationWarning, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::argument;
use crate::context::Context;
use crate::cycles::{Core, Wrapper};
use crate::device::Device;
use crate::error::{OrRaise, detached, no_constructor, type_name};
use crate::event::{self, Event};
use crate::foreign::streams::{is_pytorch_stream, pytorch_device, pytorch_handle};
use crate::interpreter::PythonOwner;
use crate::options::{Field, Initial, OptionsClass};

pub static STREAM_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "StreamOptions",
    "How a stream is scheduled. A nonblocking one does not wait for the legacy default stream, and lower \
     priorities run first.",
    &[Field::new("nonblocking", "bool", Initial::True), Field::new("priority", "int | None", Initial::None)],
);

#[inline]
pub fn read_options(options: Option<&Bound<'_, PyAny>>) -> PyResult<cupria::StreamOptions> {
    let defaults = cupria::StreamOptions::default();
    let Some(options) = options else { return Ok(defaults) };
    let options = STREAM_OPTIONS.coerce(options)?;
    let nonblocking = options.get(0)?;
    let priority = options.extract::<Option<i32>>(1)?;
    let nonblocking = nonblocking.extract().or_else(|_| options.extract(0).map(|number: i64| number != 0))?;
    Ok(defaults.with_nonblocking(nonblocking).with_priority(priority.unwrap_or(0)))
}

/// A queue of work that the device runs in order. Get one from `Device.create_stream`.
///
/// Inside `with stream:`, it is the stream of `jit` kernels and of `cupria.Array`.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Stream {
    stream: Closable<cupria::Stream>,
    address: usize,
}

impl From<cupria::Stream> for Stream {
    #[inline]
    fn from(stream: cupria::Stream) -> Self {
        Self { address: stream.raw_for_call().0.addr(), stream: Closable::new(stream) }
    }
}

/// The legacy and the per-thread default stream.
pub fn default_streams(py: Python<'_>) -> PyResult<&'static [Py<Stream>; 2]> {
    static STREAMS: PyOnceLock<[Py<Stream>; 2]> = PyOnceLock::new();
    let wrap = |stream| Py::new(py, Stream::from(stream));
    STREAMS.get_or_try_init(py, || {
        Ok([wrap(cupria::Stream::legacy_default())?, wrap(cupria::Stream::per_thread_default())?])
    })
}

pub fn default_stream(py: Python<'_>) -> PyResult<&'static Py<Stream>> {
    Ok(&default_streams(py)?[usize::from(cupria::Stream::default_stream().has_handle(CU_STREAM_PER_THREAD))])
}

/// A stream that was passed to a call, kept open until the call returns.
pub enum Accepted<'a> {
    Ours(Open<'a, cupria::Stream>),
    Foreign(cupria::Stream),
}

impl Deref for Accepted<'_> {
    type Target = cupria::Stream;

    #[inline(always)]
    fn deref(&self) -> &cupria::Stream {
        match self {
            Self::Ours(stream) => stream,
            Self::Foreign(stream) => stream,
        }
    }
}

/// A `Stream`, one of PyTorch's, or any object with `__cuda_stream__`.
#[inline(always)]
pub fn accept<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Accepted<'a>> {
    match object.cast::<Stream>() {
        Ok(stream) => stream.get().open(object.py()).map(Accepted::Ours),
        Err(_) => accept_other(object),
    }
}

#[inline(never)]
fn accept_other<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Accepted<'a>> {
    match object.cast::<crate::graph::GraphBuilder>() {
        Ok(builder) => builder.get().open_stream()?.open(object.py()).map(Accepted::Ours),
        Err(_) => from_protocol(object)?.map(Accepted::Foreign).ok_or_else(|| not_a_stream(object)),
    }
}

#[cold]
fn not_a_stream(object: &Bound<'_, PyAny>) -> PyErr {
    if object.is_none() {
        return PyTypeError::new_err(
            "stream must not be None; pass device.default_stream for the default stream",
        );
    }
    argument::wrong("stream", "a Stream or an object with __cuda_stream__", object)
}

/// The handle of another library's stream. `None` for an object that is no stream.
pub fn foreign_handle(object: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let Some(protocol) = object.getattr_opt(intern!(object.py(), "__cuda_stream__"))? else {
        return is_pytorch_stream(object).then(|| pytorch_handle(object)).transpose();
    };
    let py = object.py();
    let answer = if protocol.is_callable() {
        protocol.call0()?
    } else {
        let advice = c"__cuda_stream__ as an attribute is deprecated; make it a method";
        PyErr::warn(py, &py.get_type::<PyDeprecationWarning>(), advice, 1).map(|()| protocol)?
    };
    match answer.extract::<[Bound<'_, PyAny>; 2]>() {
        Ok([version, handle]) if version.eq(0)? => {
            argument::read("the handle from __cuda_stream__", &handle).map(Some)
        }
        _ => Err(PyRuntimeError::new_err(format!(
            "{}.__cuda_stream__ must give (0, handle), not {answer}",
            type_name(object)
        ))),
    }
}

fn from_protocol(object: &Bound<'_, PyAny>) -> PyResult<Option<cupria::Stream>> {
    let Some(address) = foreign_handle(object)? else { return Ok(None) };
    let raw = CUstream(address as _);
    // SAFETY: the protocol promises a stream that lives as long as the object.
    let wrap = |owner| unsafe { cupria::Stream::from_raw(raw, owner) };
    let stream = wrap(None);
    if !stream.is_default() {
        return Ok(Some(wrap(Some(Box::new(PythonOwner::new(object))))));
    }
    // The runtime API makes a context current when it needs one, so its libraries' threads may have none.
    let device = match is_pytorch_stream(object) {
        true => cupria::Device::new(pytorch_device(object)?),
        false => cupria::Device::current_or_first(),
    };
    device.and_then(|device| stream.bind_to(device)).map(Some).or_raise()
}

impl Stream {
    #[inline(always)]
    pub fn open<'a>(&'a self, py: Python<'a>) -> PyResult<Open<'a, cupria::Stream>> {
        self.stream.open(py, "Stream")
    }

    #[inline(always)]
    pub fn try_open<'a>(&'a self, py: Python<'a>) -> Option<Open<'a, cupria::Stream>> {
        self.stream.try_open(py)
    }

    #[inline(always)]
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&cupria::Stream) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let stream = &*self.open(py)?;
        detached(py, || call(stream))
    }

    fn address_if_open(&self) -> usize {
        if self.is_closed() { 0 } else { self.address }
    }
}

impl Wrapper for Stream {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.try_open(py).iter().for_each(|stream| look(&**stream));
    }
}

fast_methods!(Stream {
    /// Drops this object's reference to the stream. Work already on it still runs.
    /// The two default streams are shared by the whole process, and stay open.
    close() "($self)";
    /// Waits for all work on the stream, and raises a kernel's failure.
    sync() "($self)";
    /// Sets `event`, or a new event with these `options`, to the stream's present end, and returns it.
    record(event, options) "($self, event=None, options=None)";
});

impl Stream {
    #[inline(always)]
    fn close(this: &Bound<'_, Self>, []: Given<'_, '_, 0>) -> PyResult<Nothing> {
        if !default_streams(this.py())?.iter().any(|default| default.is(this)) {
            this.get().stream.close(this.py());
        }
        Ok(None)
    }

    #[inline(always)]
    fn sync(this: &Bound<'_, Self>, []: Given<'_, '_, 0>) -> PyResult<Nothing> {
        this.get()
            .call(this.py(), |stream| stream.wait_interruptibly().and_then(|()| stream.sync()))
            .map(|()| None)
    }

    #[inline(always)]
    fn record<'py>(
        this: &Bound<'py, Self>,
        [event, options]: Given<'_, 'py, 2>,
    ) -> PyResult<Bound<'py, Event>> {
        let py = this.py();
        let this = this.get();
        let Some(event) = present(event) else {
            let options = event::read_options(present(options))?;
            return Bound::new(py, Event::from(this.call(py, |stream| stream.record_new(options))?));
        };
        let event = argument::read::<&Bound<'_, Event>>("event", event)?;
        let open = &*event.get().open(py)?;
        this.call(py, |stream| stream.record(open))?;
        Ok(event.clone())
    }
}

#[crate::pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("Stream", "Device.create_stream or Stream.from_handle")
    }

    /// Wraps another library's stream by its handle. That stream must be alive whenever it is given work.
    #[staticmethod]
    fn from_handle(handle: &Bound<'_, PyAny>) -> PyResult<Self> {
        let raw = CUstream(crate::memory::address_of("handle", handle)? as _);
        // SAFETY: a raw handle from Python is taken on trust, as ctypes does.
        Ok(unsafe { cupria::Stream::from_raw(raw, None) }.into())
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().open(this.py())?;
        crate::current_stream::enter(&this).map(|()| this)
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(this: &Bound<'_, Self>, _details: &Bound<'_, PyAny>) -> PyResult<()> {
        crate::current_stream::exit(this)
    }

    /// A `with` block whose launches on this stream are sent as graphs, with the same results and in less time.
    fn batch(this: Bound<'_, Self>) -> crate::batch::Batch {
        crate::batch::Batch::on(this.unbind())
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::awaiting::iterator(py, &*self.open(py)?)
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.stream.is_closed()
    }

    /// The driver's CUstream.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        handle(py, HandleKind::CUstream, self.try_open(py).map_or(0, |stream| stream.raw().0 as u64))
    }

    /// Whether the stream runs independently of the legacy default stream.
    #[getter]
    fn is_nonblocking(&self, py: Python<'_>) -> PyResult<bool> {
        self.call(py, cupria::Stream::is_nonblocking)
    }

    /// The stream's priority. Lower numbers run first.
    #[getter]
    fn priority(&self, py: Python<'_>) -> PyResult<i32> {
        self.call(py, cupria::Stream::priority)
    }

    /// The stream's device; for a default stream, the current one.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Device::wrap(py, self.call(py, cupria::Stream::device)?)
    }

    /// The stream's context; for a default stream, the current one.
    #[getter]
    fn context(&self, py: Python<'_>) -> PyResult<Context> {
        self.call(py, cupria::Stream::context).map(Context::from)
    }

    /// Holds back later work on this stream until an event, or the work now on another stream, is done.
    fn wait(&self, event_or_stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = event_or_stream.py();
        if let Ok(event) = event_or_stream.cast::<Event>() {
            let event = &*event.get().open(py)?;
            return self.call(py, |stream| stream.wait_event(event));
        }
        let other =
            &*accept(event_or_stream).map_err(|error| match error.is_instance_of::<PyTypeError>(py) {
                true => PyValueError::new_err(format!(
                    "event_or_stream: only an event or a stream can be waited for, got {}",
                    type_name(event_or_stream)
                )),
                false => error,
            })?;
        self.call(py, |stream| stream.wait(other))
    }

    fn __cuda_stream__(&self, py: Python<'_>) -> PyResult<(u8, usize)> {
        Ok((0, self.open(py)?.raw().0.addr()))
    }

    /// The resources that the stream's work runs on.
    #[getter]
    fn resources(&self, py: Python<'_>) -> PyResult<crate::resources::DeviceResources> {
        let stream = &*self.open(py)?;
        Ok(crate::resources::DeviceResources(detached(py, || stream.context())?.resources()))
    }

    /// A builder that will capture this stream.
    fn create_graph_builder(this: Bound<'_, Self>) -> PyResult<crate::graph::GraphBuilder> {
        crate::graph::builder_for(this)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.address == other.address && self.is_closed() == other.is_closed()
    }

    fn __hash__(&self) -> usize {
        self.address
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let context = self.call(py, cupria::Stream::context).map_or(0, |context| context.raw().0.addr());
        format!("<Stream handle={:#x} context={context:#x}>", self.address_if_open())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.report(&visit)
    }

    fn __clear__(&self, py: Python<'_>) {
        self.stream.close(py);
    }
}
