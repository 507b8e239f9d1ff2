//! Tells autograd of cupria's copies.

use std::sync::Arc;

use pyo3::prelude::*;

use super::autograd::{Tensor, Work};
use super::repeated::RepeatedWork;
use super::workspace::{Workspace, has_any_history};
use crate::error::detached;

/// Whether a copy between two buffers needs a [`CheckedCopy`].
#[inline(always)]
pub fn may_concern_buffers() -> bool {
    has_any_history() || cupria::may_be_building_graph()
}

/// A copy that autograd allows, and is still to be told of.
#[must_use]
pub struct CheckedCopy<'py> {
    py: Python<'py>,
    work: Work<'py>,
    for_graph: Option<RepeatedWork>,
}

impl<'py> CheckedCopy<'py> {
    /// Fails if autograd refuses the copy.
    #[inline(never)]
    pub fn new(source: &Bound<'py, PyAny>, destination: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = source.py();
        let operands = [(source, Some(false)), (destination, Some(true))].into_iter();
        let tensors = operands.clone().filter_map(|(array, writes)| Some((Tensor::behind(array)?, writes)));
        // The rest of a workspace keeps its values, so a copy to a part of it must not end its history.
        let workspaces = operands.filter_map(|(array, writes)| {
            let workspace = Workspace::behind_bytes(array)?;
            let writes = writes.filter(|&writes| !(writes && workspace.is_partly_written(source, array)));
            Some((workspace, writes))
        });
        let mut work = Work::on(tensors.clone());
        if work.needs_check(py) {
            work.check(py, None, tensors.clone(), workspaces.clone())?;
        }
        let for_graph = cupria::may_be_building_graph()
            .then(|| RepeatedWork::new(None, tensors, workspaces).in_present_grad_mode(py));
        Ok(Self { py, work, for_graph })
    }

    /// Also tells the graph that `stream` may be capturing.
    #[inline(never)]
    pub fn note_enqueued(mut self, stream: &cupria::Stream) -> PyResult<()> {
        if let Some(repeated) = self.for_graph {
            detached(self.py, || stream.keep_in_capture(Arc::new(repeated)))?;
        }
        self.work.note_enqueued()
    }
}
