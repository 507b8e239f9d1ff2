//! Tells PyTorch which tensors cupria's work has written, and autograd that it has no gradient for them.

use std::borrow::Cow;

use cupria::Kernel;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::PyTorch;
use super::workspace::{self, Overwritten, Workspace, has_any_history};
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

    #[inline(always)]
    pub fn writes(&self, kernel: &Kernel, position: usize) -> Writes {
        kernel.may_write(position).filter(|_| !self.is_behind_map)
    }

    #[inline(always)]
    fn requires_grad(&self) -> bool {
        // SAFETY: this holds a tensor, and the library of its class.
        unsafe { self.torch.requires_grad(&self.object) }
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
        let view = map.get().described.get(map.py()).view(map.py());
        let Tensor { object, torch, .. } = Tensor::behind(&view)?;
        Some(Self { object: Cow::Owned(object.into_owned()), torch, is_behind_map: true })
    }
}

/// Whether work writes an array, if that is known. If it is not, a tensor keeps its version: no `const` could put a
/// false alarm right.
pub type Writes = Option<bool>;

#[inline(always)]
pub(super) fn tensors_of<'a, 'py: 'a>(
    kernel: &Kernel,
    arguments: impl Iterator<Item = &'a Bound<'py, PyAny>>,
) -> impl Iterator<Item = (Tensor<'a, 'py>, Writes)> {
    arguments.enumerate().filter_map(|(position, argument)| {
        let tensor = Tensor::behind(argument)?;
        let writes = tensor.writes(kernel, position);
        Some((tensor, writes))
    })
}

/// Those among the arguments, and the kernel's variables. Integers have no gradient.
pub(super) fn workspaces_of<'a, 'py: 'a>(
    kernel: &Kernel,
    arguments: impl Iterator<Item = &'a Bound<'py, PyAny>>,
) -> impl Iterator<Item = (Workspace<'py>, Writes)> {
    let given = arguments.enumerate().filter_map(|(position, argument)| {
        if let Some((workspace, is_surface)) = Workspace::behind_texture(argument) {
            return Some((workspace, if is_surface { kernel.writes_surfaces() } else { Some(false) }));
        }
        let workspace = match kernel.pointee(position) {
            Some(number) if number.is_integer() => None,
            Some(_) => Workspace::behind(argument),
            None => Workspace::behind_bytes(argument),
        };
        Some((workspace?, kernel.may_write(position)))
    });
    given.chain(
        kernel.variable_annotations().map(|(variable, writes)| (Workspace::Own(variable), Some(writes))),
    )
}

fn name_of(kernel: Option<&Kernel>) -> String {
    kernel.map_or_else(|| "a copy by cupria".to_owned(), |kernel| format!("kernel {kernel}"))
}

/// For a launch whose `work` [needs a check](Work::needs_check).
#[cold]
pub fn check_launch<'py>(
    py: Python<'py>,
    work: &mut Work<'py>,
    kernel: &Kernel,
    arguments: &[Bound<'py, PyAny>],
) -> PyResult<()> {
    work.check(
        py,
        Some(kernel),
        tensors_of(kernel, arguments.iter()),
        workspaces_of(kernel, arguments.iter()),
    )
}

/// What autograd is to be told of a kernel or a copy.
#[derive(Default)]
pub struct Work<'py> {
    /// Known if the work has a tensor.
    torch: Option<&'static PyTorch>,
    requires_grad: bool,
    written: SmallVec<[Bound<'py, PyAny>; 4]>,
    /// The function that gives the outputs their history, if they need one.
    add_history: Option<Bound<'py, PyAny>>,
    pub overwritten: Overwritten<'py>,
}

impl<'py> Work<'py> {
    #[inline(always)]
    pub(super) fn on<'a>(tensors: impl Iterator<Item = (Tensor<'a, 'py>, Writes)>) -> Self
    where
        'py: 'a,
    {
        let mut work = Self::default();
        tensors.for_each(|(tensor, writes)| work.add(tensor, writes));
        work
    }

    #[inline(always)]
    pub fn has_tensor(&self) -> bool {
        self.torch.is_some()
    }

    #[inline(always)]
    pub fn add(&mut self, tensor: Tensor<'_, 'py>, writes: Writes) {
        self.torch = Some(tensor.torch);
        self.requires_grad = self.requires_grad || tensor.requires_grad();
        if writes == Some(true) {
            self.written.push(tensor.object.into_owned());
        }
    }

    /// Whether a gradient may be at stake, so that [`check`](Self::check) must come before the work.
    #[inline(always)]
    pub fn needs_check(&self, py: Python<'_>) -> bool {
        let is_at_stake =
            |torch: &PyTorch| (self.requires_grad && torch.is_grad_enabled()) || torch.is_in_forward_mode(py);
        has_any_history() || self.torch.is_some_and(is_at_stake)
    }

    /// Fails if autograd refuses the work.
    #[cold]
    pub(super) fn check<'a>(
        &mut self,
        py: Python<'py>,
        kernel: Option<&Kernel>,
        tensors: impl Iterator<Item = (Tensor<'a, 'py>, Writes)>,
        workspaces: impl Iterator<Item = (Workspace<'py>, Writes)>,
    ) -> PyResult<()>
    where
        'py: 'a,
    {
        let is_enabled = PyTorch::known(py).is_some_and(PyTorch::is_grad_enabled);
        // Tensors, and the histories of workspaces.
        let mut operands: SmallVec<[_; 8]> =
            tensors.map(|(tensor, writes)| (tensor.object.into_owned(), writes)).collect();
        let mut is_recorded = is_enabled && self.requires_grad;
        let mut new_outputs = SmallVec::<[_; 4]>::new();
        for (workspace, writes) in workspaces {
            match workspace.history(py)? {
                Some(history) if is_enabled => {
                    is_recorded = is_recorded || history.is_truthy()?;
                    operands.push((history, writes));
                }
                Some(history) if writes == Some(true) => self.overwritten.add(history),
                None if writes != Some(false) => new_outputs.push(workspace),
                _ => {}
            }
        }
        if !(is_recorded || self.torch.is_some_and(|torch| torch.is_in_forward_mode(py))) {
            return Ok(());
        }
        for workspace in new_outputs.iter().filter(|_| is_recorded) {
            operands.push((workspace.history(py)?.map_or_else(|| workspace.add_history(py), Ok)?, None));
        }
        let those = |are_read| {
            let chosen = operands.iter().filter(|(_, writes)| (*writes == Some(false)) == are_read);
            Vec::from_iter(chosen.map(|(operand, _)| operand))
        };
        let arguments = (name_of(kernel), those(false), those(true));
        let checked = workspace::module(py)?.call_method1("CheckedWork", arguments)?;
        self.add_history = Some(checked.getattr("add_history")?);
        Ok(())
    }

    pub(super) fn adds_history(&self) -> bool {
        self.add_history.is_some()
    }

    /// Whether a drop would free anything.
    #[inline(always)]
    pub fn needs_drop(&self) -> bool {
        self.written.spilled()
            || !self.written.is_empty()
            || self.add_history.is_some()
            || !self.overwritten.is_empty()
    }

    #[inline(always)]
    pub fn note_enqueued(&mut self) -> PyResult<()> {
        while let Some((tensor, torch)) = self.written.pop().zip(self.torch) {
            // SAFETY: it came from a `Tensor`, and all tensors have one layout.
            unsafe { torch.mark_changed(&tensor) };
        }
        if !self.overwritten.is_empty() {
            std::mem::take(&mut self.overwritten).end()?;
        }
        self.add_history.take().map_or(Ok(()), |add_history| add_history.call0().map(drop))
    }
}
