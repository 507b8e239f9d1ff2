//! Builds a view inside its Python object, and keeps one dead object's memory for the next. Moving the
//! fields there, and PyO3's general way to allocate and free, would each cost more than reading the array.

use std::sync::OnceLock;

use cupria::StridedView;
use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, ffi};

use super::StridedMemoryView;
use crate::cell::Guarded;

#[repr(C)]
struct Object {
    header: ffi::PyObject,
    contents: StridedMemoryView,
}

/// The address of an [`Object`] that is allocated but dead, or 0.
static SPARE: Guarded<usize> = Guarded::new(0);
static GENERAL_DEALLOCATOR: OnceLock<Option<ffi::destructor>> = OnceLock::new();

/// Must come before [`build`], and may be repeated.
pub fn install(py: Python<'_>) -> PyResult<()> {
    if GENERAL_DEALLOCATOR.get().is_some() {
        return Ok(());
    }
    let example = Bound::new(py, StridedMemoryView::assemble(StridedView::empty(), py.None().bind(py)))?;
    let class = StridedMemoryView::type_object_raw(py);
    let offset = std::ptr::from_ref(example.get()).addr() - example.as_ptr().addr();
    // SAFETY: the class is ours, and either deallocator suits any of its objects.
    unsafe {
        if (offset, (*class).tp_basicsize as usize)
            != (std::mem::offset_of!(Object, contents), size_of::<Object>())
        {
            return Err(PySystemError::new_err("PyO3 lays out a view otherwise than cupria expects"));
        }
        GENERAL_DEALLOCATOR.get_or_init(|| (*class).tp_dealloc);
        (*class).tp_dealloc = Some(deallocate);
    }
    Ok(())
}

/// Lets `fill` change an empty view of `exporter`, and returns that unless `fill` gives up.
#[inline(always)]
pub fn build<'py>(
    exporter: &Bound<'py, PyAny>,
    fill: impl FnOnce(&mut StridedMemoryView) -> PyResult<bool>,
) -> PyResult<Option<Bound<'py, StridedMemoryView>>> {
    let py = exporter.py();
    let class = StridedMemoryView::type_object_raw(py);
    // SAFETY: `install` has checked the layout. Nothing else reaches the object until it is tracked, and its
    // contents are valid before anything can drop it.
    unsafe {
        let object = match SPARE.replace(py, 0) {
            0 => ffi::PyObject_GC_New::<ffi::PyObject>(class),
            spare => ffi::PyObject_Init(spare as _, class),
        };
        let view = Bound::from_owned_ptr_or_err(py, object)?.cast_into_unchecked();
        let contents = &raw mut (*object.cast::<Object>()).contents;
        contents.write(StridedMemoryView::assemble(StridedView::empty(), exporter));
        Ok(fill(&mut *contents)?.then(|| {
            ffi::PyObject_GC_Track(object.cast());
            view
        }))
    }
}

/// # Safety
/// Only Python may call this, as the class's `tp_dealloc`.
unsafe extern "C" fn deallocate(object: *mut ffi::PyObject) {
    // SAFETY: the thread is attached, and the object is a dead view whose fields are still whole.
    unsafe {
        let exporter = (*object.cast::<Object>()).contents.exporter.bind(Python::assume_attached()).clone();
        release(object);
        crate::interpreter::release(exporter);
    }
}

/// # Safety
/// The thread must be attached, and the object a dead view.
#[inline(always)]
unsafe fn release(object: *mut ffi::PyObject) {
    // SAFETY: the caller vouches for both, and each field is dropped once.
    unsafe {
        let py = Python::assume_attached();
        let (class, contents) = (ffi::Py_TYPE(object), &raw mut (*object.cast::<Object>()).contents);
        if class != StridedMemoryView::type_object_raw(py) || (*contents).dtype.is_some() {
            return GENERAL_DEALLOCATOR.get().copied().flatten().map_or((), |general| general(object));
        }
        ffi::PyObject_GC_UnTrack(object.cast());
        (&raw mut (*contents).view).drop_in_place();
        drop((&raw const (*contents).exporter).read().into_bound(py));
        match SPARE.replace(py, object as usize) {
            0 => {}
            former => ffi::PyObject_GC_Del(former as _),
        }
        ffi::Py_DECREF(class.cast());
    }
}
