//! `Graph`, and the views of its nodes.

use cupria::graph::{self as core, Action};
use cupria_py_bindings::{HandleKind, handle};
use cupria_py_interpreter::cell::{Closable, Guarded};
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, Nothing, required};
use cupria_sys::driver::CUgraphNodeType;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::GraphBuilder;
use super::actions::{self, Any};
use super::definition::GraphDefinition;
use super::node::GraphNode;
use crate::argument;
use crate::cycles::{Core, Wrapper};
use crate::error::{detached, no_constructor};
use crate::event::Event;
use crate::foreign::torch::repeated::GraphWork;
use crate::foreign::torch::workspace::{Overwritten, has_met_pytorch};
use crate::{launch, stream};

/// A graph that is ready to run. It may be closed or dropped while it runs.
#[pyclass(frozen, weakref, subclass, module = "cupria.core.graph")]
pub struct Graph(Closable<core::Graph>, Guarded<Option<WorkOfRevision>>);

/// What autograd is told at each launch, until an update.
type WorkOfRevision = (u64, GraphWork);

impl From<core::Graph> for Graph {
    fn from(graph: core::Graph) -> Self {
        Self(Closable::new(graph), Guarded::default())
    }
}

impl Wrapper for Graph {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.0.try_open(py).iter().for_each(|graph| look(&**graph));
    }
}

fast_methods!(Graph {
    /// Enqueues the graph's work.
    launch(stream) "($self, stream)";
});

impl Graph {
    #[inline(always)]
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&core::Graph) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let graph = &*self.0.open(py, "Graph")?;
        detached(py, || call(graph))
    }

    #[inline(always)]
    fn launch(this: &Bound<'_, Self>, [stream]: Given<'_, '_, 1>) -> PyResult<Nothing> {
        let stream = &*stream::accept(required(stream, "stream")?)?;
        let py = this.py();
        let graph = &*this.get().0.open(py, "Graph")?;
        let overwritten = has_met_pytorch().then(|| this.get().tell_autograd(py, graph)).transpose()?;
        crate::tuning::watch::before_work(py, |journal| journal.save_graph(graph))?;
        // SAFETY: what the kernels do is their author's concern.
        detached(py, || unsafe { graph.launch(stream) })?;
        let is_certain = |some: &Overwritten<'_>| !some.is_empty() && py.detach(|| graph.runs_every_node());
        overwritten.filter(is_certain).map_or(Ok(()), Overwritten::end).map(|()| None)
    }

    #[inline(never)]
    fn tell_autograd<'py>(&self, py: Python<'py>, graph: &core::Graph) -> PyResult<Overwritten<'py>> {
        let revision = graph.revision();
        let (_, work) = self.1.get(py).filter(|known| known.0 == revision).unwrap_or_else(|| {
            let found = (revision, py.detach(|| GraphWork::of(graph)));
            drop(self.1.replace(py, Some(found.clone())));
            found
        });
        work.note_launch(py)
    }
}

#[crate::pymethods]
impl Graph {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("Graph", "GraphBuilder.complete or GraphDefinition.instantiate")
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.report(&visit)
    }

    /// Drops this object's reference to the graph.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
        drop(self.1.replace(py, None));
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// The number by which the driver's tools know the graph. Needs CUDA 13.1.
    #[getter]
    fn id(&self, py: Python<'_>) -> PyResult<u32> {
        self.call(py, core::Graph::id)
    }

    /// The driver's CUgraphExec. Keep the graph open until what you launch through it has finished.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if let Some(graph) = self.0.try_open(py).as_deref() {
            py.detach(|| graph.expose());
        }
        handle(py, HandleKind::CUgraphExec, self.0.try_open(py).map_or(0, |graph| graph.raw().0 as u64))
    }

    /// Takes the parameters of a builder or a definition of the same shape, for later launches.
    fn update(&self, source: Any<'_, '_>) -> PyResult<()> {
        let source_graph = match source.cast::<GraphDefinition>() {
            Ok(definition) => GraphDefinition::core(definition).clone(),
            Err(_) => {
                let builder = source
                    .cast::<GraphBuilder>()
                    .map_err(|_| argument::wrong("source", "a GraphBuilder or a GraphDefinition", source))?;
                builder.get().finished_definition("Graph")?
            }
        };
        self.call(source.py(), |graph| graph.update(&source_graph))
    }

    /// Does on `stream` the set-up that the first launch would do.
    fn upload(&self, stream: Any<'_, '_>) -> PyResult<()> {
        let py = stream.py();
        let stream = &*stream::accept(stream)?;
        self.call(py, |graph| graph.upload(stream))
    }

    /// `graph[node]` changes what a node of the definition does in this graph alone.
    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        node: &Bound<'py, GraphNode>,
    ) -> PyResult<Bound<'py, PyAny>> {
        use CUgraphNodeType as Type;
        let py = this.py();
        let core = node.get().0.clone();
        this.get().call(py, |_| {
            core.is_valid().then_some(()).ok_or_else(|| cupria::Error::state("the node has been destroyed"))
        })?;
        let node_type = core.node_type();
        let base = PyClassInitializer::from(ExecutableGraphNode { graph: this.clone().unbind(), node: core });
        macro_rules! new {
            ($($class:ident),*) => { Bound::new(py, base$(.add_subclass($class))*).map(Bound::into_any) };
        }
        match node_type {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => new!(Switchable, ExecutableKernelNode),
            Type::CU_GRAPH_NODE_TYPE_MEMSET => new!(Switchable, ExecutableMemsetNode),
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => new!(Switchable, ExecutableMemcpyNode),
            Type::CU_GRAPH_NODE_TYPE_GRAPH => new!(ExecutableChildGraphNode),
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => new!(ExecutableEventRecordNode),
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => new!(ExecutableEventWaitNode),
            Type::CU_GRAPH_NODE_TYPE_HOST => new!(ExecutableHostCallbackNode),
            _ => Err(argument::wrong("node", "a node that an executable graph can change", node)),
        }
    }
}

/// A node as one executable graph has it. Get one with `graph[node]`.
#[pyclass(frozen, subclass, module = "cupria.core.graph")]
pub struct ExecutableGraphNode {
    graph: Py<Graph>,
    node: core::Node,
}

impl Wrapper for ExecutableGraphNode {
    fn with_core(&self, _py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        look(&self.node);
    }
}

impl ExecutableGraphNode {
    fn set(&self, py: Python<'_>, action: Action) -> PyResult<()> {
        self.graph.get().call(py, |graph| graph.set_action(&self.node, action))
    }

    fn set_enabled(&self, py: Python<'_>, is_enabled: bool) -> PyResult<()> {
        self.graph.get().call(py, |graph| graph.set_enabled(&self.node, is_enabled))
    }
}

#[crate::pymethods]
impl ExecutableGraphNode {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("ExecutableGraphNode", "graph[node]")
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.graph)?;
        self.report(&visit)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let Self { graph, node } = this.get();
        let graph = graph.get().0.try_open(this.py()).map_or(0, |graph| graph.raw().0.addr());
        Ok(format!("<{} graph={graph:#x} node={:p}>", this.get_type().name()?, node.raw().0))
    }
}

/// A node that launches can skip.
#[pyclass(frozen, subclass, extends = ExecutableGraphNode, name = "_Switchable", module = "cupria.core.graph")]
pub struct Switchable;

#[crate::pymethods]
impl Switchable {
    /// Whether launches run the node.
    #[getter]
    fn is_enabled(this: &Bound<'_, Self>) -> PyResult<bool> {
        let ExecutableGraphNode { graph, node } = this.as_super().get();
        graph.get().call(this.py(), |graph| graph.is_enabled(node))
    }

    /// Makes later launches run the node.
    fn enable(this: &Bound<'_, Self>) -> PyResult<()> {
        this.as_super().get().set_enabled(this.py(), true)
    }

    /// Makes later launches skip the node.
    fn disable(this: &Bound<'_, Self>) -> PyResult<()> {
        this.as_super().get().set_enabled(this.py(), false)
    }
}

macro_rules! views {
    ($($class:ident: $base:ident;)*) => {
        $(
            /// A node as one executable graph has it. `update` replaces all of its work for later launches.
            #[pyclass(frozen, extends = $base, module = "cupria.core.graph")]
            pub struct $class;
        )*

        pub fn node_classes(py: Python<'_>) -> Vec<Bound<'_, PyType>> {
            vec![py.get_type::<ExecutableGraphNode>(), $(py.get_type::<$class>()),*]
        }
    };
}

views! {
    ExecutableKernelNode: Switchable;
    ExecutableMemsetNode: Switchable;
    ExecutableMemcpyNode: Switchable;
    ExecutableChildGraphNode: ExecutableGraphNode;
    ExecutableEventRecordNode: ExecutableGraphNode;
    ExecutableEventWaitNode: ExecutableGraphNode;
    ExecutableHostCallbackNode: ExecutableGraphNode;
}

#[crate::pymethods]
impl ExecutableKernelNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableKernelNode", "graph[node]")
    }

    /// Replaces the kernel, its configuration and its arguments, for later launches.
    #[pyo3(signature = (*, config, kernel, args))]
    fn update(
        this: &Bound<'_, Self>,
        config: Any<'_, '_>,
        kernel: Any<'_, '_>,
        args: Any<'_, '_>,
    ) -> PyResult<()> {
        let ExecutableGraphNode { graph, node } = this.as_super().as_super().get();
        let graph = &*graph.get().0.open(this.py(), "Graph")?;
        let set = |call| graph.set_action(node, Action::Kernel(call));
        launch::with_kernel_call(
            launch::config_of(config)?,
            launch::kernel_of(kernel)?,
            this.py(),
            &argument::items("args", args)?,
            set,
        )
    }
}

#[crate::pymethods]
impl ExecutableMemsetNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableMemsetNode", "graph[node]")
    }

    /// Replaces the fill, for later launches.
    #[pyo3(signature = (*, dst, value, width, height=1, pitch=0))]
    fn update(
        this: &Bound<'_, Self>,
        dst: Any<'_, '_>,
        value: Any<'_, '_>,
        width: usize,
        height: usize,
        pitch: usize,
    ) -> PyResult<()> {
        let fill = actions::fill(actions::memory("dst", dst, None)?, value, [width, height, pitch])?;
        this.as_super().as_super().get().set(this.py(), fill)
    }
}

#[crate::pymethods]
impl ExecutableMemcpyNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableMemcpyNode", "graph[node]")
    }

    /// Replaces the copy, for later launches.
    #[pyo3(signature = (*, dst, src, size))]
    fn update(this: &Bound<'_, Self>, dst: Any<'_, '_>, src: Any<'_, '_>, size: usize) -> PyResult<()> {
        let destination = actions::memory("dst", dst, None)?;
        let source = actions::memory("src", src, None)?;
        this.as_super().as_super().get().set(this.py(), Action::Copy { destination, source, size })
    }
}

#[crate::pymethods]
impl ExecutableChildGraphNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableChildGraphNode", "graph[node]")
    }

    /// Replaces the child's parameters with those of a graph of the same shape, for later launches.
    fn update(this: &Bound<'_, Self>, child: &Bound<'_, GraphDefinition>) -> PyResult<()> {
        this.as_super().get().set(this.py(), Action::Child(GraphDefinition::core(child).clone()))
    }
}

#[crate::pymethods]
impl ExecutableEventRecordNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableEventRecordNode", "graph[node]")
    }

    /// Replaces the event that is recorded, for later launches.
    fn update(this: &Bound<'_, Self>, event: &Event) -> PyResult<()> {
        this.as_super().get().set(this.py(), Action::Record(event.open(this.py())?.clone()))
    }
}

#[crate::pymethods]
impl ExecutableEventWaitNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableEventWaitNode", "graph[node]")
    }

    /// Replaces the event that is waited for, for later launches.
    fn update(this: &Bound<'_, Self>, event: &Event) -> PyResult<()> {
        this.as_super().get().set(this.py(), Action::Wait(event.open(this.py())?.clone()))
    }
}

#[crate::pymethods]
impl ExecutableHostCallbackNode {
    #[new]
    fn new() -> PyResult<PyClassInitializer<Self>> {
        no_constructor("ExecutableHostCallbackNode", "graph[node]")
    }

    /// Replaces the function, for later launches.
    #[pyo3(signature = (r#fn, *, user_data=None))]
    fn update(this: &Bound<'_, Self>, r#fn: Any<'_, '_>, user_data: Option<Any<'_, '_>>) -> PyResult<()> {
        this.as_super().get().set(this.py(), actions::callback(r#fn, user_data)?)
    }
}
