//! Between NumPy's `dtype` objects and the core's types. NumPy is imported only when one is needed.

use cupria::{DataType, Elements};
use cupria_py_interpreter::cell::cached;
use pyo3::exceptions::{PyBufferError, PyNotImplementedError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use crate::foreign::interface::{Interface, TypeString};
use crate::foreign::numpy;

pub fn class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    Ok(cached(py, &CLASS, || Ok(py.import("numpy")?.getattr("dtype")?.cast_into()?.unbind()))?.bind(py))
}

pub fn to_numpy(py: Python<'_>, data_type: DataType) -> PyResult<Bound<'_, PyAny>> {
    static DTYPES: [PyOnceLock<Py<PyAny>>; DataType::NAMED.len()] =
        [const { PyOnceLock::new() }; DataType::NAMED.len()];
    let missing = |why| PyNotImplementedError::new_err(format!("NumPy has no dtype for {data_type}{why}"));
    let index = DataType::NAMED.iter().position(|named| named.0 == data_type).ok_or_else(|| missing(""))?;
    let make = || {
        let class = class(py)?;
        let name = DataType::NAMED[index].1;
        let extension = || class.call1((py.import("ml_dtypes")?.getattr(name)?,));
        let dtype = class.call1((name,)).or_else(|_| extension());
        dtype.map(Bound::unbind).map_err(|_| missing("; install a recent ml_dtypes"))
    };
    Ok(cached(py, &DTYPES[index], make)?.bind(py).clone())
}

/// The type of a view's elements.
pub struct Element<'py> {
    pub size: usize,
    pub data_type: Option<DataType>,
    /// What `data_type` cannot say, such as a record's fields.
    pub dtype: Option<Bound<'py, PyAny>>,
}

impl From<DataType> for Element<'_> {
    fn from(data_type: DataType) -> Self {
        Self { size: data_type.size(), data_type: Some(data_type), dtype: None }
    }
}

fn holds_objects(name: impl std::fmt::Display) -> PyErr {
    PyBufferError::new_err(format!("elements of type {name} cannot be viewed: they are not plain data"))
}

impl<'py> Element<'py> {
    pub fn elements(&self) -> Elements {
        Elements::new(self.data_type, self.size)
    }

    pub fn from_argument(dtype: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::from_numpy(dtype).map_err(|error| crate::argument::named(dtype.py(), "dtype", error))
    }

    /// From a dtype of NumPy, PyTorch, CuPy or JAX, or the name of one.
    pub fn of_any_library(dtype: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = dtype.py();
        if dtype.is_instance_of::<PyString>() || numpy::derives_from(dtype, c"torch.dtype") {
            let named = DataType::from_name(dtype.str()?.to_cow()?.trim_start_matches("torch."));
            return named.map_or_else(|| Self::from_numpy(dtype), |data_type| Ok(data_type.into()));
        }
        let dtype = class(py)?.call1((dtype,))?;
        // SAFETY: the object is a dtype.
        unsafe { numpy::built_in_type(dtype.as_ptr()) }
            .map_or_else(|| Self::from_numpy(&dtype), |found| Ok(found.into()))
    }

    /// The dtype, if the core's type cannot stand for it.
    pub fn into_records(self) -> Option<Py<PyAny>> {
        self.dtype.filter(|_| self.data_type.is_none()).map(Bound::unbind)
    }

    pub fn to_numpy(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match (&self.dtype, self.data_type) {
            (Some(dtype), _) => Ok(dtype.clone()),
            (None, Some(data_type)) => to_numpy(py, data_type),
            (None, None) => class(py)?.call1((format!("V{}", self.size),)),
        }
    }

    pub fn is_same(&self, other: &Self) -> PyResult<bool> {
        match (&self.dtype, &other.dtype) {
            (Some(own), Some(other)) => own.eq(other),
            _ => Ok((self.data_type, self.size) == (other.data_type, other.size)),
        }
    }

    /// From anything that `numpy.dtype` accepts.
    pub fn from_numpy(dtype: &Bound<'py, PyAny>) -> PyResult<Self> {
        let dtype = class(dtype.py())?.call1((dtype,))?;
        if dtype.getattr("hasobject")?.is_truthy()? {
            return Err(holds_objects(dtype));
        }
        let size = dtype.getattr("itemsize")?.extract()?;
        let is_native = dtype.getattr("isnative")?.is_truthy()?;
        let data_type = DataType::from_name(&dtype.getattr("name")?.extract::<String>()?)
            .filter(|data_type| is_native && data_type.size() == size);
        Ok(Self { size, data_type, dtype: Some(dtype) })
    }

    pub fn from_interface(
        interface: &Interface<'py>,
        written: &TypeString,
        array: &Bound<'py, PyAny>,
    ) -> PyResult<Self> {
        let py = array.py();
        let Some(size) = written.size else {
            class(py)?.call1((&written.text,))?;
            return Err(holds_objects(&written.text));
        };
        if let Some(data_type) = DataType::from_kind(written.kind, size).filter(|_| !written.is_big_endian) {
            return Ok(data_type.into());
        }
        // The interfaces write bfloat16 as two plain bytes, so the array's own dtype says more.
        if let Some(own) = array.getattr_opt("dtype")?
            && own.is_instance(class(py)?)?
            && own.getattr("str")?.eq(&written.text)?
        {
            return Self::from_numpy(&own);
        }
        if let Some(fields) = interface.optional("descr")?.filter(|_| written.kind == b'V') {
            let record = py.import("numpy.lib.format")?.call_method1("descr_to_dtype", (fields,))?;
            if record.getattr("names")?.is_truthy()? && record.getattr("itemsize")?.eq(size)? {
                return Self::from_numpy(&record);
            }
        }
        Self::from_numpy(written.text.as_str().into_pyobject(py)?.as_any())
    }
}
