//! Option classes such as `StreamOptions`: dataclasses, made from a table that also names their fields for Rust.

mod choices;
mod dataclass;

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString, PyType};

use crate::argument::{FromArgument, named};

pub use choices::{Choices, TYPING, typing_member};
pub use dataclass::add_method;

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
}

/// The Python objects of a class. `names` has an entry for each field.
struct Built {
    type_object: Py<PyType>,
    names: Vec<Py<PyString>>,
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

    /// Accepts an instance of the class, or a dict of its fields. A misspelt field is refused in either.
    pub fn coerce<'py>(&'static self, object: &Bound<'py, PyAny>) -> PyResult<Options<'py>> {
        let py = object.py();
        let type_object = self.built(py)?.type_object.bind(py);
        if let Ok(fields) = object.cast::<PyDict>() {
            return self.cast(&type_object.call((), Some(fields))?);
        }
        let options = self.cast(object)?;
        options.check_attributes()?;
        Ok(options)
    }

    fn cast<'py>(&'static self, object: &Bound<'py, PyAny>) -> PyResult<Options<'py>> {
        let built = self.built(object.py())?;
        if !object.is_instance(built.type_object.bind(object.py()))? {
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
        let built = Built {
            type_object: dataclass::make(py, self)?.unbind(),
            names: self.fields.iter().map(|field| PyString::intern(py, field.name).unbind()).collect(),
        };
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
        let name = self.name(index)?;
        // Rust reads a field without its fallback, unless a subclass may have shadowed the field.
        if self.class.fields[index].fallback.is_some() && self.is_exact() {
            return dataclass::attributes(&self.object)?.get_item(name);
        }
        self.object.getattr(name)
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
        dataclass::set_attribute(&self.object, self.name(key)?, value)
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

    /// A dataclass takes any attribute, so an assignment to a misspelt field would be ignored in silence.
    fn check_attributes(&self) -> PyResult<()> {
        if !self.is_exact() {
            return Ok(());
        }
        let attributes = dataclass::attributes(&self.object)?;
        if attributes.len()? <= self.class.fields.len() {
            return Ok(());
        }
        for name in attributes.try_iter()? {
            let name = name?.to_string();
            if name.as_str().index(self.class) == self.class.fields.len() && !name.starts_with('_') {
                return Err(PyTypeError::new_err(format!("{} has no field '{name}'", self.class.name)));
            }
        }
        Ok(())
    }

    #[cold]
    fn no_field(&self, index: usize) -> PyErr {
        let field = self.class.fields.get(index).map_or("?", |field| field.name);
        let message = format!("'{}' object has no attribute '{field}'", self.class.name);
        pyo3::exceptions::PyAttributeError::new_err(message)
    }
}
