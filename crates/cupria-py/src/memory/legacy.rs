//! The memory resources that have no pool.

use std::sync::Arc;

use pyo3::prelude::*;

use super::{Buffer, MemoryResource};
use crate::device::Device;

/// Page-locked host memory, which both the host and kernels can use. It is slow to allocate and to free.
#[pyclass(frozen, subclass, dict, extends = MemoryResource, module = "cupria.core")]
pub struct LegacyPinnedMemoryResource;

#[crate::pymethods]
impl LegacyPinnedMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "()")]
    fn new(
        _args: &Bound<'_, PyAny>,
        _kwargs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Ok(PyClassInitializer::from(MemoryResource::over(Arc::new(cupria::LegacyPinnedMemory))?)
            .add_subclass(Self))
    }

    /// Allocates `size` bytes. A `stream`, if given, is waited for before they are freed.
    #[pyo3(signature = (size, *, stream=None))]
    fn allocate<'py>(
        this: Bound<'py, Self>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Buffer>> {
        MemoryResource::allocate_built_in(this.into_super(), size, stream)
    }

    /// Frees an allocation that no Buffer owns, after waiting for `stream` if one is given.
    #[pyo3(signature = (ptr, size, *, stream=None))]
    fn deallocate(
        this: &Bound<'_, Self>,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        MemoryResource::deallocate(this.as_super(), ptr, size, stream)
    }
}

/// Managed memory with no pool. It is slow to allocate and to free, but takes advice, and works on CUDA 12.
#[pyclass(frozen, extends = MemoryResource, module = "cupria.core")]
pub struct LegacyManagedMemoryResource;

#[crate::pymethods]
impl LegacyManagedMemoryResource {
    #[new]
    #[pyo3(signature = (device_id=None))]
    fn new(py: Python<'_>, device_id: Option<&Bound<'_, PyAny>>) -> PyResult<PyClassInitializer<Self>> {
        let native = cupria::ManagedMemory(Device::accept_optional(py, device_id)?);
        Ok(PyClassInitializer::from(MemoryResource::over(Arc::new(native))?).add_subclass(Self))
    }
}
