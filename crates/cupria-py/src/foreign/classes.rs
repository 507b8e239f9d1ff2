//! Remembers the other libraries' classes that have a quick way into a launch or a view.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::cupy::CuPy;
use super::scalars::Scalar;
use super::torch::PyTorch;
use super::{Library, numpy};
use crate::dlpack::ExchangeApi;
use crate::host_view::HostView;
use crate::launch::CLASSES;
use crate::view::{Array, StridedMemoryView};

#[derive(Clone, Copy)]
pub enum Shortcut {
    /// A NumPy scalar of this size, which lies right after the object's header.
    Inline(Scalar, usize),
    Library(&'static Library),
    NumPy,
    None,
    View,
    Array,
}

pub const INLINE_OFFSET: usize = size_of::<ffi::PyObject>();

/// # Safety
/// The object's class must have the shortcut `Inline(scalar, size)`.
#[inline(always)]
pub unsafe fn inline_value<'a>(
    object: &'a Bound<'_, PyAny>,
    scalar: Scalar,
    size: usize,
) -> cupria::Value<'a> {
    // SAFETY: every instance of the class holds its value there, and never changes it.
    let bytes = unsafe { std::slice::from_raw_parts(object.as_ptr().cast::<u8>().add(INLINE_OFFSET), size) };
    scalar.read(bytes)
}

/// Filled from the front and never emptied. It holds its classes, so that no other takes their address.
static KNOWN: [OnceLock<(Py<PyType>, Shortcut)>; 32] = [const { OnceLock::new() }; 32];

#[inline(always)]
pub fn known(object: &Bound<'_, PyAny>) -> Option<&'static Shortcut> {
    let class = object.get_type_ptr().cast();
    KNOWN
        .iter()
        .map_while(OnceLock::get)
        .find(|(known, _)| known.as_ptr() == class)
        .map(|(_, shortcut)| shortcut)
}

#[inline(always)]
pub fn shortcut(object: &Bound<'_, PyAny>) -> Option<Shortcut> {
    known(object).copied().or_else(|| learn(object))
}

/// The name that a class was given in C, which unlike `__name__` is free to read.
fn c_name<'a>(object: &'a Bound<'_, PyAny>) -> &'a [u8] {
    // SAFETY: the object keeps its class alive, and every class has a terminated name.
    unsafe { CStr::from_ptr((*object.get_type_ptr()).tp_name) }.to_bytes()
}

#[inline(never)]
fn learn(object: &Bound<'_, PyAny>) -> Option<Shortcut> {
    let shortcut = match c_name(object) {
        b"int" | b"bool" => return None,
        _ if object.is_none() => Shortcut::None,
        b"numpy.ndarray" => numpy::Array::of(object).map(|_| Shortcut::NumPy)?,
        name if name.starts_with(b"numpy.") => {
            let view = HostView::of(object).ok()?;
            let scalar = Scalar::of(view.format(), view.item_size());
            let is_inline = view.is_scalar() && view.address() == object.as_ptr().addr() + INLINE_OFFSET;
            (is_inline && !matches!(scalar, Scalar::Opaque))
                .then(|| Shortcut::Inline(scalar, view.item_size()))?
        }
        _ if object.is_instance_of::<StridedMemoryView>() => return Some(Shortcut::View),
        _ if object.is_instance_of::<Array>() => Shortcut::Array,
        _ if numpy::derives_from(object, c"torch._C.TensorBase") => {
            CLASSES.has_met_pytorch.store(true, Ordering::Relaxed);
            // SAFETY: the object is a tensor.
            Shortcut::Library(unsafe { PyTorch::library(object) }?)
        }
        _ if numpy::derives_from(object, c"cupy._core.core._ndarray_base") => {
            Shortcut::Library(CuPy::library(object)?)
        }
        _ => Shortcut::Library(Library::of_exchange_api(ExchangeApi::of(&object.get_type())?)),
    };
    // Once the table is full, further classes are worked out anew each time.
    let _ =
        KNOWN.iter().try_fold((object.get_type().unbind(), shortcut), |entry, slot| slot.set(entry).err());
    Some(shortcut)
}
