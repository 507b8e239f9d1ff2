//! Arrays that describe themselves through `__cuda_array_interface__`.

use cupria::ForeignArray;
use cupria_sys::driver::CUstream;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

use pyo3::types::PyDict;

use crate::error::OrRaise;

/// An object's `__cuda_array_interface__`.
pub struct Interface<'py>(Bound<'py, PyDict>);

impl<'py> Interface<'py> {
    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let interface = object.getattr_opt(intern!(object.py(), "__cuda_array_interface__"))?;
        interface.map(|interface| Ok(Self(interface.cast_into()?))).transpose()
    }

    /// Whether it says which stream is writing the array, if any, as it does from version 3 on.
    pub fn names_its_stream(&self) -> bool {
        self.0.contains("stream").unwrap_or(false)
    }

    fn optional(&self, key: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.0.get_item(key)?.filter(|value| !value.is_none()))
    }

    fn required(&self, key: &str) -> PyResult<Bound<'py, PyAny>> {
        self.optional(key)?
            .ok_or_else(|| PyValueError::new_err(format!("its __cuda_array_interface__ has no {key:?}")))
    }

    pub fn read(&self) -> PyResult<ForeignArray> {
        if self.optional("mask")?.is_some() {
            return Err(PyTypeError::new_err("a kernel would ignore the array's mask"));
        }
        let typestr: String = self.required("typestr")?.extract()?;
        let item_size = match typestr.as_bytes() {
            [b'<' | b'|' | b'=', kind, ..] if *kind != b'O' => {
                typestr.get(2..).and_then(|rest| rest.split('[').next()?.parse().ok())
            }
            _ => None,
        };
        let item_size = item_size
            .ok_or_else(|| PyTypeError::new_err(format!("no kernel can use elements of type {typestr:?}")))?;
        let address: Option<u64> = self.required("data")?.get_item(0)?.extract()?;
        let shape: Vec<i64> = self.required("shape")?.extract()?;
        let strides: Option<Vec<i64>> =
            self.optional("strides")?.map(|strides| strides.extract()).transpose()?;
        let mut array = ForeignArray::strided(address.unwrap_or(0), item_size, &shape, strides.as_deref(), 1)
            .or_raise()?;
        let producer: Option<usize> = self.optional("stream")?.map(|stream| stream.extract()).transpose()?;
        array.producer = producer.map(|handle| CUstream(handle as _));
        Ok(array)
    }
}
