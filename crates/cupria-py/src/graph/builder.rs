//! `GraphBuilder`.

use std::path::PathBuf;

use cupria::graph::{self as core, Action, Branching, CaptureMode};
use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::{PyNotImplementedError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::actions::{self, Any};
use super::definition::{GraphCondition, GraphDefinition};
use super::executable::Graph;
use super::options;
use crate::argument::FromArgument;
use crate::cycles::{Core, Wrapper};
use crate::error::{OrRaise, detached};
use crate::stream::Stream;

/// Captures into a graph the work that it is given in place of a stream.
///
/// A `with` block begins and ends the capture, and abandons it if the block raises. Inside it, `jit` kernels and
/// `cupria.Array` use the builder unless they are given a stream.
#[pyclass(frozen, weakref, subclass, module = "cupria.core.graph")]
pub struct GraphBuilder {
    /// Out of its place while a call uses it, so that no lock is held while that call may reach Python.
    builder: Mutex<Slot>,
    stream: Py<Stream>,
    is_join_required: bool,
}

enum Slot {
    Open(core::GraphBuilder),
    InUse,
    Closed,
}

impl GraphBuilder {
    fn assemble(builder: core::GraphBuilder, stream: Py<Stream>) -> Self {
        Self {
            is_join_required: builder.is_join_required(),
            builder: Mutex::new(Slot::Open(builder)),
            stream,
        }
    }

    pub(super) fn over(stream: Bound<'_, Stream>) -> PyResult<Self> {
        let core = crate::stream::accept(&stream)?.clone();
        Ok(Self::assemble(detached(stream.py(), || core::GraphBuilder::new(&core))?, stream.unbind()))
    }

    fn wrap_all(py: Python<'_>, builders: Vec<core::GraphBuilder>) -> PyResult<Vec<Bound<'_, Self>>> {
        let wrap = |builder: core::GraphBuilder| {
            let stream = Py::new(py, Stream::from(builder.stream().clone()))?;
            Bound::new(py, Self::assemble(builder, stream))
        };
        builders.into_iter().map(wrap).collect()
    }

    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.builder.lock()
    }

    fn with<T>(&self, call: impl FnOnce(&mut core::GraphBuilder) -> cupria::Result<T>) -> cupria::Result<T> {
        let mut slot = self.slot();
        let mut builder = match std::mem::replace(&mut *slot, Slot::InUse) {
            Slot::Open(builder) => builder,
            Slot::InUse => return Err(in_use()),
            Slot::Closed => {
                *slot = Slot::Closed;
                return Err(closed());
            }
        };
        drop(slot);
        let outcome = call(&mut builder);
        // A `close` meanwhile leaves the builder to be dropped here.
        if let slot @ Slot::InUse = &mut *self.slot() {
            *slot = Slot::Open(builder);
        }
        outcome
    }

    /// Unlike `with`, lets other threads ask at the same time.
    fn ask<T>(&self, question: impl FnOnce(&core::GraphBuilder) -> cupria::Result<T>) -> PyResult<T> {
        let answer = match &*self.slot() {
            Slot::Open(builder) => question(builder),
            Slot::InUse => Err(in_use()),
            Slot::Closed => Err(closed()),
        };
        answer.or_raise()
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut core::GraphBuilder) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || self.with(call))
    }

    pub fn add(&self, py: Python<'_>, action: Action) -> PyResult<()> {
        self.call(py, |builder| builder.add(action).map(drop))
    }

    /// The graph, for a call to which an unfinished builder is a wrong argument.
    pub fn finished_definition(&self, name: &str) -> PyResult<core::GraphDefinition> {
        let unfinished = || PyValueError::new_err(format!("{name} has not finished building"));
        if self.is_building()? {
            return Err(unfinished());
        }
        self.definition().map_err(|_| unfinished())
    }

    fn definition(&self) -> PyResult<core::GraphDefinition> {
        self.ask(core::GraphBuilder::definition)
    }

    /// The stream that takes the builder's work.
    pub fn open_stream(&self) -> PyResult<&Stream> {
        match &*self.slot() {
            Slot::Closed => Err(closed()),
            Slot::Open(builder) if builder.is_abandoned() => {
                Err(cupria::Error::state("the capture that this GraphBuilder was part of has ended"))
            }
            _ => Ok(self.stream.get()),
        }
        .or_raise()
    }

    fn take(&self) -> Option<core::GraphBuilder> {
        if let Slot::Open(builder) = std::mem::replace(&mut *self.slot(), Slot::Closed) {
            Some(builder)
        } else {
            None
        }
    }

    fn branch<'py>(
        &self,
        condition: &Bound<'py, GraphCondition>,
        branching: Branching,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let py = condition.py();
        let condition = &condition.get().0;
        PyTuple::new(py, Self::wrap_all(py, self.call(py, |builder| builder.branch(condition, branching))?)?)
    }
}

impl Wrapper for GraphBuilder {
    fn with_core(&self, _py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        if let Some(Slot::Open(builder)) = self.builder.try_lock().as_deref() {
            builder.graph().into_iter().for_each(|graph| look(graph));
        }
    }
}

struct Mode(CaptureMode);

impl FromArgument<'_, '_> for Mode {
    fn convert(mode: &Bound<'_, PyAny>) -> PyResult<Self> {
        match mode.extract().unwrap_or("") {
            "global" => Ok(Self(CaptureMode::Global)),
            "thread_local" => Ok(Self(CaptureMode::ThreadLocal)),
            "relaxed" => Ok(Self(CaptureMode::Relaxed)),
            _ => Err(PyValueError::new_err(format!(
                "Unsupported build mode: {mode}; use 'global', 'thread_local' or 'relaxed'"
            ))),
        }
    }
}

fn in_use() -> cupria::Error {
    cupria::Error::state("the GraphBuilder is in use by another call")
}

fn closed() -> cupria::Error {
    cupria::Error::state("GraphBuilder has been closed")
}

#[crate::pymethods]
impl GraphBuilder {
    #[new]
    fn new() -> PyResult<Self> {
        Err(PyNotImplementedError::new_err(
            "GraphBuilder objects cannot be instantiated directly; use Device.create_graph_builder or Stream.create_graph_builder",
        ))
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.stream)?;
        self.report(&visit)
    }

    /// Ends an open capture, and drops the graph.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let is_open = |builder: &core::GraphBuilder| builder.is_building() && !builder.is_join_required();
        detached(py, || self.take().filter(is_open).map_or(Ok(()), |mut builder| builder.end()))
    }

    /// Whether the builder has been closed or joined.
    #[getter]
    fn is_closed(&self) -> bool {
        matches!(*self.slot(), Slot::Closed)
    }

    /// The stream that is captured.
    #[getter]
    fn stream(&self) -> &Py<Stream> {
        &self.stream
    }

    /// Whether the builder came from `split`, and so ends by being joined.
    #[getter]
    fn is_join_required(&self) -> bool {
        self.is_join_required
    }

    /// The captured graph, once the capture has ended. A branch's can also be filled in by hand.
    #[getter]
    fn graph_definition<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        GraphDefinition::wrap(py, self.definition()?)
    }

    /// Starts the capture. `mode` says which threads are forbidden the calls that could not be replayed:
    /// "global", "thread_local" or, for none, "relaxed".
    #[pyo3(signature = (mode=Mode(CaptureMode::Relaxed)), text_signature = "($self, mode='relaxed')")]
    fn begin_building(this: Bound<'_, Self>, mode: Mode) -> PyResult<Bound<'_, Self>> {
        this.get().call(this.py(), |builder| builder.begin(mode.0)).map(|()| this)
    }

    /// Whether the capture has begun, and has not been ended.
    #[getter]
    fn is_building(&self) -> PyResult<bool> {
        self.ask(|builder| Ok(builder.is_building()))
    }

    /// Ends the capture. If it was invalidated, as by a sync, this raises, and there is no graph.
    fn end_building(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().call(this.py(), core::GraphBuilder::end).map(|()| this)
    }

    /// Makes a Graph, which can be launched.
    #[pyo3(signature = (options=None))]
    fn complete(&self, py: Python<'_>, options: Option<Any<'_, '_>>) -> PyResult<Graph> {
        options::instantiate(py, &self.definition()?, options)
    }

    /// Writes the graph in Graphviz's DOT language.
    #[pyo3(signature = (path, options=None))]
    fn debug_dot_print(&self, py: Python<'_>, path: PathBuf, options: Option<Any<'_, '_>>) -> PyResult<()> {
        options::write_dot(py, &self.definition()?, path, options)
    }

    /// This builder and `count - 1` others, whose work follows its work so far. Join them before the end.
    fn split<'py>(this: &Bound<'py, Self>, count: i64) -> PyResult<Bound<'py, PyTuple>> {
        let refuse = || {
            PyValueError::new_err(format!("Invalid split count: expecting >= 2 and <= 65536, got {count}"))
        };
        let py = this.py();
        let more =
            usize::try_from(count).ok().filter(|count| (2..=1 << 16).contains(count)).ok_or_else(refuse)? - 1;
        let forks = Self::wrap_all(py, this.get().call(py, |builder| builder.split(more))?)?;
        PyTuple::new(py, [vec![this.clone()], forks].concat())
    }

    /// Returns one of the builders, whose next work follows that of all. The others are closed.
    #[staticmethod]
    #[pyo3(signature = (*graph_builders))]
    fn join<'py>(graph_builders: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, Self>> {
        let builders: Vec<Bound<'py, Self>> = graph_builders.extract().map_err(|_| {
            PyTypeError::new_err("graph_builders: All arguments must be GraphBuilder instances")
        })?;
        let [first, _, ..] = &builders[..] else {
            return Err(PyValueError::new_err("Must join with at least two graph builders"));
        };
        let kept = builders.iter().find(|builder| !builder.get().is_join_required).unwrap_or(first);
        let (root, forks): (_, Vec<_>) =
            (kept.get(), builders.iter().filter(|builder| !builder.is(kept)).map(Bound::get).collect());
        root.call(kept.py(), |root| {
            forks.iter().try_for_each(|fork| fork.with(|fork| root.join(fork)))?;
            forks.iter().for_each(|fork| drop(fork.take()));
            Ok(())
        })
        .map(|()| kept.clone())
    }

    fn __cuda_stream__(&self, py: Python<'_>) -> PyResult<(u32, usize)> {
        Ok((0, self.open_stream()?.open(py)?.raw_for_call().0.addr()))
    }

    /// A condition for this graph's conditionals. With a `default_value`, each launch starts from that.
    #[pyo3(signature = (default_value=None))]
    fn create_condition<'py>(
        &self,
        py: Python<'py>,
        default_value: Option<u32>,
    ) -> PyResult<Bound<'py, PyAny>> {
        GraphCondition::wrap(py, self.call(py, |builder| builder.create_condition(default_value))?)
    }

    /// Adds a conditional, and returns the builder of what runs if the condition is not 0.
    fn if_then<'py>(&self, condition: &Bound<'py, GraphCondition>) -> PyResult<Bound<'py, PyAny>> {
        self.branch(condition, Branching::If)?.get_item(0)
    }

    /// Adds a conditional, and returns the builders of what runs if the condition is not 0, and if it is.
    fn if_else<'py>(&self, condition: &Bound<'py, GraphCondition>) -> PyResult<Bound<'py, PyTuple>> {
        self.branch(condition, Branching::IfElse)
    }

    /// Adds a conditional, and returns the builders of `count` branches, of which the condition is the index.
    fn switch<'py>(
        &self,
        condition: &Bound<'py, GraphCondition>,
        count: u32,
    ) -> PyResult<Bound<'py, PyTuple>> {
        self.branch(condition, Branching::Switch(count))
    }

    /// Adds a loop, and returns the builder of what runs until the condition is 0.
    fn while_loop<'py>(&self, condition: &Bound<'py, GraphCondition>) -> PyResult<Bound<'py, PyAny>> {
        self.branch(condition, Branching::While)?.get_item(0)
    }

    /// Adds a clone of the graph that `child` has finished building.
    fn embed(&self, child: &Bound<'_, Self>) -> PyResult<()> {
        let graph = child.get().finished_definition("Child graph")?;
        if !self.is_building()? {
            return Err(PyValueError::new_err("Parent graph is not being built"));
        }
        self.add(child.py(), Action::Child(graph))
    }

    /// Adds a function for the host, of any kind that `host_launch` takes.
    #[pyo3(signature = (r#fn, *, user_data=None))]
    fn callback(&self, r#fn: Any<'_, '_>, user_data: Option<Any<'_, '_>>) -> PyResult<()> {
        self.add(r#fn.py(), actions::callback(r#fn, user_data)?)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if !this.get().is_building()? {
            Self::begin_building(this.clone(), Mode(CaptureMode::Relaxed))?;
        }
        crate::current_stream::enter(&this).map(|()| this)
    }

    #[pyo3(signature = (exc_type, *_details))]
    fn __exit__(
        this: &Bound<'_, Self>,
        exc_type: Option<Any<'_, '_>>,
        _details: &Bound<'_, PyTuple>,
    ) -> PyResult<()> {
        crate::current_stream::exit(this)?;
        let py = this.py();
        let this = this.get();
        if exc_type.is_some() {
            py.detach(|| drop(this.take()));
        }
        if this.is_closed() || this.is_join_required || !this.is_building()? {
            return Ok(());
        }
        this.call(py, |builder| {
            builder.end()?;
            if builder.graph().map_or(Ok(false), core::GraphDefinition::is_empty)? {
                cupria::warn("the builder's block captured no work, so its graph is empty; give each launch and copy the builder as its stream");
            }
            Ok(())
        })
    }
}
