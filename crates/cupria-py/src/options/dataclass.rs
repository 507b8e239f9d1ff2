//! Makes the dataclass of an [`OptionsClass`], and gives it versioned pickles.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction, PyDict, PyString, PyTuple, PyType};
use pyo3::{ffi, intern};

use super::{Field, OptionsClass};
use crate::pickling::check_version;

/// The version of the state in a pickle: `(version, {attribute: value})`.
const STATE_VERSION: u32 = 1;

unsafe extern "C" {
    fn PyInstanceMethod_New(function: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

fn as_method(function: Bound<'_, PyCFunction>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the function is live, and the result is a new reference or null with an error set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), PyInstanceMethod_New(function.as_ptr())) }
}

/// Makes `function` a method of a class; its first argument is the instance.
pub fn add_method(type_object: &Bound<'_, PyType>, function: Bound<'_, PyCFunction>) -> PyResult<()> {
    let name = function.getattr(intern!(function.py(), "__name__"))?;
    type_object.setattr(name.cast::<PyString>()?, as_method(function)?)
}

pub(super) fn make<'py>(py: Python<'py>, class: &'static OptionsClass) -> PyResult<Bound<'py, PyType>> {
    let namespace = [("__module__", class.module), ("__doc__", class.doc)].into_py_dict(py)?;
    let annotations = PyDict::new(py);
    for field in class.fields {
        annotations.set_item(field.name, qualified(field.annotation))?;
        if let Some(default) = field.initial.to_python(py) {
            namespace.set_item(field.name, default)?;
        }
    }
    namespace.set_item("__annotations__", annotations)?;
    namespace.set_item("_types", AnnotationTypes)?;
    if let Some(hook) = class.post_init {
        let run = move |arguments: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
            hook(&class.cast(&arguments.get_item(0)?)?)
        };
        let function = PyCFunction::new_closure(py, Some(c"__post_init__"), None, run)?;
        namespace.set_item("__post_init__", as_method(function)?)?;
    }
    let plain = py.get_type::<PyType>().call1((class.name, PyTuple::empty(py), namespace))?;
    let settings = [("frozen", class.frozen)].into_py_dict(py)?;
    let made = py.import("dataclasses")?.call_method("dataclass", (plain,), Some(&settings))?.cast_into()?;
    add_method(&made, wrap_pyfunction!(__getstate__, py)?)?;
    add_method(&made, wrap_pyfunction!(__setstate__, py)?)?;
    for field in class.fields.iter().filter(|field| field.fallback.is_some()) {
        made.setattr(field.name, FieldWithFallback(field))?;
    }
    Ok(made)
}

/// `vars(object)`.
pub(super) fn attributes<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    object.getattr(intern!(object.py(), "__dict__"))
}

/// `object.__setattr__`, which a frozen class cannot refuse.
pub(super) fn set_attribute(
    object: &Bound<'_, PyAny>,
    name: &Bound<'_, PyAny>,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = object.py();
    py.get_type::<PyAny>().call_method1(intern!(py, "__setattr__"), (object, name, value)).map(drop)
}

/// Has an annotation find each name that is not built in through the class's `_types`.
fn qualified(annotation: &str) -> String {
    let needs_import = |word: &str| word.starts_with(char::is_uppercase) && !word.starts_with("None");
    let words = annotation.split_inclusive([' ', '[']);
    words.flat_map(|word| [if needs_import(word) { "_types." } else { "" }, word]).collect()
}

/// Imports the types in annotations only when something, such as `typing.get_type_hints`, evaluates one.
#[pyclass(frozen, module = "cupria._native")]
struct AnnotationTypes;

#[crate::pymethods]
impl AnnotationTypes {
    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        // `abc` asks each attribute of a class whether it is abstract.
        if name.starts_with('_') {
            return Err(PyAttributeError::new_err(name.to_owned()));
        }
        py.import("cupria.core._annotations")?.getattr(name)
    }
}

/// A field that gives a computed value while it holds `None`. Read on the class, it gives the default.
#[pyclass(frozen, module = "cupria._native")]
struct FieldWithFallback(&'static Field);

#[crate::pymethods]
impl FieldWithFallback {
    fn __get__<'py>(
        &self,
        object: &Bound<'py, PyAny>,
        _owner: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = object.py();
        if object.is_none() {
            return Ok(self.0.initial.to_python(py).into_pyobject(py)?);
        }
        let value = attributes(object)?.call_method1(intern!(py, "get"), (self.0.name,))?;
        match self.0.fallback {
            Some(fallback) if value.is_none() => fallback(py),
            _ => Ok(value),
        }
    }

    fn __set__(&self, object: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        attributes(object)?.set_item(self.0.name, value)
    }
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __getstate__<'py>(this: &Bound<'py, PyAny>) -> PyResult<(u32, Bound<'py, PyAny>)> {
    let state = attributes(this)?.call_method0("copy")?;
    // A subclass may keep attributes in slots.
    for name in this.py().import("copyreg")?.call_method1("_slotnames", (this.get_type(),))?.try_iter()? {
        let name = name?.cast_into::<PyString>()?;
        if let Some(value) = this.getattr_opt(&name)? {
            state.set_item(name, value)?;
        }
    }
    Ok((STATE_VERSION, state))
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, state, /)")]
fn __setstate__<'py>(this: &Bound<'py, PyAny>, state: (u32, Bound<'py, PyAny>)) -> PyResult<()> {
    let (version, stored) = state;
    check_version(&this.get_type().name()?.to_cow()?, version, STATE_VERSION)?;
    let stored = stored.cast::<PyDict>()?.copy()?;
    // The state may leave out the fields that have their defaults.
    let dataclasses = this.py().import("dataclasses")?;
    for field in dataclasses.call_method1("fields", (this,))?.try_iter()? {
        let field = field?;
        let default = field.getattr("default")?;
        if !default.is(dataclasses.getattr("MISSING")?) {
            set_attribute(this, &field.getattr("name")?, &default)?;
        }
    }
    stored.iter().try_for_each(|(name, value)| set_attribute(this, &name, &value))
}
