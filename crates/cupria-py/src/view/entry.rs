//! The class methods that make views of arrays, as entry points that take Python's argument array.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{Borrowed, ffi};

use super::StridedMemoryView;
use super::construct::Protocol;
use crate::cell::cached;
use crate::dlpack;
use crate::vectorcall::{Parameters, definition, enter, required};

macro_rules! constructors {
    ($($(#[doc = $doc:literal])* $name:ident($($parameter:ident),*) $shown:literal => $protocol:ident;)*) => {
        /// The address of each class method's definition.
        fn definitions() -> Vec<(&'static str, usize)> {
            vec![$({
                unsafe extern "C" fn entry(
                    class: *mut ffi::PyObject,
                    arguments: *const *mut ffi::PyObject,
                    positional: ffi::Py_ssize_t,
                    keyword_names: *mut ffi::PyObject,
                ) -> *mut ffi::PyObject {
                    const COUNT: usize = <[&str]>::len(&[$(stringify!($parameter)),*]);
                    static PARAMETERS: Parameters<COUNT> =
                        Parameters::new(stringify!($name), [$(stringify!($parameter)),*], COUNT);
                    // SAFETY: Python calls this as a fastcall, with the class that it is bound to.
                    unsafe {
                        enter(arguments, positional as usize, keyword_names, #[inline(always)] |call| {
                            let given = PARAMETERS.bind(&call, call.positional)?;
                            let consumer = dlpack::consumer("stream_ptr", given.get(1).copied().flatten())?;
                            let view = StridedMemoryView::of(required(given[0], "obj")?, Protocol::$protocol, consumer)?;
                            as_instance_of(&Borrowed::from_ptr(call.py, class), view)
                        })
                    }
                }
                let doc = concat!(stringify!($name), $shown, "\n--\n\n", $($doc, "\n",)* "\0");
                (stringify!($name), definition(concat!(stringify!($name), "\0"), doc, entry) as usize)
            }),*]
        }
    };
}

constructors! {
    /// Views an array that has DLPack, and orders `stream_ptr` after the array's own stream.
    /// None stands for the legacy default stream, and -1 asks for no ordering.
    from_dlpack(obj, stream_ptr) "($type, obj, stream_ptr=None)" => DLPack;
    /// Views an array that has `__cuda_array_interface__`. `stream_ptr` is as for `from_dlpack`.
    from_cuda_array_interface(obj, stream_ptr) "($type, obj, stream_ptr=None)" => CudaInterface;
    /// Views a host array that has `__array_interface__`.
    from_array_interface(obj) "($type, obj)" => HostInterface;
    /// Views an array through DLPack, or through an array interface if it lacks DLPack or DLPack lacks its
    /// dtype. `stream_ptr` is as for `from_dlpack`.
    from_any_interface(obj, stream_ptr) "($type, obj, stream_ptr=None)" => Any;
}

/// Gives the class its constructors. Binding a class method at each call is a third of a view's cost, so they
/// are bound once, until a subclass needs them to follow it.
pub fn install(class: &Bound<'_, PyType>, has_subclasses: bool) -> PyResult<()> {
    static DEFINITIONS: PyOnceLock<Vec<(&str, usize)>> = PyOnceLock::new();
    for &(name, definition) in cached(class.py(), &DEFINITIONS, || Ok(definitions()))? {
        // SAFETY: the definition lives for ever, and its flags match its function.
        let method = unsafe {
            let method = match has_subclasses {
                true => ffi::PyDescr_NewClassMethod(class.as_type_ptr(), definition as _),
                false => ffi::PyCFunction_NewEx(definition as _, class.as_ptr(), std::ptr::null_mut()),
            };
            Bound::from_owned_ptr_or_err(class.py(), method)
        };
        class.setattr(name, method?)?;
    }
    Ok(())
}

/// A finished view on its way through `__new__`, which alone can make an instance of a subclass.
#[pyclass(frozen, module = "cupria.core.utils")]
pub struct Finished(pub Py<StridedMemoryView>);

#[inline(always)]
pub fn as_instance_of<'py>(
    class: &Bound<'py, PyAny>,
    view: Bound<'py, StridedMemoryView>,
) -> PyResult<Bound<'py, PyAny>> {
    if view.as_any().get_type_ptr().cast() == class.as_ptr() {
        return Ok(view.into_any());
    }
    view.as_any().get_type().call_method1("__new__", (class, Finished(view.unbind())))
}
