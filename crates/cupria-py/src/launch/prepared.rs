//! `PreparedLaunch`.

use cupria_py_interpreter::cell::Closable;
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, Nothing};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use super::{Purpose, config_of, kernel_of, with_packed};
use crate::cycles::{Core, Wrapper};
use crate::error::detached;
use crate::foreign::classes::{self, Shortcut};
use crate::foreign::streams::running_pytorch;
use crate::foreign::torch::repeated::RepeatedWork;
use crate::foreign::torch::workspace::has_any_history;
use crate::foreign::{CurrentStream, Library};
use crate::stream;
use crate::tensor_map::TensorMapDescriptor;
use crate::tuning::watch;
use crate::view::{Array, StridedMemoryView};

/// Does all of a `launch` but the enqueueing, for a loop that repeats one.
///
/// It keeps its arguments alive, and their numbers are fixed now. Each launch is ordered with its arrays' streams.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct PreparedLaunch(Closable<Prepared>);

struct Prepared {
    launch: cupria::PreparedLaunch<()>,
    /// Each tells whether PyTorch has replaced a tensor's memory since, and keeps the tensor alive.
    views_of_tensors: Vec<Py<StridedMemoryView>>,
    for_autograd: RepeatedWork,
}

impl Wrapper for PreparedLaunch {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.0.try_open(py).iter().for_each(|prepared| look(&prepared.launch));
    }
}

fn view_to_check(argument: &Bound<'_, PyAny>) -> PyResult<Option<Py<StridedMemoryView>>> {
    let view = match classes::shortcut(argument) {
        Some(Shortcut::Library(Library::PyTorch(_))) => StridedMemoryView::for_later_use(argument)?,
        Some(Shortcut::View) => argument.cast()?.clone(),
        Some(Shortcut::Array) => argument.cast::<Array>()?.get().as_view(argument.py()).clone(),
        _ => match argument.cast::<TensorMapDescriptor>() {
            Ok(map) => map.get().described.get(argument.py()).view(argument.py()).cast_into()?,
            Err(_) => return Ok(None),
        },
    };
    Ok(view.get().is_of_tensor().then(|| view.unbind()))
}

/// PyTorch captures on another stream than its current one. A launch that was prepared on that follows it there,
/// even with no tensor among its arguments, and does not run once outside the graph.
fn pytorch_captures(py: Python<'_>, stream: &cupria::Stream) -> PyResult<Option<cupria::Producer>> {
    let Some(pytorch) = running_pytorch(py) else { return Ok(None) };
    let producer = CurrentStream::default().of(py, pytorch, detached(py, || stream.device())?.ordinal())?;
    Ok(stream.has_handle(producer.stream()).then(|| producer.only_for_captures()))
}

fast_methods!(PreparedLaunch {
    /// Enqueues the kernel.
    launch() "($self)";
});

impl PreparedLaunch {
    #[inline(always)]
    fn launch(this: &Bound<'_, Self>, []: Given<'_, '_, 0>) -> PyResult<Nothing> {
        let prepared = &*this.get().0.open(this.py(), "PreparedLaunch")?;
        let py = this.py();
        prepared.views_of_tensors.iter().try_for_each(|view| view.get().check_memory(py))?;
        let mut for_autograd = None;
        if !prepared.views_of_tensors.is_empty() || has_any_history() {
            for_autograd = Some(prepared.for_autograd.before_launch(py)?);
        }
        watch::before_work(py, |journal| journal.save_launch(&prepared.launch))?;
        // SAFETY: what a kernel does is its author's concern.
        detached(py, || unsafe { prepared.launch.launch() })?;
        if let Some(work) = &mut for_autograd {
            work.note_enqueued()?;
        }
        Ok(None)
    }
}

#[crate::pymethods]
impl PreparedLaunch {
    #[new]
    #[pyo3(signature = (stream, config, kernel, *kernel_args))]
    fn new(
        stream: &Bound<'_, PyAny>,
        config: &Bound<'_, PyAny>,
        kernel: &Bound<'_, PyAny>,
        kernel_args: &Bound<'_, PyTuple>,
    ) -> PyResult<Self> {
        let py = stream.py();
        let arguments = kernel_args.as_slice();
        let config = config_of(config)?;
        let stream = stream::accept(stream)?;
        let stream = &*stream;
        let stream = &*detached(py, || stream.bind())?;
        let launch =
            with_packed(py, stream, kernel_of(kernel)?, Purpose::Preparation, arguments, |packer| {
                if let Some(producer) = pytorch_captures(py, stream)? {
                    // SAFETY: PyTorch is asked for its stream again at each launch.
                    unsafe { packer.submission().order_with(producer) };
                }
                detached(py, || packer.prepare(config))
            })?;
        let views_of_tensors = arguments
            .iter()
            .filter_map(|argument| view_to_check(argument).transpose())
            .collect::<PyResult<_>>()?;
        let for_autograd = RepeatedWork::of_launch(launch.kernel(), arguments);
        Ok(Self(Closable::new(Prepared { launch, views_of_tensors, for_autograd })))
    }

    /// Lets go of the arguments, once the launches so far have finished.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.report(&visit)?;
        let prepared = self.0.traversed(&visit);
        prepared.iter().flat_map(|prepared| &prepared.views_of_tensors).try_for_each(|view| visit.call(view))
    }
}
