//! `Buffer` and the memory resources.
//!
//! 1. A Python `Buffer` holds one reference to the core's, in a `Closable`. A call keeps that open while it runs
//!    without the GIL, so another thread's `close()` takes effect when the call returns.
//! 2. Closing or dropping it gives up that reference alone. The core frees the memory after the last one, in stream
//!    order. Only `close()` of memory that is not stream-ordered waits for the device.
//! 3. A built-in resource wraps the core's, which is then called with no Python in between.
//! 4. A resource that is written in Python, or whose methods may be overridden, makes its buffers in its own
//!    `allocate`. The core holds it as a `PythonResource`, and attaches to the interpreter to call its `deallocate`.

mod batch;
mod buffer;
pub mod ipc;
mod legacy;
mod managed;
pub mod pool;
mod python_resource;
mod resource;
pub mod virtual_memory;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

pub use self::batch::{add_copy_enums, batch_members};
pub use self::buffer::{Buffer, Parts, fill_value};
pub use self::legacy::{LegacyManagedMemoryResource, LegacyPinnedMemoryResource};
pub use self::managed::{Host, ManagedBuffer};
pub use self::python_resource::PythonResource;
pub use self::resource::MemoryResource;
use crate::argument;

/// An address or a handle: a number, or a handle of the bindings (upstream's too).
pub fn address_of(name: &str, object: &Bound<'_, PyAny>) -> PyResult<u64> {
    let has = |attribute| object.hasattr(attribute);
    // An array of one element has `__int__` too, which is not its address.
    match has(intern!(object.py(), "__index__"))?
        || has(intern!(object.py(), "getPtr"))?
        || object.is_instance_of::<PyFloat>()
    {
        true => argument::read(name, object),
        false => Err(argument::wrong(name, "an address or a handle", object)),
    }
}
