//! Option classes such as `StreamOptions`: native types, made from a table, that pass for dataclasses.
//!
//! Real dataclasses would cost an import of `dataclasses` and microseconds for each instance.

mod choices;
mod dataclass;
mod instance;

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString, PyType};

use crate::argument::{FromArgument, named};

pub use choices::{Choices, TYPING, typing_member};
pub use dataclass::add_method;
pub use instance::fields_class;

/// Runs after an instance's fields are set, as a dataclass's `__post_init__` does.
pub type PostInit = for<'py> fn(&Options<'py>) -> PyResult<()>;
/// Adds a class's own methods to its new type.
pub type Extend = for<'py> fn(&Bound<'py, PyType>) -> PyResult<()>;
/// Gives the value that Python reads from a field that holds `None`.
pub type Fallback = for<'py> fn(Python<'py>) -> PyResult<Bound<'py, PyAny>>;

/// A field's default.
#[derive(Clone, Copy)]
pub enum Initial {
    None,
    True,
    False,
    Int(i64),
    Float(f64),
    Str(&'static str),
    Required,
}

impl Initial {
    fn to_python(self, py: Python<'_>) -> Option<Py<PyAny>> {
        let value = match self {
            Self::None => py.None().into_bound(py),
            Self::True => PyBool::new(py, true).to_owned().into_any(),
            Self::False => PyBool::new(py, false).to_owned().into_any(),
            Self::Int(value) => pyo3::types::PyInt::new(py, value).into_any(),
            Self::Float(value) => pyo3::types::PyFloat::new(py, value).into_any(),
            Self::Str(value) => PyString::new(py, value).into_any(),
            Self::Required => return None,
        };
        Some(value.unbind())
    }
}

/// One field of an option class.
#[derive(Clone, Copy)]
pub struct Field {
    name: &'static str,
    annotation: &'static str,
    initial: Initial,
    fallback: Option<Fallback>,
}

impl Field {
    pub const fn new(name: &'static str, annotation: &'static str, initial: Initial) -> Self {
        Self { name, annotation, initial, fallback: None }
    }

    pub const fn name(&self) -> &'static str {
        self.name
    }

    pub const fn annotation(&self) -> &'static str {
        self.annotation
    }

    /// Computes the field when Python reads it as `None`, which keeps that cost out of the constructor.
    pub const fn or_else(mut self, fallback: Fallback) -> Self {
        self.fallback = Some(fallback);
        self
    }
}

/// The description of an option class, and its type once that is made.
pub struct OptionsClass {
    module: &'static str,
    name: &'static str,
    doc: &'static str,
    fields: &'static [Field],
    frozen: bool,
    post_init: Option<PostInit>,
    extend: Option<Extend>,
    built: OnceLock<Built>,
    /// A real dataclass with the same fields, made when something introspects the class.
    twin: OnceLock<Py<PyAny>>,
}

/// The Python objects of a class. `names` and `defaults` have an entry for each field.
struct Built {
    type_object: Py<PyType>,
    names: Vec<Py<PyString>>,
    defaults: Vec<Option<Py<PyAny>>>,
    has_required: bool,
}

impl OptionsClass {
    pub const fn new(
        module: &'static str,
        name: &'static str,
        doc: &'static str,
        fields: &'static [Field],
    ) -> Self {
        Self {
            module,
            name,
            doc,
            fields,
            frozen: false,
            post_init: None,
            extend: None,
            built: OnceLock::new(),
            twin: OnceLock::new(),
        }
    }

    /// Makes instances hashable and their fields read-only.
    pub const fn frozen(mut self) -> Self {
        self.frozen = true;
        self
    }

    pub const fn post_init(mut self, hook: PostInit) -> Self {
        self.post_init = Some(hook);
        self
    }

    pub const fn extend(mut self, hook: Extend) -> Self {
        self.extend = Some(hook);
        self
    }

    pub fn type_object<'py>(&'static self, py: Python<'py>) -> PyResult<Bound<'py, PyType>> {
        Ok(self.built(py)?.type_object.bind(py).clone())
    }

    /// Accepts an instance of the class, or a dict of its fields.
    pub fn coerce<'py>(&'static self, object: &Bound<'py, PyAny>) -> PyResult<Options<'py>> {
        let py = object.py();
        let type_object = self.built(py)?.type_object.bind(py);
        if let Ok(fields) = object.cast::<PyDict>() {
            return self.cast(&type_object.call((), Some(fields))?);
        }
        self.cast(object)
    }

    fn cast<'py>(&'static self, object: &Bound<'py, PyAny>) -> PyResult<Options<'py>> {
        let built = self.built(object.py())?;
        if !instance::has_layout_of(object, &built.type_object) {
            let found = object.get_type().name()?;
            let message = format!("options must be a {} or a dict of its fields, not {found}", self.name);
            return Err(PyTypeError::new_err(message));
        }
        Ok(Options { class: self, built, object: object.clone() })
    }

    #[inline]
    fn built(&'static self, py: Python<'_>) -> PyResult<&'static Built> {
        match self.built.get() {
            Some(built) => Ok(built),
            None => self.build(py),
        }
    }

    /// Runs Python, so it stays outside the once-initialiser; the loser of a race drops its type unseen.
    #[cold]
    fn build(&'static self, py: Python<'_>) -> PyResult<&'static Built> {
        let defaults: Vec<_> = self.fields.iter().map(|field| field.initial.to_python(py)).collect();
        let built = Built {
            type_object: instance::new_type(py, self)?.unbind(),
            names: self.fields.iter().map(|field| PyString::intern(py, field.name).unbind()).collect(),
            has_required: defaults.iter().any(Option::is_none),
            defaults,
        };
        dataclass::furnish(py, self, &built)?;
        if let Some(extend) = self.extend {
            extend(built.type_object.bind(py))?;
        }
        Ok(self.built.get_or_init(|| built))
    }
}

/// Names a field: by its name or, where a loop has that or time is short, by its place in the class's table.
pub trait Key: Copy {
    /// Past the end of the table for a field that it lacks.
    fn index(self, class: &OptionsClass) -> usize;
}

impl Key for usize {
    #[inline(always)]
    fn index(self, _: &OptionsClass) -> usize {
        self
    }
}

impl Key for &str {
    #[inline]
    fn index(self, class: &OptionsClass) -> usize {
        class.fields.iter().take_while(|field| field.name != self).count()
    }
}

/// An instance of an option class or of a subclass, which `object` is known to be.
pub struct Options<'py> {
    class: &'static OptionsClass,
    built: &'static Built,
    object: Bound<'py, PyAny>,
}

impl<'py> Options<'py> {
    pub fn py(&self) -> Python<'py> {
        self.object.py()
    }

    pub fn get(&self, key: impl Key) -> PyResult<Bound<'py, PyAny>> {
        let index = key.index(self.class);
        if self.is_exact() {
            self.stored(index)
        } else {
            // A subclass may shadow a field with its own default or a property.
            self.object.getattr(self.name(index)?)
        }
    }

    /// The field, unless it is `None`.
    pub fn given(&self, key: impl Key) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(Some(self.get(key)?).filter(|value| !value.is_none()))
    }

    pub fn flag(&self, key: impl Key) -> PyResult<bool> {
        self.get(key)?.is_truthy()
    }

    /// The field as a Rust value. An error keeps its class, and names the field.
    pub fn extract<T: for<'a> FromArgument<'a, 'py>>(&self, key: impl Key) -> PyResult<T> {
        let name = self.name(key)?;
        T::convert(&self.get(key)?)
            .map_err(|error| named(self.py(), &format!("{}.{name}", self.class.name), error))
    }

    /// Sets a field, even a frozen one: a post-init hook normalises values with it.
    pub fn set(&self, key: impl Key, value: &Bound<'py, PyAny>) -> PyResult<()> {
        instance::set_attribute(&self.object, self.name(key)?, value)
    }

    pub fn into_object(self) -> Bound<'py, PyAny> {
        self.object
    }

    fn is_exact(&self) -> bool {
        self.object.get_type_ptr().cast() == self.built.type_object.as_ptr()
    }

    fn name(&self, key: impl Key) -> PyResult<&Bound<'py, PyString>> {
        let index = key.index(self.class);
        let name = self.built.names.get(index).ok_or_else(|| self.no_field(index))?;
        Ok(name.bind(self.object.py()))
    }

    /// What the slot holds, else the field's default.
    fn stored(&self, index: usize) -> PyResult<Bound<'py, PyAny>> {
        let default = || Some(self.built.defaults.get(index)?.as_ref()?.bind(self.object.py()).clone());
        self.slot(index).or_else(default).ok_or_else(|| self.no_field(index))
    }

    #[cold]
    fn no_field(&self, index: usize) -> PyErr {
        let field = self.class.fields.get(index).map_or("?", |field| field.name);
        let message = format!("'{}' object has no attribute '{field}'", self.class.name);
        pyo3::exceptions::PyAttributeError::new_err(message)
    }
}
