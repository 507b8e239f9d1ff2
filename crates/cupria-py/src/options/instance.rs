//! The memory of an option instance, and the type slots that touch it.
//!
//! An instance is a [`Header`] followed by a pointer for each field. Null stands for the field's
//! default, so a constructor pays only for the arguments that it is given.

use std::ffi::{CString, c_int, c_void};
use std::mem::offset_of;
use std::ptr;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyString, PyType};

use super::{Built, Options, OptionsClass};
use crate::cell::cached;
use crate::interpreter::announcing;
use crate::vectorcall::enter;

#[repr(C)]
struct Header {
    base: ffi::PyObject,
    weak_references: *mut ffi::PyObject,
}

/// The class of `vars(options)`. It is loaded early, since nothing can be imported once the interpreter is ending.
pub fn fields_class(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(cached(py, &CLASS, || Ok(py.import("cupria._fields")?.getattr("Fields")?.unbind()))?.bind(py))
}

pub(super) fn new_type<'py>(py: Python<'py>, class: &'static OptionsClass) -> PyResult<Bound<'py, PyType>> {
    // The type points into these for as long as it lives, which is as long as the process.
    let name = CString::new(format!("{}.{}", class.module, class.name))?.into_raw();
    let getset = Box::leak(Box::new([
        ffi::PyGetSetDef {
            name: c"__dict__".as_ptr(),
            get: Some(fields_view),
            closure: ptr::from_ref(class).cast_mut().cast(),
            ..Default::default()
        },
        ffi::PyGetSetDef::default(),
    ]));
    let mut members = [
        ffi::PyMemberDef {
            name: c"__weaklistoffset__".as_ptr(),
            type_code: ffi::Py_T_PYSSIZET,
            offset: offset_of!(Header, weak_references) as ffi::Py_ssize_t,
            flags: ffi::Py_READONLY,
            doc: ptr::null(),
        },
        ffi::PyMemberDef::default(),
    ];
    let doc = CString::new(class.doc)?;
    let mut slots = [
        (ffi::Py_tp_doc, doc.as_ptr().cast_mut().cast()),
        (ffi::Py_tp_getset, getset.as_mut_ptr().cast()),
        (ffi::Py_tp_members, members.as_mut_ptr().cast()),
        (ffi::Py_tp_dealloc, dealloc as *mut c_void),
        (ffi::Py_tp_traverse, traverse as *mut c_void),
        (ffi::Py_tp_clear, clear as *mut c_void),
        (0, ptr::null_mut()),
    ]
    .map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc });
    let mut spec = ffi::PyType_Spec {
        name,
        basicsize: (size_of::<Header>() + class.fields.len() * size_of::<*mut ffi::PyObject>()) as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE | ffi::Py_TPFLAGS_HAVE_GC) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the spec's arrays are terminated, Python copies the doc and the members, and no other
    // thread sees the new type before its `tp_vectorcall` is set. Subclasses never inherit that slot.
    unsafe {
        let type_object = Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&raw mut spec))?;
        (*type_object.as_ptr().cast::<ffi::PyTypeObject>()).tp_vectorcall = Some(vectorcall);
        Ok(type_object.cast_into_unchecked())
    }
}

/// Unlike `isinstance`, this cannot be fooled by `__class__`.
pub(super) fn has_layout_of(object: &Bound<'_, PyAny>, type_object: &Py<PyType>) -> bool {
    // SAFETY: both are live objects, and the second is a type.
    unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), type_object.as_ptr().cast()) != 0 }
}

/// `object.__setattr__`, which passes by a frozen class's guard.
pub(super) fn set_attribute(
    object: &Bound<'_, PyAny>,
    name: &Bound<'_, PyString>,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    // SAFETY: all three are live objects.
    match unsafe { ffi::PyObject_GenericSetAttr(object.as_ptr(), name.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(object.py())),
    }
}

impl<'py> Options<'py> {
    pub(super) fn slot(&self, index: usize) -> Option<Bound<'py, PyAny>> {
        let slot = self.slot_pointer(index)?;
        // SAFETY: a slot is null or owns a reference, and the critical section keeps writers out.
        with_critical_section(&self.object, || unsafe {
            Bound::from_borrowed_ptr_or_opt(self.object.py(), *slot)
        })
    }

    /// `None` restores the default.
    pub(super) fn set_slot(&self, index: usize, value: Option<Bound<'py, PyAny>>) {
        let Some(slot) = self.slot_pointer(index) else { return };
        let value = value.map_or(ptr::null_mut(), Bound::into_ptr);
        // SAFETY: as in `slot`. The old value's destructor runs after the critical section.
        drop(with_critical_section(&self.object, || unsafe {
            Bound::from_owned_ptr_or_opt(self.object.py(), slot.replace(value))
        }));
    }

    fn slot_pointer(&self, index: usize) -> Option<*mut *mut ffi::PyObject> {
        // SAFETY: `object` is an instance of the class, so it has a slot for each field.
        (index < self.class.fields.len()).then(|| unsafe { first_slot(self.object.as_ptr()).add(index) })
    }
}

/// Makes an instance from a call's arguments, without the post-init hook.
#[inline]
pub(super) fn construct<'a, 'py: 'a>(
    py: Python<'py>,
    class: &'static OptionsClass,
    positional: &[Bound<'py, PyAny>],
    keywords: impl Iterator<Item = (&'a Bound<'py, PyAny>, &'a Bound<'py, PyAny>)>,
) -> PyResult<Options<'py>> {
    let built = class.built(py)?;
    let count = class.fields.len();
    if positional.len() > count {
        let problem = format!("takes at most {count} arguments, but {} were given", positional.len());
        return Err(bad_call(class, &problem));
    }
    // SAFETY: the type is live. Its allocator returns a zeroed instance, or null with an error set.
    let object = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(built.type_object.as_ptr().cast(), 0))?
    };
    let options = Options { class, built, object };
    for (index, value) in positional.iter().enumerate() {
        options.set_slot(index, Some(value.clone()));
    }
    for (name, value) in keywords {
        let index = match built.names.iter().position(|known| known.as_ptr() == name.as_ptr()) {
            Some(index) => index,
            None => find_by_text(class, name)?,
        };
        if options.slot(index).is_some() {
            return Err(bad_call(class, &format!("got multiple values for argument '{name}'")));
        }
        options.set_slot(index, Some(value.clone()));
    }
    if built.has_required {
        check_required(&options, built)?;
    }
    Ok(options)
}

/// Finds a keyword that was built at run time, and so is not interned.
#[cold]
fn find_by_text(class: &OptionsClass, name: &Bound<'_, PyAny>) -> PyResult<usize> {
    let text = name.cast::<PyString>()?.to_cow()?;
    let index = class.fields.iter().position(|field| field.name == text);
    index.ok_or_else(|| bad_call(class, &format!("got an unexpected keyword argument '{text}'")))
}

fn check_required(options: &Options<'_>, built: &Built) -> PyResult<()> {
    for (index, (field, default)) in options.class.fields.iter().zip(&built.defaults).enumerate() {
        if default.is_none() && options.slot(index).is_none() {
            return Err(bad_call(options.class, &format!("missing required argument '{}'", field.name)));
        }
    }
    Ok(())
}

#[cold]
fn bad_call(class: &OptionsClass, problem: &str) -> PyErr {
    PyTypeError::new_err(format!("{}() {problem}", class.name))
}

/// The class that `object` is an instance of, if it is an option instance at all.
pub(super) fn class_of_object(object: &Bound<'_, PyAny>) -> Option<&'static OptionsClass> {
    // SAFETY: a live object has a live type. Only `new_type` installs `dealloc` on a child of `object`.
    unsafe {
        let root = root_type(object.get_type_ptr());
        let ours = (*root).tp_dealloc.is_some_and(|slot| ptr::fn_addr_eq(slot, dealloc as ffi::destructor));
        ours.then(|| class_of(root))
    }
}

/// The last type before `object` among those that give `type_object` its layout.
///
/// # Safety
/// `type_object` is a live type.
unsafe fn root_type(mut type_object: *mut ffi::PyTypeObject) -> *mut ffi::PyTypeObject {
    // SAFETY: a type keeps its base alive.
    unsafe {
        while !(*type_object).tp_base.is_null() && !(*(*type_object).tp_base).tp_base.is_null() {
            type_object = (*type_object).tp_base;
        }
    }
    type_object
}

/// # Safety
/// `new_type` made `root`.
unsafe fn class_of(root: *mut ffi::PyTypeObject) -> &'static OptionsClass {
    // SAFETY: `new_type` put the class in the closure of the first getter.
    unsafe { &*(*(*root).tp_getset).closure.cast() }
}

/// # Safety
/// `object` is an option instance.
unsafe fn first_slot(object: *mut ffi::PyObject) -> *mut *mut ffi::PyObject {
    // SAFETY: the slots follow the header in one allocation.
    unsafe { object.cast::<Header>().add(1).cast() }
}

/// # Safety
/// `object` is an option instance.
unsafe fn slots_of(object: *mut ffi::PyObject) -> impl Iterator<Item = *mut *mut ffi::PyObject> {
    // SAFETY: the instance has a slot for each field of its root type's class.
    unsafe {
        let count = class_of(root_type(ffi::Py_TYPE(object))).fields.len();
        (0..count).map(move |index| first_slot(object).add(index))
    }
}

unsafe extern "C" fn vectorcall(
    type_object: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    flagged_count: usize,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python calls this as a vectorcall, on a type from `new_type`.
    unsafe {
        let class = class_of(type_object.cast());
        enter(arguments, ffi::PyVectorcall_NARGS(flagged_count) as usize, names, |call| {
            let options = construct(call.py, class, call.positional, call.keywords())?;
            if let Some(hook) = class.post_init {
                announcing(call.py, || hook(&options))?;
            }
            Ok(options.object)
        })
    }
}

/// `vars(options)`. A write to it goes to the instance too.
unsafe extern "C" fn fields_view(object: *mut ffi::PyObject, class: *mut c_void) -> *mut ffi::PyObject {
    // SAFETY: Python calls this attached, with a live object and the closure that `new_type` stored. A getter
    // is a call with no arguments.
    unsafe {
        enter(ptr::null(), 0, ptr::null_mut(), |call| {
            let object = Borrowed::from_ptr(call.py, object);
            let (options, fields) = ((*class.cast::<OptionsClass>()).cast(&object)?, PyDict::new(call.py));
            for (index, name) in options.built.names.iter().enumerate() {
                fields.set_item(name, options.stored(index)?)?;
            }
            fields_class(call.py)?.call1((&options.object, fields))
        })
    }
}

unsafe extern "C" fn traverse(
    object: *mut ffi::PyObject,
    visit: ffi::visitproc,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the collector passes a live instance, which owns its slots' values and its heap type.
    unsafe {
        let owned = slots_of(object).map(|slot| *slot).chain([ffi::Py_TYPE(object).cast()]);
        let mut outcomes = owned.filter(|value| !value.is_null()).map(|value| visit(value, state));
        outcomes.find(|&outcome| outcome != 0).unwrap_or(0)
    }
}

unsafe extern "C" fn clear(object: *mut ffi::PyObject) -> c_int {
    // SAFETY: Python passes an instance that no other thread reaches; a slot is null or owns a reference.
    unsafe { slots_of(object).for_each(|slot| ffi::Py_CLEAR(slot)) };
    0
}

unsafe extern "C" fn dealloc(object: *mut ffi::PyObject) {
    // SAFETY: Python passes an unreferenced instance of a collected heap type, which it owns a reference to.
    unsafe {
        let type_object = ffi::Py_TYPE(object);
        ffi::PyObject_GC_UnTrack(object.cast());
        ffi::PyObject_ClearWeakRefs(object);
        clear(object);
        ffi::PyObject_GC_Del(object.cast());
        ffi::Py_DECREF(type_object.cast());
    }
}
