//! Memory that is not a tensor's, through which a gradient could be lost between two kernels.
//!
//! Only a tensor can have a history. So such memory gets an empty tensor that stands in for it, from the first time that
//! it is computed from one which requires a gradient.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cupria::WeakBuffer;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyWeakrefReference};

use crate::foreign::Library;
use crate::foreign::classes::{self, Shortcut};
use crate::interpreter::PythonOwner;
use crate::launch::CLASSES;
use crate::memory::Buffer;
use crate::view::StridedMemoryView;

const MODULE: &str = "cupria._pytorch.autograd";

pub enum Workspace<'py> {
    Own(cupria::Buffer),
    /// The array that owns the memory.
    Foreign(Bound<'py, PyAny>),
}

pub enum WeakWorkspace {
    Own(WeakBuffer),
    Foreign(PythonOwner),
}

/// Until this is true, work on no tensor need not be shown to autograd.
#[inline(always)]
pub fn has_any_stand_in() -> bool {
    CLASSES.has_any_stand_in.load(Relaxed)
}

/// Whether cupria has been given any tensor.
#[inline(always)]
pub fn has_met_pytorch() -> bool {
    CLASSES.has_met_pytorch.load(Relaxed)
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
            return Some(Self::Own(buffer.get().try_open(py)?.buffer.clone()));
        }
        if CLASSES.is_buffer_or_number(argument) {
            return None;
        }
        match classes::shortcut(argument) {
            Some(Shortcut::View | Shortcut::Array) => {
                let view = StridedMemoryView::behind(argument)?.get();
                let own = view.core().buffer().cloned().map(Self::Own);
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

    /// A tensor of integers can have no history either, and a kernel may keep anything in its bytes.
    pub fn of_integer_tensor(tensor: &Bound<'py, PyAny>) -> Option<Self> {
        let py = tensor.py();
        let dtype = tensor.getattr(intern!(py, "dtype")).ok()?;
        for kind in [intern!(py, "is_floating_point"), intern!(py, "is_complex")] {
            dtype.getattr(kind).and_then(|flag| flag.is_truthy()).ok().filter(|is_of_kind| !is_of_kind)?;
        }
        let base = tensor.getattr(intern!(py, "_base")).ok()?;
        Some(Self::Foreign(if base.is_none() { tensor.clone() } else { base }))
    }

    pub fn stand_in(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        static STAND_INS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        match self {
            Self::Own(buffer) => Ok(buffer
                .annotation()
                .and_then(|any| any.downcast_ref())
                .map(|own: &PythonOwner| own.bind(py))),
            Self::Foreign(array) => {
                STAND_INS.import(py, MODULE, "STAND_INS")?.get_item(array.as_ptr().addr())
            }
        }
    }

    pub fn add_stand_in(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let module = py.import(MODULE)?;
        CLASSES.has_any_stand_in.store(true, Relaxed);
        match self {
            Self::Own(buffer) => module
                .call_method0("new_stand_in")
                .inspect(|stand_in| buffer.annotate(Arc::new(PythonOwner::new(stand_in)))),
            Self::Foreign(array) => module.call_method1("new_stand_in", (array,)),
        }
    }

    pub fn downgrade(&self) -> Option<WeakWorkspace> {
        match self {
            Self::Own(buffer) => Some(WeakWorkspace::Own(buffer.downgrade())),
            Self::Foreign(array) => weak_reference(array).map(WeakWorkspace::Foreign),
        }
    }
}

impl WeakWorkspace {
    pub fn upgrade<'py>(&self, py: Python<'py>) -> Option<Workspace<'py>> {
        match self {
            Self::Own(buffer) => buffer.upgrade().map(Workspace::Own),
            Self::Foreign(array) => referent(py, array).map(Workspace::Foreign),
        }
    }
}
