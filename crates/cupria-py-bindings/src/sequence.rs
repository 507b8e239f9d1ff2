//! The elements of what Python gives for a C array.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyIterator, PyList, PyMemoryView, PyString, PyTuple};
use pyo3::{ffi, intern};

use crate::keep_alive::MOST_ELEMENTS;
use crate::to_c::{Object, expected};
use crate::types::{Scalar, Type};

/// A tuple, since no other thread can then change them.
pub(crate) type Elements<'py> = Bound<'py, PyTuple>;

pub(crate) fn of_list<'py>(object: &Object<'py>) -> Option<Elements<'py>> {
    let tuple = object.cast::<PyTuple>().ok().cloned();
    tuple.or_else(|| object.cast::<PyList>().ok().map(PyListMethods::to_tuple))
}

fn too_long(most: u64) -> PyErr {
    PyValueError::new_err(format!("expected at most {most} elements, got more"))
}

/// Refuses an object that says it has more elements, before any is made.
pub(crate) fn check_length(object: &Object<'_>, most: u64) -> PyResult<()> {
    match object.len() {
        Ok(length) if length as u64 > most => Err(too_long(most)),
        Err(error) if error.is_instance_of::<PyOverflowError>(object.py()) => Err(too_long(most)),
        _ => Ok(()),
    }
}

/// What an iterable gives, of which more than `most` is a `ValueError`.
pub fn of_iterable<'py>(object: &Object<'py>, most: u64) -> PyResult<Bound<'py, PyTuple>> {
    check_length(object, most)?;
    let each = object.try_iter().map_err(|_| expected("a sequence", object))?;
    let all = first(each, most as usize + 1)?;
    if all.len() as u64 > most { Err(too_long(most)) } else { Ok(all) }
}

/// At most `count` elements. The iterator is not asked for its length, which may not fit an integer.
pub(crate) fn first<'py>(mut each: Bound<'py, PyIterator>, count: usize) -> PyResult<Elements<'py>> {
    let py = each.py();
    PyTuple::new(py, std::iter::from_fn(|| each.next()).take(count).collect::<PyResult<Vec<_>>>()?)
}

/// `None` for text, and for whatever is no sequence.
pub(crate) fn of_sequence<'py>(object: &Object<'py>) -> PyResult<Option<Elements<'py>>> {
    if let Some(all) = of_list(object) {
        return Ok(Some(all));
    }
    // SAFETY: the object is alive.
    if unsafe { ffi::PySequence_Check(object.as_ptr()) } == 0 {
        return Ok(None);
    }
    check_length(object, MOST_ELEMENTS)?;
    let is_text = object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>();
    // An array with no dimensions has no length.
    if object.len().is_ok_and(|length| length == 0 || !is_text) {
        return of_iterable(object, MOST_ELEMENTS).map(Some);
    }
    Ok(None)
}

/// Like [`of_sequence`], and `None` too for a buffer that C can be given as it is.
pub(crate) fn to_convert<'py>(element: Type, object: &Object<'py>) -> PyResult<Option<Elements<'py>>> {
    if is_c_array(element, object)? { Ok(None) } else { of_sequence(object) }
}

/// Whether the object is a buffer of such elements, or of plain bytes. An array of `int64` is not one of `int`.
pub(crate) fn is_c_array(element: Type, object: &Object<'_>) -> PyResult<bool> {
    let py = object.py();
    let is_of_structs = matches!(element, Type::Record(_));
    // SAFETY: the object is alive.
    if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
        return Ok(false);
    }
    // No format describes a union.
    let Ok(view) = PyMemoryView::from(object) else { return Ok(is_of_structs) };
    let format: String = view.getattr(intern!(py, "format"))?.extract()?;
    let size: usize = view.getattr(intern!(py, "itemsize"))?.extract()?;
    let is_untyped = object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>();
    let is_of_floats = matches!(element, Type::Scalar(Scalar::F32 | Scalar::F64));
    let fits = match format.chars().next_back() {
        Some('O') => false,
        _ if is_of_structs => true,
        Some('c') => true,
        Some('B') if is_untyped => true,
        Some('s' | 'w') => false,
        Some(code) => {
            size == element.size() && "efd".contains(code) == is_of_floats && !format.starts_with(['>', '!'])
        }
        None => false,
    };
    Ok(fits && view.getattr(intern!(py, "contiguous"))?.is_truthy()?)
}
