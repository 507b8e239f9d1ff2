//! The behaviour of handle objects.

use std::ffi::{c_int, c_void};
use std::ptr;

use cupria_py_interpreter::vectorcall::{Call, Entry};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple, PyType};

use super::HandleObject;
use super::class::kind_of;
use crate::generated::HandleKind;
use crate::tables::Storage;
use crate::to_c::{located, truncated};

const PARAMETERS: [&str; 2] = ["init_value", "_ptr"];

type Object<'py> = Bound<'py, PyAny>;

pub(super) struct Constructor;

impl Entry for Constructor {
    type This = PyType;

    #[inline(always)]
    fn call<'py>(class: &Bound<'py, PyType>, call: Call<'_, 'py>) -> PyResult<Object<'py>> {
        let keywords = call.keywords().map(|(name, value)| (name.clone(), value.clone()));
        construct(class, call.positional.iter().cloned(), keywords)
    }
}

/// Subclasses and calls of `__new__` come here.
///
/// # Safety
/// Only Python may call this, as a slot of a handle's class. It does so attached, with live arguments of the types
/// that the slot promises.
pub(super) unsafe extern "C" fn new(
    class: *mut PyTypeObject,
    positional: *mut PyObject,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: `positional` is a tuple, and `keywords` a dict or null.
    unsafe {
        let py = Python::assume_attached();
        let positional = Bound::from_borrowed_ptr(py, positional).cast_into_unchecked::<PyTuple>();
        let keywords =
            Bound::from_borrowed_ptr_or_opt(py, keywords).map(|k| k.cast_into_unchecked::<PyDict>());
        let class = PyType::from_borrowed_type_ptr(py, class);
        match construct(&class, positional.into_iter(), keywords.into_iter().flatten()) {
            Ok(handle) => handle.into_ptr(),
            Err(error) => {
                error.restore(py);
                ptr::null_mut()
            }
        }
    }
}

/// Lets a subclass pass its arguments on to `super().__init__`.
pub(super) extern "C" fn init(_: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> c_int {
    0
}

#[inline]
fn construct<'py>(
    class: &Bound<'py, PyType>,
    positional: impl ExactSizeIterator<Item = Object<'py>>,
    keywords: impl Iterator<Item = (Object<'py>, Object<'py>)>,
) -> PyResult<Object<'py>> {
    let kind = super::kind_of_class(class).ok_or_else(|| PyTypeError::new_err("not a handle class"))?;
    let [value, address] = bind(kind, positional, keywords)?;
    let value = value.map_or(Ok(0), |value| integer(&value, kind, PARAMETERS[0], kind.storage()))?;
    let address =
        address.map_or(Ok(0), |address| integer(&address, kind, PARAMETERS[1], Storage::Pointer))?;
    let place = (address != 0).then(|| ptr::with_exposed_provenance_mut::<c_void>(address as usize));
    // As upstream: a view of an integer takes a value other than zero, and a view of a pointer takes none.
    let is_stored = place.is_none() || (value != 0 && kind.storage() != Storage::Pointer);
    // SAFETY: `kind` is the class's. `_ptr` is a raw address, which the bindings take on trust as ctypes does.
    unsafe {
        let handle = HandleObject::create(class.as_type_ptr(), kind, is_stored.then_some(value), place);
        Bound::from_owned_ptr_or_err(class.py(), handle)
    }
}

/// Matches arguments to [`PARAMETERS`].
#[inline]
fn bind<'py>(
    kind: HandleKind,
    mut positional: impl ExactSizeIterator<Item = Object<'py>>,
    keywords: impl Iterator<Item = (Object<'py>, Object<'py>)>,
) -> PyResult<[Option<Object<'py>>; 2]> {
    let refuse = |reason: String| Err(PyTypeError::new_err(format!("{}() {reason}", kind.name())));
    if positional.len() > PARAMETERS.len() {
        return refuse(format!("takes at most 2 arguments ({} given)", positional.len()));
    }
    let mut values = [positional.next(), positional.next()];
    for (name, value) in keywords {
        let name = name.cast::<PyString>()?.to_str()?;
        let Some(index) = PARAMETERS.iter().position(|parameter| *parameter == name) else {
            return refuse(format!("got an unexpected keyword argument '{name}'"));
        };
        if values[index].replace(value).is_some() {
            return refuse(format!("got multiple values for argument '{name}'"));
        }
    }
    Ok(values)
}

#[inline]
fn integer(value: &Object<'_>, kind: HandleKind, parameter: &str, storage: Storage) -> PyResult<u64> {
    let converted;
    let int = if value.is_exact_instance_of::<PyInt>() {
        value
    } else {
        converted = truncated(value)
            .map_err(|error| located(value.py(), format_args!("{}(): {parameter}", kind.name()), error))?;
        &converted
    };
    let fitted = match storage {
        Storage::Pointer | Storage::U64 => int.extract::<u64>().ok(),
        Storage::U32 => int.extract::<u32>().ok().map(u64::from),
        Storage::I32 => int.extract::<i32>().ok().map(|signed| i64::from(signed) as u64),
    };
    fitted.ok_or_else(|| PyOverflowError::new_err(format!("{}(): {parameter} is out of range", kind.name())))
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn dealloc(object: *mut PyObject) {
    // SAFETY: the object's own type knows how it was allocated, and an instance of a heap type owns a
    // reference to that type.
    unsafe {
        let class = ffi::Py_TYPE(object);
        ffi::Py_XDECREF((*object.cast::<HandleObject>()).owner);
        if let Some(free) = (*class).tp_free {
            free(object.cast());
        }
        ffi::Py_DECREF(class.cast());
    }
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn get_ptr(object: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    // SAFETY: the object is a handle.
    unsafe { ffi::PyLong_FromVoidPtr((*object.cast::<HandleObject>()).place) }
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn cuda_stream(object: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    // SAFETY: the object is a handle, and the format matches the values.
    unsafe { ffi::Py_BuildValue(c"(iK)".as_ptr(), 0 as c_int, HandleObject::read(object)) }
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn int(object: *mut PyObject) -> *mut PyObject {
    // SAFETY: the object is a handle.
    unsafe {
        match (HandleObject::kind(object).storage(), HandleObject::read(object)) {
            (Storage::I32, value) => ffi::PyLong_FromLongLong(value as i64),
            (_, value) => ffi::PyLong_FromUnsignedLongLong(value),
        }
    }
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn repr(object: *mut PyObject) -> *mut PyObject {
    // SAFETY: the object is a handle.
    let (kind, value) = unsafe { (HandleObject::kind(object), HandleObject::read(object)) };
    let text = match kind.storage() {
        Storage::Pointer => format!("<{} {value:#x}>", kind.name()),
        Storage::I32 => format!("<{} {}>", kind.name(), value as i64),
        Storage::U64 | Storage::U32 => format!("<{} {value}>", kind.name()),
    };
    // SAFETY: the pointer and length describe `text`.
    unsafe { ffi::PyUnicode_FromStringAndSize(text.as_ptr().cast(), text.len() as ffi::Py_ssize_t) }
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn hash(object: *mut PyObject) -> ffi::Py_hash_t {
    // SAFETY: the object is a handle, and `int` returns a new reference or null with an exception set.
    let int = unsafe { Bound::from_owned_ptr_or_opt(Python::assume_attached(), int(object)) };
    // SAFETY: the integer is alive.
    int.map_or(-1, |int| unsafe { ffi::PyObject_Hash(int.as_ptr()) })
}

/// # Safety
/// As for [`new`].
pub(super) unsafe extern "C" fn compare(
    object: *mut PyObject,
    other: *mut PyObject,
    operator: c_int,
) -> *mut PyObject {
    // SAFETY: the object is a handle, and `other` is read only if its class shows that it is one too.
    unsafe {
        let is_same_kind =
            kind_of(ffi::Py_TYPE(other)).map(HandleKind::base) == Some(HandleObject::kind(object).base());
        if !is_same_kind || !matches!(operator, ffi::Py_EQ | ffi::Py_NE) {
            return Python::assume_attached().NotImplemented().into_ptr();
        }
        let is_equal = HandleObject::read(object) == HandleObject::read(other);
        ffi::PyBool_FromLong((is_equal == (operator == ffi::Py_EQ)).into())
    }
}
