//! Reads Python's arguments by cuda-python's rules, with errors that name them.
//!
//! An integer is anything with `__index__` or `__int__`, so a float is truncated. A bool is anything's truth.

use std::borrow::Cow;
use std::path::PathBuf;

use cupria_py_bindings::{located, of_iterable, truncated};
use pyo3::PyClass;
use pyo3::exceptions::{PyBufferError, PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::type_object::PyTypeCheck;
use pyo3::types::{PyBytes, PyDict, PySet, PyString};

use crate::error::expected;
use crate::foreign::scalars::small_int;

/// The most items that an argument may have. No CUDA call takes nearly as many.
const MOST_ITEMS: u64 = 1 << 20;

pub trait FromArgument<'a, 'py>: Sized {
    fn convert(value: &'a Bound<'py, PyAny>) -> PyResult<Self>;
}

#[inline(always)]
pub fn read<'a, 'py, T: FromArgument<'a, 'py>>(name: &str, value: &'a Bound<'py, PyAny>) -> PyResult<T> {
    T::convert(value).map_err(|error| named(value.py(), name, error))
}

/// Puts an argument's name before an error about its type or its value.
#[cold]
pub fn named(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    if error.is_instance_of::<PyBufferError>(py) { error } else { located(py, name, error) }
}

#[cold]
pub fn wrong(name: &str, what: &str, found: &Bound<'_, PyAny>) -> PyErr {
    named(found.py(), name, expected(what, found))
}

/// The items of any iterable.
pub fn items<'py>(name: &str, values: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    bounded_items(values).map_err(|error| named(values.py(), name, error))
}

fn bounded_items<'py>(values: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    Ok(of_iterable(values, MOST_ITEMS)?.into_iter().collect())
}

#[inline(never)]
fn any_integer<T: TryFrom<i128>>(value: &Bound<'_, PyAny>, least: i128, most: i128) -> PyResult<T> {
    let integer = truncated(value)?.extract::<i128>().ok();
    integer.and_then(|integer| integer.try_into().ok()).ok_or_else(|| {
        let shown = integer.map_or_else(|| "one of over 127 bits".to_owned(), |integer| integer.to_string());
        PyOverflowError::new_err(format!("expected an integer from {least} to {most}, got {shown}"))
    })
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl FromArgument<'_, '_> for $type {
            #[inline(always)]
            fn convert(value: &Bound<'_, PyAny>) -> PyResult<Self> {
                match small_int(value).and_then(|integer| Self::try_from(integer).ok()) {
                    Some(integer) => Ok(integer),
                    None => any_integer(value, Self::MIN as i128, Self::MAX as i128),
                }
            }
        }
    )*};
}

integers!(u8, i32, u32, u64, isize, usize, i128);

impl FromArgument<'_, '_> for i64 {
    #[inline(always)]
    fn convert(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        small_int(value).map_or_else(|| any_integer(value, Self::MIN.into(), Self::MAX.into()), Ok)
    }
}

impl FromArgument<'_, '_> for bool {
    #[inline]
    fn convert(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        value.is_truthy()
    }
}

/// Types that PyO3 converts, each with what it takes.
macro_rules! plain {
    ($($type:ty: $what:literal),* $(,)?) => {$(
        impl<'a> FromArgument<'a, '_> for $type {
            fn convert(value: &'a Bound<'_, PyAny>) -> PyResult<Self> {
                value.extract::<Self>().map_err(Into::<PyErr>::into).map_err(|error| match error.is_instance_of::<PyTypeError>(value.py()) {
                    true => expected($what, value),
                    false => error,
                })
            }
        }
    )*};
}

plain!(
    f32: "a number",
    f64: "a number",
    u128: "an integer",
    &'a str: "a str",
    Cow<'a, str>: "a str",
    String: "a str",
    &'a [u8]: "bytes",
    PathBuf: "a path",
);

impl<'a, 'py, T: PyTypeCheck> FromArgument<'a, 'py> for &'a Bound<'py, T> {
    #[inline(always)]
    fn convert(value: &'a Bound<'py, PyAny>) -> PyResult<Self> {
        value.cast().map_err(|_| not_of_class(&T::classinfo_object(value.py()), value))
    }
}

#[cold]
fn not_of_class(class: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyErr {
    let name = class.getattr("__name__").unwrap_or_else(|_| class.clone()).to_string();
    let article = if name.starts_with(['A', 'E', 'I', 'O']) { "an" } else { "a" };
    expected(&format!("{article} {name}"), value)
}

impl<'py, T: PyTypeCheck> FromArgument<'_, 'py> for Bound<'py, T> {
    fn convert(value: &Bound<'py, PyAny>) -> PyResult<Self> {
        <&Self>::convert(value).cloned()
    }
}

/// A class that a parameter may take by a plain reference.
pub trait Referenced: PyClass<Frozen = True> + Sync {}

impl<'a, T: Referenced> FromArgument<'a, '_> for &'a T {
    fn convert(value: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        <&Bound<'_, T>>::convert(value).map(Bound::get)
    }
}

impl<'a, 'py, T: FromArgument<'a, 'py>> FromArgument<'a, 'py> for Option<T> {
    #[inline(always)]
    fn convert(value: &'a Bound<'py, PyAny>) -> PyResult<Self> {
        if value.is_none() { Ok(None) } else { T::convert(value).map(Some) }
    }
}

impl<'py, T: for<'a> FromArgument<'a, 'py>> FromArgument<'_, 'py> for Vec<T> {
    fn convert(values: &Bound<'py, PyAny>) -> PyResult<Self> {
        let is_text = values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>();
        if is_text || values.is_instance_of::<PyDict>() || values.is_instance_of::<PySet>() {
            return Err(expected("a sequence, such as a tuple", values));
        }
        bounded_items(values)?.iter().map(T::convert).collect()
    }
}

/// An integer that a float must not stand for, since it would be cut short in silence.
pub fn whole_number(name: &str, object: &Bound<'_, PyAny>) -> PyResult<i128> {
    match object.hasattr(pyo3::intern!(object.py(), "__index__"))? {
        true => read(name, object),
        false => Err(wrong(name, "an integer", object)),
    }
}
