//! NumPy's arrays, read in place. Their C structure is part of NumPy's ABI, and the same in versions 1 and 2.

use std::ffi::{CStr, c_int, c_long};

use cupria::dlpack::{DeviceId, Tensor};
use cupria::{DataType, StridedLayout};
use pyo3::prelude::*;
use pyo3::{ffi, intern};

const ROW_MAJOR: c_int = 0x1;
const WRITABLE: c_int = 0x400;

#[repr(C)]
struct Fields {
    header: ffi::PyObject,
    data: usize,
    ndim: c_int,
    shape: *const i64,
    strides: *const i64,
    base: *mut ffi::PyObject,
    dtype: *const DtypeFields,
    flags: c_int,
}

#[repr(C)]
struct DtypeFields {
    header: ffi::PyObject,
    scalar_class: *mut ffi::PyObject,
    kind: u8,
    letter: u8,
    byte_order: u8,
    reserved: u8,
    number: c_int,
}

/// The types that DLPack has, by NumPy's number for them.
const BUILT_IN: [Option<DataType>; 24] = {
    let long = if size_of::<c_long>() == 8 {
        [DataType::I64, DataType::U64]
    } else {
        [DataType::I32, DataType::U32]
    };
    #[rustfmt::skip]
    let first = [
        DataType::BOOL, DataType::I8, DataType::U8, DataType::I16, DataType::U16, DataType::I32, DataType::U32,
        long[0], long[1], DataType::I64, DataType::U64, DataType::F32, DataType::F64,
    ];
    let (mut table, mut number) = ([None; 24], 0);
    while number < first.len() {
        table[number] = Some(first[number]);
        number += 1;
    }
    table[14] = Some(DataType::COMPLEX64);
    table[15] = Some(DataType::COMPLEX128);
    table[23] = Some(DataType::F16);
    table
};

/// `None` for a type that only the `dtype` object describes.
///
/// # Safety
/// The object must be a `numpy.dtype`.
#[inline(always)]
pub unsafe fn built_in_type(dtype: *mut ffi::PyObject) -> Option<DataType> {
    // SAFETY: every dtype starts with these fields.
    let dtype = unsafe { &*dtype.cast::<DtypeFields>() };
    *BUILT_IN.get(dtype.number as usize).filter(|_| dtype.byte_order != b'>')?
}

/// Whether the object's class is, or derives from, the one that has this name in C.
pub fn derives_from(object: &Bound<'_, PyAny>, name: &CStr) -> bool {
    // SAFETY: these are classes, and each has a terminated name.
    let is_it = |class: pyo3::Borrowed<'_, '_, PyAny>| unsafe { CStr::from_ptr((*class.as_ptr().cast::<ffi::PyTypeObject>()).tp_name) } == name;
    object.get_type().mro().iter_borrowed().any(is_it)
}

/// Whether the object is one of NumPy's masked arrays, whose protocols all leave the mask out.
pub fn is_masked(object: &Bound<'_, PyAny>) -> bool {
    derives_from(object, c"MaskedArray")
}

/// Whether the object is a NumPy array with no mask, whose bytes are all that there is to its elements.
pub fn is_plain_data(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Some(array) = Array::of(object).filter(|_| !is_masked(object)) else { return Ok(false) };
    Ok(!array.dtype().getattr("hasobject")?.is_truthy()?)
}

/// A `numpy.ndarray`, or an instance of a subclass.
#[derive(Clone, Copy)]
pub struct Array<'a, 'py>(&'a Bound<'py, PyAny>);

impl<'a, 'py> Array<'a, 'py> {
    pub fn of(object: &'a Bound<'py, PyAny>) -> Option<Self> {
        // SAFETY: the object keeps its class alive.
        let is_large_enough =
            unsafe { (*object.get_type_ptr()).tp_basicsize } as usize >= size_of::<Fields>();
        (is_large_enough && derives_from(object, c"numpy.ndarray")).then_some(Self(object))
    }

    /// # Safety
    /// [`of`](Self::of) must have accepted an object of this class.
    #[inline(always)]
    pub unsafe fn of_known_class(object: &'a Bound<'py, PyAny>) -> Self {
        Self(object)
    }

    #[inline(always)]
    fn fields(self) -> &'a Fields {
        // SAFETY: the object is an array.
        unsafe { &*self.0.as_ptr().cast() }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.fields().data as u64
    }

    #[inline(always)]
    pub fn is_read_only(self) -> bool {
        self.fields().flags & WRITABLE == 0
    }

    pub fn is_row_major(self) -> bool {
        self.fields().flags & ROW_MAJOR != 0
    }

    /// `None` for a type that only the `dtype` object describes.
    #[inline(always)]
    pub fn built_in_type(self) -> Option<DataType> {
        // SAFETY: every array has a dtype.
        unsafe { built_in_type(self.fields().dtype.cast_mut().cast()) }
    }

    pub fn dtype(self) -> Bound<'py, PyAny> {
        // SAFETY: the array keeps its dtype alive.
        unsafe { Bound::from_borrowed_ptr(self.0.py(), self.fields().dtype.cast_mut().cast()) }
    }

    /// The array in DLPack's form, but with its strides in bytes. It is valid until Python runs again.
    #[inline(always)]
    pub fn as_tensor(self, data_type: DataType, device: DeviceId) -> Tensor {
        let &Fields { data, ndim, shape, strides, .. } = self.fields();
        Tensor { data: data as _, device, ndim, data_type, shape, strides, byte_offset: 0 }
    }

    pub fn layout(self, item_size: usize) -> cupria::Result<StridedLayout> {
        let &Fields { ndim, shape, strides, .. } = self.fields();
        if ndim == 0 {
            return StridedLayout::new(&[], None, item_size);
        }
        // SAFETY: both have `ndim` numbers, and no Python runs while they are read.
        let [shape, strides] =
            [shape, strides].map(|start| unsafe { std::slice::from_raw_parts(start, ndim as usize) });
        StridedLayout::from_byte_strides(shape, strides, item_size)
    }

    /// An array that came through DLPack may be in pinned or managed memory, and remembers that.
    #[inline(always)]
    pub fn device(self) -> PyResult<DeviceId> {
        let mut base = self.fields().base;
        // SAFETY: each array keeps its base alive, and an object of this one's class is an array.
        unsafe {
            while !base.is_null() && ffi::Py_TYPE(base) == self.0.get_type_ptr() {
                base = (*base.cast::<Fields>()).base;
            }
        }
        if base.is_null() {
            return Ok(DeviceId::HOST);
        }
        let (kind, index) = self.0.call_method0(intern!(self.0.py(), "__dlpack_device__"))?.extract()?;
        Ok(DeviceId { kind, index })
    }
}
