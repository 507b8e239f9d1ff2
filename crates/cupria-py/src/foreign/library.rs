//! The libraries that can say where an array is, and which stream they are working on, with no capsule.

use cupria::dlpack::{DeviceId, Tensor};
use cupria::{DataType, Elements, ForeignArray, Producer};
use cupria_py_interpreter::gil::attach;
use cupria_sys::driver::CUstream;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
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
    pub fn of(&mut self, py: Python<'_>, library: &'static Library, ordinal: usize) -> PyResult<Producer> {
        let stream = match self.0 {
            Some((asked, on, stream)) if std::ptr::eq(asked, library) && on == ordinal => stream,
            _ => self.0.insert((library, ordinal, library.current_stream(py, ordinal)?)).2,
        };
        Ok(Producer::of_library(library, stream, ordinal))
    }
}

// SAFETY: each library keeps its current stream alive, and PyTorch's and CuPy's allocators are stream-ordered.
unsafe impl cupria::ArrayLibrary for Library {
    fn current_stream(&self, device: usize) -> cupria::Result<CUstream> {
        let ask = |py: Python<'_>| self.current_stream(py, device).map_err(|error| error.to_string());
        // PyTorch answers without the GIL.
        if let Self::PyTorch(torch) = self
            && let Some(stream) = torch.current_stream(device)
        {
            return Ok(stream);
        }
        attach(ask)
            .unwrap_or_else(|| Err("the interpreter is ending".to_owned()))
            .map_err(cupria::Error::state)
    }

    #[inline(always)]
    fn is_stream_ordered(&self) -> bool {
        matches!(self, Self::PyTorch(_) | Self::CuPy(_))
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
        let mut met = MET.lock();
        let is_it = |library: &&Self| matches!(library, Self::Exchange(its) if std::ptr::eq(*its, table));
        met.iter().copied().find(is_it).unwrap_or_else(|| {
            let library = Box::leak(Box::new(Self::Exchange(table)));
            met.push(library);
            library
        })
    }

    /// The stream on which the library puts this thread's work for a device.
    #[inline]
    pub fn current_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<CUstream> {
        match self {
            Self::PyTorch(torch) => torch.current_stream(ordinal).ok_or_else(|| {
                PyRuntimeError::new_err(format!("PyTorch has no current stream on device {ordinal}"))
            }),
            Self::CuPy(cupy) => cupy.current_stream(py, ordinal),
            Self::Exchange(table) => table.stream_on(py, on_device(ordinal as i32)),
        }
    }

    /// The type of an array's elements, whatever its layout.
    ///
    /// # Safety
    /// This must be the library of the object's class.
    #[inline(always)]
    pub unsafe fn data_type(&self, object: &Bound<'_, PyAny>) -> Option<DataType> {
        match self {
            // SAFETY: the contract gives an object of this library's class.
            Self::PyTorch(torch) => unsafe { torch.data_type(object) }.ok(),
            Self::CuPy(cupy) => match cupy.elements(object)? {
                Elements::Numbers(data_type) => Some(data_type),
                _ => None,
            },
            // SAFETY: as above.
            Self::Exchange(table) => unsafe { table.borrow(object, |tensor| Ok(tensor.data_type)) }.ok()?,
        }
    }

    /// The ordinal of the device that holds an array, whatever its layout.
    ///
    /// # Safety
    /// This must be the library of the object's class.
    #[inline(always)]
    pub unsafe fn device(&self, object: &Bound<'_, PyAny>) -> Option<usize> {
        match self {
            // SAFETY: the contract gives an object of this library's class.
            Self::PyTorch(torch) => unsafe { torch.device(object) }.ok()?,
            Self::CuPy(cupy) => cupy.device(object),
            Self::Exchange(table) => {
                // SAFETY: as above.
                unsafe { table.borrow(object, |tensor| Ok(tensor.device.ordinal())) }.ok()??
            }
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
            // SAFETY: the contract gives an object of this library's class.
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
