//! `ManagedBuffer`, and the batches of prefetches and discards.

mod host;

use cupria::{Advice, Location};
use cupria_py_interpreter::cell::Guarded;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;

pub use self::host::{Host, accept_location, numa_node, wrap_location};
use super::batch::{buffers_of, one_or_each, open_all};
use super::{Buffer, MemoryResource};
use crate::error::{detached, no_constructor};
use crate::stream;

/// A buffer that the driver moves between the host and the devices. Its properties steer that.
#[pyclass(frozen, subclass, extends = Buffer, module = "cupria.core")]
pub struct ManagedBuffer;

/// Carries a buffer into `__new__`, the only way to an instance of a subclass written in Python.
#[pyclass(frozen, module = "cupria._native")]
struct Contents(Guarded<Option<Buffer>>);

impl ManagedBuffer {
    /// The Python object for a buffer of managed memory.
    pub fn wrap(py: Python<'_>, buffer: Buffer) -> PyResult<Bound<'_, Buffer>> {
        Ok(Bound::new(py, PyClassInitializer::from(buffer).add_subclass(Self))?.into_super())
    }

    fn call<T: Send>(
        this: &Bound<'_, Self>,
        call: impl FnOnce(&cupria::Buffer) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let buffer = &this.as_super().get().open(this.py())?.buffer;
        detached(this.py(), || call(buffer))
    }

    fn advise(this: &Bound<'_, Self>, advice: Advice) -> PyResult<()> {
        Self::call(this, |buffer| buffer.advise(advice))
    }

    fn location<'py>(
        this: &Bound<'py, Self>,
        ask: fn(&cupria::Buffer) -> cupria::Result<Option<Location>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::call(this, ask)?.map(|location| wrap_location(this.py(), location)).transpose()
    }
}

fn required_location(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Location> {
    if object.is_none() {
        return Err(PyValueError::new_err("a location is required: a Device or a Host"));
    }
    accept_location(name, object)
}

#[crate::pymethods]
impl ManagedBuffer {
    #[new]
    #[pyo3(signature = (*args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        args: &Bound<'_, PyAny>,
        _kwargs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let contents = args.extract::<(Bound<'_, Contents>,)>().ok();
        match contents.and_then(|(contents,)| contents.get().0.replace(args.py(), None)) {
            Some(buffer) => Ok(PyClassInitializer::from(buffer).add_subclass(Self)),
            None => no_constructor("ManagedBuffer", "a ManagedMemoryResource or ManagedBuffer.from_handle"),
        }
    }

    /// Like `Buffer.from_handle`, for managed memory that something else allocated.
    #[classmethod]
    #[pyo3(signature = (ptr, size, mr=None, owner=None, *, stream=None))]
    fn from_handle<'py>(
        class: &Bound<'py, PyType>,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        mr: Option<Bound<'_, MemoryResource>>,
        owner: Option<Bound<'_, PyAny>>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = class.py();
        let buffer = Buffer::from_handle(ptr, size, mr, owner, stream)?;
        if class.is(py.get_type::<Self>()) {
            return Self::wrap(py, buffer).map(Bound::into_any);
        }
        py.get_type::<Self>().call_method1("__new__", (class, Contents(Guarded::new(Some(buffer)))))
    }

    /// Whether each reader gets a copy of its own, which makes writes dear.
    #[getter]
    fn read_mostly(this: &Bound<'_, Self>) -> PyResult<bool> {
        Self::call(this, cupria::Buffer::is_read_mostly)
    }

    #[setter]
    fn set_read_mostly(this: &Bound<'_, Self>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        Self::advise(this, Advice::ReadMostly(value.is_truthy()?))
    }

    /// The Device or Host where the pages should stay, or None.
    #[getter]
    fn preferred_location<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::location(this, cupria::Buffer::preferred_location)
    }

    #[setter]
    fn set_preferred_location(this: &Bound<'_, Self>, value: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        Self::advise(
            this,
            Advice::PreferredLocation(
                value.map(|value| accept_location("preferred_location", value)).transpose()?,
            ),
        )
    }

    /// Where the latest prefetch was to take the pages, or None unless that is one place for all.
    #[getter]
    fn last_prefetch_location<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::location(this, cupria::Buffer::last_prefetch_location)
    }

    /// The devices, and Host(), for which the pages are kept mapped: a set that reads and writes the driver's.
    #[getter]
    fn accessed_by<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.as_super().get().open(this.py())?;
        this.py().import("cupria.core._managed")?.call_method1("AccessedBySetProxy", (this,))
    }

    #[setter]
    fn set_accessed_by(this: &Bound<'_, Self>, locations: &Bound<'_, PyAny>) -> PyResult<()> {
        let locations: Vec<_> = crate::argument::items("accessed_by", locations)?
            .iter()
            .map(|item| accept_location("accessed_by", item))
            .collect::<PyResult<_>>()?;
        Self::call(this, |buffer| buffer.set_accessed_by(&locations))
    }

    fn _add_accessor(this: &Bound<'_, Self>, location: &Bound<'_, PyAny>) -> PyResult<()> {
        Self::advise(this, Advice::AccessedBy(accept_location("value", location)?))
    }

    fn _accessors<'py>(this: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let locations = Self::call(this, cupria::Buffer::accessed_by)?;
        locations.into_iter().map(|location| wrap_location(this.py(), location)).collect()
    }

    /// Enqueues the move of the pages to a Device or Host.
    #[pyo3(signature = (location, *, stream))]
    fn prefetch(
        this: &Bound<'_, Self>,
        location: &Bound<'_, PyAny>,
        stream: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let location = required_location("location", location)?;
        let stream = &*stream::accept(stream)?;
        Self::call(this, |buffer| buffer.prefetch(location, stream))
    }

    /// Enqueues word that the contents are no longer needed. They are unspecified until written again.
    #[pyo3(signature = (*, stream))]
    fn discard(this: &Bound<'_, Self>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let stream = &*stream::accept(stream)?;
        Self::call(this, |buffer| buffer.discard(stream))
    }

    /// Enqueues a discard and a prefetch in one: pages at `location`, with no bytes copied there.
    #[pyo3(signature = (location, *, stream))]
    fn discard_prefetch(
        this: &Bound<'_, Self>,
        location: &Bound<'_, PyAny>,
        stream: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let location = required_location("location", location)?;
        let stream = &*stream::accept(stream)?;
        Self::call(this, |buffer| buffer.discard_prefetch(location, stream))
    }
}

type Moves = fn(&cupria::Stream, &[(&cupria::Buffer, Location)]) -> cupria::Result<()>;

fn move_batch(
    enqueue: Moves,
    stream: &Bound<'_, PyAny>,
    buffers: &Bound<'_, PyAny>,
    locations: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = stream.py();
    let buffers = buffers_of("buffers", buffers)?;
    let locations = one_or_each("locations", locations, buffers.len(), |location| {
        required_location("locations", location)
    })?;
    let opened = open_all(&buffers)?;
    let stream = &*stream::accept(stream)?;
    let moves: Vec<_> = opened.iter().map(|parts| &parts.buffer).zip(locations).collect();
    detached(py, || enqueue(stream, &moves))
}

/// Enqueues the move of managed buffers to one location, or each to its own.
#[crate::pyfunction]
pub fn prefetch_batch(
    stream: &Bound<'_, PyAny>,
    buffers: &Bound<'_, PyAny>,
    locations: &Bound<'_, PyAny>,
) -> PyResult<()> {
    move_batch(cupria::Stream::prefetch_batch, stream, buffers, locations)
}

/// Like `prefetch_batch`, but the contents are discarded instead of copied.
#[crate::pyfunction]
pub fn discard_prefetch_batch(
    stream: &Bound<'_, PyAny>,
    buffers: &Bound<'_, PyAny>,
    locations: &Bound<'_, PyAny>,
) -> PyResult<()> {
    move_batch(cupria::Stream::discard_prefetch_batch, stream, buffers, locations)
}

/// Enqueues word that the contents of managed buffers are no longer needed.
#[crate::pyfunction]
pub fn discard_batch(stream: &Bound<'_, PyAny>, buffers: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = stream.py();
    let buffers = buffers_of("buffers", buffers)?;
    let opened = open_all(&buffers)?;
    let stream = &*stream::accept(stream)?;
    let buffers: Vec<_> = opened.iter().map(|parts| &parts.buffer).collect();
    detached(py, || stream.discard_batch(&buffers))
}
