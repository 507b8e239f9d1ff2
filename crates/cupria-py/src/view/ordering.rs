//! Orders each use of a view after the work that its library has enqueued on the array.

use cupria::ForeignArray;
use cupria_sys::driver::CUstream;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::StridedMemoryView;
use crate::dlpack;
use crate::error::detached;
use crate::foreign::interface::Interface;
use crate::foreign::{CurrentStream, Library};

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
    /// The stream that `consumer` has yet to wait for.
    #[inline(always)]
    fn producer_stream(
        &self,
        py: Python<'_>,
        consumer: CUstream,
        known: &mut CurrentStream,
    ) -> PyResult<Option<CUstream>> {
        match self.producer {
            Producer::Settled => Ok(None),
            Producer::Library(library) => {
                // CuPy orders its work on managed memory by streams too.
                let ordinal =
                    usize::try_from(self.device_id).ok().filter(|_| self.view.device().has_streams());
                ordinal.map(|ordinal| known.of(py, library, ordinal)).transpose()
            }
            _ => self.ask_exporter(self.exporter.bind(py), consumer, known),
        }
    }

    #[inline(never)]
    fn ask_exporter(
        &self,
        exporter: &Bound<'_, PyAny>,
        consumer: CUstream,
        known: &mut CurrentStream,
    ) -> PyResult<Option<CUstream>> {
        if let Producer::Parent = self.producer {
            let (py, mut parent) = (exporter.py(), exporter.cast::<Self>()?.get());
            while let Producer::Parent = parent.producer {
                parent = parent.exporter.bind(py).cast::<Self>()?.get();
            }
            return parent.producer_stream(py, consumer, known);
        }
        if let Producer::Interface = self.producer {
            if let Some(interface) = Interface::of(exporter)?.filter(Interface::names_its_stream) {
                return interface.stream();
            }
            // The older interface has no stream, but DLPack may know of one.
            if self.view.data_type().is_none() || !exporter.hasattr("__dlpack__")? {
                return Ok(None);
            }
        }
        dlpack::request(exporter, Some(consumer)).map(|_| None)
    }

    /// Orders later work on `consumer`, a stream that the user vouches for, after the work on the array.
    #[inline(always)]
    pub(super) fn hand_over(&self, py: Python<'_>, consumer: CUstream) -> PyResult<()> {
        self.check_memory(py)?;
        self.order(py, consumer)
    }

    /// The same for a view that has just been made or checked.
    #[inline(always)]
    pub(super) fn order(&self, py: Python<'_>, consumer: CUstream) -> PyResult<()> {
        let producer = self.producer_stream(py, consumer, &mut CurrentStream::default())?;
        if !self.view.needs_handing_over(producer, consumer) {
            return Ok(());
        }
        // SAFETY: the protocols promise live streams.
        detached(py, || unsafe { self.view.hand_over(producer, consumer) })
    }

    /// The view as an argument of a launch on `stream`.
    pub fn argument(
        &self,
        py: Python<'_>,
        stream: CUstream,
        known: &mut CurrentStream,
    ) -> PyResult<ForeignArray> {
        if let Some(dtype) = &self.dtype
            && !dtype.bind(py).getattr("isnative")?.is_truthy()?
        {
            return Err(PyTypeError::new_err("this view is of no use to a kernel: it is big-endian"));
        }
        self.check_memory(py)?;
        Ok(self.view.to_foreign_array(self.producer_stream(py, stream, known)?))
    }
}
