//! Finds, at each use of a view, the stream that its array belongs to.

use cupria::{Elements, ForeignArray, StridedView};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::StridedMemoryView;
use crate::dlpack::{self, ConsumerStream};
use crate::error::detached;
use crate::foreign::interface::Interface;
use crate::foreign::{CurrentStream, Library, numpy};

/// How to ask the exporter, at each use of the view, which stream may still be writing it.
#[derive(Clone, Copy)]
pub enum Producer {
    /// There is none, or the user has taken the ordering over.
    Settled,
    Library(&'static Library),
    Interface,
    /// Only `__dlpack__` knows, and it does the ordering itself.
    Capsule,
    Parent,
}

impl StridedMemoryView {
    /// The stream that work on `consumer` has yet to be ordered with.
    #[inline(always)]
    fn producer_for(
        &self,
        py: Python<'_>,
        consumer: &cupria::Stream,
        known: &mut CurrentStream,
    ) -> PyResult<Option<cupria::Producer>> {
        match self.producer {
            Producer::Settled => Ok(None),
            Producer::Library(library) => {
                self.ordinal().map(|ordinal| known.of(py, library, ordinal)).transpose()
            }
            _ => self.ask_exporter(self.exporter.bind(py), consumer, known),
        }
    }

    /// CuPy orders its work on managed memory by streams too.
    #[inline(always)]
    fn ordinal(&self) -> Option<usize> {
        usize::try_from(self.device_id).ok().filter(|_| self.view.device().has_streams())
    }

    /// The current stream of the array's library, if that has one.
    pub fn library_stream(&self, py: Python<'_>) -> PyResult<Option<cupria::Producer>> {
        let mut first = self;
        while let Producer::Parent = first.producer {
            first = first.exporter.bind(py).cast::<Self>()?.get();
        }
        let Producer::Library(library) = first.producer else { return Ok(None) };
        self.ordinal().map(|ordinal| CurrentStream::default().of(py, library, ordinal)).transpose()
    }

    #[inline(never)]
    fn ask_exporter(
        &self,
        exporter: &Bound<'_, PyAny>,
        consumer: &cupria::Stream,
        known: &mut CurrentStream,
    ) -> PyResult<Option<cupria::Producer>> {
        if let Producer::Parent = self.producer {
            let py = exporter.py();
            let mut parent = exporter.cast::<Self>()?.get();
            while let Producer::Parent = parent.producer {
                parent = parent.exporter.bind(py).cast::<Self>()?.get();
            }
            return parent.producer_for(py, consumer, known);
        }
        if let Producer::Interface = self.producer {
            // The older interface has no stream, but DLPack may know of one.
            let may_ask_dlpack = self.view.data_type().is_some() && exporter.hasattr("__dlpack__")?;
            match Interface::of(exporter)? {
                Some(interface) if interface.names_its_stream() || !may_ask_dlpack => {
                    return interface.producer(self.ordinal()).map(Some);
                }
                None if !may_ask_dlpack => return Ok(None),
                _ => {}
            }
        }
        dlpack::request_for(exporter, consumer).map(|(_, producer)| producer)
    }

    /// Orders later work on `consumer` after the work on the array.
    #[inline(always)]
    pub(super) fn hand_over(&self, py: Python<'_>, consumer: ConsumerStream) -> PyResult<()> {
        self.check_memory(py)?;
        self.order(py, consumer)
    }

    /// The same for a view that has just been made or checked.
    #[inline(always)]
    pub(super) fn order(&self, py: Python<'_>, consumer: ConsumerStream) -> PyResult<()> {
        let stream = consumer.wrap(None);
        let producer = self.producer_for(py, &stream, &mut CurrentStream::default())?;
        if !self.view.needs_handing_over(producer.as_ref(), consumer.raw()) {
            return Ok(());
        }
        // SAFETY: the protocols promise a stream that lives as long as the array.
        detached(py, || unsafe { self.view.hand_over(producer.as_ref(), &stream) })
    }

    /// The core's view for work on `stream`, which is then ordered with the array's stream and keeps the array.
    pub fn for_work(this: &Bound<'_, Self>, stream: &cupria::Stream) -> PyResult<StridedView> {
        let view = Self::held(this)?;
        Ok(match this.get().producer_for(this.py(), stream, &mut CurrentStream::default())? {
            // SAFETY: the protocols promise a stream that lives as long as the array, which the view holds.
            Some(producer) => unsafe { view.with_producer(producer) },
            None => view,
        })
    }

    /// The same for a copy, which also comes after the work on the streams of a viewed buffer.
    pub(super) fn for_copy(this: &Bound<'_, Self>, stream: &cupria::Stream) -> PyResult<StridedView> {
        let view = Self::for_work(this, stream)?;
        match view.buffer().filter(|_| view.device().has_streams()) {
            Some(buffer) => detached(this.py(), || buffer.hand_over_to(stream)).map(|()| view.clone()),
            None => Ok(view),
        }
    }

    /// The view as an argument of a launch on `stream`.
    pub fn argument(
        &self,
        py: Python<'_>,
        stream: &cupria::Stream,
        known: &mut CurrentStream,
    ) -> PyResult<ForeignArray> {
        if let Some(dtype) = &self.dtype
            && !dtype.bind(py).getattr("isnative")?.is_truthy()?
        {
            return Err(PyTypeError::new_err("this view is of no use to a kernel: it is big-endian"));
        }
        self.check_memory(py)?;
        let mut array = self.view.to_foreign_array(self.producer_for(py, stream, known)?);
        if self.dtype.is_some() {
            array.elements = Elements::new(self.view.data_type(), self.view.layout().item_size());
        }
        if self.view.buffer().is_none() && !self.is_of_tensor() {
            let exporter = self.first_exporter(py);
            array.may_be_copied = numpy::Array::of(exporter).is_some();
            array.is_read_only |= dlpack::is_immutable(exporter)?;
        }
        Ok(array)
    }
}
