//! Memory that is not a tensor's, through which a gradient could be lost between two kernels.
//!
//! Such memory gets a `History`, which `cupria._pytorch.workspace` defines, from the first time that it is computed from a
//! tensor which requires a gradient.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use cupria::{Annotation, Owner};
use cupria_py_interpreter::cell::cached;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyWeakrefReference};

use super::autograd::Tensor;
use crate::foreign::Library;
use crate::foreign::classes::{self, Shortcut};
use crate::interpreter::PythonOwner;
use crate::launch::CLASSES;
use crate::memory::Buffer;
use crate::texture::{OpaqueArray, SurfaceObject, TextureObject};
use crate::view::StridedMemoryView;

pub fn module(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(cached(py, &MODULE, || py.import("cupria._pytorch.workspace").map(Bound::unbind))?.bind(py))
}

pub enum Workspace<'py> {
    Own(Annotation),
    /// The array that owns the memory.
    Foreign(Bound<'py, PyAny>),
}

pub enum WeakWorkspace {
    Own(Weak<OnceLock<Owner>>),
    Foreign(PythonOwner),
}

/// The histories that work with no gradient overwrites. A workspace has no `detach`, so that is how they end.
#[derive(Default)]
#[must_use]
pub struct Overwritten<'py>(Vec<Bound<'py, PyAny>>);

impl<'py> Overwritten<'py> {
    /// A captured write has not happened yet.
    pub fn add(&mut self, history: Bound<'py, PyAny>) {
        self.0.extend((!cupria::may_be_building_graph()).then_some(history));
    }

    pub fn take_from(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For when the work has been enqueued, and is certain to run.
    #[cold]
    pub fn end(self) -> PyResult<()> {
        self.0.iter().try_for_each(|history| history.call_method0(intern!(history.py(), "end")).map(drop))
    }
}

/// While this is false, work on no tensor need not be shown to autograd.
#[inline(always)]
pub fn has_any_history() -> bool {
    CLASSES.has_any_history.load(Relaxed)
}

/// Whether cupria has been given any tensor.
#[inline(always)]
pub fn has_met_pytorch() -> bool {
    CLASSES.has_met_pytorch.load(Relaxed)
}

/// For the start of a full collection, with all the `objects` that the collector tracks.
pub fn weaken_histories(objects: &Bound<'_, PyList>) -> PyResult<()> {
    if has_any_history() {
        let module = module(objects.py())?;
        module.call_method1("weaken_histories", (objects,))?;
        CLASSES.has_any_history.store(module.getattr("HISTORIES")?.is_truthy()?, Relaxed);
    }
    Ok(())
}

pub fn weak_reference(object: &Bound<'_, PyAny>) -> Option<PythonOwner> {
    PyWeakrefReference::new(object).ok().map(|reference| PythonOwner::new(&reference))
}

pub fn referent<'py>(py: Python<'py>, reference: &PythonOwner) -> Option<Bound<'py, PyAny>> {
    reference.bind(py).cast::<PyWeakrefReference>().ok()?.upgrade()
}

impl<'py> Workspace<'py> {
    pub fn behind(argument: &Bound<'py, PyAny>) -> Option<Self> {
        let py = argument.py();
        if let Ok(buffer) = argument.cast::<Buffer>() {
            return Some(Self::Own(buffer.get().try_open(py)?.buffer.annotation()));
        }
        if CLASSES.is_buffer_or_number(argument) {
            return None;
        }
        if let Ok(array) = argument.cast::<OpaqueArray>() {
            return array.get().shared(py).ok()?.annotation().map(Self::Own);
        }
        match classes::shortcut(argument) {
            Some(Shortcut::View | Shortcut::Array) => {
                let view = StridedMemoryView::behind(argument)?.get();
                let own = view.core().buffer().map(|buffer| Self::Own(buffer.annotation()));
                own.or_else(|| Self::behind(view.first_exporter(py)))
            }
            Some(Shortcut::Library(Library::PyTorch(_)) | Shortcut::Inline(..) | Shortcut::None) => None,
            None if !argument.get_type().hasattr(intern!(py, "__cuda_array_interface__")).ok()? => None,
            // A slice of NumPy's or CuPy's names the array that it is of.
            _ => match argument.getattr_opt(intern!(py, "base")).ok()? {
                Some(base) if base.get_type().is(argument.get_type()) => Some(Self::Foreign(base)),
                _ => Some(Self::Foreign(argument.clone())),
            },
        }
    }

    /// Whether a copy from `source` to `destination`, which this is [behind](Self::behind), writes less than all of it.
    pub fn is_partly_written(&self, source: &Bound<'py, PyAny>, destination: &Bound<'py, PyAny>) -> bool {
        let py = destination.py();
        let opaque = |array: &Bound<'py, PyAny>| array.cast::<OpaqueArray>().ok()?.get().shared(py).ok();
        if let Some(array) = opaque(destination) {
            return array.shares_memory();
        }
        let bytes_of =
            |array: &Bound<'py, PyAny>| array.getattr(intern!(py, "nbytes")).ok()?.extract::<usize>().ok();
        let (part, whole) = if let Ok(buffer) = destination.cast::<Buffer>() {
            buffer.get().try_open(py).map(|open| (open.buffer.size(), open.buffer.allocation_size())).unzip()
        } else {
            let view = StridedMemoryView::behind(destination).map(|view| view.get().core());
            let part = view.map(|view| view.layout().volume() * view.layout().item_size());
            let whole = match self {
                Self::Own(_) => view.and_then(|view| view.buffer()).map(cupria::Buffer::allocation_size),
                Self::Foreign(array) => bytes_of(array),
            };
            (part.or_else(|| bytes_of(destination)), whole)
        };
        // Only an opaque array may be copied to the start of something larger.
        let written = opaque(source).map(|array| array.options().size()).or(part);
        written.zip(whole).is_some_and(|(written, whole)| written < whole)
    }

    /// The memory of a texture or a surface, and whether it is a surface.
    pub fn behind_texture(argument: &Bound<'py, PyAny>) -> Option<(Self, bool)> {
        let py = argument.py();
        match argument.cast::<TextureObject>() {
            Ok(texture) => Some((Self::Own(texture.get().inner.try_open(py)?.annotation()?), false)),
            Err(_) => {
                let surface = argument.cast::<SurfaceObject>().ok()?;
                Some((Self::Own(surface.get().inner.try_open(py)?.annotation()?), true))
            }
        }
    }

    /// Also for a tensor of integers, which can have no history either, and may hold anything in its bytes.
    pub fn behind_bytes(argument: &Bound<'py, PyAny>) -> Option<Self> {
        Self::behind(argument).or_else(|| Self::of_integer_tensor(&Tensor::behind(argument)?.object))
    }

    fn of_integer_tensor(tensor: &Bound<'py, PyAny>) -> Option<Self> {
        let py = tensor.py();
        let dtype = tensor.getattr(intern!(py, "dtype")).ok()?;
        for kind in [intern!(py, "is_floating_point"), intern!(py, "is_complex")] {
            dtype.getattr(kind).and_then(|flag| flag.is_truthy()).ok().filter(|is_of_kind| !is_of_kind)?;
        }
        let base = tensor.getattr(intern!(py, "_base")).ok()?;
        Some(Self::Foreign(if base.is_none() { tensor.clone() } else { base }))
    }

    pub fn history(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self {
            Self::Own(annotation) => {
                Ok(annotation.get().and_then(|any| any.downcast_ref()).map(|own: &PythonOwner| own.bind(py)))
            }
            Self::Foreign(array) => {
                let by_id = module(py)?.getattr(intern!(py, "HISTORIES_BY_ID"))?;
                by_id.cast::<PyDict>()?.get_item(array.as_ptr().addr())
            }
        }
    }

    pub fn add_history(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let module = module(py)?;
        crate::cycles::watch(py);
        let history = match self {
            Self::Own(annotation) => module
                .call_method0("History")
                .inspect(|history| drop(annotation.set(Box::new(PythonOwner::new(history))))),
            Self::Foreign(array) => module.call_method1("History", (array,)),
        };
        CLASSES.has_any_history.store(true, Relaxed);
        history
    }

    pub fn downgrade(&self) -> Option<WeakWorkspace> {
        match self {
            Self::Own(annotation) => Some(WeakWorkspace::Own(Arc::downgrade(annotation))),
            Self::Foreign(array) => weak_reference(array).map(WeakWorkspace::Foreign),
        }
    }
}

impl WeakWorkspace {
    pub fn upgrade<'py>(&self, py: Python<'py>) -> Option<Workspace<'py>> {
        match self {
            Self::Own(annotation) => annotation.upgrade().map(Workspace::Own),
            Self::Foreign(array) => referent(py, array).map(Workspace::Foreign),
        }
    }
}
