//! Handle classes: one C value, in storage that `getPtr()` lets others read and write.
//!
//! All of them share one layout and one set of slots. A class for each in PyO3 would multiply the
//! build time and double the cost of making an object.

mod class;
mod slots;

use std::ffi::c_void;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

pub(crate) use self::class::class;
use crate::generated::{HANDLES, HandleKind};
use crate::tables::Storage;

/// A new handle object. A 32-bit kind keeps the low half of `value`.
#[inline]
pub fn handle(py: Python<'_>, kind: HandleKind, value: u64) -> PyResult<Bound<'_, PyAny>> {
    let class = class(py, kind)?.as_type_ptr();
    // SAFETY: the class is that of `kind`, and the result is a new reference or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, HandleObject::create(class, kind, Some(value), None)) }
}

/// The kind and present value of a handle, or of an instance of a subclass. A `CUdevice` is sign-extended.
#[inline]
pub fn handle_value(object: &Bound<'_, PyAny>) -> Option<(HandleKind, u64)> {
    // SAFETY: the object is alive, and its class shows that it has a handle's layout.
    unsafe { Some((class::kind_of(object.get_type_ptr())?, HandleObject::read(object.as_ptr()))) }
}

/// # Safety
/// `object` must be a handle.
#[inline(always)]
pub(crate) unsafe fn exact_value(object: &Bound<'_, PyAny>) -> u64 {
    // SAFETY: the contract gives a handle, which the `Bound` keeps alive.
    unsafe { HandleObject::read(object.as_ptr()) }
}

/// The address of a handle's value.
#[inline]
pub(crate) fn handle_place(object: &Bound<'_, PyAny>) -> Option<*mut c_void> {
    // SAFETY: as for `handle_value`.
    unsafe { class::kind_of(object.get_type_ptr()).map(|_| (*object.as_ptr().cast::<HandleObject>()).place) }
}

/// Whether the object is a handle that is not a view.
pub(crate) fn owns_storage(object: &Bound<'_, PyAny>) -> bool {
    let own = object.as_ptr().addr() + std::mem::offset_of!(HandleObject, own_value);
    handle_place(object).is_some_and(|place| place.addr() == own)
}

pub(crate) fn kind_of_class(class: &Bound<'_, PyType>) -> Option<HandleKind> {
    // SAFETY: the type is alive.
    unsafe { class::kind_of(class.as_type_ptr()) }
}

/// A handle whose value is a field of `owner`.
///
/// # Safety
/// `place` must hold a value of that kind for as long as `owner` lives.
pub(crate) unsafe fn view<'py>(
    kind: HandleKind,
    place: *mut u8,
    owner: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    let class = class(owner.py(), kind)?.as_type_ptr();
    // SAFETY: the class is that of `kind`, and the new object takes a reference to what keeps the place.
    unsafe {
        let view =
            Bound::from_owned_ptr_or_err(py, HandleObject::create(class, kind, None, Some(place.cast())))?;
        (*view.as_ptr().cast::<HandleObject>()).owner = owner.clone().into_ptr();
        Ok(view)
    }
}

impl HandleKind {
    pub(crate) fn base(self) -> Self {
        HANDLES[self as usize].base
    }

    /// The name of the C type and of its class.
    pub fn name(self) -> &'static str {
        HANDLES[self as usize].name
    }

    #[inline]
    pub(crate) fn storage(self) -> Storage {
        HANDLES[self as usize].storage
    }
}

/// Reached through raw pointers only, because foreign code may write to the value at any time.
#[repr(C)]
struct HandleObject {
    header: ffi::PyObject,
    /// Where the value is: `own_value`, or the `_ptr` that the caller gave.
    place: *mut c_void,
    own_value: u64,
    /// The struct that `place` is in, or null.
    owner: *mut ffi::PyObject,
    kind: HandleKind,
}

impl HandleObject {
    /// Returns a new reference, or null with an exception set.
    ///
    /// # Safety
    ///
    /// `class` must be the class of `kind` or a subclass, and `place` must stay valid for that C type.
    #[inline]
    unsafe fn create(
        class: *mut ffi::PyTypeObject,
        kind: HandleKind,
        value: Option<u64>,
        place: Option<*mut c_void>,
    ) -> *mut ffi::PyObject {
        // SAFETY: the class allocates at least this struct, zeroed, and the contract gives a valid `place`.
        unsafe {
            let object = ffi::PyType_GenericAlloc(class, 0).cast::<Self>();
            if !object.is_null() {
                let place = place.unwrap_or((&raw mut (*object).own_value).cast());
                ((*object).place, (*object).kind) = (place, kind);
                match (value, kind.storage()) {
                    (Some(value), Storage::Pointer | Storage::U64) => {
                        place.cast::<u64>().write_unaligned(value)
                    }
                    (Some(value), Storage::U32 | Storage::I32) => {
                        place.cast::<u32>().write_unaligned(value as u32)
                    }
                    (None, _) => {}
                }
            }
            object.cast()
        }
    }

    /// # Safety
    ///
    /// `object` must be a live handle.
    #[inline]
    unsafe fn kind(object: *mut ffi::PyObject) -> HandleKind {
        // SAFETY: the contract gives a live handle, which has this layout.
        unsafe { (*object.cast::<Self>()).kind }
    }

    /// # Safety
    ///
    /// `object` must be a live handle.
    #[inline]
    unsafe fn read(object: *mut ffi::PyObject) -> u64 {
        // SAFETY: the contract gives a live handle, and `create` set `place` to a value of this width.
        unsafe {
            let place = (*object.cast::<Self>()).place;
            match Self::kind(object).storage() {
                Storage::Pointer | Storage::U64 => place.cast::<u64>().read_unaligned(),
                Storage::U32 => place.cast::<u32>().read_unaligned().into(),
                Storage::I32 => i64::from(place.cast::<i32>().read_unaligned()) as u64,
            }
        }
    }
}
