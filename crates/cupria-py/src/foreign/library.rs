//! The libraries that can say where an array is, and which stream they are working on, with no capsule.

use std::sync::{Mutex, PoisonError};

use cupria::ForeignArray;
use cupria::dlpack::{DeviceId, Tensor};
use cupria_sys::driver::CUstream;
use pyo3::prelude::*;

use super::cupy::CuPy;
use super::torch::PyTorch;
use crate::dlpack::ExchangeApi;
use crate::error::OrRaise;

/// There is one for each library, so its address identifies the library.
pub enum Library {
    /// A tensor is never read-only, and holds its memory, so a view may merely borrow that.
    PyTorch(PyTorch),
    CuPy(CuPy),
    /// Any other whose arrays have DLPack's C exchange API.
    Exchange(&'static ExchangeApi),
}

/// One library's current stream on one device, which the arrays of a launch usually share.
#[derive(Default)]
pub struct CurrentStream(Option<(&'static Library, usize, CUstream)>);

impl CurrentStream {
    #[inline(always)]
    pub fn of(&mut self, py: Python<'_>, library: &'static Library, ordinal: usize) -> PyResult<CUstream> {
        match self.0 {
            Some((asked, on, stream)) if std::ptr::eq(asked, library) && on == ordinal => Ok(stream),
            _ => Ok(self.0.insert((library, ordinal, library.current_stream(py, ordinal)?)).2),
        }
    }
}

/// DLPack's name for a CUDA device's own memory.
#[inline(always)]
pub(super) fn on_device(index: i32) -> DeviceId {
    DeviceId { kind: 2, index }
}

impl Library {
    pub(super) fn of_exchange_api(table: &'static ExchangeApi) -> &'static Self {
        static MET: Mutex<Vec<&Library>> = Mutex::new(Vec::new());
        let mut met = MET.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |library: &&Self| matches!(library, Self::Exchange(its) if std::ptr::eq(*its, table));
        met.iter().copied().find(is_it).unwrap_or_else(|| {
            let library = Box::leak(Box::new(Self::Exchange(table)));
            met.push(library);
            library
        })
    }

    /// Whether the library reuses freed device memory only for later work on the same stream.
    #[inline(always)]
    pub fn is_stream_ordered(&self) -> bool {
        matches!(self, Self::PyTorch(_) | Self::CuPy(_))
    }

    /// The stream on which the library puts this thread's work for a device.
    #[inline]
    pub fn current_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<CUstream> {
        match self {
            Self::PyTorch(torch) => torch.current_stream(ordinal),
            Self::CuPy(cupy) => cupy.current_stream(py, ordinal),
            Self::Exchange(table) => table.stream_on(py, on_device(ordinal as i32)),
        }
    }

    /// The array as a kernel's argument, with the library's current stream as its producer if it is on a
    /// device. `None` for an array that only the protocols describe; a PyTorch tensor is read or refused.
    ///
    /// # Safety
    /// This must be the library of the object's class.
    #[inline(always)]
    pub unsafe fn read(
        &'static self,
        object: &Bound<'_, PyAny>,
        current: &mut CurrentStream,
    ) -> PyResult<Option<ForeignArray>> {
        // SAFETY: a library's description is valid until Python runs again.
        let convert = |tensor: &Tensor| unsafe { tensor.to_foreign_array() }.or_raise();
        let array = match self {
            // SAFETY: the caller vouches for the class.
            Self::PyTorch(torch) => Some(convert(&unsafe { torch.describe(object) }?.0)?),
            Self::CuPy(cupy) => cupy.read(object),
            // SAFETY: as above.
            Self::Exchange(table) => unsafe { table.borrow(object, convert) }?,
        };
        let Some(mut array) = array else { return Ok(None) };
        array.producer = array.device.map(|ordinal| current.of(object.py(), self, ordinal)).transpose()?;
        Ok(Some(array))
    }
}
