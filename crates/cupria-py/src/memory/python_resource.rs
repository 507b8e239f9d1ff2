//! The way the core calls a memory resource that is written in Python.

use std::sync::atomic::{AtomicU64, Ordering};

use cupria::Placement;
use cupria_py_interpreter::gil;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::MemoryResource;
use crate::interpreter::PythonOwner;
use crate::stream::Stream;

/// A resource written in Python. Its buffers come from its own `allocate`, so the core only frees them.
pub struct PythonResource {
    pub object: PythonOwner,
    /// Each buffer has a `PythonResource` of its own, and a later one has a higher number.
    pub serial: u64,
}

impl PythonResource {
    pub fn new(object: &Bound<'_, MemoryResource>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self { object: PythonOwner::new(object), serial: SERIALS.fetch_add(1, Ordering::Relaxed) }
    }

    fn call<T>(&self, call: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>) -> Option<cupria::Result<T>> {
        gil::attach(|py| {
            gil::keeping_exception(py, || {
                call(self.object.bind(py)).map_err(|error| cupria::Error::state(error.to_string()))
            })
        })
    }
}

// SAFETY: `allocate` never returns memory.
unsafe impl cupria::MemoryResource for PythonResource {
    fn allocate(&self, _size: usize, _stream: Option<&cupria::Stream>) -> cupria::Result<u64> {
        Err(cupria::Error::state("a memory resource written in Python allocates through Python"))
    }

    unsafe fn deallocate(
        &self,
        address: u64,
        size: usize,
        stream: Option<&cupria::Stream>,
    ) -> cupria::Result<()> {
        let context = stream.map(cupria::Stream::context).transpose()?;
        let _scope = context.as_ref().map(cupria::Context::enter).transpose()?;
        let deallocate = |resource: Bound<'_, PyAny>| {
            let py = resource.py();
            let stream = Stream::from(stream.unwrap_or(cupria::Stream::default_stream()).clone());
            resource
                .call_method("deallocate", (address, size), Some(&[("stream", stream)].into_py_dict(py)?))
                .map(drop)
        };
        self.call(deallocate).unwrap_or(Ok(()))
    }

    fn placement(&self) -> cupria::Result<Placement> {
        self.call(|resource| MemoryResource::placement_of(&resource))
            .unwrap_or_else(|| Err(cupria::Error::state("the interpreter is ending")))
    }
}
