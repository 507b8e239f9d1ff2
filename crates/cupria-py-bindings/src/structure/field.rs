//! Reading and assigning a struct's fields.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::span::FieldOwners;
use super::{Span, Structure};
use crate::keep_alive::{KeepAlive, MOST_ELEMENTS};
use crate::sequence;
use crate::struct_class::StructClass;
use crate::struct_class::layout::{Field, Meaning};
use crate::to_c::{self, Object, expected};
use crate::to_python::load;
use crate::types::{Scalar, Type};

/// What Python reads: the value for one struct, and NumPy's column for a run of them.
pub(crate) fn get<'py>(
    class: &'static StructClass,
    field: &Field,
    object: &Object<'py>,
) -> PyResult<Object<'py>> {
    let py = object.py();
    let structure = instance_of(class, object)?;
    match (field.ty, field.meaning) {
        _ if !class.is_array() => structure.read(py, field),
        (Type::Array(..), Meaning::Counted(_)) if structure.length != 1 => {
            let each = object.try_iter()?.map(|element| element?.getattr(field.name));
            PyTuple::new(py, each.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
        }
        (Type::Array(..), Meaning::Counted(_)) | (Type::Scalar(_) | Type::Pointer(_), _)
            if structure.length == 1 =>
        {
            structure.read(py, field)
        }
        _ => structure.recarray(py)?.get_item(field.name),
    }
}

pub(crate) fn set(
    class: &'static StructClass,
    field: &Field,
    object: &Object<'_>,
    value: &Object<'_>,
) -> PyResult<()> {
    let structure = instance_of(class, object)?;
    let is_plain = match field.ty {
        Type::Array(..) => matches!(field.meaning, Meaning::Counted(_)) || value.is_instance_of::<PyString>(),
        Type::Record(_) => false,
        _ => value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>(),
    };
    match !class.is_array() || (is_plain && structure.length == 1) {
        true => structure.write(field, value),
        false => structure.assign(&PyString::new(object.py(), field.name), value),
    }
}

fn instance_of<'a>(class: &StructClass, object: &'a Object<'_>) -> PyResult<&'a Structure> {
    let found = object.cast::<Structure>().ok().map(Bound::get);
    found
        .filter(|found| std::ptr::eq(found.class, class))
        .ok_or_else(|| expected(format_args!("a {}", class.name), object))
}

/// A C array of what `value` holds, and its length. An array of structs stands for itself.
fn array_of(
    element: Type,
    value: &Object<'_>,
    most: u64,
    keep_alive: &mut KeepAlive,
) -> PyResult<(*mut u8, usize)> {
    if let (Type::Record(class), true) = (element, value.is_instance_of::<Structure>()) {
        let all = Structure::cast(class, value, 0)?;
        all.span.share_storage(keep_alive);
        return Ok((all.start(), all.length));
    }
    let elements = sequence::of_iterable(value, most)?;
    let element = if let Type::Pointer(_) = element { Type::Scalar(Scalar::Address) } else { element };
    Ok((to_c::array(element, &elements, keep_alive)?, elements.len()))
}

/// These need one struct, not a run.
impl Structure {
    pub(super) fn place(&self, field: &Field) -> *mut u8 {
        assert!(field.offset + field.ty.size() <= self.span.size, "the field is not in this struct");
        self.start().wrapping_add(field.offset)
    }

    pub fn word(&self, field: &Field) -> u64 {
        // SAFETY: `place` checks that the field lies within the struct.
        unsafe { load(self.place(field), field.ty.size().min(8)) }
    }

    pub fn set_word(&self, field: &Field, word: u64) {
        // SAFETY: `place` checks that the field lies within the struct.
        unsafe { self.place(field).copy_from(word.to_le_bytes().as_ptr(), field.ty.size().min(8)) }
    }

    pub(super) fn counter(&self, field: &Field) -> Option<&'static Field> {
        let Meaning::Counted(name) = field.meaning else { return None };
        self.class.layout().field(name)
    }

    /// The length of the array that was assigned to a pointer, if that still points at it.
    pub(super) fn own_length(&self, field: &Field) -> Option<usize> {
        let (start, length) = self.span.kept_at(self.place(field))?.array?;
        (start == self.word(field)).then_some(length)
    }

    /// Refuses a count that would take C past the end of an array that was assigned.
    pub(super) fn check_counts(&self) -> PyResult<()> {
        for field in &self.class.layout().fields {
            if let Some((counter, length)) = self.counter(field).zip(self.own_length(field))
                && self.word(counter) > length as u64
                && length > 0
            {
                let count = self.word(counter);
                let (counter, field) = (counter.name, field.name);
                return Err(PyValueError::new_err(format!(
                    "{counter} is {count}, but {field} has {length} elements"
                )));
            }
        }
        Ok(())
    }

    /// What an array field holds, or a pointer that has a count. Text is neither.
    pub fn elements(&self, field: &Field) -> Option<(Type, Span)> {
        let count = self.counter(field).map(|counter| self.word(counter).min(MOST_ELEMENTS));
        match (field.ty, count) {
            (Type::Array(Type::Scalar(Scalar::Char), _), None) => None,
            (Type::Array(&element, _), _) => {
                Some((element, self.bytes_of(field).first(element, count.unwrap_or(u64::MAX))))
            }
            (Type::Pointer(&element), Some(count)) => {
                // Assigning another array must not free what this view shows.
                let mut keep_alive = KeepAlive::default();
                self.span.share_storage(&mut keep_alive);
                self.span.share_kept(&mut keep_alive);
                let (start, count) = match self.word(field) as usize {
                    0 => (self.span.start, 0),
                    start => (start, self.own_length(field).unwrap_or(usize::MAX).min(count as usize)),
                };
                // SAFETY: our own array is kept alive. Any other address is taken on trust, as ctypes does.
                Some((element, unsafe {
                    Span::new(start, count * element.size(), self.span.is_read_only, keep_alive)
                }))
            }
            _ => None,
        }
    }

    fn bytes_of(&self, field: &Field) -> Span {
        // SAFETY: `place` checks that the field lies within the struct.
        unsafe { self.span.part(self.place(field), field.ty.size()) }
    }

    pub fn read<'py>(&self, py: Python<'py>, field: &Field) -> PyResult<Object<'py>> {
        match (field.ty, self.elements(field)) {
            (Type::Pointer(_), Some((_, span))) if span.size == 0 => Ok(PyList::empty(py).into_any()),
            (_, Some((Type::Record(class), span))) => Self::all_in(py, class, span),
            (_, Some((element, span))) => span.ndarray(py, element),
            (Type::Array(..), None) => self.bytes_of(field).text().into_bound_py_any(py),
            (Type::Record(class), _) => Self::of(class, self.bytes_of(field)).into_python(py),
            (Type::Pointer(_), None) => Scalar::Address.object_of(py, self.word(field)),
            // SAFETY: a string is kept alive, or is a raw address that is taken on trust, as ctypes does.
            (ty, _) => unsafe { ty.object_of(py, self.word(field)) },
        }
    }

    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.class.layout().field(name)
    }

    /// A value that is refused changes nothing.
    pub fn write(&self, field: &Field, value: &Object<'_>) -> PyResult<()> {
        self.check_writable()?;
        let place = self.place(field);
        let counter = self.counter(field);
        let mut keep_alive = KeepAlive::default();
        let mut array = None;
        match (field.ty, counter) {
            (Type::Array(Type::Scalar(Scalar::Char), room), None) => {
                let text = match value.cast::<PyString>() {
                    Ok(text) => text.to_str()?.as_bytes(),
                    Err(_) => value.cast::<PyBytes>().map_err(|_| expected("a str", value))?.as_bytes(),
                };
                if text.len() >= room {
                    return Err(PyValueError::new_err(format!(
                        "the text has {} bytes, and at most {} fit",
                        text.len(),
                        room - 1
                    )));
                }
                // SAFETY: the field has room for the text.
                unsafe { fill(place, room, text.as_ptr(), text.len()) };
            }
            (Type::Array(&element, room), _) => {
                let (start, length) = array_of(element, value, room as u64, &mut keep_alive)?;
                if length > room || (length < room && counter.is_none()) {
                    let most = if counter.is_some() { "at most " } else { "" };
                    return Err(PyValueError::new_err(format!(
                        "expected {most}{room} elements, got {length}"
                    )));
                }
                // SAFETY: the field has room for the array.
                unsafe { fill(place, field.ty.size(), start, length * element.size()) };
                counter.inspect(|counter| self.set_word(counter, length as u64));
                // The source may be a view of this very struct, which must not keep itself alive.
                keep_alive = KeepAlive::default();
            }
            (Type::Pointer(&element), Some(counter))
                if !value.is_instance_of::<PyInt>() && !value.is_none() =>
            {
                let (start, length) = array_of(element, value, MOST_ELEMENTS, &mut keep_alive)?;
                self.set_word(field, start as u64);
                self.set_word(counter, length as u64);
                array = Some((start as u64, length));
            }
            // An address is read with its sign.
            (Type::Pointer(_), _) if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() => {
                self.set_word(field, Scalar::Address.word_of(value)?);
            }
            // SAFETY: the place is of the field's type.
            _ => unsafe { field.ty.store(value, place, &mut keep_alive) }?,
        }
        if !keep_alive.is_empty() || matches!(field.ty, Type::Pointer(_)) {
            self.span.keep(FieldOwners { place: place as usize, array, _keep_alive: keep_alive });
        }
        Ok(())
    }

    /// Assigns by NumPy's rules.
    pub(super) fn assign(&self, key: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        let py = key.py();
        // NumPy would make each element before it compared the shapes.
        sequence::check_length(value, MOST_ELEMENTS.min((self.length * self.class.layout().size) as u64))?;
        match value.cast::<Self>() {
            Ok(source) if key.is_instance_of::<PyInt>() && source.get().length == 1 => {
                self.recarray(py)?.set_item(key, source.get().recarray(py)?.get_item(0)?)
            }
            Ok(source) => self.recarray(py)?.set_item(key, source.get().recarray(py)?),
            Err(_) => self.recarray(py)?.set_item(key, value),
        }
    }
}

/// Copies `size` bytes to `place`, and zeroes the rest of its `room`.
///
/// # Safety
/// Both must be valid for those sizes, and `size` at most `room`.
unsafe fn fill(place: *mut u8, room: usize, source: *const u8, size: usize) {
    // SAFETY: the contract gives both ranges, and `size` within `room`.
    unsafe {
        place.copy_from(source, size);
        place.add(size).write_bytes(0, room - size);
    }
}
