//! CuPy's arrays, read through their own attributes in a tenth of the time that either protocol takes.

use cupria::{Elements, ForeignArray};
use cupria_py_interpreter::cell::cached;
use cupria_sys::driver::CUstream;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

use super::{Library, numpy};
use crate::error::expected;
use crate::view::{Element, dtype_class};

/// An attribute that is implemented in C, looked up once.
struct Attribute {
    /// The class that defines it.
    class: Py<PyType>,
    get: ffi::getter,
    closure: usize,
}

impl Attribute {
    fn of(example: &Bound<'_, PyAny>, name: &str) -> PyResult<Self> {
        let descriptor = example.get_type().getattr(name)?;
        // SAFETY: an object of that type has this layout, and its definition lives as long as its class.
        let definition = unsafe {
            let is_native = descriptor.get_type_ptr() == &raw mut ffi::PyGetSetDescr_Type;
            is_native.then(|| &*(*descriptor.as_ptr().cast::<ffi::PyGetSetDescrObject>()).d_getset)
        };
        let getter = definition.and_then(|definition| Some((definition.get?, definition.closure as usize)));
        let (get, closure) = getter.ok_or_else(|| expected("an attribute written in C", &descriptor))?;
        Ok(Self { class: descriptor.getattr("__objclass__")?.cast_into()?.unbind(), get, closure })
    }

    #[inline(always)]
    fn read<'py>(&self, object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
        // SAFETY: both are alive, and the second is a class.
        if unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), self.class.as_ptr().cast()) } == 0 {
            return None;
        }
        // SAFETY: the object is of the getter's class, or of a subclass.
        unsafe { Bound::from_owned_ptr_or_err(object.py(), (self.get)(object.as_ptr(), self.closure as _)) }
            .ok()
    }
}

pub struct CuPy {
    is_contiguous: Attribute,
    data: Attribute,
    address: Attribute,
    device: Attribute,
    dtype: Attribute,
    dtype_class: Py<PyType>,
    get_current_stream: Py<PyAny>,
}

impl CuPy {
    /// `None` for a version of CuPy that is built otherwise, and for a subclass that keeps its elements
    /// elsewhere, as a distributed array does. The protocols still serve those.
    pub fn library(array: &Bound<'_, PyAny>) -> Option<&'static Library> {
        static LIBRARY: PyOnceLock<Library> = PyOnceLock::new();
        let data = Attribute::of(array, "data").ok()?;
        let learn = || {
            let memory = array.getattr("data")?;
            Ok(Library::CuPy(Self {
                is_contiguous: Attribute::of(array, "_c_contiguous")?,
                data,
                address: Attribute::of(&memory, "ptr")?,
                device: Attribute::of(&memory, "device_id")?,
                dtype: Attribute::of(array, "dtype")?,
                dtype_class: dtype_class(array.py())?.clone().unbind(),
                get_current_stream: array.py().import("cupy.cuda")?.getattr("get_current_stream")?.unbind(),
            }))
        };
        cached(array.py(), &LIBRARY, learn).ok()
    }

    /// The array, whose producer is yet to be set. `None` for one that is out of the ordinary.
    #[inline]
    pub fn read(&self, array: &Bound<'_, PyAny>) -> Option<ForeignArray> {
        self.is_contiguous.read(array)?.is_truthy().ok().filter(|&is| is)?;
        let memory = self.data.read(array)?;
        let address = self.address.read(&memory)?;
        let device = self.device.read(&memory)?;
        let mut read = ForeignArray::on_device(address.extract().ok()?, device.extract().ok()?);
        read.elements = self.elements(array)?;
        Some(read)
    }

    #[inline]
    pub fn device(&self, array: &Bound<'_, PyAny>) -> Option<usize> {
        self.device.read(&self.data.read(array)?)?.extract().ok()
    }

    #[inline]
    pub fn elements(&self, array: &Bound<'_, PyAny>) -> Option<Elements> {
        let dtype = &self.dtype.read(array)?;
        // SAFETY: both are alive, the second is a class, and an object of that class is a dtype.
        let built_in = unsafe {
            (ffi::PyObject_TypeCheck(dtype.as_ptr(), self.dtype_class.as_ptr().cast()) != 0)
                .then(|| numpy::built_in_type(dtype.as_ptr()))?
        };
        built_in.map(Elements::Numbers).or_else(|| Some(Element::from_numpy(dtype).ok()?.elements()))
    }

    #[inline]
    pub fn current_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<CUstream> {
        let stream = self.get_current_stream.bind(py).call1((ordinal,))?;
        Ok(CUstream(stream.getattr(intern!(py, "ptr"))?.extract::<usize>()? as _))
    }
}
