//! `GraphNode`.

use cupria::graph::{self as core, Action};
use cupria_py_bindings::{HandleKind, enum_member, handle};
use pyo3::prelude::*;

use super::actions::{self, Any};
use super::definition::GraphDefinition;
use super::node_kinds;
use super::place::{Place, Position};
use crate::argument;
use crate::cycles::{Core, Wrapper};
use crate::error::{detached, no_constructor};

/// One piece of a graph's work. A node that is added to it waits for it.
#[pyclass(frozen, subclass, extends = Place, module = "cupria.core.graph")]
pub struct GraphNode(pub(super) core::Node);

/// One node, or any number of them.
pub fn nodes_of(name: &str, nodes: Any<'_, '_>) -> PyResult<Vec<core::Node>> {
    let read = |node: Any<'_, '_>| Ok(argument::read::<&Bound<'_, GraphNode>>(name, node)?.get().0.clone());
    if nodes.is_instance_of::<GraphNode>() {
        return read(nodes).map(|node| vec![node]);
    }
    argument::items(name, nodes)?.iter().map(read).collect()
}

impl Wrapper for GraphNode {
    fn with_core(&self, _py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        look(&self.0);
    }
}

impl GraphNode {
    pub(super) fn initializer(node: core::Node) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Place(Position::After(node.clone()))).add_subclass(Self(node))
    }

    pub(super) fn wrap_all(py: Python<'_>, nodes: Vec<core::Node>) -> PyResult<Vec<Bound<'_, PyAny>>> {
        nodes.into_iter().map(|node| node_kinds::wrap(py, node)).collect()
    }

    pub(super) fn action(&self, py: Python<'_>) -> PyResult<Action> {
        // SAFETY: Python sees only the addresses, and they go back only into nodes, as any address may.
        detached(py, || unsafe { self.0.action_by_address() })
    }

    pub(super) fn set_action(&self, py: Python<'_>, action: Action) -> PyResult<()> {
        detached(py, || self.0.set_action(action))
    }

    fn adjacent<'py>(this: &Bound<'py, Self>, side: &str) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("cupria.core.graph._adjacency")?.call_method1("AdjacencySetProxy", (this, side))
    }
}

#[crate::pymethods]
impl GraphNode {
    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.report(&visit)
    }

    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("GraphNode", "the methods of a GraphDefinition")
    }

    /// The driver's CUgraphNodeType, or None once the node is destroyed.
    #[getter]
    fn r#type<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.is_valid(py).then(|| enum_member(py, "CUgraphNodeType", self.0.node_type().0.into())).transpose()
    }

    /// The node's number within its graph. Needs CUDA 13.1.
    #[getter]
    fn local_id(&self, py: Python<'_>) -> PyResult<u32> {
        detached(py, || self.0.local_id())
    }

    /// The number by which profilers know the node. Needs CUDA 13.1.
    #[getter]
    fn tools_id(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.tools_id())
    }

    /// The graph that the node is in.
    #[getter]
    fn graph<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        GraphDefinition::wrap(py, self.0.graph().clone())
    }

    /// The driver's CUgraphNode, or None once it is destroyed.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let raw = py.detach(|| self.0.raw_for_edits().ok());
        raw.map(|raw| handle(py, HandleKind::CUgraphNode, raw.0 as u64)).transpose()
    }

    /// Whether the node still exists.
    #[getter]
    fn is_valid(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.is_valid())
    }

    /// Removes the node, its edges and any graphs inside it. It may be repeated.
    fn destroy(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.destroy())
    }

    /// The nodes that this one waits for, as a set whose changes edit the graph.
    #[getter]
    fn pred<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::adjacent(this, "pred")
    }

    #[setter]
    fn set_pred(&self, value: Any<'_, '_>) -> PyResult<()> {
        let nodes = nodes_of("pred", value)?;
        detached(value.py(), || self.0.set_predecessors(&nodes))
    }

    /// The nodes that wait for this one, as a set whose changes edit the graph.
    #[getter]
    fn succ<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::adjacent(this, "succ")
    }

    #[setter]
    fn set_succ(&self, value: Any<'_, '_>) -> PyResult<()> {
        let nodes = nodes_of("succ", value)?;
        detached(value.py(), || self.0.set_successors(&nodes))
    }

    /// A destroyed node has none.
    fn _adjacent<'py>(&self, py: Python<'py>, side: &str) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let read = if side == "pred" { core::Node::predecessors } else { core::Node::successors };
        Self::wrap_all(py, detached(py, || if self.0.is_valid() { read(&self.0) } else { Ok(Vec::new()) })?)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> u64 {
        crate::hash_of(&self.0)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let py = this.py();
        let node = this.get();
        let handle = if node.is_valid(py) { node.0.raw().0.addr() } else { 0 };
        let work = node.action(py).map_or(Ok(String::new()), |action| actions::summary(py, &action))?;
        Ok(format!("<{} handle={handle:#x}{work}>", this.get_type().name()?))
    }
}
