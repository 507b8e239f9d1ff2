//! Fields that hold a member of a string enum, or its string.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::Options;

/// The module that has most of the enums.
pub const TYPING: &str = "cupria.core.typing";

/// The member of one of that module's enums that has this string.
pub fn typing_member<'py>(py: Python<'py>, class: &str, text: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import(TYPING)?.call_method1(class, (text,))
}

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

    pub fn read(&self, options: &Options<'_>, field: &str) -> PyResult<T> {
        self.meaning(field, &options.get(field)?)
    }

    /// Checks a field, and turns it from a string into its member.
    pub fn normalise(&self, options: &Options<'_>, field: &str) -> PyResult<()> {
        options.set(field, &self.member(options.py(), self.read(options, field)?)?)
    }

    /// The meaning of `value`, which was given for `field`.
    pub fn meaning(&self, field: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
        let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
        if let Some(&(_, meaning)) = self.meanings.iter().find(|(known, _)| Some(*known) == text) {
            return Ok(meaning);
        }
        let valid: Vec<_> = self.meanings.iter().map(|(known, _)| format!("'{known}'")).collect();
        let value = value.repr()?;
        let valid = valid.join(", ");
        Err(PyValueError::new_err(format!("invalid {field}: {value}; it takes {valid}")))
    }

    /// Like `normalise` for the string of `default`, and leaves any other value alone. A class's own defaults
    /// are strings, since members would cost an import.
    pub fn promote(&self, options: &Options<'_>, field: &str, default: T) -> PyResult<()> {
        match self.read(options, field) {
            Ok(meaning) if meaning == default => self.normalise(options, field),
            _ => Ok(()),
        }
    }

    /// The member with this meaning.
    pub fn member<'py>(&self, py: Python<'py>, meaning: T) -> PyResult<Bound<'py, PyAny>> {
        let text = self.meanings.iter().find(|(_, known)| *known == meaning).map(|(text, _)| text);
        py.import(self.module)?.call_method1(self.class, (text,))
    }
}
