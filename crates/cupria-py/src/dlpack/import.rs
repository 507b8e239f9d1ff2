//! Other libraries' arrays, read through DLPack.

use std::mem::MaybeUninit;

use cupria::ForeignArray;
use cupria_sys::driver::CUstream;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyType};

use super::abi::{self, ExchangeApi, Managed, Tensor, Unversioned, Versioned};
use crate::error::OrRaise;

/// # Safety
/// The tensor's shape and strides must be valid.
#[inline]
unsafe fn describe(tensor: &Tensor) -> PyResult<ForeignArray> {
    // SAFETY: the caller vouches for both arrays, each of which has `ndim` elements.
    let axes = |start: *const i64| unsafe { std::slice::from_raw_parts(start, tensor.ndim.max(0) as usize) };
    let shape = if tensor.shape.is_null() { &[] } else { axes(tensor.shape) };
    let strides = (!tensor.strides.is_null()).then(|| axes(tensor.strides));
    let item_size = (usize::from(tensor.bits) * usize::from(tensor.lanes)).div_ceil(8);
    let address = (tensor.data as u64).wrapping_add(tensor.byte_offset);
    let mut array = ForeignArray::strided(address, item_size, shape, strides, item_size).or_raise()?;
    match tensor.device_type {
        abi::DEVICE_CUDA => array.device = Some(tensor.device_id as usize),
        abi::DEVICE_CPU | abi::DEVICE_CUDA_HOST | abi::DEVICE_CUDA_MANAGED => {}
        other => {
            return Err(PyValueError::new_err(format!(
                "the array is on a device of DLPack type {other}, not CUDA"
            )));
        }
    }
    Ok(array)
}

/// One library's current stream on one device, which the arrays of a launch usually share.
#[derive(Default)]
pub struct CurrentStream(Option<(usize, usize, CUstream)>);

impl CurrentStream {
    /// `library` is any address that stands for the library that `ask` asks.
    #[inline(always)]
    pub fn get(
        &mut self,
        library: usize,
        device: usize,
        ask: impl FnOnce() -> PyResult<CUstream>,
    ) -> PyResult<CUstream> {
        match self.0 {
            Some((asked, on, stream)) if (asked, on) == (library, device) => Ok(stream),
            _ => Ok(self.0.insert((library, device, ask()?)).2),
        }
    }
}

impl ExchangeApi {
    pub fn of(class: &Bound<'_, PyType>) -> Option<&'static Self> {
        let capsule = class.getattr_opt(intern!(class.py(), "__dlpack_c_exchange_api__")).ok()??;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: every version of the table starts with its number, and the protocol keeps it alive.
        unsafe { (table.cast::<u32>().read() == abi::MAJOR_VERSION).then(|| table.cast::<Self>().as_ref()) }
    }

    /// `None` for an array that only `__dlpack__` describes fully.
    ///
    /// # Safety
    /// `object` must be of the class that this table came from.
    #[inline]
    pub unsafe fn read(
        &self,
        object: &Bound<'_, PyAny>,
        producer: &mut CurrentStream,
    ) -> PyResult<Option<ForeignArray>> {
        let (Some(borrow_tensor), Some(current_stream)) = (self.borrow_tensor, self.current_stream) else {
            return Ok(None);
        };
        let mut tensor = MaybeUninit::uninit();
        let mut stream = std::ptr::null_mut();
        // SAFETY: the caller vouches for the class. A call that returns 0 has filled its result, and
        // the tensor stays valid until Python runs again.
        unsafe {
            if borrow_tensor(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            let tensor = tensor.assume_init_ref();
            let mut array = describe(tensor)?;
            if let Some(device) = array.device {
                let ask = || match current_stream(tensor.device_type, tensor.device_id, &mut stream) {
                    0 => Ok(CUstream(stream)),
                    _ => Err(PyErr::fetch(object.py())),
                };
                array.producer = Some(producer.get(std::ptr::from_ref(self).addr(), device, ask)?);
            }
            // PyTorch conjugates lazily, and only its `__dlpack__` refuses a tensor that awaits that.
            let is_conjugated = || object.call_method0("is_conj")?.is_truthy();
            Ok((tensor.type_code != abi::TYPE_COMPLEX || !is_conjugated().unwrap_or(false)).then_some(array))
        }
    }
}

/// Calls `__dlpack__`, which orders `consumer` after the array's own stream. The array is valid for as
/// long as the returned capsule lives.
pub fn from_capsule<'py>(
    object: &Bound<'py, PyAny>,
    consumer: CUstream,
) -> PyResult<(ForeignArray, Bound<'py, PyAny>)> {
    let py = object.py();
    let (device_type, _): (i32, i32) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let has_streams = matches!(device_type, abi::DEVICE_CUDA | abi::DEVICE_CUDA_MANAGED);
    let keywords = [("stream", has_streams.then(|| consumer.0.addr().max(1)))].into_py_dict(py)?;
    keywords.set_item("max_version", (abi::MAJOR_VERSION, 0))?;
    let export = || object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
    let exported = match export() {
        // Producers from before DLPack 1.0 do not know the keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version").and_then(|()| export())
        }
        outcome => outcome,
    }?;
    let capsule = exported.cast::<PyCapsule>()?;
    // SAFETY: a capsule's name tells its layout, and every version starts with its number.
    let array = unsafe {
        if capsule.is_valid_checked(Some(Unversioned::CAPSULE)) {
            describe(
                &capsule.pointer_checked(Some(Unversioned::CAPSULE))?.cast::<Unversioned>().as_ref().tensor,
            )
        } else {
            let managed = capsule.pointer_checked(Some(Versioned::CAPSULE))?;
            match managed.cast::<u32>().read() {
                abi::MAJOR_VERSION => describe(&managed.cast::<Versioned>().as_ref().tensor),
                major => Err(PyBufferError::new_err(format!("DLPack {major} is not supported"))),
            }
        }
    };
    Ok((array?, exported))
}
