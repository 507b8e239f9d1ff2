//! Fields that hold a member of a string enum, or its string.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::Options;

/// An enum written in Python, and what each of its strings means.
pub struct Choices<T: 'static> {
    module: &'static str,
    pub class: &'static str,
    meanings: &'static [(&'static str, T)],
}

impl<T: Copy + PartialEq> Choices<T> {
    pub const fn new(
        module: &'static str,
        class: &'static str,
        meanings: &'static [(&'static str, T)],
    ) -> Self {
        Self { module, class, meanings }
    }

    /// The meaning of the field at `index`.
    pub fn read(&self, options: &Options<'_>, index: usize) -> PyResult<T> {
        self.meaning(options.name(index)?.to_str()?, &options.get(index)?)
    }

    /// The meaning of `value`, which was given for `field`.
    pub fn meaning(&self, field: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
        let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
        if let Some(&(_, meaning)) = self.meanings.iter().find(|(known, _)| Some(*known) == text) {
            return Ok(meaning);
        }
        let valid: Vec<_> = self.meanings.iter().map(|(known, _)| format!("'{known}'")).collect();
        let (value, valid) = (value.repr()?, valid.join(", "));
        Err(PyValueError::new_err(format!("invalid {field}: {value}; it takes {valid}")))
    }

    /// Turns the field at `index` from the string of `default` into its member. A class's own defaults are
    /// strings, since members would cost an import.
    pub fn promote(&self, options: &Options<'_>, index: usize, default: T) -> PyResult<()> {
        match self.read(options, index) {
            Ok(meaning) if meaning == default => {
                options.set(index, &self.member(options.object.py(), default)?)
            }
            _ => Ok(()),
        }
    }

    /// The member with this meaning.
    pub fn member<'py>(&self, py: Python<'py>, meaning: T) -> PyResult<Bound<'py, PyAny>> {
        let text = self.meanings.iter().find(|(_, known)| *known == meaning).map(|(text, _)| text);
        py.import(self.module)?.call_method1(self.class, (text,))
    }
}
