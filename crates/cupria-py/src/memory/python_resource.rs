//! The way the core calls a memory resource that is written in Python.

use cupria::Placement;
use cupria_py_interpreter::gil;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::MemoryResource;
use crate::interpreter::PythonOwner;
use crate::stream::Stream;

/// A resource written in Python. Its buffers come from its own `allocate`, so the core only frees them.
pub struct PythonResource(pub PythonOwner);

impl PythonResource {
    fn call<T>(&self, call: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>) -> Option<cupria::Result<T>> {
        gil::attach(|py| {
            gil::keeping_exception(py, || {
                call(self.0.bind(py)).map_err(|error| cupria::Error::state(error.to_string()))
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
