//! Reading and assigning a struct's fields.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use super::host_side::HostSide;
use super::{FieldOwners, Record, stored_pointers};
use crate::keep_alive::{KeepAlive, MOST_ELEMENTS};
use crate::struct_class::layout::{Field, ListKind, Meaning};
use crate::to_c::{self, Object};
use crate::to_python::load;
use crate::types::{Scalar, Type};
use crate::{handle, kernel_arguments, sequence};

/// Structs and handles are views into `owner`, so that assigning to their fields changes it.
///
/// # Safety
/// `place` must hold a value of the type, which `owner` keeps alive.
unsafe fn view<'py>(ty: Type, place: *mut u8, owner: &Bound<'py, Record>) -> PyResult<Object<'py>> {
    // SAFETY: the contract gives a value of the type, which `owner` keeps alive.
    unsafe {
        match ty {
            Type::Record(class) => Record::view(class, place, owner).map(Bound::into_any),
            Type::Handle(kind) => handle::view(kind, place, owner),
            Type::Array(&element @ Type::Record(_), length) => copies(element, place, length, owner, place),
            _ => ty.copy_of(owner.py(), place),
        }
    }
}

/// The elements of the field at `place`. As upstream's, they are copies, so editing one changes no struct.
///
/// # Safety
/// `start` must hold that many elements.
unsafe fn copies<'py>(
    element: Type,
    start: *const u8,
    length: usize,
    owner: &Bound<'py, Record>,
    place: *mut u8,
) -> PyResult<Object<'py>> {
    // Making the copies can run Python, which could assign another list.
    let sources = owner.get().kept_for(place as usize);
    // SAFETY: the contract gives that many elements.
    let all = unsafe { element.list_of(owner.py(), start, length) }?;
    for copy in all.try_iter()? {
        if let Ok(record) = copy?.cast::<Record>() {
            record.get().inherit(&sources);
        }
    }
    Ok(all)
}

impl Field {
    /// # Safety
    /// The record must have the layout of this field's class.
    pub(crate) unsafe fn read<'py>(&self, owner: &Bound<'py, Record>) -> PyResult<Object<'py>> {
        let py = owner.py();
        let record = owner.get();
        // SAFETY: the contract puts the field within the struct. A raw address that Python stored in it is
        // taken on trust, as ctypes does.
        unsafe {
            let place = record.start().add(self.offset);
            match (self.ty, self.meaning) {
                (_, Meaning::Text) => {
                    let all = std::slice::from_raw_parts(place, self.ty.size());
                    Ok(PyBytes::new(py, all.split(|&byte| byte == 0).next().unwrap_or(all)).into_any())
                }
                (Type::Pointer(&element @ (Type::Record(_) | Type::Handle(_))), Meaning::Counted(count)) => {
                    let start = load(place, 8) as *mut u8;
                    let count = self.count(record, count).map_or(1, |(_, count)| count.min(MOST_ELEMENTS));
                    if start.is_null() && self.list == ListKind::Output {
                        let nulls = (0..count).map(|_| element.object_of(py, 0));
                        return PyList::new(py, nulls.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any);
                    }
                    let length =
                        record.own_array(place, start).unwrap_or(if start.is_null() { 0 } else { count });
                    copies(element, start, length as usize, owner, place)
                }
                _ => view(self.ty, place, owner),
            }
        }
    }

    /// The field that counts this one's elements, and its value.
    fn count(&self, record: &Record, name: &str) -> Option<(&'static Field, u64)> {
        let field = record.class.layout().field(name)?;
        // SAFETY: the field lies within the struct, and is an integer.
        Some((field, unsafe { load(record.start().add(field.offset), field.ty.size()) }))
    }

    /// # Safety
    /// The record must have the layout of this field's class.
    pub(crate) unsafe fn write(&'static self, record: &Record, value: &Object<'_>) -> PyResult<()> {
        let mut keep_alive = KeepAlive::default();
        let mut array = None;
        let mut host_side = None;
        // SAFETY: the contract puts the field within the struct.
        let place = unsafe { record.start().add(self.offset) };
        let elements = match (self.ty, self.meaning) {
            (Type::Pointer(&element), Meaning::Counted(_)) => sequence::to_convert(element, value)?,
            _ => None,
        };
        let is_made = elements.is_some() || value.is_instance_of::<PyTuple>();
        let pointer = match (self.ty, self.meaning, elements) {
            (_, Meaning::KernelArguments, _) => Some(kernel_arguments::pack(value, &mut keep_alive)?),
            (Type::Pointer(&element), Meaning::Counted(count), Some(elements)) => {
                let start = to_c::array(element, &elements, &mut keep_alive)? as u64;
                let counter = self
                    .count(record, count)
                    .map(|(field, _)| (record.start() as usize + field.offset, field));
                if let (ListKind::SetsCount, Some((place, field))) = (self.list, counter) {
                    let length = (elements.len() as u64).to_le_bytes();
                    // SAFETY: the counter lies within the struct, and is an integer.
                    unsafe { (place as *mut u8).copy_from(length.as_ptr(), field.ty.size()) };
                }
                array =
                    Some(super::OwnArray { field: self.name, start, length: elements.len() as u64, counter });
                Some(start)
            }
            (Type::Pointer(&Type::Record(class)), _, _) if value.is_instance_of::<Record>() => {
                keep_alive.object(value);
                Some(class.cast(value)?.start() as u64)
            }
            (Type::Pointer(Type::Void), ..) => {
                let memory = to_c::void_pointer(value, &mut keep_alive)?;
                if let to_c::Memory::BufferExport(lent) = memory {
                    host_side = HostSide::new(record.class, record.start, self.name, lent);
                }
                Some(memory.address())
            }
            (Type::Handle(_), ..) if value.is_callable() => {
                keep_alive.object(value);
                None
            }
            // Only text may be shorter than its field.
            (Type::Array(Type::Scalar(Scalar::Char), length), Meaning::Plain, _) => match value.len() {
                Ok(given) if given != length => {
                    return Err(PyValueError::new_err(format!("expected {length} elements, got {given}")));
                }
                _ => None,
            },
            _ => None,
        };
        // SAFETY: the place is of the field's type, which is a pointer if there is one.
        unsafe {
            match pointer {
                Some(pointer) => place.cast::<u64>().write_unaligned(pointer),
                None => self.ty.store(value, place, &mut keep_alive)?,
            }
        }
        if !keep_alive.is_empty() || matches!(self.ty, Type::Pointer(_)) {
            let place = place as usize;
            let size = self.ty.size();
            let stored_pointer = pointer.filter(|_| is_made && !record.outermost().owns_storage());
            stored_pointer.inspect(|&pointer| stored_pointers::note(place, pointer));
            record.keep(FieldOwners { place, size, array, host_side, stored_pointer, keep_alive });
        }
        Ok(())
    }

    pub(super) fn describe(&self, owner: &Bound<'_, Record>) -> PyResult<String> {
        if !owner.get().class.layout().fields.as_ptr_range().contains(&std::ptr::from_ref(self)) {
            return Err(PyValueError::new_err(format!("{} is a field of another struct", self.name)));
        }
        if let (Type::Pointer(_), Meaning::Counted(_)) = (self.ty, self.meaning) {
            let place = owner.get().start().wrapping_add(self.offset);
            // SAFETY: the field lies within the struct, and is a pointer.
            let start = unsafe { load(place, 8) };
            // In a union, these may be the bytes of another member.
            if start == 0 && self.list == ListKind::Output {
                return Ok(format!("{} : []", self.name));
            }
            if start != 0 && owner.get().own_array(place, start as _).is_none() {
                return Ok(format!("{} : {start:#x}", self.name));
            }
        }
        // SAFETY: it was found above to be a field of this class.
        let value = unsafe { self.read(owner) }?;
        Ok(match self.ty {
            Type::Record(_) => {
                format!("{} :\n    {}", self.name, value.repr()?.to_string().replace('\n', "\n    "))
            }
            Type::Pointer(Type::Void) => {
                format!("{} : {:#x}", self.name, value.extract::<u64>()?)
            }
            Type::Array(Type::Scalar(Scalar::Char), _) if self.meaning != Meaning::Text => {
                format!("{} : {}", self.name, value.call_method0("hex")?)
            }
            _ => format!("{} : {}", self.name, value.repr()?),
        })
    }
}
