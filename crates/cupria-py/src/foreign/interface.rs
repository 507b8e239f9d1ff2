//! Arrays that describe themselves through `__cuda_array_interface__` or `__array_interface__`.

use cupria::{Elements, ForeignArray, Producer, SharedOwner, StridedLayout};
use cupria_py_interpreter::gil::attach;
use cupria_sys::driver::{CU_STREAM_LEGACY, CUstream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::argument::{read, wrong};
use crate::error::OrRaise;
use crate::interpreter::PythonOwner;
use crate::view::{Element, StridedMemoryView};

/// An object's `__cuda_array_interface__`, or its `__array_interface__`, which has the same keys.
pub struct Interface<'py>(Bound<'py, PyDict>);

/// An element type as the interfaces write it, such as `<f4`.
pub struct TypeString {
    pub text: String,
    pub is_big_endian: bool,
    pub kind: u8,
    /// `None` for Python objects, and for text that names no type.
    pub size: Option<usize>,
}

/// Puts a question about its stream to an array that repeated work holds, or to the one behind a view.
pub fn ask_array(
    array: &SharedOwner,
    question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<Option<CUstream>>,
) -> cupria::Result<Option<CUstream>> {
    let ask = |py: Python<'_>| {
        let Some(array) = array.downcast_ref().map(|array: &PythonOwner| array.bind(py)) else {
            return Ok(None);
        };
        question(array.cast::<StridedMemoryView>().map_or(&array, |view| view.get().first_exporter(py)))
    };
    attach(|py| {
        ask(py).map_err(|error| cupria::Error::state(format!("an array did not name its stream: {error}")))
    })
    .unwrap_or(Ok(None))
}

/// An array may name its library's current stream, which changes, and may then be destroyed.
fn ask_for_stream(array: &SharedOwner) -> cupria::Result<Option<CUstream>> {
    ask_array(array, |array| {
        Interface::of(array)?.map(|interface| Ok(interface.stream()?.unwrap_or(CU_STREAM_LEGACY))).transpose()
    })
}

impl<'py> Interface<'py> {
    fn named(object: &Bound<'py, PyAny>, name: &Bound<'py, PyString>) -> PyResult<Option<Self>> {
        object.getattr_opt(name)?.map(|interface| Ok(Self(read(name.to_str()?, &interface)?))).transpose()
    }

    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        Self::named(object, intern!(object.py(), "__cuda_array_interface__"))
    }

    pub fn of_host_array(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        Self::named(object, intern!(object.py(), "__array_interface__"))
    }

    /// Whether it says which stream is writing the array, if any, as it does from version 3 on.
    pub fn names_its_stream(&self) -> bool {
        self.0.contains("stream").unwrap_or(false)
    }

    pub fn optional(&self, key: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.0.get_item(key)?.filter(|value| !value.is_none()))
    }

    fn required(&self, key: &str) -> PyResult<Bound<'py, PyAny>> {
        self.0
            .get_item(key)?
            .ok_or_else(|| PyValueError::new_err(format!("its array interface has no {key:?}")))
    }

    pub fn type_string(&self) -> PyResult<TypeString> {
        let text: String = read("typestr", &self.required("typestr")?)?;
        let count = text.get(2..).and_then(|rest| rest.split('[').next()?.parse::<usize>().ok());
        let (order, kind, size) = match *text.as_bytes() {
            [order @ (b'<' | b'>' | b'|' | b'='), kind, ..] if kind != b'O' => {
                (order, kind, count.and_then(|count| count.checked_mul(if kind == b'U' { 4 } else { 1 })))
            }
            _ => (b'|', b'O', None),
        };
        Ok(TypeString { text, is_big_endian: order == b'>', kind, size })
    }

    /// The address of the first element, and whether the array is read-only.
    pub fn data(&self) -> PyResult<(u64, bool)> {
        let data = self.required("data")?;
        let part = |index| data.get_item(index).map_err(|_| wrong("data", "an address and a bool", &data));
        Ok((read::<Option<u64>>("data", &part(0)?)?.unwrap_or(0), part(1)?.is_truthy()?))
    }

    /// The shape, and any strides in bytes.
    fn axes(&self) -> PyResult<(Vec<i64>, Option<Vec<i64>>)> {
        let strides = self.optional("strides")?.map(|strides| read("strides", &strides)).transpose()?;
        Ok((read("shape", &self.required("shape")?)?, strides))
    }

    pub fn layout(&self, item_size: usize) -> PyResult<StridedLayout> {
        match self.axes()? {
            (shape, Some(strides)) => StridedLayout::from_byte_strides(&shape, &strides, item_size),
            (shape, None) => StridedLayout::new(&shape, None, item_size),
        }
        .or_raise()
    }

    fn stream(&self) -> PyResult<Option<CUstream>> {
        self.optional("stream")?
            .map(|stream| Ok(CUstream(read::<usize>("stream", &stream)? as _)))
            .transpose()
    }

    /// The array's stream. Numba gives none for the legacy default stream, and older versions of the interface
    /// have no way to name one.
    pub fn producer(&self, device: Option<usize>) -> PyResult<Producer> {
        Ok(match self.stream()? {
            Some(stream) => Producer::new(stream, device).asking(self.data()?.0, ask_for_stream),
            None => Producer::new(CU_STREAM_LEGACY, device),
        })
    }

    /// The array as a kernel's argument.
    pub fn read(&self, object: &Bound<'py, PyAny>) -> PyResult<ForeignArray> {
        if self.optional("mask")?.is_some() {
            return Err(PyTypeError::new_err("a kernel would ignore the array's mask"));
        }
        let written = self.type_string()?;
        let refusal =
            || PyTypeError::new_err(format!("no kernel can use elements of type {:?}", written.text));
        let item_size = written.size.filter(|_| !written.is_big_endian).ok_or_else(refusal)?;
        let (shape, strides) = self.axes()?;
        let mut array =
            ForeignArray::strided(self.data()?.0, item_size, &shape, strides.as_deref(), 1).or_raise()?;
        array.elements = Element::from_interface(self, &written, object)
            .map_or(Elements::Records(item_size), |element| element.elements());
        (array.is_read_only, array.producer) = (self.data()?.1, Some(self.producer(None)?));
        Ok(array)
    }
}
