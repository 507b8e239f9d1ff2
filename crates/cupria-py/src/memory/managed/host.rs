//! `Host`, and locations as Python names them.

use cupria::Location;
use cupria_py_interpreter::cell::cached;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict};

use crate::argument::wrong;
use crate::device::Device;
use crate::pickling::{Reduced, check_version, reduced};

const PICKLE_VERSION: u32 = 1;

/// The host as a place for managed memory: as a whole, one NUMA node of it, or the calling thread's node.
///
/// Equal arguments give the same object.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Host(Location);

impl Host {
    fn of(py: Python<'_>, location: Location) -> PyResult<Bound<'_, Self>> {
        static INSTANCES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let instances = cached(py, &INSTANCES, || Ok(PyDict::new(py).unbind()))?.bind(py);
        let host = Self(location);
        Ok(instances.call_method1("setdefault", (host.key(), host))?.cast_into()?)
    }

    fn key(&self) -> (Option<u32>, bool) {
        (self.numa_id(), self.is_numa_current())
    }
}

#[crate::pymethods]
impl Host {
    #[new]
    #[pyo3(signature = (numa_id=None, *, is_numa_current=false))]
    fn new<'py>(
        py: Python<'py>,
        numa_id: Option<&Bound<'py, PyAny>>,
        is_numa_current: bool,
    ) -> PyResult<Bound<'py, Self>> {
        let location = match (numa_id, is_numa_current) {
            (None, false) => Location::Host,
            (None, true) => Location::HostNumaCurrent,
            (Some(node), false) => Location::HostNuma(numa_node(node)?),
            (Some(_), true) => {
                return Err(PyValueError::new_err("numa_id and is_numa_current are mutually exclusive"));
            }
        };
        Self::of(py, location)
    }

    /// The NUMA node nearest to whichever thread uses the result.
    #[staticmethod]
    fn numa_current(py: Python<'_>) -> PyResult<Bound<'_, Self>> {
        Self::of(py, Location::HostNumaCurrent)
    }

    /// The NUMA node, if one was named.
    #[getter]
    fn numa_id(&self) -> Option<u32> {
        if let Location::HostNuma(node) = self.0 { Some(node) } else { None }
    }

    /// Whether this stands for the calling thread's NUMA node.
    #[getter]
    fn is_numa_current(&self) -> bool {
        self.0 == Location::HostNumaCurrent
    }

    fn __repr__(&self) -> String {
        match self.0 {
            Location::HostNuma(node) => format!("Host(numa_id={node})"),
            Location::HostNumaCurrent => "Host.numa_current()".to_owned(),
            _ => "Host()".to_owned(),
        }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let (numa_id, is_numa_current) = self.key();
        reduced(py.get_type::<Self>(), (PICKLE_VERSION, numa_id, is_numa_current))
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, pyo3::types::PyType>,
        version: u32,
        numa_id: Option<&Bound<'py, PyAny>>,
        is_numa_current: bool,
    ) -> PyResult<Bound<'py, Self>> {
        check_version("Host", version, PICKLE_VERSION)?;
        Self::new(class.py(), numa_id, is_numa_current)
    }
}

pub fn numa_node(node: &Bound<'_, PyAny>) -> PyResult<u32> {
    match node.extract() {
        Ok(number) if !node.is_instance_of::<PyBool>() => Ok(number),
        _ => Err(PyValueError::new_err(format!("numa_id must be a non-negative int, got {}", node.repr()?))),
    }
}

/// The location that a `Device` or a `Host` names.
pub fn accept_location(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Location> {
    match object.cast::<Host>() {
        Ok(host) => Ok(host.get().0),
        Err(_) if object.is_instance_of::<Device>() => Device::accept(name, object).map(Location::Device),
        Err(_) => Err(wrong(name, "a Device or Host as the location", object)),
    }
}

pub fn wrap_location(py: Python<'_>, location: Location) -> PyResult<Bound<'_, PyAny>> {
    match location {
        Location::Device(device) => Device::wrap(py, device),
        host => Host::of(py, host).map(Bound::into_any),
    }
}
