//! What travels between processes: handles, descriptors, and the hooks into `multiprocessing`.

mod descriptors;
mod handle;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyType};

pub use self::descriptors::{IPCBufferDescriptor, IPCEventDescriptor};
pub use self::handle::IPCAllocationHandle;

/// The format of the pickles of handles, pools, buffers and events. A descriptor's bytes have their own.
pub const PICKLE_VERSION: u32 = 1;

/// Has `multiprocessing` pickle instances of `class` through their `_reduce_for_process`, which may send
/// files. It is done on first use, since importing that package is slow, but must come before a pickler is made.
pub fn travels_with_files(class: &Bound<'_, PyType>) -> PyResult<()> {
    let reduction = class.py().import("multiprocessing.reduction")?;
    [class, &class.py().get_type::<IPCAllocationHandle>()].into_iter().try_for_each(|class| {
        reduction.call_method1("register", (class, class.getattr("_reduce_for_process")?)).map(drop)
    })
}

pub fn uuid_to_python(py: Python<'_>, id: cupria::uuid::Uuid) -> PyResult<Bound<'_, PyAny>> {
    py.import("uuid")?.call_method("UUID", (), Some(&[("int", id.as_u128())].into_py_dict(py)?))
}

/// `E` is the exception for anything else, which to cuda-python is one more identifier that no pool has.
pub fn uuid_from_python<E: pyo3::PyTypeInfo>(id: &Bound<'_, PyAny>) -> PyResult<cupria::uuid::Uuid> {
    if !id.is_instance(&id.py().import("uuid")?.getattr("UUID")?)? {
        return Err(PyErr::new::<E, _>(format!(
            "uuid: expected a uuid.UUID, got {}",
            crate::error::type_name(id)
        )));
    }
    id.getattr("int")?.extract().map(cupria::uuid::Uuid::from_u128)
}
