//! CuPy's arrays, read through their own attributes in a tenth of the time that either protocol takes.

use cupria::ForeignArray;
use cupria_sys::driver::CUstream;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

use crate::cell::cached;
use crate::dlpack::CurrentStream;
use crate::error::expected;

/// An attribute that is implemented in C, looked up once.
struct Attribute {
    class: Py<PyType>,
    get: ffi::getter,
    closure: usize,
}

impl Attribute {
    fn of(example: &Bound<'_, PyAny>, name: &str) -> PyResult<Self> {
        let class = example.get_type();
        let descriptor = class.getattr(name)?;
        // SAFETY: an object of that type has this layout, and its definition lives as long as its class.
        let definition = unsafe {
            let is_native = descriptor.get_type_ptr() == &raw mut ffi::PyGetSetDescr_Type;
            is_native.then(|| &*(*descriptor.as_ptr().cast::<ffi::PyGetSetDescrObject>()).d_getset)
        };
        // Reading it the ordinary way proves that the descriptor accepts this class.
        example.getattr(name)?;
        let getter = definition.and_then(|definition| Some((definition.get?, definition.closure as usize)));
        let (get, closure) = getter.ok_or_else(|| expected("an attribute written in C", &descriptor))?;
        Ok(Self { class: class.unbind(), get, closure })
    }

    #[inline(always)]
    fn read<'py>(&self, object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
        if object.get_type_ptr().cast() != self.class.as_ptr() {
            return None;
        }
        // SAFETY: the object is of the getter's class.
        unsafe { Bound::from_owned_ptr_or_err(object.py(), (self.get)(object.as_ptr(), self.closure as _)) }
            .ok()
    }
}

pub struct CuPy {
    is_contiguous: Attribute,
    data: Attribute,
    address: Attribute,
    device: Attribute,
    get_current_stream: Py<PyAny>,
}

impl CuPy {
    /// `None` for a version of CuPy that is built otherwise. The protocols still serve that one.
    pub fn of(array: &Bound<'_, PyAny>) -> Option<&'static Self> {
        static READER: PyOnceLock<CuPy> = PyOnceLock::new();
        let learn = || {
            let memory = array.getattr("data")?;
            Ok(Self {
                is_contiguous: Attribute::of(array, "_c_contiguous")?,
                data: Attribute::of(array, "data")?,
                address: Attribute::of(&memory, "ptr")?,
                device: Attribute::of(&memory, "device_id")?,
                get_current_stream: array.py().import("cupy.cuda")?.getattr("get_current_stream")?.unbind(),
            })
        };
        cached(array.py(), &READER, learn).ok()
    }

    /// `None` for an array that is out of the ordinary.
    #[inline]
    pub fn read(
        &self,
        array: &Bound<'_, PyAny>,
        producer: &mut CurrentStream,
    ) -> PyResult<Option<ForeignArray>> {
        let locate = || {
            self.is_contiguous.read(array)?.is_truthy().ok().filter(|&is| is)?;
            let memory = self.data.read(array)?;
            Some((self.address.read(&memory)?.extract().ok()?, self.device.read(&memory)?.extract().ok()?))
        };
        let Some((address, device)) = locate() else { return Ok(None) };
        let stream = producer.get(std::ptr::from_ref(self).addr(), device, || {
            let stream = self.get_current_stream.bind(array.py()).call1((device,))?;
            Ok(CUstream(stream.getattr(intern!(array.py(), "ptr"))?.extract::<usize>()? as _))
        })?;
        Ok(Some(ForeignArray::on_device(address, device, stream)))
    }
}
