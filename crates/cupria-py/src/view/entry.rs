//! The class methods that make views of arrays, as entry points that take Python's argument array.

use cupria_py_interpreter::parameters::required;
use cupria_py_interpreter::vectorcall::{Named, class_method, function};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::StridedMemoryView;
use super::construct::Protocol;
use crate::dlpack;

macro_rules! constructors {
    ($($(#[doc = $doc:literal])* $name:ident($($parameter:ident),*) $shown:literal => $protocol:ident;)*) => {
        /// Gives the class its constructors. Binding a class method at each call is a third of a view's cost, so they
        /// are bound once, until a subclass needs them to follow it.
        pub fn install(class: &Bound<'_, PyType>, has_subclasses: bool) -> PyResult<()> {
            $({
                cupria_py_interpreter::entry! {
                    Constructor: $(#[doc = $doc])* $name($($parameter),*) $shown
                    |class: PyType, given| construct(class, &given, Protocol::$protocol)
                }
                add::<Constructor>(class, has_subclasses)?;
            })*
            Ok(())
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

fn add<E: Named<This = PyType>>(class: &Bound<'_, PyType>, has_subclasses: bool) -> PyResult<()> {
    let method = if has_subclasses { class_method::<E>(class) } else { function::<E>(class) };
    class.setattr(E::NAME.to_string_lossy(), method?)
}

#[inline(always)]
fn construct<'py>(
    class: &Bound<'py, PyType>,
    given: &[Option<&Bound<'py, PyAny>>],
    protocol: Protocol,
) -> PyResult<Bound<'py, PyAny>> {
    let consumer = dlpack::consumer("stream_ptr", given.get(1).copied().flatten())?;
    as_instance_of(class, StridedMemoryView::of(required(given[0], "obj")?, protocol, consumer)?)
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
