//! Objects seen through Python's buffer protocol, whatever their element type.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use cupria::dlpack::DeviceId;
use cupria::{StridedLayout, StridedView};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::OrRaise;

/// A borrowed view. It is boxed because an exporter may point its fields at each other.
pub struct HostView<'py>(Box<ffi::Py_buffer>, PhantomData<Python<'py>>);

impl<'py> HostView<'py> {
    pub fn is_offered_by(object: &Bound<'_, PyAny>) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
    }

    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        // NumPy has no format for some types, such as bfloat16, but still exports them without one.
        Self::request(object, ffi::PyBUF_RECORDS_RO).or_else(|_| Self::request(object, ffi::PyBUF_STRIDED_RO))
    }

    fn request(object: &Bound<'py, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the object is alive, and `view` is a valid place for the result.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) } != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        Ok(Self(view, PhantomData))
    }

    pub fn address(&self) -> usize {
        self.0.buf as usize
    }

    pub fn item_size(&self) -> usize {
        self.0.itemsize as usize
    }

    pub fn is_read_only(&self) -> bool {
        self.0.readonly != 0
    }

    pub fn is_scalar(&self) -> bool {
        self.0.ndim == 0
    }

    /// The element type in the notation of the `struct` module; empty if the exporter has none.
    pub fn format(&self) -> &[u8] {
        // SAFETY: a format is a terminated string that lives as long as the view.
        if self.0.format.is_null() { &[] } else { unsafe { CStr::from_ptr(self.0.format) }.to_bytes() }
    }

    /// The elements as plain bytes of their size.
    ///
    /// # Safety
    /// The result must not be used once the object may have moved or freed its memory.
    pub unsafe fn strided(&self) -> PyResult<StridedView> {
        // Between colons are the names of fields.
        if self.format().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O')) {
            return Err(PyBufferError::new_err("an array of Python objects cannot be copied"));
        }
        // SAFETY: where the exporter gives them, there is an extent and a stride for each axis.
        let axes = |values: *mut isize| unsafe {
            (!values.is_null())
                .then(|| std::slice::from_raw_parts(values.cast::<i64>(), self.0.ndim as usize))
        };
        let layout = match (axes(self.0.shape), axes(self.0.strides)) {
            (Some(shape), Some(strides)) => {
                // A field of packed records steps by no whole number of items, so its bytes become an axis.
                StridedLayout::from_byte_strides(shape, strides, self.item_size()).or_else(|_| {
                    let shape = [shape, &[self.item_size() as i64]].concat();
                    StridedLayout::from_byte_strides(&shape, &[strides, &[1]].concat(), 1)
                })
            }
            _ => StridedLayout::row_major(&[self.0.len as i64], 1),
        };
        // SAFETY: the contract ends the view's use before the memory moves.
        let view =
            unsafe { StridedView::from_raw(self.address() as u64, layout.or_raise()?, None, DeviceId::HOST) };
        Ok(view.or_raise()?.read_only_if(self.is_read_only()))
    }

    pub fn bytes(&self) -> PyResult<&[u8]> {
        // SAFETY: the view is valid.
        if unsafe { ffi::PyBuffer_IsContiguous(&*self.0, b'C' as _) } == 0 {
            return Err(PyValueError::new_err(cupria::ForeignArray::NOT_CONTIGUOUS));
        }
        if self.0.len == 0 {
            return Ok(&[]);
        }
        // SAFETY: a contiguous view has `len` bytes, which stay in place until it is released.
        Ok(unsafe { std::slice::from_raw_parts(self.0.buf.cast(), self.0.len as usize) })
    }
}

impl Drop for HostView<'_> {
    fn drop(&mut self) {
        // SAFETY: the view was filled, and its lifetime proves that the thread is attached.
        unsafe { ffi::PyBuffer_Release(&mut *self.0) }
    }
}
