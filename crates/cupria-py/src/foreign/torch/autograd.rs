//! Tells PyTorch which tensors cupria's work has written, and autograd that it has no gradient for them.

use std::borrow::Cow;
use std::sync::Arc;

use cupria::Kernel;
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::PyTorch;
use super::repeated::RepeatedWork;
use super::workspace::{Workspace, has_any_stand_in, has_met_pytorch};
use crate::error::detached;
use crate::foreign::Library;
use crate::foreign::classes::{self, Shortcut};
use crate::launch::CLASSES;
use crate::tensor_map::TensorMapDescriptor;
use crate::view::StridedMemoryView;

/// An object that is known to be a tensor.
pub struct Tensor<'a, 'py> {
    pub(super) object: Cow<'a, Bound<'py, PyAny>>,
    pub torch: &'static PyTorch,
    /// A kernel's parameters do not tell whether it writes through a tensor map.
    is_behind_map: bool,
}

impl<'a, 'py> Tensor<'a, 'py> {
    /// The argument if it is a tensor, or the tensor that it is a view or a tensor map of.
    #[inline(always)]
    pub fn behind(argument: &'a Bound<'py, PyAny>) -> Option<Self> {
        if CLASSES.is_buffer_or_number(argument) {
            return None;
        }
        // SAFETY: the shortcut is that of the argument's class.
        unsafe { Self::by_shortcut(argument, classes::shortcut(argument)) }
    }

    /// The object if it is a tensor itself.
    pub(super) fn owned(object: Bound<'py, PyAny>) -> Option<Self> {
        let torch = Tensor::behind(&object)?.torch;
        Some(Self { object: Cow::Owned(object), torch, is_behind_map: false })
    }

    /// # Safety
    /// The shortcut must be that of the argument's class.
    #[inline(always)]
    pub unsafe fn by_shortcut(argument: &'a Bound<'py, PyAny>, shortcut: Option<Shortcut>) -> Option<Self> {
        match shortcut {
            Some(Shortcut::Library(Library::PyTorch(torch))) => {
                Some(Self { object: Cow::Borrowed(argument), torch, is_behind_map: false })
            }
            Some(Shortcut::View | Shortcut::Array) => {
                let view = StridedMemoryView::behind(argument)?.get();
                view.is_of_tensor().then(|| Self::behind_view(view, argument.py()))?
            }
            None => Self::behind_map(argument.cast_exact().ok()?),
            _ => None,
        }
    }

    #[inline(never)]
    fn behind_view(view: &'a StridedMemoryView, py: Python<'py>) -> Option<Self> {
        Self::behind(view.first_exporter(py))
    }

    #[inline(never)]
    fn behind_map(map: &Bound<'py, TensorMapDescriptor>) -> Option<Self> {
        let view = map.get().described.get(map.py()).view.bind(map.py());
        let Tensor { object, torch, .. } = Tensor::behind(&view)?;
        Some(Self { object: Cow::Owned(object.into_owned()), torch, is_behind_map: true })
    }
}

/// Whether work writes an array, if that is known. If it is not, a tensor keeps its version: no `const` could put a
/// false alarm right.
pub(super) type Writes = Option<bool>;

#[inline(always)]
pub(super) fn tensors_of<'a, 'py: 'a>(
    kernel: &Kernel,
    arguments: impl Iterator<Item = &'a Bound<'py, PyAny>>,
) -> impl Iterator<Item = (Tensor<'a, 'py>, Writes)> {
    arguments.enumerate().filter_map(|(position, argument)| {
        let tensor = Tensor::behind(argument)?;
        let writes = kernel.may_write(position).filter(|_| !tensor.is_behind_map);
        Some((tensor, writes))
    })
}

/// Integers have no gradient.
pub(super) fn workspaces_of<'a, 'py: 'a>(
    kernel: &Kernel,
    arguments: impl Iterator<Item = &'a Bound<'py, PyAny>>,
) -> impl Iterator<Item = (Workspace<'py>, Writes)> {
    arguments.enumerate().filter_map(|(position, argument)| {
        let workspace = match kernel.pointee(position) {
            Some(number) if number.is_integer() => None,
            Some(_) => Workspace::behind(argument),
            None => Workspace::behind(argument)
                .or_else(|| Workspace::of_integer_tensor(&Tensor::behind(argument)?.object)),
        };
        Some((workspace?, kernel.may_write(position)))
    })
}

fn name_of(kernel: Option<&Kernel>) -> String {
    kernel.map_or_else(|| "a copy by cupria".to_owned(), |kernel| format!("kernel {kernel}"))
}

/// Call this before a kernel is enqueued, or put in a graph.
#[inline(never)]
pub fn before_launch<'a, 'py>(
    py: Python<'py>,
    kernel: &Kernel,
    arguments: &'a [Bound<'py, PyAny>],
) -> PyResult<Work<'a, 'py>> {
    let workspaces = workspaces_of(kernel, arguments.iter());
    Work::on(tensors_of(kernel, arguments.iter())).checked(py, Some(kernel), workspaces)
}

/// Whether a copy between two buffers needs [`noting_copy`].
#[inline(always)]
pub fn may_concern_buffers() -> bool {
    has_met_pytorch() && (has_any_stand_in() || cupria::may_be_building_graph())
}

/// Runs `copy`, and tells autograd of it, and the graph that `stream` may be capturing.
#[inline(never)]
pub fn noting_copy<'py>(
    source: &Bound<'py, PyAny>,
    destination: &Bound<'py, PyAny>,
    stream: impl FnOnce() -> PyResult<Option<cupria::Stream>>,
    copy: impl FnOnce() -> PyResult<()>,
) -> PyResult<()> {
    let py = source.py();
    let operands = [(source, Some(false)), (destination, Some(true))].into_iter();
    let tensors = operands.clone().filter_map(|(array, writes)| Some((Tensor::behind(array)?, writes)));
    let workspaces = operands.filter_map(|(array, writes)| Some((Workspace::behind(array)?, writes)));
    let work = Work::on(tensors.clone()).checked(py, None, workspaces.clone())?;
    copy()?;
    if has_met_pytorch()
        && cupria::may_be_building_graph()
        && let Some(stream) = stream()?
    {
        let repeated = Arc::new(RepeatedWork::new(None, tensors, workspaces).in_present_grad_mode(py));
        detached(py, || stream.keep_in_capture(repeated))?;
    }
    work.note_enqueued()
}

/// A kernel or a copy that autograd does not refuse.
#[must_use]
pub struct Work<'a, 'py> {
    tensors: SmallVec<[(Tensor<'a, 'py>, Writes); 6]>,
    /// The function that gives the outputs their history, if they need one.
    add_history: Option<Bound<'py, PyAny>>,
}

impl<'a, 'py> Work<'a, 'py> {
    #[inline(always)]
    pub(super) fn on(tensors: impl Iterator<Item = (Tensor<'a, 'py>, Writes)>) -> Self {
        let mut work = Self { tensors: SmallVec::new(), add_history: None };
        tensors.for_each(|tensor| work.tensors.push(tensor));
        work
    }

    #[inline(always)]
    fn is_recorded(&self) -> bool {
        // SAFETY: a `Tensor` holds one, and the library of its class.
        self.tensors.iter().any(|(tensor, _)| unsafe { tensor.torch.is_recorded_by_autograd(&tensor.object) })
    }

    #[inline(always)]
    pub(super) fn checked(
        mut self,
        py: Python<'py>,
        kernel: Option<&Kernel>,
        workspaces: impl Iterator<Item = (Workspace<'py>, Writes)>,
    ) -> PyResult<Self> {
        let is_forward_mode =
            self.tensors.first().is_some_and(|(tensor, _)| tensor.torch.is_in_forward_mode(py));
        if is_forward_mode || has_any_stand_in() || self.is_recorded() {
            self.check(py, is_forward_mode, kernel, workspaces)?;
        }
        Ok(self)
    }

    #[cold]
    fn check(
        &mut self,
        py: Python<'py>,
        is_forward_mode: bool,
        kernel: Option<&Kernel>,
        workspaces: impl Iterator<Item = (Workspace<'py>, Writes)>,
    ) -> PyResult<()> {
        let mut new_outputs = SmallVec::<[_; 4]>::new();
        for (workspace, writes) in workspaces {
            match workspace.stand_in(py)?.and_then(Tensor::owned) {
                // A workspace has no `detach`, so it is work with no gradient that ends its history.
                Some(stand_in) if writes == Some(true) && !stand_in.torch.is_grad_enabled() => {
                    stand_in.object.call_method0(intern!(py, "detach_"))?;
                }
                Some(stand_in) => self.tensors.push((stand_in, writes)),
                None if writes != Some(false) => new_outputs.push(workspace),
                None => {}
            }
        }
        let is_recorded = self.is_recorded();
        if !(is_recorded || is_forward_mode) {
            return Ok(());
        }
        for workspace in new_outputs.iter().filter(|_| is_recorded) {
            let stand_in = workspace.stand_in(py)?.map_or_else(|| workspace.add_stand_in(py), Ok)?;
            self.tensors.extend(Tensor::owned(stand_in).zip(Some(None)));
        }
        let those = |are_read| {
            let chosen = self.tensors.iter().filter(|(_, writes)| (*writes == Some(false)) == are_read);
            Vec::from_iter(chosen.map(|(tensor, _)| &*tensor.object))
        };
        let module = py.import("cupria._pytorch.autograd")?;
        self.add_history =
            Some(module.call_method1("check_work", (name_of(kernel), those(false), those(true)))?);
        Ok(())
    }

    pub(super) fn adds_history(&self) -> bool {
        self.add_history.is_some()
    }

    #[inline(never)]
    pub fn note_enqueued(self) -> PyResult<()> {
        for (tensor, _) in self.tensors.iter().filter(|(_, writes)| *writes == Some(true)) {
            // SAFETY: a `Tensor` holds one, and the library of its class.
            unsafe { tensor.torch.mark_changed(&tensor.object) };
        }
        self.add_history.map_or(Ok(()), |add_history| add_history.call0().map(drop))
    }
}
