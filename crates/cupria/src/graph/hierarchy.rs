//! A graph with the graphs inside it: which of their handles are alive, and what their nodes keep alive.
//!
//! The driver does not lock a graph, and recycles the handles of destroyed nodes. So one lock covers a whole
//! hierarchy, and each handle is known by a serial number too.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUgraph, CUgraphNode, CUgraphNodeType, CUuserObject};
use parking_lot::Mutex;

use rustc_hash::FxHashMap;

use super::Action;
use crate::context::ContextLifetime;
use crate::track::{self, Capture, Operand, trace_arc};
use crate::{Buffer, Kernel, Result, Stream, Trace, Tracer};

pub(super) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What a node, or a whole capture, keeps alive. Dropping one may run foreign code, so never under a lock.
#[allow(clippy::large_enum_variant, reason = "most nodes are kernels, and a box would slow adding each")]
pub(super) enum NodeResources {
    Action(Action),
    Capture(Arc<Capture>),
    /// All that an embedded graph kept when it was cloned, none of it a `Child`.
    Child(Vec<Arc<NodeResources>>),
}

impl NodeResources {
    fn for_each_operand(self: &Arc<Self>, mut visit: impl FnMut(&Operand)) {
        for kept in self.leaves() {
            match &**kept {
                Self::Action(action) => action.for_each_operand(&mut visit),
                Self::Capture(capture) => capture.for_each_operand(&mut visit),
                Self::Child(_) => {}
            }
        }
    }

    fn leaves(self: &Arc<Self>) -> &[Arc<Self>] {
        match &**self {
            Self::Child(leaves) => leaves,
            _ => std::slice::from_ref(self),
        }
    }
}

impl Trace for Arc<NodeResources> {
    fn trace(&self, tracer: &mut dyn Tracer) {
        trace_arc(self, tracer, |kept, tracer| match kept {
            NodeResources::Action(action) => action.trace(tracer),
            NodeResources::Capture(capture) => trace_arc(capture, tracer, Capture::trace),
            NodeResources::Child(leaves) => leaves.iter().for_each(|leaf| leaf.trace(tracer)),
        });
    }
}

pub(super) fn for_each_operand(resources: &GraphResources, mut visit: impl FnMut(&Operand)) {
    resources.values().for_each(|kept| kept.for_each_operand(&mut visit));
}

pub(super) fn kernels_of(resources: &GraphResources) -> Vec<Kernel> {
    let of_leaf = |kept: &Arc<NodeResources>| match &**kept {
        NodeResources::Action(Action::Kernel(call)) => vec![call.kernel().clone()],
        NodeResources::Capture(capture) => capture.kernels(),
        _ => Vec::new(),
    };
    resources.values().flat_map(NodeResources::leaves).flat_map(of_leaf).collect()
}

pub(super) fn copies_of(resources: &GraphResources) -> Vec<[Buffer; 2]> {
    let of_leaf = |kept: &Arc<NodeResources>| match &**kept {
        NodeResources::Action(Action::Copy { source, destination, size }) => {
            Some([source.clone(), destination.slice(..*size).ok()?])
        }
        _ => None,
    };
    resources.values().flat_map(NodeResources::leaves).filter_map(of_leaf).collect()
}

/// Whether a node is a conditional or a child graph.
pub(super) fn has_inner_graph(resources: &GraphResources) -> bool {
    let is_inner = |kept: &Arc<NodeResources>| {
        matches!(**kept, NodeResources::Action(Action::Conditional(..)) | NodeResources::Child(_))
    };
    resources.values().any(is_inner)
}

/// By the serial number of the node or the capture.
pub(super) type GraphResources = FxHashMap<u64, Arc<NodeResources>>;

/// What a user object keeps.
type Slot = OnceLock<Arc<NodeResources>>;

pub(super) struct Entry {
    pub(super) serial: u64,
    pub(super) graph: CUgraph,
    pub(super) node_type: CUgraphNodeType,
    pub(super) bodies: Vec<CUgraph>,
}

pub(super) struct GraphHierarchy {
    pub(super) id: u64,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) root: CUgraph,
    /// Not during a capture, when the graph is the stream's, nor after one that failed.
    pub(super) owns_root: bool,
    /// The serial number of each live graph.
    pub(super) graphs: FxHashMap<CUgraph, u64>,
    pub(super) nodes: FxHashMap<CUgraphNode, Entry>,
    pub(super) resources: GraphResources,
    /// That of its first kernel or capture, whose functions a reset destroys.
    pub(super) lifetime: Option<ContextLifetime>,
    /// The streams that are capturing a conditional's body.
    pub(super) open_bodies: Vec<Stream>,
    /// Identities of the streams that would make the end of the capture fail.
    pub(super) unjoined_forks: Vec<usize>,
    /// Once others may clone the graph, the driver must know what it holds: an object for each holding.
    user_objects: Option<FxHashMap<u64, CUuserObject>>,
    /// Whether a handle has been given out, through which other code may edit a node.
    pub(super) may_be_edited: bool,
    /// Whether a captured node has been changed or destroyed, although its capture still tells of the former work.
    pub(super) has_stale_capture: bool,
    /// One more, for the next holding.
    vacant: Option<(CUuserObject, Arc<Slot>)>,
}

impl GraphHierarchy {
    pub(super) fn new(root: CUgraph, owns_root: bool) -> Arc<Self> {
        let state = State {
            root,
            owns_root,
            graphs: [(root, next_serial())].into_iter().collect(),
            ..State::default()
        };
        Arc::new(Self { id: next_serial(), state: Mutex::new(state) })
    }
}

impl Drop for GraphHierarchy {
    fn drop(&mut self) {
        if let &mut State { root, owns_root: true, .. } = self.state.get_mut() {
            // SAFETY: this is the last reference, and executable graphs do not depend on their source.
            track::release("a graph", move || Ok(unsafe { driver::cuGraphDestroy(root) }?));
        }
    }
}

impl Trace for GraphHierarchy {
    fn trace(&self, tracer: &mut dyn Tracer) {
        if let Some(state) = self.state.try_lock() {
            state.resources.values().for_each(|kept| kept.trace(tracer));
        }
    }
}

impl State {
    /// Does the part of [`hold`](Self::hold) that can fail, before the graph changes. It costs each launch
    /// 1.6 µs once a graph has user objects, so it has none until its handle is asked for.
    pub(super) fn prepare_to_hold(&mut self) -> Result<()> {
        if self.user_objects.is_some() && self.vacant.is_none() {
            let slot = Arc::<Slot>::default();
            // SAFETY: a state is reached only while its root is alive.
            self.vacant = Some((unsafe { Capture::attach(self.root, slot.clone()) }?, slot));
        }
        Ok(())
    }

    /// Makes `kept` the holding of `serial`, and returns the former one. A new holding must have been
    /// [prepared](Self::prepare_to_hold) for, under the same lock.
    pub(super) fn hold(
        &mut self,
        serial: u64,
        kept: Option<Arc<NodeResources>>,
    ) -> Option<Arc<NodeResources>> {
        if let Some(objects) = &mut self.user_objects {
            if let Some(former) = objects.remove(&serial) {
                // SAFETY: the graph is alive, and holds that reference.
                let _ = unsafe { driver::cuGraphReleaseUserObject(self.root, former, 1) };
            }
            if let Some(kept) = &kept
                && let Some((object, slot)) = self.vacant.take()
            {
                kept.for_each_operand(Operand::allow_unseen_uses);
                let _ = slot.set(kept.clone());
                objects.insert(serial, object);
            }
        }
        match kept {
            Some(kept) => self.resources.insert(serial, kept),
            None => self.resources.remove(&serial),
        }
    }

    /// Whether its nodes may not do all that `resources` tells of.
    pub(super) fn may_differ_from_resources(&self) -> bool {
        self.may_be_edited || self.has_stale_capture
    }

    pub(super) fn expose(&mut self) -> Result<()> {
        self.may_be_edited = true;
        if self.user_objects.is_none() {
            for_each_operand(&self.resources, Operand::allow_unseen_uses);
            let attach = |(&serial, kept): (_, &Arc<NodeResources>)| {
                // SAFETY: a state is reached only while its root is alive.
                Ok((serial, unsafe { Capture::attach(self.root, kept.clone()) }?))
            };
            self.user_objects = Some(self.resources.iter().map(attach).collect::<Result<_>>()?);
        }
        Ok(())
    }

    /// Forgets graphs that the driver has destroyed, with all that was in them.
    pub(super) fn forget_graphs(&mut self, mut graphs: Vec<CUgraph>, released: &mut Vec<Arc<NodeResources>>) {
        while !graphs.is_empty() {
            graphs.iter().for_each(|graph| _ = self.graphs.remove(graph));
            let gone: Vec<_> =
                self.nodes.extract_if(|_, entry| !self.graphs.contains_key(&entry.graph)).collect();
            graphs.clear();
            for (_, entry) in gone {
                released.extend(self.hold(entry.serial, None));
                graphs.extend(entry.bodies);
            }
        }
    }

    /// The first answer of `ask` about anything that the hierarchy keeps.
    pub(super) fn search<T>(&self, ask: impl Fn(&NodeResources) -> Option<T>) -> Option<T> {
        self.resources.values().flat_map(NodeResources::leaves).find_map(|kept| ask(kept))
    }

    /// What a clone must keep. It is flat and has no repeats, so that embedding over and over does not grow it.
    pub(super) fn kept_by_clone(&self) -> NodeResources {
        let mut leaves: Vec<_> = self.resources.values().flat_map(NodeResources::leaves).cloned().collect();
        leaves.sort_unstable_by_key(Arc::as_ptr);
        leaves.dedup_by_key(|kept| Arc::as_ptr(kept));
        NodeResources::Child(leaves)
    }
}
