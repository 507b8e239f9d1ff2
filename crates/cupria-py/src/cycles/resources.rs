//! Finds the buffers that may be in a cycle with their memory resource.
//!
//! A resource that is written in Python must be intact when it frees a buffer, and the collector promises no order. So
//! the collector is not told of that reference, unless the resource leads back to the buffer. Such a buffer is freed as
//! soon as it is found to be garbage, before any finaliser has run.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cupria::{Buffer, MemoryResource, SharedOwner, Tracer};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyModule, PyTuple, PyType};

use super::{GcModule, for_each_core};
use crate::memory::PythonResource;

pub fn as_python(resource: &Arc<dyn MemoryResource>) -> Option<&PythonResource> {
    (&**resource as &dyn Any).downcast_ref()
}

/// Each buffer has a [`PythonResource`] of its own, so the address of that stands for the buffer.
struct Finding<'py> {
    py: Python<'py>,
    seen: HashSet<usize>,
    resources: HashMap<usize, Bound<'py, PyAny>>,
}

impl Tracer for Finding<'_> {
    fn shared(&mut self, address: usize, _references: usize, contents: &mut dyn FnMut(&mut dyn Tracer)) {
        if self.seen.insert(address) {
            contents(self);
        }
    }

    fn frees_through(&mut self, _buffer: &Buffer, resource: &Arc<dyn MemoryResource>) -> bool {
        let found = as_python(resource).map(|python| python.0.bind(self.py));
        self.resources.extend(found.map(|found| (Arc::as_ptr(resource).addr(), found)));
        false
    }

    fn owner(&mut self, _owner: &SharedOwner) {}
}

fn resources_behind<'py>(objects: &Bound<'py, PyList>) -> HashMap<usize, Bound<'py, PyAny>> {
    let mut finding = Finding { py: objects.py(), seen: HashSet::new(), resources: HashMap::new() };
    for_each_core(objects, |_, _, core| core.trace(&mut finding));
    finding.resources
}

/// The addresses of the [`PythonResource`]s whose buffers some resource leads to.
pub fn in_cycles(objects: &Bound<'_, PyList>) -> PyResult<HashSet<usize>> {
    let py = objects.py();
    let reached = PyList::empty(py);
    let mut seen = HashSet::new();
    let mut next: Vec<_> = resources_behind(objects).into_values().collect();
    while !next.is_empty() {
        // Through these, nearly every object leads to the whole heap.
        next.retain(|object| !(object.is_instance_of::<PyType>() || object.is_instance_of::<PyModule>()));
        next.retain(|object| seen.insert(object.as_ptr()));
        next.iter().try_for_each(|object| reached.append(object))?;
        next = GcModule::get(py)?.get_referents.bind(py).call1(PyTuple::new(py, next)?)?.extract()?;
    }
    Ok(resources_behind(&reached).into_keys().collect())
}
