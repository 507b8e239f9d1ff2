//! `GraphMemoryResource`.

use std::sync::Arc;

use cupria::PoolAttribute;
use cupria::graph::GraphMemory;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::device::Device;
use crate::error::{detached, no_constructor};
use crate::memory::MemoryResource;

/// Allocates during a capture: each launch of the graph gets the memory anew. Each device has one.
///
/// A buffer that is closed during the capture is freed by the graph.
#[pyclass(frozen, extends = MemoryResource, module = "cupria.core")]
pub struct GraphMemoryResource(GraphMemory);

#[crate::pymethods]
impl GraphMemoryResource {
    #[new]
    fn new<'py>(device_id: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        static RESOURCES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = device_id.py();
        let memory = GraphMemory(Device::accept("device_id", device_id)?);
        let new =
            PyClassInitializer::from(MemoryResource::over(Arc::new(memory))?).add_subclass(Self(memory));
        let resources = RESOURCES.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        Ok(resources.call_method1("setdefault", (memory.0.ordinal(), Bound::new(py, new)?))?.cast_into()?)
    }

    /// Does nothing: the memory is the device's.
    fn close(&self) {}

    /// Returns to the system the memory that no running or scheduled graph needs.
    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.trim())
    }

    /// What all of the device's graphs use and have reserved.
    #[getter]
    fn attributes(&self) -> GraphMemoryResourceAttributes {
        GraphMemoryResourceAttributes(self.0)
    }
}

/// The bytes that a device's graphs use and have reserved. Set a peak to 0 to start it anew.
#[pyclass(frozen, module = "cupria.core")]
pub struct GraphMemoryResourceAttributes(GraphMemory);

impl GraphMemoryResourceAttributes {
    fn reset(&self, py: Python<'_>, peak: PoolAttribute, value: &Bound<'_, PyAny>) -> PyResult<()> {
        crate::memory::pool::check_resets_peak(value)?;
        detached(py, || self.0.reset(peak))
    }
}

#[crate::pymethods]
impl GraphMemoryResourceAttributes {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("GraphMemoryResourceAttributes", "GraphMemoryResource.attributes")
    }

    #[getter]
    fn reserved_mem_current(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.attribute(PoolAttribute::Reserved))
    }

    #[getter]
    fn reserved_mem_high(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.attribute(PoolAttribute::ReservedPeak))
    }

    #[setter]
    fn set_reserved_mem_high(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.reset(py, PoolAttribute::ReservedPeak, value)
    }

    #[getter]
    fn used_mem_current(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.attribute(PoolAttribute::Used))
    }

    #[getter]
    fn used_mem_high(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.attribute(PoolAttribute::UsedPeak))
    }

    #[setter]
    fn set_used_mem_high(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.reset(py, PoolAttribute::UsedPeak, value)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let names = ["reserved_mem_current", "reserved_mem_high", "used_mem_current", "used_mem_high"];
        let shown: PyResult<Vec<_>> =
            names.into_iter().map(|name| Ok(format!("{name}={}", this.getattr(name)?))).collect();
        Ok(format!("GraphMemoryResourceAttributes({})", shown?.join(", ")))
    }
}
