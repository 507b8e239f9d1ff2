//! What makes an option class behave as a dataclass: its attributes and special methods.

use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyCFunction, PyDict, PyList, PyString, PyTuple, PyType};
use pyo3::{ffi, intern};

use super::{Built, Options, OptionsClass, instance};
use crate::pickling::check_version;

/// The version of the state in a pickle: `(version, {attribute: value})`.
const STATE_VERSION: u32 = 1;

unsafe extern "C" {
    fn PyInstanceMethod_New(function: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

/// Makes `function` a method of a class; its first argument is the instance.
pub fn add_method(type_object: &Bound<'_, PyType>, function: Bound<'_, PyCFunction>) -> PyResult<()> {
    let py = type_object.py();
    // SAFETY: the function is live, and the result is a new reference or null with an error set.
    let method = unsafe { Bound::from_owned_ptr_or_err(py, PyInstanceMethod_New(function.as_ptr()))? };
    type_object.setattr(function.getattr(intern!(py, "__name__"))?.cast::<PyString>()?, method)
}

pub(super) fn furnish(py: Python<'_>, class: &'static OptionsClass, built: &Built) -> PyResult<()> {
    let type_object = built.type_object.bind(py);
    let annotations = PyDict::new(py);
    for (index, (field, name)) in class.fields.iter().zip(&built.names).enumerate() {
        type_object.setattr(name, FieldAccess { class, index })?;
        annotations.set_item(name, qualified(field.annotation))?;
    }
    type_object.setattr("__annotations__", annotations)?;
    type_object.setattr("_types", AnnotationTypes)?;
    type_object.setattr("__match_args__", PyTuple::new(py, &built.names)?)?;
    for name in ["__dataclass_fields__", "__dataclass_params__", "__signature__"] {
        type_object.setattr(name, FromTwin { class, name })?;
    }
    for method in [
        wrap_pyfunction!(__init__, py),
        wrap_pyfunction!(__post_init__, py),
        wrap_pyfunction!(__repr__, py),
        wrap_pyfunction!(__eq__, py),
        wrap_pyfunction!(__replace__, py),
        wrap_pyfunction!(__getstate__, py),
        wrap_pyfunction!(__setstate__, py),
    ] {
        add_method(type_object, method?)?;
    }
    if !class.frozen {
        return type_object.setattr("__hash__", py.None());
    }
    add_method(type_object, wrap_pyfunction!(__hash__, py)?)?;
    add_method(type_object, wrap_pyfunction!(__setattr__, py)?)?;
    add_method(type_object, wrap_pyfunction!(__delattr__, py)?)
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

/// A field of an option class. Read on the class, it gives the default, or itself if it has none.
#[pyclass(frozen, module = "cupria._native")]
struct FieldAccess {
    class: &'static OptionsClass,
    index: usize,
}

#[crate::pymethods]
impl FieldAccess {
    fn __get__<'py>(
        this: &Bound<'py, Self>,
        object: &Bound<'py, PyAny>,
        _owner: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, &Self { class, index }) = (object.py(), this.get());
        let field = &class.fields[index];
        if object.is_none() {
            let default = field.initial.to_python(py);
            return Ok(default.map_or_else(|| this.clone().into_any(), |default| default.into_bound(py)));
        }
        let value = class.cast(object)?.stored(index)?;
        match field.fallback {
            Some(fallback) if value.is_none() => fallback(py),
            _ => Ok(value),
        }
    }

    fn __set__<'py>(&self, object: &Bound<'py, PyAny>, value: Bound<'py, PyAny>) -> PyResult<()> {
        self.class.cast(object).map(|options| options.set_slot(self.index, Some(value)))
    }

    fn __delete__(&self, object: &Bound<'_, PyAny>) -> PyResult<()> {
        self.class.cast(object).map(|options| options.set_slot(self.index, None))
    }
}

/// A class attribute that is taken from a real dataclass with the same fields, made on first use.
#[pyclass(frozen, module = "cupria._native")]
struct FromTwin {
    class: &'static OptionsClass,
    name: &'static str,
}

#[crate::pymethods]
impl FromTwin {
    fn __get__<'py>(
        &self,
        object: &Bound<'py, PyAny>,
        owner: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = object.py();
        let twin = twin(py, self.class)?;
        if self.name != "__signature__" {
            return twin.getattr(self.name);
        }
        if !object.is_none()
            || !owner.getattr("__init__")?.is(self.class.type_object(py)?.getattr("__init__")?)
        {
            // A subclass with its own `__init__` has that one's signature.
            return Err(PyAttributeError::new_err(self.name));
        }
        py.import("inspect")?.call_method1("signature", (twin,))
    }
}

fn twin<'py>(py: Python<'py>, class: &'static OptionsClass) -> PyResult<&'py Bound<'py, PyAny>> {
    if let Some(twin) = class.twin.get() {
        return Ok(twin.bind(py));
    }
    let fields = PyList::empty(py);
    for field in class.fields {
        match field.initial.to_python(py) {
            Some(default) => fields.append((field.name, field.annotation, default))?,
            None => fields.append((field.name, field.annotation))?,
        }
    }
    let settings = PyDict::new(py);
    settings.set_item("frozen", class.frozen)?;
    let twin =
        py.import("dataclasses")?.call_method("make_dataclass", (class.name, fields), Some(&settings))?;
    Ok(class.twin.get_or_init(|| twin.unbind()).bind(py))
}

fn receiver<'py>(this: &Bound<'py, PyAny>) -> PyResult<Options<'py>> {
    let class = instance::class_of_object(this);
    class.ok_or_else(|| PyTypeError::new_err("this method needs an instance of its option class"))?.cast(this)
}

/// Only subclasses come here: the class itself is built by its `tp_vectorcall`.
#[crate::pyfunction]
#[pyo3(signature = (this, /, *args, **kwargs), text_signature = "(self, /, *args, **kwargs)")]
fn __init__<'py>(
    this: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<()> {
    let options = receiver(this)?;
    let keywords: Vec<_> = kwargs.into_iter().flatten().collect();
    let keywords = keywords.iter().map(|(name, value)| (name, value));
    let given = instance::construct(this.py(), options.class, args.as_slice(), keywords)?;
    for index in 0..options.class.fields.len() {
        options.set(index, &given.stored(index)?)?;
    }
    this.call_method0("__post_init__").map(drop)
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __post_init__(this: &Bound<'_, PyAny>) -> PyResult<()> {
    let options = receiver(this)?;
    options.class.post_init.map_or(Ok(()), |hook| hook(&options))
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __repr__(this: &Bound<'_, PyAny>) -> PyResult<String> {
    let options = receiver(this)?;
    // SAFETY: the object is live.
    match unsafe { ffi::Py_ReprEnter(this.as_ptr()) } {
        0 => {}
        1.. => return Ok("...".to_owned()),
        _ => return Err(PyErr::fetch(this.py())),
    }
    let fields = options.class.fields.iter().enumerate();
    let shown: PyResult<Vec<_>> =
        fields.map(|(index, field)| Ok(format!("{}={}", field.name, options.get(index)?.repr()?))).collect();
    // SAFETY: this pairs with the `Py_ReprEnter` above.
    unsafe { ffi::Py_ReprLeave(this.as_ptr()) };
    Ok(format!("{}({})", this.get_type().qualname()?, shown?.join(", ")))
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, other, /)")]
fn __eq__<'py>(this: &Bound<'py, PyAny>, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = this.py();
    if !this.get_type().is(other.get_type()) {
        return Ok(py.NotImplemented().into_bound(py));
    }
    let (left, right) = (receiver(this)?, receiver(other)?);
    for (index, name) in left.built.names.iter().enumerate() {
        // Reading the attribute may compute a fallback, which identical values do not need.
        if !left.get(index)?.is(right.get(index)?) && !this.getattr(name)?.eq(other.getattr(name)?)? {
            return Ok(PyBool::new(py, false).to_owned().into_any());
        }
    }
    Ok(PyBool::new(py, true).to_owned().into_any())
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __hash__(this: &Bound<'_, PyAny>) -> PyResult<isize> {
    let values: PyResult<Vec<_>> =
        receiver(this)?.built.names.iter().map(|name| this.getattr(name)).collect();
    PyTuple::new(this.py(), values?)?.hash()
}

#[crate::pyfunction]
#[pyo3(signature = (this, /, **changes), text_signature = "(self, /, **changes)")]
fn __replace__<'py>(
    this: &Bound<'py, PyAny>,
    changes: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    this.py().import("dataclasses")?.call_method("replace", (this,), changes)
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __getstate__<'py>(this: &Bound<'py, PyAny>) -> PyResult<(u32, Bound<'py, PyDict>)> {
    let options = receiver(this)?;
    let state = PyDict::new(this.py());
    for (index, name) in options.built.names.iter().enumerate() {
        if let Some(value) = options.slot(index) {
            state.set_item(name, value)?;
        }
    }
    if !options.is_exact() {
        state.call_method1("update", (this.getattr("__dict__")?,))?;
        for name in this.py().import("copyreg")?.call_method1("_slotnames", (this.get_type(),))?.try_iter()? {
            let name = name?.cast_into::<PyString>()?;
            if let Some(value) = this.getattr_opt(&name)? {
                state.set_item(name, value)?;
            }
        }
    }
    Ok((STATE_VERSION, state))
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, state, /)")]
fn __setstate__<'py>(this: &Bound<'py, PyAny>, state: (u32, Bound<'py, PyAny>)) -> PyResult<()> {
    let (version, attributes) = state;
    check_version(receiver(this)?.class.name, version, STATE_VERSION)?;
    let attributes = attributes.cast::<PyDict>()?.copy()?;
    attributes.iter().try_for_each(|(name, value)| instance::set_attribute(this, name.cast()?, &value))
}

/// A frozen class refuses every change; a subclass refuses only changes to the fields.
fn check_thawed(this: &Bound<'_, PyAny>, name: &str, action: &str) -> PyResult<()> {
    let options = receiver(this)?;
    if options.is_exact() || options.class.fields.iter().any(|field| field.name == name) {
        let error = this.py().import("dataclasses")?.getattr("FrozenInstanceError")?;
        return Err(PyErr::from_value(error.call1((format!("cannot {action} field '{name}'"),))?));
    }
    Ok(())
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, name, value, /)")]
fn __setattr__(
    this: &Bound<'_, PyAny>,
    name: &Bound<'_, PyString>,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    check_thawed(this, &name.to_cow()?, "assign to")?;
    instance::set_attribute(this, name, value)
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, name, /)")]
fn __delattr__(this: &Bound<'_, PyAny>, name: &Bound<'_, PyString>) -> PyResult<()> {
    check_thawed(this, &name.to_cow()?, "delete")?;
    this.py().get_type::<PyAny>().call_method1("__delattr__", (this, name)).map(drop)
}
