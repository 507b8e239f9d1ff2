//! C types as NumPy and `struct` spell them.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::struct_class::StructClass;
use crate::to_c::Object;
use crate::types::{Scalar, Type};

pub(super) fn format_of(ty: Type) -> &'static str {
    let Type::Scalar(scalar) = ty else { return if ty.size() == 4 { "i" } else { "P" } };
    match scalar {
        Scalar::Char | Scalar::I8 => "b",
        Scalar::Bool | Scalar::U8 => "B",
        Scalar::I16 => "h",
        Scalar::U16 => "H",
        Scalar::I32 => "i",
        Scalar::U32 => "I",
        Scalar::I64 => "q",
        Scalar::U64 => "Q",
        Scalar::F32 => "f",
        Scalar::F64 => "d",
        Scalar::Address => "P",
    }
}

pub(super) fn dtype(py: Python<'_>, ty: Type) -> PyResult<Object<'_>> {
    match (ty, format_of(ty)) {
        (Type::Record(class), _) => class.dtype(py),
        (Type::Array(&element, length), _) => {
            py.import("numpy")?.call_method1("dtype", ((dtype(py, element)?, length),))
        }
        (_, "P") => py.import("numpy")?.call_method1("dtype", ("intp",)),
        (_, "q") => py.import("numpy")?.call_method1("dtype", ("int64",)),
        (_, "Q") => py.import("numpy")?.call_method1("dtype", ("uint64",)),
        (_, format) => py.import("numpy")?.call_method1("dtype", (format,)),
    }
}

impl StructClass {
    pub fn dtype<'py>(&'static self, py: Python<'py>) -> PyResult<Object<'py>> {
        if let Some(dtype) = self.dtype.get(py) {
            return Ok(dtype.bind(py).clone());
        }
        let description = PyDict::new(py);
        let fields = || self.layout().fields.iter();
        description.set_item("names", Vec::from_iter(fields().map(|field| field.name)))?;
        description.set_item("offsets", Vec::from_iter(fields().map(|field| field.offset)))?;
        description
            .set_item("formats", fields().map(|field| dtype(py, field.ty)).collect::<PyResult<Vec<_>>>()?)?;
        description.set_item("itemsize", self.layout().size)?;
        drop(self.dtype.set(py, py.import("numpy")?.call_method1("dtype", (description,))?.unbind()));
        self.dtype(py)
    }
}
