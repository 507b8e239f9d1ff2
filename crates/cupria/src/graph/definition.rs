//! A graph as a description, which can be edited.

use std::collections::hash_map;
use std::ffi::CString;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use cupria_sys::driver::{self, CUgraph, CUgraphDebugDot_flags, CUgraphNode};
use parking_lot::MutexGuard;

use super::hierarchy::{Entry, GraphHierarchy, NodeResources, State, next_serial};
use super::{Action, Allocation, Condition, KernelCall, Node};
use crate::error::fetch;
use crate::track::{self, trace_arc};
use crate::{Context, Error, Result, Trace, Tracer};

/// Nodes of work, and the order among them. Clones name the same graph.
///
/// ```
/// use cupria::graph::{Action, Callback, GraphDefinition, InstantiateOptions};
///
/// let graph = GraphDefinition::new()?;
/// let first = graph.add(Action::Callback(Callback::new(|| println!("first"))), &[])?;
/// let second = graph.add(Action::Callback(Callback::new(|| println!("second"))), &[&first])?;
/// assert_eq!(graph.edges()?, [(first, second)]);
/// let executable = graph.instantiate(&InstantiateOptions::default())?;
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone)]
pub struct GraphDefinition {
    pub(super) hierarchy: Arc<GraphHierarchy>,
    pub(super) raw: CUgraph,
    serial: u64,
}

/// Fills a list through a call that gives the length when it is passed null.
pub(crate) fn list(
    ask: impl Fn(*mut CUgraphNode, *mut usize) -> Result<(), driver::Error>,
) -> Result<Vec<CUgraphNode>> {
    let mut count = fetch(|count| ask(ptr::null_mut(), count))?;
    let mut nodes = vec![CUgraphNode::default(); count];
    if count > 0 {
        ask(nodes.as_mut_ptr(), &mut count)?;
    }
    Ok(nodes)
}

impl GraphDefinition {
    /// An empty graph.
    pub fn new() -> Result<Self> {
        crate::device::initialise()?;
        track::before_allocating();
        // SAFETY: `fetch` passes a valid pointer.
        Ok(Self::root(fetch(|raw| unsafe { driver::cuGraphCreate(raw, 0) })?, true))
    }

    pub(super) fn root(raw: CUgraph, is_owned: bool) -> Self {
        let hierarchy = GraphHierarchy::new(raw, is_owned);
        let serial = hierarchy.state.lock().graphs[&raw];
        Self { hierarchy, raw, serial }
    }

    /// Another graph of the hierarchy, which is known from now on.
    pub(super) fn relative(&self, state: &mut State, raw: CUgraph) -> Self {
        Self {
            hierarchy: self.hierarchy.clone(),
            raw,
            serial: *state.graphs.entry(raw).or_insert_with(next_serial),
        }
    }

    pub(super) fn check(&self, state: &State) -> Result<()> {
        if state.graphs.get(&self.raw) == Some(&self.serial) {
            return Ok(());
        }
        Err(Error::state(
            "the graph is no longer valid: its node was destroyed or replaced, or its capture failed",
        ))
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.hierarchy.state.lock();
        self.check(&state).map(|()| state)
    }

    /// A number that no other graph or node of this process has had. The driver reuses handles.
    #[doc(hidden)]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether the graph still exists. One inside a node ends with that node.
    pub fn is_valid(&self) -> bool {
        self.lock().is_ok()
    }

    /// The driver's handle. From now on the driver's clones of the graph keep alive what it uses too, and
    /// launching an executable made from it takes longer.
    pub fn raw(&self) -> Result<CUgraph> {
        self.lock()?.expose().map(|()| self.raw)
    }

    /// The number by which the driver's tools know the graph. Needs CUDA 13.1.
    pub fn id(&self) -> Result<u32> {
        let _state = self.lock()?;
        // SAFETY: the graph is alive, and `fetch` passes a valid pointer.
        fetch(|id| unsafe { driver::cuGraphGetId(self.raw, id) })
    }

    /// Adds a node that runs after those in `after`.
    #[inline]
    pub fn add(&self, action: Action, after: &[&Node]) -> Result<Node> {
        self.add_prepared(Prepared::new(action)?, after)
    }

    fn add_prepared(&self, prepared: Prepared, after: &[&Node]) -> Result<Node> {
        self.add_after(prepared, |state| {
            let mut dependencies: smallvec::SmallVec<[_; 4]> =
                after.iter().map(|node| self.own(state, node)).collect::<Result<_>>()?;
            // The driver refuses a repeat.
            if dependencies.len() > 1 {
                dependencies.sort_unstable_by_key(|node| node.0);
                dependencies.dedup();
            }
            Ok(dependencies)
        })
    }

    pub(super) fn add_after<D: AsRef<[CUgraphNode]>>(
        &self,
        mut prepared: Prepared,
        after: impl FnOnce(&State) -> Result<D>,
    ) -> Result<Node> {
        if matches!(prepared.action(), Action::Conditional(condition, _) if condition.hierarchy != self.hierarchy.id)
        {
            return Err(Error::refused("the condition belongs to another graph"));
        }

        let mut state = self.lock()?;
        let after = after(&state)?;
        state.prepare_to_hold()?;
        let after = after.as_ref();
        let mut bodies = Vec::new();
        let (raw, address) = prepared.action().with_raw(|parameters| {
            // SAFETY: the graph and the dependencies are alive, and the driver fills in the fields of the
            // node's own type.
            unsafe {
                let first = if after.is_empty() { ptr::null() } else { after.as_ptr() };
                let raw = fetch(|raw| {
                    driver::cuGraphAddNode(raw, self.raw, first, ptr::null(), after.len(), parameters)
                })?;
                if let Action::Conditional(_, branching) = prepared.action() {
                    bodies.extend(std::slice::from_raw_parts(
                        parameters.anon.conditional.phGraph_out,
                        branching.raw().1 as usize,
                    ));
                }
                Ok((raw, parameters.anon.alloc.dptr))
            }
        })?;
        match prepared.action() {
            Action::Allocate(allocation) => {
                prepared = Prepared::new(Action::Allocate(Allocation { address, ..allocation.clone() }))?;
            }
            Action::Kernel(call) => {
                state.lifetime.get_or_insert(call.lifetime());
                // SAFETY: the node has just been added, under the lock.
                unsafe { KernelCall::set_attributes(raw, call.config(), true) }.inspect_err(|_| {
                    // SAFETY: nothing else knows of the node yet.
                    let _ = unsafe { driver::cuGraphDestroyNode(raw) };
                })?
            }
            _ => {}
        }
        let entry = Entry {
            serial: next_serial(),
            graph: self.raw,
            node_type: prepared.action().node_type(),
            bodies,
        };
        let node = Node::new(self, raw, &entry);
        let (kept, _clone) = prepared.into_kept();
        state.hold(entry.serial, Some(kept));
        state.nodes.insert(raw, entry);
        drop(state);
        Ok(node)
    }

    /// The handle of a node, which must be a live one of this graph.
    pub(super) fn own(&self, state: &State, node: &Node) -> Result<CUgraphNode> {
        if node.graph() != self {
            return Err(Error::refused("the node belongs to another graph"));
        }
        node.check(state).map(|()| node.raw())
    }

    /// The node with this handle, which is known from now on.
    pub(super) fn node(&self, state: &mut State, raw: CUgraphNode) -> Result<Node> {
        let entry = match state.nodes.entry(raw) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                // SAFETY: the driver has just listed the node, and `fetch` passes a valid pointer.
                let node_type = fetch(|kind| unsafe { driver::cuGraphNodeGetType(raw, kind) })?;
                new.insert(Entry { serial: next_serial(), graph: self.raw, node_type, bodies: Vec::new() })
            }
        };
        Ok(Node::new(self, raw, entry))
    }

    /// Every node.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let mut state = self.lock()?;
        // SAFETY: the graph is alive, and `list` passes an array of the length that it gives.
        let nodes = list(|nodes, count| unsafe { driver::cuGraphGetNodes(self.raw, nodes, count) })?;
        nodes.into_iter().map(|raw| self.node(&mut state, raw)).collect()
    }

    /// Whether it has no nodes.
    pub fn is_empty(&self) -> Result<bool> {
        let _state = self.lock()?;
        // SAFETY: the graph is alive, and with no array the driver gives only the count.
        fetch(|count| unsafe { driver::cuGraphGetNodes(self.raw, std::ptr::null_mut(), count) })
            .map(|count: usize| count == 0)
    }

    /// Every pair of a node and one that runs after it.
    pub fn edges(&self) -> Result<Vec<(Node, Node)>> {
        let mut edges = Vec::new();
        for node in self.nodes()? {
            edges.extend(node.successors()?.into_iter().map(|next| (node.clone(), next)));
        }
        Ok(edges)
    }

    /// A condition for the conditional nodes of this graph. With a `default`, each launch starts from that value.
    pub fn create_condition(&self, default: Option<u32>) -> Result<Condition> {
        self.create_condition_in(Context::current_or_first()?, default)
    }

    pub(super) fn create_condition_in(&self, context: Context, default: Option<u32>) -> Result<Condition> {
        let _state = self.lock()?;
        let scope = context.enter()?;
        let flags = default.map_or(0, |_| driver::CU_GRAPH_COND_ASSIGN_DEFAULT);
        // SAFETY: the graph and the context are alive, and `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe {
            driver::cuGraphConditionalHandleCreate(raw, self.raw, context.raw(), default.unwrap_or(0), flags)
        })?;
        drop(scope);
        Ok(Condition { raw, hierarchy: self.hierarchy.id, context })
    }

    /// Writes the graph in Graphviz's DOT language, with the details that `flags` ask for.
    pub fn write_dot(&self, path: impl AsRef<Path>, flags: CUgraphDebugDot_flags) -> Result<()> {
        let path = path.as_ref();
        let text = CString::new(path.as_os_str().as_encoded_bytes())
            .map_err(|_| Error::invalid("a path cannot hold a NUL"))?;
        let _state = self.lock()?;
        // SAFETY: the graph is alive, and the path is terminated.
        unsafe { driver::cuGraphDebugDotPrint(self.raw, text.as_ptr(), flags.0) }
            .map_err(|error| Error::from(error).explained(format_args!("could not write {}", path.display())))
    }
}

/// An action that is ready for the driver. A child is cloned first, so that no call locks two hierarchies.
pub(super) struct Prepared {
    /// Always a `NodeResources::Action`. It is put where the node will keep it at once, since it is slow to move.
    action: Arc<NodeResources>,
    embedded: Option<Arc<NodeResources>>,
}

impl Prepared {
    #[inline(always)]
    pub(super) fn new(action: Action) -> Result<Self> {
        match &action {
            Action::Child(child) => Self::cloning(child),
            _ => Ok(Self { action: Arc::new(NodeResources::Action(action)), embedded: None }),
        }
    }

    fn cloning(child: &GraphDefinition) -> Result<Self> {
        let state = child.lock()?;
        // SAFETY: the graph is alive, and `fetch` passes a valid pointer.
        let clone = fetch(|clone| unsafe { driver::cuGraphClone(clone, child.raw) }).map_err(|error| {
            error.explained("an embedded graph can hold no allocation, free or conditional")
        })?;
        Ok(Self {
            action: Arc::new(NodeResources::Action(Action::Child(GraphDefinition::root(clone, true)))),
            embedded: Some(Arc::new(state.kept_by_clone())),
        })
    }

    pub(super) fn action(&self) -> &Action {
        if let NodeResources::Action(action) = &*self.action { action } else { &Action::Empty }
    }

    /// What the node is to keep, and what is to be dropped once no lock is held.
    pub(super) fn into_kept(self) -> (Arc<NodeResources>, Option<Arc<NodeResources>>) {
        match self.embedded {
            Some(kept) => (kept, Some(self.action)),
            None => (self.action, None),
        }
    }
}

impl Trace for GraphDefinition {
    fn trace(&self, tracer: &mut dyn Tracer) {
        trace_arc(&self.hierarchy, tracer, GraphHierarchy::trace);
    }
}

impl PartialEq for GraphDefinition {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for GraphDefinition {}

impl Hash for GraphDefinition {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.serial.hash(hasher);
    }
}

impl fmt::Debug for GraphDefinition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GraphDefinition({:p})", self.raw.0)
    }
}

impl fmt::Pointer for GraphDefinition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Pointer::fmt(&self.raw.0, formatter)
    }
}
