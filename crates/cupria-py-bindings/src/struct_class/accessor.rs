//! The attribute through which Python reaches a field.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use super::StructClass;
use super::layout::Field;
use crate::structure;
use crate::to_c::{Object, located};

/// One field of a struct.
#[pyclass(frozen, name = "_Field", module = "cupria.bindings")]
pub(super) struct Accessor {
    pub class: &'static StructClass,
    pub field: &'static Field,
}

#[pymethods]
impl Accessor {
    fn __get__<'py>(
        this: Bound<'py, Self>,
        object: Option<Object<'py>>,
        _class: Option<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let Some(object) = object else { return Ok(this.into_any()) };
        let &Self { class, field } = this.get();
        match class.is_structure() {
            true => structure::get(class, field, &object),
            // SAFETY: the field is of `class`, and `cast` has found the record to be such a struct.
            false => class.cast(&object).and_then(|_| unsafe { field.read(object.cast()?) }),
        }
    }

    fn __set__(&self, object: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        let &Self { class, field } = self;
        let written = match class.is_structure() {
            true => structure::set(class, field, object, value),
            // SAFETY: as in `__get__`.
            false => class.cast(object).and_then(|record| unsafe { field.write(record, value) }),
        };
        written.map_err(|error| located(value.py(), format_args!("{}.{}", class.name, field.name), error))
    }

    fn __delete__(&self, _object: &Object<'_>) -> PyResult<()> {
        Err(PyAttributeError::new_err(format!("the field {} cannot be deleted", self.field.name)))
    }
}
