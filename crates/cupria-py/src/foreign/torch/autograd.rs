//! Tells PyTorch which tensors cupria's work has written, and autograd that it has no gradient for them.

use std::borrow::Cow;

use cupria::Kernel;
use pyo3::prelude::*;

use super::PyTorch;
use crate::foreign::Library;
use crate::foreign::classes::{self, Shortcut};
use crate::launch::CLASSES;
use crate::tensor_map::TensorMapDescriptor;
use crate::view::StridedMemoryView;

/// An object that is known to be a tensor.
pub struct Tensor<'a, 'py> {
    object: Cow<'a, Bound<'py, PyAny>>,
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

/// Call this once a kernel is enqueued, or put in a graph, with these arguments at these positions.
#[inline(never)]
pub fn note_launch<'a, 'py: 'a>(
    kernel: &Kernel,
    arguments: impl Iterator<Item = (usize, &'a Bound<'py, PyAny>)> + Clone,
) -> PyResult<()> {
    note_work(|| format!("kernel {kernel}"), arguments, |position| kernel.may_write(position))
}

/// The same for a copy. The source is left out if it cannot be a tensor.
#[inline(never)]
pub fn note_copy<'py>(source: Option<&Bound<'py, PyAny>>, destination: &Bound<'py, PyAny>) -> PyResult<()> {
    let operands = std::iter::once(destination).chain(source).enumerate();
    note_work(|| "a copy by cupria".to_owned(), operands, |position| Some(position == 0))
}

/// Where `writes` has no answer, the tensor keeps its version: no `const` could put a false alarm right.
#[inline(always)]
fn note_work<'a, 'py: 'a>(
    name: impl FnOnce() -> String,
    arguments: impl Iterator<Item = (usize, &'a Bound<'py, PyAny>)> + Clone,
    writes: impl Fn(usize) -> Option<bool>,
) -> PyResult<()> {
    let tensors = arguments.filter_map(|(position, argument)| {
        let tensor = Tensor::behind(argument)?;
        let is_written = writes(position).filter(|_| !tensor.is_behind_map);
        Some((tensor, is_written))
    });
    let mut pytorch = None;
    let mut is_recorded = false;
    for (Tensor { object, torch, .. }, is_written) in tensors.clone() {
        pytorch = Some((object.py(), torch));
        // SAFETY: a `Tensor` holds one, and the library of its class.
        unsafe {
            if is_written == Some(true) {
                torch.mark_changed(&object);
            }
            is_recorded |= torch.is_recorded_by_autograd(&object);
        }
    }
    match pytorch {
        Some((py, torch)) if is_recorded || torch.is_in_forward_mode(py) => {
            add_history(py, name(), tensors.collect())
        }
        _ => Ok(()),
    }
}

#[cold]
fn add_history(py: Python<'_>, name: String, tensors: Vec<(Tensor<'_, '_>, Option<bool>)>) -> PyResult<()> {
    let those = |are_read| {
        let chosen = tensors.iter().filter(|(_, is_written)| (*is_written == Some(false)) == are_read);
        Vec::from_iter(chosen.map(|(tensor, _)| &*tensor.object))
    };
    py.import("cupria._pytorch.autograd")?
        .call_method1("note_work", (name, those(false), those(true)))
        .map(drop)
}
