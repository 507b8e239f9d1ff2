//! A node of a graph, and its edges.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ptr;
use std::sync::Arc;

use cupria_sys::driver::{
    self, CUDA_MEMCPY3D, CUgraphEdgeData, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUmemorytype,
};
use parking_lot::MutexGuard;

use super::definition::{Prepared, list};
use super::hierarchy::{Entry, NodeResources, State};
use super::{Action, GraphDefinition, KernelCall};
use crate::error::fetch;
use crate::{Error, Placement, Result, Trace, Tracer, track};

/// An executable graph refuses an update that changes the type of a copy's memory, and other libraries' copies name theirs.
fn keep_memory_types(former: &CUDA_MEMCPY3D, new: &mut CUDA_MEMCPY3D) -> Result<()> {
    for (former, new, address) in [
        (former.srcMemoryType, &mut new.srcMemoryType, new.srcDevice),
        (former.dstMemoryType, &mut new.dstMemoryType, new.dstDevice),
    ] {
        match (former, Placement::of(address)?) {
            (CUmemorytype::CU_MEMORYTYPE_DEVICE, Placement::Device(_))
            | (CUmemorytype::CU_MEMORYTYPE_HOST, Placement::PinnedHost) => *new = former,
            _ => {}
        }
    }
    Ok(())
}

/// One piece of a graph's work. It keeps its graph alive, and clones name the same node.
#[derive(Clone)]
pub struct Node {
    graph: GraphDefinition,
    raw: CUgraphNode,
    node_type: CUgraphNodeType,
    pub(super) serial: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

impl Node {
    pub(super) fn new(graph: &GraphDefinition, raw: CUgraphNode, entry: &Entry) -> Self {
        Self { graph: graph.clone(), raw, node_type: entry.node_type, serial: entry.serial }
    }

    pub(super) fn check(&self, state: &State) -> Result<()> {
        match state.nodes.get(&self.raw) {
            Some(entry) if entry.serial == self.serial => Ok(()),
            _ => Err(Error::state("the node has been destroyed")),
        }
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.graph.hierarchy.state.lock();
        self.check(&state).and(self.graph.check(&state)).map(|()| state)
    }

    /// The graph that the node is in.
    pub fn graph(&self) -> &GraphDefinition {
        &self.graph
    }

    /// The driver's handle.
    pub fn raw(&self) -> CUgraphNode {
        self.raw
    }

    /// The driver's handle, for code that may change the node's parameters through it.
    #[doc(hidden)]
    pub fn raw_for_edits(&self) -> Result<CUgraphNode> {
        self.lock()?.may_be_edited = true;
        Ok(self.raw)
    }

    /// A number that no other node or graph of this process has had. The driver reuses handles.
    #[doc(hidden)]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The driver's name for the kind of work.
    pub fn node_type(&self) -> CUgraphNodeType {
        self.node_type
    }

    /// Whether the node still exists.
    pub fn is_valid(&self) -> bool {
        self.lock().is_ok()
    }

    /// The node's number within its graph. Needs CUDA 13.1.
    pub fn local_id(&self) -> Result<u32> {
        let _state = self.lock()?;
        // SAFETY: the node is alive, and `fetch` passes a valid pointer.
        fetch(|id| unsafe { driver::cuGraphNodeGetLocalId(self.raw, id) })
    }

    /// The number by which profilers know the node. Needs CUDA 13.1.
    pub fn tools_id(&self) -> Result<u64> {
        let _state = self.lock()?;
        // SAFETY: the node is alive, and `fetch` passes a valid pointer.
        fetch(|id| unsafe { driver::cuGraphNodeGetToolsId(self.raw, id) })
    }

    /// Adds a node that runs after this one.
    pub fn then(&self, action: Action) -> Result<Self> {
        self.graph.add(action, &[self])
    }

    /// Removes the node, its edges and any graphs inside it. It may be repeated.
    pub fn destroy(&self) -> Result<()> {
        let mut released = Vec::new();
        let Ok(mut state) = self.lock() else { return Ok(()) };
        if !state.open_bodies.is_empty() {
            return Err(Error::state("a node cannot be destroyed while a branch is being captured"));
        }
        if !state.owns_root {
            return Err(Error::state("a node cannot be destroyed while its graph is being captured"));
        }
        // SAFETY: the node is alive, no capture can depend on it, and it is forgotten below.
        unsafe { driver::cuGraphDestroyNode(self.raw) }?;
        let bodies = state.nodes.remove(&self.raw).map(|entry| entry.bodies).unwrap_or_default();
        state.has_stale_capture |= !state.resources.contains_key(&self.serial);
        released.extend(state.hold(self.serial, None));
        state.forget_graphs(bodies, &mut released);
        Ok(())
    }

    pub(super) fn check_same_type(&self, action: &Action) -> Result<()> {
        if action.node_type() == self.node_type {
            return Ok(());
        }
        Err(Error::wrong_type(format!(
            "a node of type {:?} cannot become a {:?}",
            self.node_type,
            action.node_type()
        )))
    }

    /// Replaces the node's work with other work of the same kind. Executable graphs that exist do not change.
    pub fn set_action(&self, action: Action) -> Result<()> {
        self.check_same_type(&action)?;
        // What the driver let go of in earlier updates waits for this.
        track::before_allocating();
        if matches!(&action, Action::Child(child) if child.hierarchy.id == self.graph.hierarchy.id) {
            return Err(Error::invalid("the child must be of another hierarchy of graphs"));
        }
        let former = if let Action::Kernel(_) = action { Some(self.kernel_config()?) } else { None };
        let prepared = Prepared::new(action)?;
        let mut released = Vec::new();
        let mut state = self.lock()?;
        state.prepare_to_hold()?;
        // The driver checks the new grid against the node's cluster, so that goes first.
        let set_former = |is_wanted| {
            // SAFETY: `lock` has found the node alive, and is still held.
            former.map_or(Ok(()), |former| unsafe { KernelCall::set_attributes(self.raw, former, is_wanted) })
        };
        // SAFETY: the node is alive, and the parameters are of its type.
        let set = |parameters: &mut CUgraphNodeParams| unsafe {
            if let Action::Copy { .. } = prepared.action() {
                let former = fetch(|former| driver::cuGraphMemcpyNodeGetParams(self.raw, former))?;
                keep_memory_types(&former, &mut parameters.anon.memcpy.copyParams)?;
            }
            Ok(driver::cuGraphNodeSetParams(self.raw, parameters)?)
        };
        set_former(false)
            .and_then(|()| prepared.action().with_raw(set))
            .inspect_err(|_| _ = set_former(true))?;
        let outcome = match prepared.action() {
            // SAFETY: `lock` has found the node alive, and is still held.
            Action::Kernel(call) => unsafe { KernelCall::set_attributes(self.raw, call.config(), true) },
            _ => Ok(()),
        };
        let (kept, _clone) = prepared.into_kept();
        state.has_stale_capture |= !state.resources.contains_key(&self.serial);
        released.extend(state.hold(self.serial, Some(kept)));
        let bodies = state.nodes.get_mut(&self.raw).map(|entry| std::mem::take(&mut entry.bodies));
        state.forget_graphs(bodies.unwrap_or_default(), &mut released);
        drop(state);
        outcome
    }

    /// The graph inside a child node, or the bodies of a conditional. Those of a conditional that another
    /// library added are not known.
    pub fn branches(&self) -> Result<Vec<GraphDefinition>> {
        let mut released = Vec::new();
        let mut state = self.lock()?;
        let mut bodies = state.nodes[&self.raw].bodies.clone();
        if self.node_type == CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH && bodies.is_empty() {
            // SAFETY: the node is alive, and `fetch` passes a valid pointer.
            bodies.push(fetch(|graph| unsafe { driver::cuGraphChildGraphNodeGetGraph(self.raw, graph) })?);
            state.nodes.entry(self.raw).and_modify(|entry| entry.bodies.clone_from(&bodies));
            let child = self.graph.relative(&mut state, bodies[0]);
            self.pass_callbacks_to(&child, &mut state, &mut released)?;
        }
        Ok(bodies.into_iter().map(|raw| self.graph.relative(&mut state, raw)).collect())
    }

    /// Has the nodes of the embedded graph hold their own callbacks, so that each goes with its node.
    fn pass_callbacks_to(
        &self,
        child: &GraphDefinition,
        state: &mut State,
        released: &mut Vec<Arc<NodeResources>>,
    ) -> Result<()> {
        let Some(NodeResources::Child(leaves)) = state.resources.get(&self.serial).map(|kept| &**kept) else {
            return Ok(());
        };
        let mut callbacks = HashMap::new();
        let mut others = Vec::new();
        for leaf in leaves {
            match &**leaf {
                NodeResources::Action(Action::Callback(callback)) => {
                    _ = callbacks.insert(callback.user_data(), leaf.clone())
                }
                _ => others.push(leaf.clone()),
            }
        }
        if callbacks.is_empty() {
            return Ok(());
        }
        let all = Arc::new(NodeResources::Child(callbacks.values().cloned().collect()));
        // SAFETY: the graph is alive, and `list` passes an array of the length that it gives.
        for raw in list(|nodes, count| unsafe { driver::cuGraphGetNodes(child.raw, nodes, count) })? {
            let node = child.node(state, raw)?;
            let kept = match node.node_type {
                CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH => Some(&all),
                // SAFETY: the driver has just listed the node, and `fetch` passes a valid pointer.
                CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST => callbacks
                    .get(&fetch(|host| unsafe { driver::cuGraphHostNodeGetParams(raw, host) })?.userData),
                _ => None,
            };
            if let Some(kept) = kept {
                state.prepare_to_hold()?;
                released.extend(state.hold(node.serial, Some(kept.clone())));
            }
        }
        state.prepare_to_hold()?;
        released.extend(state.hold(self.serial, Some(Arc::new(NodeResources::Child(others)))));
        Ok(())
    }

    pub(super) fn own_action<'a>(&self, state: &'a State) -> Option<&'a Action> {
        match &**state.resources.get(&self.serial)? {
            NodeResources::Action(action) => Some(action),
            _ => None,
        }
    }

    /// Each with the data of its edge, which a captured programmatic launch has.
    ///
    /// # Safety
    /// The node must be alive, and its hierarchy locked.
    unsafe fn raw_neighbours(&self, side: Side) -> Result<Vec<(CUgraphNode, CUgraphEdgeData)>> {
        let ask = if side == Side::Before {
            driver::cuGraphNodeGetDependencies
        } else {
            driver::cuGraphNodeGetDependentNodes
        };
        // SAFETY: the contract gives a live node, and both arrays have the length that is passed.
        unsafe {
            let mut data = vec![
                CUgraphEdgeData::default();
                fetch(|count| ask(self.raw, ptr::null_mut(), ptr::null_mut(), count))?
            ];
            let edges = data.as_mut_ptr();
            let nodes = list(|nodes, count| {
                ask(self.raw, nodes, if nodes.is_null() { ptr::null_mut() } else { edges }, count)
            })?;
            Ok(nodes.into_iter().zip(data).collect())
        }
    }

    fn neighbours(&self, side: Side) -> Result<Vec<Self>> {
        let mut state = self.lock()?;
        // SAFETY: `lock` has found the node alive, and is still held.
        let neighbours = unsafe { self.raw_neighbours(side) }?;
        neighbours.into_iter().map(|(raw, _)| self.graph.node(&mut state, raw)).collect()
    }

    fn set_neighbours(&self, side: Side, wanted: &[Self]) -> Result<()> {
        let state = self.lock()?;
        if wanted.iter().any(|node| node.graph != self.graph) {
            return Err(Error::invalid("an edge's nodes must belong to the same graph"));
        }
        let mut new: HashSet<_> =
            wanted.iter().map(|node| self.graph.own(&state, node)).collect::<Result<_>>()?;
        if new.contains(&self.raw) {
            return Err(Error::refused("a node cannot depend on itself"));
        }
        // SAFETY: `lock` has found the node alive, and is still held.
        let neighbours = unsafe { self.raw_neighbours(side) }?;
        let (old, data): (Vec<_>, Vec<_>) =
            neighbours.into_iter().filter(|(raw, _)| !new.remove(raw)).unzip();
        let new: Vec<_> = new.into_iter().collect();
        let edit = |is_adding: bool, others: &[CUgraphNode], data: *const CUgraphEdgeData| {
            let own = vec![self.raw; others.len()];
            let (from, to) = if side == Side::Before { (others, &own[..]) } else { (&own[..], others) };
            let call =
                if is_adding { driver::cuGraphAddDependencies } else { driver::cuGraphRemoveDependencies };
            if own.is_empty() {
                Ok(())
            } else {
                // SAFETY: the graph and the nodes are alive, and the arrays have that length.
                unsafe { call(self.graph.raw, from.as_ptr(), to.as_ptr(), data, own.len()) }
            }
        };
        edit(false, &old, data.as_ptr())?;
        Ok(edit(true, &new, ptr::null()).inspect_err(|_| _ = edit(true, &old, data.as_ptr()))?)
    }

    /// The nodes that this one waits for.
    pub fn predecessors(&self) -> Result<Vec<Self>> {
        self.neighbours(Side::Before)
    }

    /// The nodes that wait for this one.
    pub fn successors(&self) -> Result<Vec<Self>> {
        self.neighbours(Side::After)
    }

    /// Makes the node wait for these and no others.
    pub fn set_predecessors(&self, nodes: &[Self]) -> Result<()> {
        self.set_neighbours(Side::Before, nodes)
    }

    /// Makes these and no others wait for the node.
    pub fn set_successors(&self, nodes: &[Self]) -> Result<()> {
        self.set_neighbours(Side::After, nodes)
    }
}

impl Trace for Node {
    fn trace(&self, tracer: &mut dyn Tracer) {
        self.graph.trace(tracer);
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.serial.hash(hasher);
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Node({:p}, {:?})", self.raw.0, self.node_type)
    }
}
