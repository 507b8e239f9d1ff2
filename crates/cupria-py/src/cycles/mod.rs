//! Lets Python's collector find cycles that pass through the core.
//!
//! Several Python objects may share one of the core's, and the device may be using it, so none of them can simply
//! report the Python objects behind it. Instead, for the length of each full collection:
//!
//! 1. The core's objects are mirrored as Python lists, one for each, with the same references between them.
//! 2. Each wrapper reports the list of its own object, and each [`Reported`] the reference that the core holds.
//! 3. An object that is in use, or has a holder that no wrapper leads to, has its list held from outside.
//!
//! [`resources`] explains when a buffer's reference to its memory resource is reported, and [`changes`] what happens if
//! another thread makes the mirror wrong.

mod changes;
mod resources;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria::{MemoryResource, SharedOwner, Trace, Tracer};
use cupria_py_interpreter::cell::cached;
use cupria_py_interpreter::gil;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyDict, PyList, PyWeakrefReference};
use pyo3::{PyClass, PyTraverseError, PyVisit};

use self::changes::{Expectation, Holders};
use self::resources::{free_when_garbage, reached_from_resources, resources_behind};
use crate::foreign::torch::workspace::{has_any_history, weaken_histories};
use crate::graph::{ExecutableGraphNode, Graph, GraphBuilder, GraphNode, Place};
use crate::interpreter::PythonOwner;
use crate::launch::{HostFunction, PreparedLaunch};
use crate::memory::{Buffer, PythonResource};
use crate::stream::Stream;
use crate::tensor_map::TensorMapDescriptor;
use crate::texture::TextureObject;
use crate::view::StridedMemoryView;

/// One of the core's objects, which can be polled without the GIL through a handle of its own.
pub trait Core: Trace {
    fn share(&self) -> Box<dyn Trace + Send>;
}

impl<T: Trace + Clone + Send + 'static> Core for T {
    fn share(&self) -> Box<dyn Trace + Send> {
        Box::new(self.clone())
    }
}

/// A class whose objects each hold one of the core's.
pub trait Wrapper: PyClass<Frozen = True> + Sync {
    /// Shows `look` the core's object, if there is one at the moment. It must use `py` only to open cells.
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core));

    /// For `__traverse__`.
    fn report(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(Mirror { wrappers, expectation, .. }) = &mut *MIRROR.lock() else { return Ok(()) };
        visit.call(wrappers.get(&std::ptr::from_ref(self).addr()).filter(|_| expectation.is_met(visit)))
    }
}

/// A [`Wrapper`] of any class.
trait HasCore: Sync {
    fn show_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core));
}

impl<T: Wrapper> HasCore for T {
    fn show_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.with_core(py, look);
    }
}

/// Calls `look` with each wrapper among `objects`, its contents and its core.
fn for_each_core<'py>(
    objects: &Bound<'py, PyList>,
    mut look: impl FnMut(&Bound<'py, PyAny>, &(dyn HasCore + 'static), &dyn Core),
) {
    macro_rules! try_each {
        ($object:ident: $($class:ty),*) => {$(
            if let Ok(wrapper) = $object.cast::<$class>().map(Bound::get) {
                wrapper.with_core($object.py(), &mut |core| look(&$object, wrapper, core));
            }
        )*};
    }
    // Most objects of a heap are of built-in types, which are not heap types as all wrappers' are.
    // SAFETY: each object keeps its class alive.
    let may_be_ours = |object: &Bound<'_, PyAny>| unsafe {
        pyo3::ffi::PyType_HasFeature(object.get_type_ptr(), pyo3::ffi::Py_TPFLAGS_HEAPTYPE) != 0
    };
    for object in objects.iter().filter(may_be_ours) {
        try_each!(object: Buffer, Stream, StridedMemoryView, PreparedLaunch, Graph, GraphBuilder, Place, GraphNode, ExecutableGraphNode, TextureObject, TensorMapDescriptor);
    }
}

#[derive(Default)]
struct Mirror {
    /// Weak references with callbacks. They are dropped first, so that the end of the mirror calls none.
    callbacks: Vec<Py<PyWeakrefReference>>,
    /// By the address of the wrapper's contents. Each list holds its wrapper, so that no other gets that address.
    wrappers: BTreeMap<usize, Py<PyList>>,
    held_from_outside: Vec<Py<PyAny>>,
    expectation: Expectation,
}

static MIRROR: Mutex<Option<Mirror>> = Mutex::new(None);

fn held_by(owner: &SharedOwner) -> Option<&PythonOwner> {
    let function = || {
        let function: &dyn std::any::Any = &**owner.downcast_ref::<Box<dyn cupria::graph::HostFunction>>()?;
        function.downcast_ref().map(HostFunction::held)
    };
    let resource = || owner.downcast_ref().map(|resource: &PythonResource| &resource.object);
    owner.downcast_ref().or_else(function).or_else(resource)
}

/// Stands for the reference that the core holds to a Python object.
#[pyclass(frozen, weakref, module = "cupria._native")]
struct Reported(SharedOwner);

#[crate::pymethods]
impl Reported {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        held_by(&self.0).map_or(Ok(()), |held| held.visit(&visit))
    }
}

#[derive(Default)]
struct Node<'py> {
    /// `None` if it leads to no Python object.
    list: Option<Bound<'py, PyList>>,
    address: usize,
    unseen_references: isize,
    /// The mirror's own references count here too.
    holders: Holders,
}

struct Mirroring<'py> {
    py: Python<'py>,
    nodes: HashMap<usize, Node<'py>>,
    /// The object that is being shown.
    current: Node<'py>,
    /// By the owner's address.
    reported: HashMap<usize, Bound<'py, Reported>>,
    /// Each with the address of its stream's owner.
    buffers: Vec<(cupria::Buffer, usize)>,
    /// The addresses of the resources to report.
    in_cycles: HashSet<usize>,
    /// Each with its resource, which is reported.
    buffers_in_cycles: Vec<(cupria::Buffer, usize)>,
    /// Part of a mirror would be wrong.
    outcome: PyResult<()>,
}

impl<'py> Mirroring<'py> {
    fn add(&mut self, object: &Bound<'py, PyAny>) {
        if let Err(error) = self.current.list.get_or_insert_with(|| PyList::empty(self.py)).append(object) {
            self.outcome = Err(error);
        }
    }
}

impl Tracer for Mirroring<'_> {
    fn shared(&mut self, address: usize, references: usize, contents: &mut dyn FnMut(&mut dyn Tracer)) {
        let mut node = self.nodes.remove(&address).unwrap_or_else(|| {
            let mut node = Node { address, unseen_references: references as isize, ..Node::default() };
            node.holders.references = references;
            let parent = std::mem::replace(&mut self.current, node);
            contents(self);
            std::mem::replace(&mut self.current, parent)
        });
        node.holders.add(self.current.address);
        node.unseen_references -= 1;
        node.list.iter().for_each(|list| self.add(list));
        self.nodes.insert(address, node);
    }

    fn owner(&mut self, owner: &SharedOwner) {
        if held_by(owner).is_some() {
            match Bound::new(self.py, Reported(owner.clone())) {
                Ok(reported) => {
                    self.add(&reported);
                    self.current.holders.references += 1;
                    self.reported.insert(Arc::as_ptr(owner).addr(), reported);
                }
                Err(error) => self.outcome = Err(error),
            }
        }
    }

    fn in_use(&mut self) {
        self.current.holders.is_in_use = true;
    }

    fn frees_on_stream_of(&mut self, buffer: &cupria::Buffer, owner: &SharedOwner) {
        self.buffers.push((buffer.clone(), Arc::as_ptr(owner).addr()));
        self.current.holders.references += 1;
    }

    fn follows(&mut self, buffer: &cupria::Buffer, resource: &Arc<dyn MemoryResource>) -> bool {
        let address = Arc::as_ptr(resource).addr();
        let is_in_cycle = self.in_cycles.contains(&address);
        if is_in_cycle {
            self.buffers_in_cycles.push((buffer.clone(), address));
            self.current.holders.references += 1;
        }
        is_in_cycle
    }
}

/// Has each object forget the work that has finished.
#[derive(Default)]
struct Polling {
    seen: HashSet<usize>,
    /// The addresses of the resources that are written in Python, and whose buffers can be freed at once.
    resources: HashSet<usize>,
}

impl Tracer for Polling {
    fn shared(&mut self, address: usize, _references: usize, contents: &mut dyn FnMut(&mut dyn Tracer)) {
        if self.seen.insert(address) {
            contents(self);
        }
    }

    fn owner(&mut self, _owner: &SharedOwner) {}

    fn follows(&mut self, buffer: &cupria::Buffer, resource: &Arc<dyn MemoryResource>) -> bool {
        let is_wanted = resources::as_python(resource).is_some() && !buffer.is_free_stream_capturing();
        self.resources.extend(is_wanted.then(|| Arc::as_ptr(resource).addr()));
        is_wanted
    }

    fn may_poll(&self) -> bool {
        true
    }
}

/// Of the `resources`, it reports those that may be in a cycle with their buffers.
fn mirror(objects: &Bound<'_, PyList>, resources: &HashSet<usize>) -> PyResult<Mirror> {
    let py = objects.py();
    let mut mirror = Mirror::default();
    let reached = if resources.is_empty() { PyList::empty(py) } else { reached_from_resources(objects)? };
    let in_cycles =
        resources_behind(&reached).into_keys().filter(|found| resources.contains(found)).collect();
    let (nodes, current, reported, buffers, buffers_in_cycles) = Default::default();
    let mut mirroring =
        Mirroring { py, nodes, current, reported, buffers, in_cycles, buffers_in_cycles, outcome: Ok(()) };
    for_each_core(objects, |wrapper, contents, core| {
        let address = std::ptr::from_ref(contents).addr();
        mirroring.current.address = address;
        core.trace(&mut mirroring);
        if mirroring.current.list.is_some() {
            mirroring.add(wrapper);
            // SAFETY: the mirror holds the list, and that holds the wrapper until the collector has traversed it.
            unsafe { mirror.expectation.add_wrapper(contents) };
        }
        mirror.wrappers.extend(mirroring.current.list.take().map(|list| (address, list.unbind())));
    });
    mirroring.outcome?;
    for Node { list, address, unseen_references, holders } in mirroring.nodes.into_values() {
        match list {
            Some(list) if holders.is_in_use || unseen_references != 0 => {
                mirror.held_from_outside.push(list.into_any().unbind());
            }
            Some(_) => drop(mirror.expectation.holders.insert(address, holders)),
            None => {}
        }
    }
    // A finaliser may destroy the stream, but the callbacks of weak references come before any finaliser.
    for (buffer, owner) in mirroring.buffers {
        let Some(reported) = mirroring.reported.get(&owner) else { continue };
        let leave = PyCFunction::new_closure(py, None, None, move |arguments, _| {
            crate::error::detached(arguments.py(), || buffer.leave_free_stream())
        })?;
        mirror.callbacks.push(PyWeakrefReference::new_with(reported, leave)?.unbind());
    }
    let with_reported =
        |(buffer, resource)| Some((buffer, mirroring.reported.get(&resource)?.clone().into_any()));
    let buffers: Vec<_> = mirroring.buffers_in_cycles.into_iter().filter_map(with_reported).collect();
    if !buffers.is_empty() {
        mirror.callbacks.extend(free_when_garbage(buffers, &reached)?);
    }
    Ok(mirror)
}

/// A collection can start in code that has no `__import__`, such as a named tuple's `__new__`.
struct GcFunctions {
    get_objects: Py<PyAny>,
    get_referents: Py<PyAny>,
    count_weak_references: Py<PyAny>,
}

impl GcFunctions {
    fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static MODULE: PyOnceLock<GcFunctions> = PyOnceLock::new();
        let function = |module, name| PyResult::Ok(py.import(module)?.getattr(name)?.unbind());
        cached(py, &MODULE, || {
            Ok(Self {
                get_objects: function("gc", "get_objects")?,
                get_referents: function("gc", "get_referents")?,
                count_weak_references: function("_weakref", "getweakrefcount")?,
            })
        })
    }
}

#[crate::pyfunction]
fn around_collection(phase: &str, details: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = details.py();
    let mut next = None;
    let is_full = || details.get_item("generation")?.map_or(Ok(false), |generation| generation.eq(2));
    let is_concerned = PythonOwner::is_any_alive() || has_any_history();
    if phase == "start" && is_concerned && !gil::is_finalizing() && is_full()? {
        let objects = GcFunctions::get(py)?.get_objects.bind(py).call0()?.cast_into()?;
        weaken_histories(&objects)?;
        let mut cores = Vec::new();
        for_each_core(&objects, |_, _, core| cores.push(core.share()));
        let resources = py.detach(move || {
            let mut polling = Polling::default();
            if !cupria_sys::driver::forked() {
                cupria::run_deferred();
                cores.iter().for_each(|core| core.trace(&mut polling));
            }
            polling.resources
        });
        next = Some(mirror(&objects, &resources)?);
    }
    let former = std::mem::replace(&mut *MIRROR.lock(), next);
    drop(former);
    Ok(())
}

/// Takes part in collections from now on. A program that never gives the core a Python object pays nothing.
#[inline]
pub fn watch(py: Python<'_>) {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Ordering::Relaxed) && !IS_WATCHING.swap(true, Ordering::Relaxed) {
        let register = || {
            GcFunctions::get(py)?;
            py.import("gc")?
                .getattr("callbacks")?
                .call_method1("append", (wrap_pyfunction!(around_collection, py)?,))
        };
        // It fails only when the interpreter is ending.
        gil::keeping_exception(py, || drop(register()));
    }
}
