//! C values as Python objects.

use std::ffi::CStr;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::handle::handle;
use crate::structure::{Span, Structure};
use crate::to_c::Object;
use crate::types::{Scalar, Type};

/// # Safety
/// `place` must hold `size` bytes, which is at most 8.
#[inline]
pub(crate) unsafe fn load(place: *const u8, size: usize) -> u64 {
    let mut word = [0; 8];
    // SAFETY: the contract gives `size` bytes, which fit the word.
    unsafe { word.as_mut_ptr().copy_from_nonoverlapping(place, size) };
    u64::from_le_bytes(word)
}

impl Scalar {
    /// Reads the low bytes of `word`.
    #[inline(always)]
    pub fn object_of(self, py: Python<'_>, word: u64) -> PyResult<Object<'_>> {
        match self {
            Self::Bool => (word as u8 != 0).into_bound_py_any(py),
            Self::Char | Self::I8 => (word as i8).into_bound_py_any(py),
            Self::U8 => (word as u8).into_bound_py_any(py),
            Self::I16 => (word as i16).into_bound_py_any(py),
            Self::U16 => (word as u16).into_bound_py_any(py),
            Self::I32 => (word as i32).into_bound_py_any(py),
            Self::U32 => (word as u32).into_bound_py_any(py),
            Self::I64 | Self::Address => (word as i64).into_bound_py_any(py),
            Self::U64 => word.into_bound_py_any(py),
            Self::F32 => f32::from_bits(word as u32).into_bound_py_any(py),
            Self::F64 => f64::from_bits(word).into_bound_py_any(py),
        }
    }
}

impl Type {
    /// A value of up to 8 bytes that is neither a struct nor an array.
    ///
    /// # Safety
    /// A string must be null or valid.
    #[inline(always)]
    pub unsafe fn object_of(self, py: Python<'_>, word: u64) -> PyResult<Object<'_>> {
        match self {
            Self::Scalar(scalar) => scalar.object_of(py, word),
            Self::Handle(kind) => handle(py, kind, word),
            Self::Enum(table) => table.member(py, word as u32),
            Self::Bytes if word == 0 => Ok(py.None().into_bound(py)),
            Self::Str if word == 0 => "".into_bound_py_any(py),
            // SAFETY: it is not null, so the contract gives a valid string.
            Self::Bytes => Ok(PyBytes::new(py, unsafe { CStr::from_ptr(word as _) }.to_bytes()).into_any()),
            // SAFETY: as above.
            Self::Str => unsafe { CStr::from_ptr(word as _) }.to_string_lossy().into_bound_py_any(py),
            _ => word.into_bound_py_any(py),
        }
    }

    /// A copy of the value at `place`.
    ///
    /// # Safety
    /// `place` must hold a value of this type.
    pub unsafe fn copy_of(self, py: Python<'_>, place: *const u8) -> PyResult<Object<'_>> {
        // SAFETY: the contract gives a value of this type.
        unsafe {
            match self {
                Self::Record(class) if class.is_structure() => Structure::copy_of(py, class, place),
                Self::Record(class) => {
                    let record = class.create(py)?;
                    record.get().start().copy_from(place, self.size());
                    Ok(record.into_any())
                }
                Self::Array(Self::Scalar(Scalar::Char | Scalar::U8), length) => {
                    Ok(PyBytes::new(py, std::slice::from_raw_parts(place, length)).into_any())
                }
                Self::Array(element, length) => element.list_of(py, place, length),
                _ => self.object_of(py, load(place, self.size())),
            }
        }
    }

    /// Copies of `length` values.
    ///
    /// # Safety
    /// `start` must hold that many of this type.
    pub unsafe fn list_of(self, py: Python<'_>, start: *const u8, length: usize) -> PyResult<Object<'_>> {
        if let Self::Record(class) = self
            && class.is_structure()
        {
            // SAFETY: the contract gives `length` values.
            return Structure::all_in(py, class, unsafe { Span::copy_of(self, start, length) }?);
        }
        // SAFETY: the contract gives `length` values.
        let copies = (0..length).map(|index| unsafe { self.copy_of(py, start.add(index * self.size())) });
        PyList::new(py, copies.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
    }
}
