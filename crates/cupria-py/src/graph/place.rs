//! The methods that add a node, which a graph and its nodes share.

use std::ffi::CStr;

use cupria::graph::{self as core, Action, Allocation, Branching};
use cupria::{Location, PoolKind};
use cupria_py_interpreter::parameters::Parameters;
use cupria_py_interpreter::vectorcall::{self, Call, Entry, Named};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::actions::{self, Any};
use super::definition::{GraphCondition, GraphDefinition};
use super::node::nodes_of;
use super::node_kinds;
use crate::argument;
use crate::cycles::{Core, Wrapper};
use crate::device::Device;
use crate::error::detached;
use crate::event::Event;
use crate::launch;
use crate::memory::address_of;

/// A place in a graph where work can be added: after a node, or at the start.
#[pyclass(frozen, weakref, subclass, name = "_Place", module = "cupria.core.graph")]
pub struct Place(pub(super) Position);

pub(super) enum Position {
    Start(core::GraphDefinition),
    After(core::Node),
}

pub type Added<'py> = PyResult<Bound<'py, PyAny>>;

impl Place {
    pub(super) fn graph(&self) -> &core::GraphDefinition {
        match &self.0 {
            Position::Start(graph) => graph,
            Position::After(node) => node.graph(),
        }
    }

    fn node(&self) -> Option<&core::Node> {
        if let Position::After(node) = &self.0 { Some(node) } else { None }
    }

    pub(super) fn add<'py>(&self, py: Python<'py>, action: Action) -> Added<'py> {
        let branching = if let Action::Conditional(_, branching) = action { Some(branching) } else { None };
        node_kinds::wrap_as(py, detached(py, || self.graph().add(action, self.node().as_slice()))?, branching)
    }

    fn add_conditional<'py>(
        &self,
        condition: &Bound<'py, GraphCondition>,
        branching: Branching,
    ) -> Added<'py> {
        self.add(condition.py(), Action::Conditional(condition.get().0.clone(), branching))
    }

    #[inline(always)]
    fn launch<'py>(&self, call: Call<'_, 'py>) -> Added<'py> {
        static PARAMETERS: Parameters<2> = Parameters::new("launch", ["config", "kernel"], 2);
        let (leading, arguments) = call.positional.split_at(call.positional.len().min(2));
        let [Some(config), Some(kernel)] = PARAMETERS.bind(&call, leading)? else {
            return Err(PARAMETERS.refusal("needs a config and a kernel"));
        };
        let config = launch::config_of(config)?;
        let kernel = launch::kernel_of(kernel)?;
        let add = |call| self.graph().add(Action::Kernel(call), self.node().as_slice());
        node_kinds::wrap_as(call.py, launch::with_kernel_call(config, kernel, call.py, arguments, add)?, None)
    }

    /// Gives the class its `launch`, which takes the kernel's arguments without a tuple.
    pub(super) fn add_launch(py: Python<'_>) -> PyResult<()> {
        vectorcall::add_method::<AddKernel>(py)
    }
}

struct AddKernel;

impl Entry for AddKernel {
    type This = Place;

    #[inline(always)]
    fn call<'py>(this: &Bound<'py, Place>, call: Call<'_, 'py>) -> Added<'py> {
        this.get().launch(call)
    }
}

impl Named for AddKernel {
    const NAME: &CStr = c"launch";
    const DOC: &CStr = c"launch($self, config, kernel, *args)\n--\n\n\
        Adds a kernel. Its arguments are checked as `launch` checks them, and are kept alive.";
}

impl Wrapper for Place {
    fn with_core(&self, _py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        look(self.graph());
    }
}

#[crate::pymethods]
impl Place {
    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.report(&visit)
    }

    /// Adds an empty node that also waits for `nodes`.
    #[pyo3(signature = (*nodes))]
    fn join<'py>(&self, nodes: &Bound<'py, PyTuple>) -> Added<'py> {
        let py = nodes.py();
        let nodes = nodes_of("nodes", nodes)?;
        let after: Vec<_> = self.node().into_iter().chain(&nodes).collect();
        node_kinds::wrap_as(py, detached(py, || self.graph().add(Action::Empty, &after))?, None)
    }

    /// Adds an allocation, whose `dptr` later nodes may use.
    #[pyo3(signature = (size, *, device=None, memory_type=None, peer_access=None), text_signature = "($self, size, *, device=None, memory_type='device', peer_access=None)")]
    fn allocate<'py>(
        &self,
        py: Python<'py>,
        size: usize,
        device: Option<Any<'_, 'py>>,
        memory_type: Option<Any<'_, 'py>>,
        peer_access: Option<Any<'_, 'py>>,
    ) -> Added<'py> {
        let device = Device::accept_as_driver("device", device.unwrap_or(py.None().bind(py)))?;
        let kind = match memory_type.map_or("device", |name| name.extract().unwrap_or("")) {
            "device" => PoolKind::Device(device),
            "host" => PoolKind::Pinned(None),
            "managed" => PoolKind::Managed(Some(Location::Device(device))),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "memory_type must be 'device', 'host' or 'managed', got {}",
                    memory_type.into_pyobject(py)?.repr()?
                )));
            }
        };
        let peers = peer_access
            .map_or(Ok(Vec::new()), |peers| argument::items("peer_access", peers))?
            .iter()
            .map(|peer| Device::accept_as_driver("peer_access", peer))
            .collect::<PyResult<_>>()?;
        self.add(py, Action::Allocate(Allocation { peers, ..Allocation::new(kind, size) }))
    }

    /// Adds the freeing of an allocation node's memory.
    fn deallocate<'py>(&self, dptr: Any<'_, 'py>) -> Added<'py> {
        self.add(dptr.py(), Action::Free(address_of("dptr", dptr)?))
    }

    /// Adds the setting of `height` rows, `pitch` bytes apart, of `width` elements. `value` is a byte, or 1, 2
    /// or 4 bytes. `dst` is a Buffer, or an address that `dst_owner` keeps valid.
    #[pyo3(signature = (dst, value, width, height=1, pitch=0, *, dst_owner=None))]
    fn memset<'py>(
        &self,
        dst: Any<'_, 'py>,
        value: Any<'_, 'py>,
        width: usize,
        height: usize,
        pitch: usize,
        dst_owner: Option<Any<'_, 'py>>,
    ) -> Added<'py> {
        self.add(
            dst.py(),
            actions::fill(actions::memory("dst", dst, dst_owner)?, value, [width, height, pitch])?,
        )
    }

    /// Adds a copy of `size` bytes. Each side is a Buffer, or an address that its owner keeps valid.
    #[pyo3(signature = (dst, src, size, *, dst_owner=None, src_owner=None))]
    fn memcpy<'py>(
        &self,
        dst: Any<'_, 'py>,
        src: Any<'_, 'py>,
        size: usize,
        dst_owner: Option<Any<'_, 'py>>,
        src_owner: Option<Any<'_, 'py>>,
    ) -> Added<'py> {
        let destination = actions::memory("dst", dst, dst_owner)?;
        let source = actions::memory("src", src, src_owner)?;
        self.add(dst.py(), Action::Copy { destination, source, size })
    }

    /// Adds a clone of another graph.
    fn embed<'py>(&self, child: &Bound<'py, GraphDefinition>) -> Added<'py> {
        self.add(child.py(), Action::Child(GraphDefinition::core(child).clone()))
    }

    /// Adds the recording of an event.
    fn record<'py>(&self, py: Python<'py>, event: &Event) -> Added<'py> {
        self.add(py, Action::Record(event.open(py)?.clone()))
    }

    /// Adds a wait for an event.
    fn wait<'py>(&self, py: Python<'py>, event: &Event) -> Added<'py> {
        self.add(py, Action::Wait(event.open(py)?.clone()))
    }

    /// Adds a function for the host, of any kind that `host_launch` takes.
    #[pyo3(signature = (r#fn, *, user_data=None))]
    fn callback<'py>(&self, r#fn: Any<'_, 'py>, user_data: Option<Any<'_, 'py>>) -> Added<'py> {
        self.add(r#fn.py(), actions::callback(r#fn, user_data)?)
    }

    /// Adds a node whose `then` graph runs if the condition is not 0.
    fn if_then<'py>(&self, condition: &Bound<'py, GraphCondition>) -> Added<'py> {
        self.add_conditional(condition, Branching::If)
    }

    /// Adds a node that runs its `then` graph if the condition is not 0, and otherwise its `else_`.
    fn if_else<'py>(&self, condition: &Bound<'py, GraphCondition>) -> Added<'py> {
        self.add_conditional(condition, Branching::IfElse)
    }

    /// Adds a node whose `body` runs until the condition is 0.
    fn while_loop<'py>(&self, condition: &Bound<'py, GraphCondition>) -> Added<'py> {
        self.add_conditional(condition, Branching::While)
    }

    /// Adds a node with `count` branches, of which the condition is the index.
    fn switch<'py>(&self, condition: &Bound<'py, GraphCondition>, count: u32) -> Added<'py> {
        self.add_conditional(condition, Branching::Switch(count))
    }
}
