//! Makes the handle classes, and recognises them.

use std::ffi::{CString, c_int, c_uint, c_void};

use cupria_py_interpreter::vectorcall;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use super::{HandleObject, slots};
use crate::generated::{HANDLES, HandleKind};
use crate::tables::python_name;

const COUNT: usize = HandleKind::ALL.len();

static CLASSES: [PyOnceLock<Py<PyType>>; COUNT] = [const { PyOnceLock::new() }; COUNT];

/// Each class has its own copy of the method table, so a type's `tp_methods` tells its kind without a search.
static METHODS: [Methods; COUNT] = {
    const END: ffi::PyMethodDef = ffi::PyMethodDef::zeroed();
    let mut tables = [const { Methods([GET_PTR, END, END]) }; COUNT];
    tables[HandleKind::CUstream as usize].0[1] = CUDA_STREAM;
    tables
};

#[repr(transparent)]
struct Methods([ffi::PyMethodDef; 3]);

// SAFETY: the table points to constants and is never written.
unsafe impl Sync for Methods {}

const GET_PTR: ffi::PyMethodDef = ffi::PyMethodDef {
    ml_name: c"getPtr".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunction: slots::get_ptr },
    ml_flags: ffi::METH_NOARGS,
    ml_doc:
        c"getPtr($self, /)\n--\n\nThe address of the C value, which stays the same while this object lives."
            .as_ptr(),
};

const CUDA_STREAM: ffi::PyMethodDef = ffi::PyMethodDef {
    ml_name: c"__cuda_stream__".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunction: slots::cuda_stream },
    ml_flags: ffi::METH_NOARGS,
    ml_doc: c"__cuda_stream__($self, /)\n--\n\nThe version of the stream protocol, and the handle.".as_ptr(),
};

/// The kind of a handle class or of a subclass.
///
/// # Safety
///
/// `class` must be a live type.
#[inline]
pub(super) unsafe fn kind_of(mut class: *mut ffi::PyTypeObject) -> Option<HandleKind> {
    while !class.is_null() {
        // SAFETY: a type keeps its base alive.
        let (methods, base) = unsafe { ((*class).tp_methods, (*class).tp_base) };
        let index = methods.addr().wrapping_sub(METHODS.as_ptr().addr()) / size_of::<Methods>();
        if let Some(kind) = HandleKind::ALL.get(index) {
            return Some(*kind);
        }
        class = base;
    }
    None
}

#[inline]
pub(crate) fn class(py: Python<'_>, kind: HandleKind) -> PyResult<&Bound<'_, PyType>> {
    match CLASSES[kind as usize].get(py) {
        Some(class) => Ok(class.bind(py)),
        None => first_use(py, kind),
    }
}

/// Building can run the collector, and so Python, which must not happen inside an initialiser.
#[cold]
fn first_use(py: Python<'_>, kind: HandleKind) -> PyResult<&Bound<'_, PyType>> {
    drop(CLASSES[kind as usize].set(py, build(py, kind)?));
    class(py, kind)
}

fn build(py: Python<'_>, kind: HandleKind) -> PyResult<Py<PyType>> {
    let module = python_name(HANDLES[kind as usize].library);
    let name = kind.name();
    let base = if kind.base() == kind { std::ptr::null_mut() } else { class(py, kind.base())?.as_ptr() };
    let doc = CString::new(format!(
        "{name}(init_value=0, _ptr=0)\n--\n\nA C {name}. With _ptr, a view of the one at that address."
    ))?;
    let mut slots = [
        (ffi::Py_tp_doc, doc.as_ptr().cast_mut().cast()),
        (ffi::Py_tp_methods, (&raw const METHODS[kind as usize]).cast_mut().cast()),
        (ffi::Py_tp_new, slots::new as *mut c_void),
        (ffi::Py_tp_init, slots::init as *mut c_void),
        (ffi::Py_tp_dealloc, slots::dealloc as *mut c_void),
        (ffi::Py_tp_repr, slots::repr as *mut c_void),
        (ffi::Py_tp_hash, slots::hash as *mut c_void),
        (ffi::Py_tp_richcompare, slots::compare as *mut c_void),
        (ffi::Py_nb_int, slots::int as *mut c_void),
        (ffi::Py_nb_index, slots::int as *mut c_void),
        (0, std::ptr::null_mut()),
    ]
    .map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc });
    let mut spec = ffi::PyType_Spec {
        // Leaked, because Python 3.10 keeps the pointer.
        name: CString::new(format!("{module}.{name}"))?.into_raw(),
        basicsize: size_of::<HandleObject>() as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE | ffi::Py_TPFLAGS_IMMUTABLETYPE) as c_uint,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: each slot has the signature that its number requires.
    let class = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpecWithBases(&mut spec, base)) }?;
    let class = class.cast_into::<PyType>()?;
    vectorcall::set_constructor::<slots::Constructor>(&class);
    Ok(class.unbind())
}
