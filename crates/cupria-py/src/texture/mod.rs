//! The contents of `cupria.core.texture`, and `GraphicsResource`.

mod array;
mod graphics;
mod object;
mod options;
mod resource;

use pyo3::prelude::*;
use pyo3::types::PyDict;

pub use self::array::{MipmappedArray, OpaqueArray};
pub use self::graphics::GraphicsResource;
pub use self::object::{SurfaceObject, TextureObject};

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let classes = [
        py.get_type::<MipmappedArray>(),
        options::MIPMAP_OPTIONS.type_object(py)?,
        py.get_type::<OpaqueArray>(),
        options::ARRAY_OPTIONS.type_object(py)?,
        py.get_type::<resource::ResourceDescriptor>(),
        py.get_type::<SurfaceObject>(),
        py.get_type::<TextureObject>(),
        options::TEXTURE_OPTIONS.type_object(py)?,
    ];
    crate::publish(namespace, classes.map(Bound::into_any))
}

/// The methods of a class whose `inner` is closed, and that has a `raw` handle and a `device`, and then its own.
macro_rules! closable_methods {
    ($class:ident from $source:literal { $($methods:tt)* }) => {
        #[crate::pymethods]
        impl $class {
            #[new]
            #[pyo3(signature = (*args, **kwargs))]
            #[allow(unused_variables, reason = "the names are part of the signature")]
            fn new(args: &Bound<'_, PyAny>, kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
                crate::error::no_constructor(stringify!($class), $source)
            }

            /// The driver's handle; 0 once closed.
            #[getter]
            fn handle(&self) -> u64 {
                if self.inner.is_closed() { 0 } else { self.raw }
            }

            /// Whether `close` has been called.
            #[getter]
            fn is_closed(&self) -> bool {
                self.inner.is_closed()
            }

            /// The device that it is on.
            #[getter]
            fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                crate::device::Device::wrap(py, self.device)
            }

            /// Drops this object's reference. What holds it, and work that uses it, are not disturbed.
            fn close(&self, py: Python<'_>) {
                self.inner.close(py);
            }

            fn __enter__(this: Py<Self>) -> Py<Self> {
                this
            }

            #[allow(unused_variables, reason = "the names are part of the signature")]
            fn __exit__(&self, exc_type: &Bound<'_, PyAny>, exc: &Bound<'_, PyAny>, tb: &Bound<'_, PyAny>) {
                self.close(exc_type.py());
            }

            $($methods)*
        }
    };
}
use closable_methods;
