//! `GraphDefinition` and `GraphCondition`.

use std::path::PathBuf;

use cupria::graph::{self as core, Action};
use cupria_py_bindings::{HandleKind, handle};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySet, PyTuple, PyType};

use super::actions::Any;
use super::executable::Graph;
use super::node::GraphNode;
use super::options;
use super::place::{Added, Place, Position};
use crate::error::{detached, no_constructor};
use crate::identity::Identities;

/// A value that a kernel sets with `cudaGraphSetConditional`. Pass it to one as an argument.
#[pyclass(frozen, weakref, eq, module = "cupria.core.graph")]
#[derive(PartialEq)]
pub struct GraphCondition(pub core::Condition);

impl GraphCondition {
    pub fn wrap(py: Python<'_>, condition: core::Condition) -> PyResult<Bound<'_, PyAny>> {
        static CONDITIONS: Identities<(u64, u64)> = Identities::new();
        CONDITIONS
            .get_or_make(py, (condition.graph_id(), condition.raw()), || Bound::new(py, Self(condition)))
    }
}

#[crate::pymethods]
impl GraphCondition {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("GraphCondition", "create_condition")
    }

    /// The driver's CUgraphConditionalHandle, as an int.
    #[getter]
    fn handle(&self) -> u64 {
        self.0.raw()
    }

    fn __hash__(&self) -> u64 {
        self.0.raw()
    }

    fn __repr__(&self) -> String {
        format!("<GraphCondition handle={:#x}>", self.0.raw())
    }
}

/// A graph that is built node by node. A node that is added to it, not to another node, waits for nothing.
#[pyclass(frozen, subclass, extends = Place, module = "cupria.core.graph")]
pub struct GraphDefinition;

impl GraphDefinition {
    fn initializer(graph: core::GraphDefinition) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Place(Position::Start(graph))).add_subclass(Self)
    }

    pub fn wrap(py: Python<'_>, graph: core::GraphDefinition) -> PyResult<Bound<'_, PyAny>> {
        static GRAPHS: Identities<u64> = Identities::new();
        GRAPHS.get_or_make(py, graph.serial(), || Bound::new(py, Self::initializer(graph)))
    }

    pub fn core<'a>(this: &'a Bound<'_, Self>) -> &'a core::GraphDefinition {
        this.as_super().get().graph()
    }

    fn call<T: Send>(
        this: &Bound<'_, Self>,
        call: impl FnOnce(&core::GraphDefinition) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let graph = Self::core(this);
        detached(this.py(), || call(graph))
    }
}

#[crate::pymethods]
impl GraphDefinition {
    #[new]
    #[classmethod]
    #[pyo3(signature = (*args, **kwargs), text_signature = "()")]
    fn new(
        class: &Bound<'_, PyType>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let py = class.py();
        // A subclass's `__init__` may take any.
        if class.is(py.get_type::<Self>())
            && (!args.is_empty() || kwargs.is_some_and(|kwargs| !kwargs.is_empty()))
        {
            return Err(PyTypeError::new_err("GraphDefinition() takes no arguments"));
        }
        detached(py, core::GraphDefinition::new).map(Self::initializer)
    }

    /// Adds a node that does nothing.
    fn empty<'py>(this: &Bound<'py, Self>) -> Added<'py> {
        this.as_super().get().add(this.py(), Action::Empty)
    }

    /// A condition for this graph's conditional nodes. With a `default_value`, each launch starts from that.
    #[pyo3(signature = (default_value=None))]
    fn create_condition<'py>(
        this: &Bound<'py, Self>,
        default_value: Option<u32>,
    ) -> PyResult<Bound<'py, PyAny>> {
        GraphCondition::wrap(this.py(), Self::call(this, |graph| graph.create_condition(default_value))?)
    }

    /// Makes a Graph, which can be launched, and does not follow later edits.
    #[pyo3(signature = (options=None))]
    fn instantiate(this: &Bound<'_, Self>, options: Option<Any<'_, '_>>) -> PyResult<Graph> {
        options::instantiate(this.py(), Self::core(this), options)
    }

    /// Writes the graph in Graphviz's DOT language.
    #[pyo3(signature = (path, options=None))]
    fn debug_dot_print(this: &Bound<'_, Self>, path: PathBuf, options: Option<Any<'_, '_>>) -> PyResult<()> {
        options::write_dot(this.py(), Self::core(this), path, options)
    }

    /// The set of all nodes.
    fn nodes<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PySet>> {
        PySet::new(
            this.py(),
            GraphNode::wrap_all(this.py(), Self::call(this, core::GraphDefinition::nodes)?)?,
        )
    }

    /// The set of all pairs of a node and one that waits for it.
    fn edges<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PySet>> {
        let py = this.py();
        let edges = Self::call(this, core::GraphDefinition::edges)?;
        let (from, to): (Vec<_>, Vec<_>) = edges.into_iter().unzip();
        PySet::new(py, GraphNode::wrap_all(py, from)?.into_iter().zip(GraphNode::wrap_all(py, to)?))
    }

    /// Whether the graph still exists. One inside a node ends with that node.
    #[getter]
    fn is_valid(this: &Bound<'_, Self>) -> bool {
        let graph = Self::core(this);
        this.py().detach(|| graph.is_valid())
    }

    /// The number by which the driver's tools know the graph. Needs CUDA 13.1.
    #[getter]
    fn id(this: &Bound<'_, Self>) -> PyResult<u32> {
        Self::call(this, core::GraphDefinition::id)
    }

    /// The driver's CUgraph, or a null one if it is no longer valid. Reading it slows the graph's launches,
    /// since the driver must then keep the graph's resources for any clone.
    #[getter]
    fn handle<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let raw = Self::call(this, |graph| graph.is_valid().then(|| graph.raw()).transpose())?;
        handle(this.py(), HandleKind::CUgraph, raw.unwrap_or_default().0 as u64)
    }

    fn __eq__(this: &Bound<'_, Self>, other: &Bound<'_, Self>) -> bool {
        Self::core(this) == Self::core(other)
    }

    fn __hash__(this: &Bound<'_, Self>) -> u64 {
        crate::hash_of(Self::core(this))
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        match Self::is_valid(this) {
            true => format!("<GraphDefinition handle={:p}>", *Self::core(this)),
            false => "<GraphDefinition handle=0x0>".to_owned(),
        }
    }
}
