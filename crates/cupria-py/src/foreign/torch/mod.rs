//! PyTorch's tensors, read through the stable C functions that all versions from 2.8 have. Its exchange API
//! came with 2.10, takes three times as long, and describes tensors whose memory does not hold their values.

pub mod autograd;
pub mod copy;
pub mod repeated;
mod setup;
pub mod tracing;
mod unusual;
pub mod workspace;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use cupria::DataType;
use cupria::dlpack::{DeviceId, Tensor};
use cupria_sys::driver::CUstream;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

pub use self::unusual::storage_object;
use super::library::on_device;

/// Takes the address of a C++ tensor and a place for the answer, and returns 0 if it has one. If it has none,
/// it also writes to the standard error stream.
type Getter = unsafe extern "C" fn(*const c_void, *mut c_void) -> i32;

/// The same for a device's ordinal.
type StreamGetter = unsafe extern "C" fn(i32, *mut *mut c_void) -> i32;

struct Getters {
    dtype: Getter,
    device_index: Getter,
    data_ptr: Getter,
    dim: Getter,
    sizes: Getter,
    strides: Getter,
    storage_offset: Getter,
    storage_size: Getter,
}

/// Calls one of the [`Getters`], which must answer in that type, on a [`PyTorch::handle`].
macro_rules! get {
    ($torch:ident.$getter:ident($handle:ident) as $answer:ty) => {{
        let mut answer: $answer = 0;
        // SAFETY: the handle is a tensor's, and the function answers in this type.
        if unsafe { ($torch.getters.$getter)($handle.cast(), (&raw mut answer).cast()) } != 0 {
            return Err(unusual::no_answer(stringify!($getter)));
        }
        answer
    }};
}

pub struct PyTorch {
    getters: Getters,
    /// A build without CUDA has none.
    get_current_stream: Option<StreamGetter>,
    /// Where in the Python object the C++ tensor is, in words. That is one pointer, to a `TensorImpl`.
    handle_offset: usize,
    /// Where in a `TensorImpl` the set of dispatch keys is, in words.
    keys_offset: usize,
    /// The keys of dense tensors on the CPU or a CUDA device, to which nothing is yet to be done.
    ordinary_keys: u64,
    tracing: tracing::Functions,
    /// By PyTorch's number for a dtype.
    data_types: Box<[OnceLock<DataType>; 128]>,
}

impl PyTorch {
    #[inline(always)]
    fn unchecked_handle(&self, tensor: &Bound<'_, PyAny>) -> *const *const u64 {
        tensor.as_ptr().cast::<*const u64>().wrapping_add(self.handle_offset)
    }

    /// The set of dispatch keys.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    unsafe fn keys(&self, tensor: &Bound<'_, PyAny>) -> u64 {
        // SAFETY: both offsets were found in another tensor, and all have one layout.
        unsafe { self.unchecked_handle(tensor).read().add(self.keys_offset).read() }
    }

    /// The C++ tensor, unless the elements are not simply in memory.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    unsafe fn handle(&self, tensor: &Bound<'_, PyAny>) -> PyResult<*const *const u64> {
        let handle = self.unchecked_handle(tensor);
        // SAFETY: the contract gives a tensor.
        if unsafe { self.keys(tensor) } & !self.ordinary_keys != 0 {
            unusual::check(tensor)?;
        }
        Ok(handle)
    }

    /// # Safety
    /// The object must be a tensor, of any kind.
    #[inline(always)]
    pub unsafe fn data_type(&self, tensor: &Bound<'_, PyAny>) -> PyResult<DataType> {
        let handle = self.unchecked_handle(tensor);
        let known = self.data_types.get(get!(self.dtype(handle) as i32) as usize);
        known
            .and_then(OnceLock::get)
            .map_or_else(|| unusual::learn_data_type(tensor, known), |&found| Ok(found))
    }

    /// The ordinal of the tensor's device, unless that is the CPU.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    pub unsafe fn device(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        // SAFETY: the contract gives a tensor.
        let handle = unsafe { self.handle(tensor) }?;
        Ok(get!(self.device_index(handle) as i32).try_into().ok())
    }

    /// The type of the elements, the address of the first, and the addresses of the whole storage.
    ///
    /// # Safety
    /// `handle` must be that of `tensor`.
    #[inline(always)]
    unsafe fn locate(
        &self,
        tensor: &Bound<'_, PyAny>,
        handle: *const *const u64,
    ) -> PyResult<(DataType, u64, Range<u64>)> {
        // SAFETY: the contract gives a tensor.
        let data_type = unsafe { self.data_type(tensor) }?;
        let address = get!(self.data_ptr(handle) as u64);
        let offset = get!(self.storage_offset(handle) as u64).wrapping_mul(data_type.size() as u64);
        // A tensor with no elements has a null address, whatever its offset.
        let start = address.saturating_sub(offset);
        let size = if start == 0 { 0 } else { get!(self.storage_size(handle) as u64) };
        Ok((data_type, address, start..start.saturating_add(size)))
    }

    /// A description that is valid until Python runs again, and the address of the tensor's storage.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    pub unsafe fn describe(&self, tensor: &Bound<'_, PyAny>) -> PyResult<(Tensor, u64)> {
        // SAFETY: the contract gives a tensor.
        let handle = unsafe { self.handle(tensor) }?;
        // SAFETY: the handle is the tensor's.
        let (data_type, address, storage) = unsafe { self.locate(tensor, handle) }?;
        // Only the CPU and CUDA get this far, and a tensor on the CPU has no index.
        let index = get!(self.device_index(handle) as i32);
        let described = Tensor {
            data: address as _,
            device: if index < 0 { DeviceId::HOST } else { on_device(index) },
            ndim: get!(self.dim(handle) as i64) as i32,
            data_type,
            shape: get!(self.sizes(handle) as usize) as _,
            strides: get!(self.strides(handle) as usize) as _,
            byte_offset: 0,
        };
        // SAFETY: PyTorch has an extent and a stride for each axis.
        let needed = unsafe { bytes_spanned(&described) };
        if needed > storage.end.saturating_sub(address) {
            return Err(unusual::too_little_memory(tensor, address - storage.start, needed));
        }
        Ok((described, storage.start))
    }

    /// Refuses a view that ends at `end`, unless the tensor's storage is still at `start` and reaches that far.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline]
    pub unsafe fn check_storage(&self, tensor: &Bound<'_, PyAny>, start: u64, end: u64) -> PyResult<()> {
        // SAFETY: the contract gives a tensor, whose handle that is.
        let (_, address, mut storage) = unsafe { self.locate(tensor, self.handle(tensor)?) }?;
        if address == 0 {
            storage = unusual::storage(tensor)?;
        }
        if storage.start == start && end <= storage.end {
            return Ok(());
        }
        Err(PyBufferError::new_err(
            "the tensor's memory has been replaced or released since the view was made, as by resize_, set_ \
             or an assignment to its data; make a new view",
        ))
    }

    #[inline(always)]
    pub(super) fn current_stream(&self, ordinal: usize) -> Option<CUstream> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: `stream` is a valid place for the answer.
        (unsafe { self.get_current_stream?(ordinal as i32, &mut stream) } == 0).then_some(CUstream(stream))
    }
}

/// From the first element's first byte to the last one's last. PyTorch has no negative strides.
///
/// # Safety
/// The shape and the strides must each have `ndim` numbers.
#[inline(always)]
unsafe fn bytes_spanned(tensor: &Tensor) -> u64 {
    let mut elements = 1u64;
    for axis in 0..tensor.ndim as usize {
        // SAFETY: the contract gives `ndim` of each.
        let (extent, stride) = unsafe { (*tensor.shape.add(axis) as u64, *tensor.strides.add(axis) as u64) };
        if extent == 0 {
            return 0;
        }
        elements = elements.saturating_add((extent - 1).saturating_mul(stride));
    }
    elements.saturating_mul(tensor.data_type.size() as u64)
}
