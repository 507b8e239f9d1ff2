//! What a prepared launch or a graph's kernel reads and writes, so that autograd is told at each launch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cupria::{Kernel, SharedOwner};
use cupria_py_interpreter::gil::{DetachedRef, attach};
use pyo3::prelude::*;

use super::autograd::{self, Tensor, Work, Writes};
use super::workspace::{WeakWorkspace, referent, weak_reference};
use crate::interpreter::PythonOwner;

/// It keeps no argument alive, since another library's graph must not hold that library's tensors.
pub struct RepeatedLaunch {
    kernel: Kernel,
    tensors: Vec<(PythonOwner, Writes)>,
    workspaces: Vec<(WeakWorkspace, Writes)>,
    /// A kernel that was added to a graph under `torch.no_grad()` needs no gradient at any launch.
    may_need_gradient: bool,
    /// Puts a graph's kernels in the order in which they were added.
    serial: u64,
}

impl RepeatedLaunch {
    pub fn new<'a, 'py: 'a>(
        kernel: &Kernel,
        arguments: impl Iterator<Item = &'a Bound<'py, PyAny>> + Clone,
    ) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let tensors = autograd::tensors_of(kernel, arguments.clone());
        let workspaces = autograd::workspaces_of(kernel, arguments);
        Self {
            kernel: kernel.clone(),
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

    /// As [`autograd::before_launch`].
    #[inline(never)]
    pub fn before_launch<'py>(&self, py: Python<'py>) -> PyResult<Work<'py, 'py>> {
        let tensors = self
            .tensors
            .iter()
            .filter_map(|(tensor, writes)| Some((Tensor::owned(referent(py, tensor)?)?, *writes)));
        let work = Work::on(tensors);
        if !self.may_need_gradient {
            return Ok(work);
        }
        let workspaces =
            self.workspaces.iter().filter_map(|(workspace, writes)| Some((workspace.upgrade(py)?, *writes)));
        work.checked(py, || format!("kernel {}", self.kernel), workspaces)
    }

    /// Those of a graph's kernels, in order.
    pub fn all_of(graph: &cupria::graph::Graph) -> Arc<[Arc<Self>]> {
        let owners = graph.owners().into_iter();
        let mut launches: Vec<Arc<Self>> = owners.filter_map(|owner| owner.downcast().ok()).collect();
        launches.sort_by_key(|launch| launch.serial);
        launches.into()
    }
}

/// A launch, of which a graph makes a [`RepeatedLaunch`] if it takes the kernel.
pub struct LaunchForGraphs<'a>(pub &'a Kernel, pub &'a [DetachedRef]);

impl cupria::Borrowed for LaunchForGraphs<'_> {
    fn to_owner(&self) -> SharedOwner {
        let repeated = attach(|py| {
            let arguments: Vec<_> = self.1.iter().map(|argument| argument.bind(py).to_owned()).collect();
            let mut tensors = arguments.iter().filter_map(Tensor::behind);
            let may_need_gradient = tensors.next().is_none_or(|tensor| tensor.torch.is_grad_enabled());
            RepeatedLaunch { may_need_gradient, ..RepeatedLaunch::new(self.0, arguments.iter()) }
        });
        repeated.map_or_else(|| Arc::new(()) as SharedOwner, |repeated| Arc::new(repeated))
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
