//! Finds the buffers that may be in a cycle with their memory resource.
//!
//! A resource that is written in Python must be intact when it frees a buffer, and the collector promises no order. So
//! the collector is not told of that reference, unless the resource leads back to the buffer. Such a buffer is freed as
//! soon as it is found to be garbage, before any finaliser or any other weak reference's callback has run.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cupria::{Buffer, MemoryResource, SharedOwner, Tracer};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyList, PyModule, PyTuple, PyType, PyWeakrefReference};

use super::{GcFunctions, MIRROR, for_each_core};
use crate::memory::PythonResource;

pub fn as_python(resource: &Arc<dyn MemoryResource>) -> Option<&PythonResource> {
    (&**resource as &dyn Any).downcast_ref()
}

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

    fn follows(&mut self, _buffer: &Buffer, resource: &Arc<dyn MemoryResource>) -> bool {
        let found = as_python(resource).map(|python| python.object.bind(self.py));
        self.resources.extend(found.map(|found| (Arc::as_ptr(resource).addr(), found)));
        false
    }

    fn owner(&mut self, _owner: &SharedOwner) {}
}

/// By the address of each buffer's [`PythonResource`].
pub fn resources_behind<'py>(objects: &Bound<'py, PyList>) -> HashMap<usize, Bound<'py, PyAny>> {
    let mut finding = Finding { py: objects.py(), seen: HashSet::new(), resources: HashMap::new() };
    for_each_core(objects, |_, _, core| core.trace(&mut finding));
    finding.resources
}

/// All that the resources behind `objects` lead to.
pub fn reached_from_resources<'py>(objects: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyList>> {
    let py = objects.py();
    let reached = PyList::empty(py);
    let mut seen = HashSet::new();
    let mut next: Vec<_> = resources_behind(objects).into_values().collect();
    while !next.is_empty() {
        // Through these, nearly every object leads to the whole heap.
        next.retain(|object| !(object.is_instance_of::<PyType>() || object.is_instance_of::<PyModule>()));
        next.retain(|object| seen.insert(object.as_ptr()));
        next.iter().try_for_each(|object| reached.append(object))?;
        next = GcFunctions::get(py)?.get_referents.bind(py).call1(PyTuple::new(py, next)?)?.extract()?;
    }
    Ok(reached)
}

/// A buffer, and a weak reference that dies if it is garbage.
type Watched = (Buffer, Py<PyWeakrefReference>);

/// Weak references whose first callback frees those of `buffers` that are garbage. An object's latest weak reference is
/// called first, so each of the `reached` objects that has any gets one more.
pub fn free_when_garbage<'py>(
    buffers: Vec<(Buffer, Bound<'py, PyAny>)>,
    reached: &Bound<'py, PyList>,
) -> PyResult<Vec<Py<PyWeakrefReference>>> {
    let py = reached.py();
    let watched = Arc::new(Mutex::new(Vec::<Watched>::new()));
    let shared = watched.clone();
    let callback = PyCFunction::new_closure(py, None, None, move |arguments, _| {
        let is_garbage = |(_, reference): &mut Watched| reference.bind(arguments.py()).upgrade().is_none();
        let mut watched = shared.lock();
        if !watched.iter_mut().any(is_garbage) {
            return;
        }
        // The collector has cleared them all at once, so the others are alive.
        let mut garbage = std::mem::take(&mut *watched);
        drop(watched);
        garbage.retain_mut(is_garbage);
        // A buffer may be a part of an earlier one.
        garbage.sort_by_key(|(buffer, _)| buffer.resource().and_then(as_python).map(|python| python.serial));
        garbage.iter().rev().for_each(|(buffer, _)| free(arguments.py(), buffer));
    })?;
    let watch =
        |object: &Bound<'py, PyAny>| PyWeakrefReference::new_with(object, &callback).map(Bound::unbind);
    let nothing = PyCFunction::new_closure(py, None, None, |_, _| {})?;
    let mut references = Vec::new();
    for (buffer, reported) in buffers {
        // One with no callback may be cleared only after the finalisers.
        let reference = PyWeakrefReference::new_with(&reported, &nothing)?.unbind();
        watched.lock().push((buffer, reference));
        references.push(watch(&reported)?);
    }
    let count_weak_references = GcFunctions::get(py)?.count_weak_references.bind(py);
    for object in reached {
        if count_weak_references.call1((&object,))?.is_truthy()? {
            references.push(watch(&object)?);
        }
    }
    Ok(references)
}

fn free(py: Python<'_>, buffer: &Buffer) {
    let Some(resource) = buffer.resource() else { return };
    let references = Arc::strong_count(resource);
    // SAFETY: no thread can reach the buffer but through a finaliser, whose work on it is refused.
    unsafe { buffer.free_before_drop() };
    // Another thread has just begun a capture, which the free waits for. So this collection must not empty the resource.
    if let Some(python) = as_python(resource).filter(|_| Arc::strong_count(resource) > references) {
        let object = python.object.bind(py).unbind();
        if let Some(mirror) = &mut *MIRROR.lock() {
            mirror.held_from_outside.push(object);
        }
    }
}
