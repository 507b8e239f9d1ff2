//! What a prepared launch or a graph's node reads and writes, so that autograd is told at each launch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cupria::{Kernel, SharedOwner};
use cupria_py_interpreter::cell::cached;
use cupria_py_interpreter::gil::{DetachedRef, attach};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use super::PyTorch;
use super::autograd::{self, Tensor, Work, Writes};
use super::workspace::{Overwritten, WeakWorkspace, Workspace, has_any_history, referent, weak_reference};
use crate::interpreter::PythonOwner;

/// A kernel or a copy. It keeps no argument alive, since another library's graph must not hold that library's tensors.
pub struct RepeatedWork {
    kernel: Option<Kernel>,
    tensors: Vec<(PythonOwner, Writes)>,
    workspaces: Vec<(WeakWorkspace, Writes)>,
    may_need_gradient: bool,
    serial: u64,
}

impl RepeatedWork {
    pub(super) fn new<'a, 'py: 'a>(
        kernel: Option<&Kernel>,
        tensors: impl Iterator<Item = (Tensor<'a, 'py>, Writes)>,
        workspaces: impl Iterator<Item = (Workspace<'py>, Writes)>,
    ) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            kernel: kernel.cloned(),
            tensors: tensors
                .filter_map(|(tensor, writes)| Some((weak_reference(&tensor.object)?, writes)))
                .collect(),
            workspaces: workspaces
                .filter_map(|(workspace, writes)| Some((workspace.downgrade()?, writes)))
                .collect(),
            may_need_gradient: true,
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn of_launch(kernel: &Kernel, arguments: &[Bound<'_, PyAny>]) -> Self {
        let tensors = autograd::tensors_of(kernel, arguments.iter());
        Self::new(Some(kernel), tensors, autograd::workspaces_of(kernel, arguments.iter()))
    }

    /// What is added to a graph under `torch.no_grad()` needs no gradient at any launch.
    pub(super) fn in_present_grad_mode(self, py: Python<'_>) -> Self {
        Self { may_need_gradient: is_grad_enabled(py).unwrap_or(true), ..self }
    }

    /// Fails if autograd refuses the work. The result is to be told once that is enqueued.
    #[inline(never)]
    pub fn before_launch<'py>(&self, py: Python<'py>) -> PyResult<Work<'py>> {
        let tensors = self
            .tensors
            .iter()
            .filter_map(|(tensor, writes)| Some((Tensor::owned(referent(py, tensor)?)?, *writes)));
        let mut work = Work::on(tensors.clone());
        let workspaces =
            self.workspaces.iter().filter_map(|(workspace, writes)| Some((workspace.upgrade(py)?, *writes)));
        if self.may_need_gradient && work.needs_check(py) {
            work.check(py, self.kernel.as_ref(), tensors, workspaces)?;
        } else if has_any_history() {
            for (workspace, _) in workspaces.filter(|(_, writes)| *writes == Some(true)) {
                workspace.history(py)?.into_iter().for_each(|history| work.overwritten.add(history));
            }
        }
        Ok(work)
    }
}

/// `None` if the program has not imported PyTorch.
fn is_grad_enabled(py: Python<'_>) -> Option<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    PyTorch::known(py).map(PyTorch::is_grad_enabled).or_else(|| {
        let find = || PyResult::Ok(py.import("sys")?.getattr("modules")?.cast_into::<PyDict>()?.unbind());
        let torch = cached(py, &MODULES, find).ok()?.bind(py).get_item(intern!(py, "torch")).ok()??;
        torch.call_method0(intern!(py, "is_grad_enabled")).ok()?.is_truthy().ok()
    })
}

/// The kernels and copies of a graph, in the order in which they were added, and then its memcpy nodes.
#[derive(Clone)]
pub struct GraphWork(Arc<[Arc<RepeatedWork>]>);

impl GraphWork {
    pub fn of(graph: &cupria::graph::Graph) -> Self {
        let mut nodes: Vec<Arc<RepeatedWork>> =
            graph.owners().into_iter().filter_map(|owner| owner.downcast().ok()).collect();
        nodes.extend(graph.copies().into_iter().map(|[source, destination]| {
            let is_whole = destination.size() == destination.allocation_size();
            let buffers = [(source, Some(false)), (destination, is_whole.then_some(true))].into_iter();
            let workspaces = buffers.map(|(buffer, writes)| (Workspace::Own(buffer.annotation()), writes));
            Arc::new(RepeatedWork::new(None, std::iter::empty(), workspaces))
        }));
        nodes.sort_by_key(|node| node.serial);
        Self(nodes.into())
    }

    /// Comes before the launch, since autograd may refuse a node only once another has passed it a history.
    /// Returns what is overwritten if every node runs. That is nothing if one adds a history, as it may do so last.
    pub fn note_launch<'py>(&self, py: Python<'py>) -> PyResult<Overwritten<'py>> {
        let mut overwritten = Overwritten::default();
        let mut checked = self.0.iter().map(|node| node.before_launch(py)).collect::<PyResult<Vec<_>>>()?;
        if !checked.iter().any(Work::adds_history) {
            for work in &mut checked {
                overwritten.take_from(&mut work.overwritten);
                work.note_enqueued()?;
            }
            return Ok(overwritten);
        }
        // A node may feed one that was added before it, so this goes round until a history reaches no further one.
        let mut waiting: Vec<_> = self.0.iter().collect();
        loop {
            let count = waiting.len();
            for node in std::mem::take(&mut waiting) {
                let mut work = node.before_launch(py)?;
                waiting.extend((!work.adds_history()).then_some(node));
                work.overwritten = Overwritten::default();
                work.note_enqueued()?;
            }
            if waiting.len() == count {
                return Ok(overwritten);
            }
        }
    }
}

/// A launch, of which a graph makes a [`RepeatedWork`] if it takes the kernel.
pub struct LaunchForGraphs<'a>(pub &'a Kernel, pub &'a [DetachedRef]);

impl cupria::Borrowed for LaunchForGraphs<'_> {
    fn to_owner(&self) -> SharedOwner {
        let repeated = attach(|py| {
            let arguments: Vec<_> = self.1.iter().map(|argument| argument.bind(py).to_owned()).collect();
            RepeatedWork::of_launch(self.0, &arguments).in_present_grad_mode(py)
        });
        repeated.map_or_else(|| Arc::new(()) as SharedOwner, |repeated| Arc::new(repeated))
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
