//! The subclasses of `GraphNode`, which show and replace what a node does.

use cupria::PoolKind;
use cupria::graph::{self as core, Action, Allocation, Branching, Fill, KernelCall};
use cupria_sys::driver::CUgraphNodeType;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use super::actions::{self, Any};
use super::definition::{GraphCondition, GraphDefinition};
use super::node::GraphNode;
use crate::argument;
use crate::error::detached;
use crate::event::Event;
use crate::identity::Identities;
use crate::kernel::Kernel;
use crate::launch::{self, HostFunction, LaunchConfig};
use crate::memory::fill_value;
use crate::options::typing_member;

macro_rules! kinds {
    ($($(#[$doc:meta])* $class:ident: $base:ident;)*) => {
        $(
            $(#[$doc])*
            #[pyclass(frozen, subclass, extends = $base, module = "cupria.core.graph")]
            pub struct $class;
        )*

        pub fn classes(py: Python<'_>) -> Vec<Bound<'_, PyType>> {
            vec![$(py.get_type::<$class>()),*]
        }
    };
}

kinds! {
    /// A node that only joins its dependencies.
    EmptyNode: GraphNode;
    /// A node that runs a kernel.
    KernelNode: GraphNode;
    /// A node that allocates memory.
    AllocNode: GraphNode;
    /// A node that frees memory.
    FreeNode: GraphNode;
    /// A node that sets rows of elements.
    MemsetNode: GraphNode;
    /// A node that copies bytes.
    MemcpyNode: GraphNode;
    /// A node that runs another graph.
    ChildGraphNode: GraphNode;
    /// A node that records an event.
    EventRecordNode: GraphNode;
    /// A node that waits for an event.
    EventWaitNode: GraphNode;
    /// A node that runs a function on the host.
    HostCallbackNode: GraphNode;
    /// A node that runs its branches as a condition says. One that another library added has none to show.
    ConditionalNode: GraphNode;
    /// A conditional with one branch.
    IfNode: ConditionalNode;
    /// A conditional with two branches.
    IfElseNode: ConditionalNode;
    /// A loop.
    WhileNode: ConditionalNode;
    /// A conditional whose condition is the index of a branch.
    SwitchNode: ConditionalNode;
}

fn conditional(py: Python<'_>, node: &core::Node) -> Option<(core::Condition, Branching)> {
    match py.detach(|| node.action()) {
        Ok(Action::Conditional(condition, branching)) => Some((condition, branching)),
        _ => None,
    }
}

static NODES: Identities<u64> = Identities::new();

pub fn wrap(py: Python<'_>, node: core::Node) -> PyResult<Bound<'_, PyAny>> {
    if let Some(known) = NODES.get(py, &node.serial()) {
        return Ok(known);
    }
    let is_conditional = node.node_type() == CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
    let branching = is_conditional.then(|| conditional(py, &node)).flatten().map(|(_, branching)| branching);
    wrap_as(py, node, branching)
}

/// For a node that has no object yet.
pub fn wrap_as(py: Python<'_>, node: core::Node, branching: Option<Branching>) -> PyResult<Bound<'_, PyAny>> {
    use CUgraphNodeType as Type;
    let serial = node.serial();
    let node_type = node.node_type();
    let base = GraphNode::initializer(node);
    macro_rules! new {
        ($($class:ident),*) => { Bound::new(py, base$(.add_subclass($class))*).map(Bound::into_any) };
    }
    let object = match (node_type, branching) {
        (Type::CU_GRAPH_NODE_TYPE_KERNEL, _) => new!(KernelNode),
        (Type::CU_GRAPH_NODE_TYPE_EMPTY, _) => new!(EmptyNode),
        (Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC, _) => new!(AllocNode),
        (Type::CU_GRAPH_NODE_TYPE_MEM_FREE, _) => new!(FreeNode),
        (Type::CU_GRAPH_NODE_TYPE_MEMSET, _) => new!(MemsetNode),
        (Type::CU_GRAPH_NODE_TYPE_MEMCPY, _) => new!(MemcpyNode),
        (Type::CU_GRAPH_NODE_TYPE_GRAPH, _) => new!(ChildGraphNode),
        (Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD, _) => new!(EventRecordNode),
        (Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT, _) => new!(EventWaitNode),
        (Type::CU_GRAPH_NODE_TYPE_HOST, _) => new!(HostCallbackNode),
        (_, Some(Branching::If)) => new!(ConditionalNode, IfNode),
        (_, Some(Branching::IfElse)) => new!(ConditionalNode, IfElseNode),
        (_, Some(Branching::While)) => new!(ConditionalNode, WhileNode),
        (_, Some(Branching::Switch(_))) => new!(ConditionalNode, SwitchNode),
        (Type::CU_GRAPH_NODE_TYPE_CONDITIONAL, _) => new!(ConditionalNode),
        _ => new!(),
    }?;
    NODES.set(serial, &object).map(|()| object)
}

/// The part of a node's action that `$pattern` names. A node's type never changes.
macro_rules! read {
    ($this:ident, $pattern:pat => $part:expr) => {
        match $this.as_super().get().action($this.py())? {
            $pattern => Ok($part),
            _ => Err(PyRuntimeError::new_err("the node is of another type")),
        }
    };
}

fn branch<'py>(node: &Bound<'py, GraphNode>, index: usize) -> PyResult<Bound<'py, PyAny>> {
    let py = node.py();
    let node = &node.get().0;
    let branch = detached(py, || node.branches())?.into_iter().nth(index);
    GraphDefinition::wrap(py, branch.ok_or_else(|| PyRuntimeError::new_err("the node has no such branch"))?)
}

impl KernelNode {
    fn call(this: &Bound<'_, Self>) -> PyResult<KernelCall> {
        read!(this, Action::Kernel(call) => call)
    }

    fn core_config(this: &Bound<'_, Self>) -> PyResult<cupria::LaunchConfig> {
        let node = &this.as_super().get().0;
        detached(this.py(), || node.kernel_config())
    }
}

#[crate::pymethods]
impl KernelNode {
    /// Replaces what is given. Another `kernel` needs its `args`.
    #[pyo3(signature = (*, config=None, kernel=None, args=None))]
    fn update(
        this: &Bound<'_, Self>,
        config: Option<Any<'_, '_>>,
        kernel: Option<Any<'_, '_>>,
        args: Option<Any<'_, '_>>,
    ) -> PyResult<()> {
        let node = &this.as_super().get().0;
        let config = config.map_or_else(|| Self::core_config(this), launch::config_of)?;
        let set = |call| node.set_action(Action::Kernel(call));
        let Some(args) = args else {
            if kernel.is_some() {
                return Err(PyValueError::new_err("changing kernel requires args"));
            }
            let call = Self::call(this)?;
            return detached(this.py(), || set(call.with_config(config)?));
        };
        let kernel = match kernel {
            Some(kernel) => launch::kernel_of(kernel)?.clone(),
            None => Self::call(this)?.kernel().clone(),
        };
        launch::with_kernel_call(config, &kernel, this.py(), &argument::items("args", args)?, set)
    }

    /// The number of blocks along each axis.
    #[getter]
    fn grid(this: &Bound<'_, Self>) -> PyResult<(u32, u32, u32)> {
        Ok(Self::core_config(this)?.blocks().map_err(crate::error::raise)?.0.into())
    }

    /// The threads of a block along each axis.
    #[getter]
    fn block(this: &Bound<'_, Self>) -> PyResult<(u32, u32, u32)> {
        Ok(Self::core_config(this)?.block.0.into())
    }

    /// Dynamic shared memory for each block, in bytes.
    #[getter]
    fn shmem_size(this: &Bound<'_, Self>) -> PyResult<u32> {
        Ok(Self::core_config(this)?.shared_memory)
    }

    /// The kernel.
    #[getter]
    fn kernel(this: &Bound<'_, Self>) -> PyResult<Kernel> {
        Ok(Kernel(Self::call(this)?.kernel().clone()))
    }

    /// A copy of the configuration.
    #[getter]
    fn config(this: &Bound<'_, Self>) -> PyResult<LaunchConfig> {
        Self::core_config(this).map(LaunchConfig::from)
    }
}

impl AllocNode {
    fn allocation(this: &Bound<'_, Self>) -> PyResult<Allocation> {
        read!(this, Action::Allocate(allocation) => allocation)
    }
}

#[crate::pymethods]
impl AllocNode {
    /// The memory's address.
    #[getter]
    fn dptr(this: &Bound<'_, Self>) -> PyResult<u64> {
        Ok(Self::allocation(this)?.address)
    }

    /// Its size in bytes.
    #[getter]
    fn bytesize(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::allocation(this)?.size)
    }

    /// The ordinal of its device; 0 for the host's memory.
    #[getter]
    fn device_id(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::allocation(this)?.kind.placement().device().map_or(0, cupria::Device::ordinal))
    }

    /// "device", "host" or "managed".
    #[getter]
    fn memory_type<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let name = match Self::allocation(this)?.kind {
            PoolKind::Device(_) => "device",
            PoolKind::Pinned(_) => "host",
            _ => "managed",
        };
        typing_member(this.py(), "GraphMemoryType", name)
    }

    /// The ordinals of the other devices that may use it.
    #[getter]
    fn peer_access<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(this.py(), Self::allocation(this)?.peers.into_iter().map(cupria::Device::ordinal))
    }
}

#[crate::pymethods]
impl FreeNode {
    /// The address that is freed.
    #[getter]
    fn dptr(this: &Bound<'_, Self>) -> PyResult<u64> {
        read!(this, Action::Free(address) => address)
    }
}

impl MemsetNode {
    fn fill(this: &Bound<'_, Self>) -> PyResult<Fill> {
        read!(this, Action::Fill(fill) => fill)
    }
}

#[crate::pymethods]
impl MemsetNode {
    /// Replaces what is given.
    #[pyo3(signature = (*, dst=None, value=None, width=None, height=None, pitch=None, dst_owner=None))]
    fn update(
        this: &Bound<'_, Self>,
        dst: Option<Any<'_, '_>>,
        value: Option<Any<'_, '_>>,
        width: Option<usize>,
        height: Option<usize>,
        pitch: Option<usize>,
        dst_owner: Option<Any<'_, '_>>,
    ) -> PyResult<()> {
        let former = Self::fill(this)?;
        let fill = Fill {
            destination: actions::memory_or("dst", dst, dst_owner, former.destination)?,
            value: value.map_or(Ok(former.value), fill_value)?,
            width: width.unwrap_or(former.width),
            height: height.unwrap_or(former.height),
            pitch: pitch.unwrap_or(former.pitch),
        };
        this.as_super().get().set_action(this.py(), Action::Fill(fill))
    }

    /// The address of the first element.
    #[getter]
    fn dptr(this: &Bound<'_, Self>) -> PyResult<u64> {
        Ok(Self::fill(this)?.destination.address())
    }

    /// Each element, as an unsigned number.
    #[getter]
    fn value(this: &Bound<'_, Self>) -> PyResult<u32> {
        Ok(Self::fill(this)?.value.bits_and_size().0)
    }

    /// The bytes in an element.
    #[getter]
    fn element_size(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::fill(this)?.value.bits_and_size().1)
    }

    /// The elements in a row.
    #[getter]
    fn width(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::fill(this)?.width)
    }

    /// The number of rows.
    #[getter]
    fn height(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::fill(this)?.height)
    }

    /// The bytes from one row to the next.
    #[getter]
    fn pitch(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::fill(this)?.pitch)
    }
}

impl MemcpyNode {
    fn parts(this: &Bound<'_, Self>) -> PyResult<(cupria::Buffer, cupria::Buffer, usize)> {
        read!(this, Action::Copy { destination, source, size } => (destination, source, size))
    }
}

#[crate::pymethods]
impl MemcpyNode {
    /// Replaces what is given.
    #[pyo3(signature = (*, dst=None, src=None, size=None, dst_owner=None, src_owner=None))]
    fn update(
        this: &Bound<'_, Self>,
        dst: Option<Any<'_, '_>>,
        src: Option<Any<'_, '_>>,
        size: Option<usize>,
        dst_owner: Option<Any<'_, '_>>,
        src_owner: Option<Any<'_, '_>>,
    ) -> PyResult<()> {
        let (destination, source, former_size) = Self::parts(this)?;
        let copy = Action::Copy {
            destination: actions::memory_or("dst", dst, dst_owner, destination)?,
            source: actions::memory_or("src", src, src_owner, source)?,
            size: size.unwrap_or(former_size),
        };
        this.as_super().get().set_action(this.py(), copy)
    }

    /// The address that is written.
    #[getter]
    fn dst(this: &Bound<'_, Self>) -> PyResult<u64> {
        Ok(Self::parts(this)?.0.address())
    }

    /// The address that is read.
    #[getter]
    fn src(this: &Bound<'_, Self>) -> PyResult<u64> {
        Ok(Self::parts(this)?.1.address())
    }

    /// The number of bytes.
    #[getter]
    fn size(this: &Bound<'_, Self>) -> PyResult<usize> {
        Ok(Self::parts(this)?.2)
    }
}

#[crate::pymethods]
impl ChildGraphNode {
    /// Replaces the graph with a clone of `child`.
    fn update(this: &Bound<'_, Self>, child: &Bound<'_, GraphDefinition>) -> PyResult<()> {
        this.as_super().get().set_action(this.py(), Action::Child(GraphDefinition::core(child).clone()))
    }

    /// The clone that the node runs.
    #[getter]
    fn child_graph<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        branch(this.as_super(), 0)
    }
}

#[crate::pymethods]
impl EventRecordNode {
    /// Replaces the event.
    fn update(this: &Bound<'_, Self>, event: &Event) -> PyResult<()> {
        this.as_super().get().set_action(this.py(), Action::Record(event.open(this.py())?.clone()))
    }

    /// The event.
    #[getter]
    fn event(this: &Bound<'_, Self>) -> PyResult<Event> {
        read!(this, Action::Record(event) => event.into())
    }
}

#[crate::pymethods]
impl EventWaitNode {
    /// Replaces the event.
    fn update(this: &Bound<'_, Self>, event: &Event) -> PyResult<()> {
        this.as_super().get().set_action(this.py(), Action::Wait(event.open(this.py())?.clone()))
    }

    /// The event.
    #[getter]
    fn event(this: &Bound<'_, Self>) -> PyResult<Event> {
        read!(this, Action::Wait(event) => event.into())
    }
}

#[crate::pymethods]
impl HostCallbackNode {
    /// Replaces the function.
    #[pyo3(signature = (r#fn, *, user_data=None))]
    fn update(this: &Bound<'_, Self>, r#fn: Any<'_, '_>, user_data: Option<Any<'_, '_>>) -> PyResult<()> {
        this.as_super().get().set_action(this.py(), actions::callback(r#fn, user_data)?)
    }

    /// The Python callable, or None for a ctypes function.
    #[getter]
    fn callback<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        read!(this, Action::Callback(callback) => callback.function().downcast_ref().and_then(|own: &HostFunction| own.callable(this.py())))
    }
}

#[crate::pymethods]
impl ConditionalNode {
    /// The condition.
    #[getter]
    fn condition<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        conditional(this.py(), &this.as_super().get().0)
            .map(|(condition, _)| GraphCondition::wrap(this.py(), condition))
            .transpose()
    }

    /// "if", "while" or "switch".
    #[getter]
    fn cond_type<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let name = conditional(this.py(), &this.as_super().get().0).map(|(_, branching)| match branching {
            Branching::While => "while",
            Branching::Switch(_) => "switch",
            _ => "if",
        });
        name.map(|name| typing_member(this.py(), "GraphConditionalType", name)).transpose()
    }

    /// The graph of each branch.
    #[getter]
    fn branches<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let py = this.py();
        let node = &this.as_super().get().0;
        let branches =
            detached(py, || node.branches())?.into_iter().map(|graph| GraphDefinition::wrap(py, graph));
        PyTuple::new(py, branches.collect::<PyResult<Vec<_>>>()?)
    }
}

#[crate::pymethods]
impl IfNode {
    /// The graph that runs if the condition is not 0.
    #[getter]
    fn then<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        branch(this.as_super().as_super(), 0)
    }
}

#[crate::pymethods]
impl IfElseNode {
    /// The graph that runs if the condition is not 0.
    #[getter]
    fn then<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        branch(this.as_super().as_super(), 0)
    }

    /// The graph that runs if it is 0.
    #[getter]
    fn else_<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        branch(this.as_super().as_super(), 1)
    }
}

#[crate::pymethods]
impl WhileNode {
    /// The graph that is repeated.
    #[getter]
    fn body<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        branch(this.as_super().as_super(), 0)
    }
}
