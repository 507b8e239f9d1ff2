//! Every graph and node, under one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use cupria_sys::driver::CUgraphConditionalNodeType as Branching;
use parking_lot::{Mutex, MutexGuard};

use super::action::Action;
use super::user_object::References;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::handles;

/// Graphs are walked by recursion.
const MAX_DEPTH: usize = 64;
const MAX_BRANCHES: u32 = 1 << 16;

/// Handles rise, so sets of them are in the order of creation.
pub struct Node {
    pub graph: usize,
    pub local_id: u32,
    pub action: Action,
    pub before: BTreeSet<usize>,
    pub after: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Graph {
    pub id: u32,
    /// The graph of the node that owns this one.
    parent: Option<usize>,
    depth: usize,
    pub nodes: BTreeSet<usize>,
    /// In a clone, the node that each of the original's became.
    pub twins: BTreeMap<usize, usize>,
    nodes_made: u32,
    has_memory_nodes: bool,
    pub conditions: BTreeMap<u64, Condition>,
    pub user_objects: References,
    /// Lives as long as the latest executable made from the graph.
    pub instance: Weak<()>,
}

pub struct Condition {
    pub default: Option<u32>,
    pub is_used: bool,
}

pub struct Definitions {
    graphs: BTreeMap<usize, Graph>,
    nodes: BTreeMap<usize, Node>,
    ids_made: u32,
}

pub fn definitions() -> MutexGuard<'static, Definitions> {
    static ALL: Mutex<Definitions> =
        Mutex::new(Definitions { graphs: BTreeMap::new(), nodes: BTreeMap::new(), ids_made: 0 });
    ALL.lock()
}

impl Definitions {
    pub fn graph(&self, graph: usize) -> Result<&Graph> {
        self.graphs
            .get(&graph)
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{graph:#x} is not a live graph"))
    }

    pub fn graph_mut(&mut self, graph: usize) -> Result<&mut Graph> {
        self.graphs
            .get_mut(&graph)
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{graph:#x} is not a live graph"))
    }

    pub fn node(&self, node: usize) -> Result<&Node> {
        self.nodes.get(&node).ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{node:#x} is not a live node"))
    }

    pub fn node_mut(&mut self, node: usize) -> Result<&mut Node> {
        self.nodes
            .get_mut(&node)
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{node:#x} is not a live node"))
    }

    pub fn root_count(&self) -> usize {
        self.graphs.values().filter(|graph| graph.parent.is_none()).count()
    }

    pub fn next_id(&mut self) -> u32 {
        self.ids_made = self.ids_made.wrapping_add(1);
        self.ids_made
    }

    pub fn create(&mut self, parent: Option<usize>) -> Result<usize> {
        let depth = parent.map_or(Ok(0), |parent| self.graph(parent).map(|parent| parent.depth + 1))?;
        ensure!(
            depth <= MAX_DEPTH,
            CUDA_ERROR_NOT_SUPPORTED,
            "the CPU device nests graphs at most {MAX_DEPTH} deep"
        );
        let handle = handles::fresh();
        let id = self.next_id();
        self.graphs.insert(handle, Graph { id, parent, depth, ..Graph::default() });
        Ok(handle)
    }

    pub fn destroy_root(&mut self, graph: usize) -> Result {
        ensure!(self.graph(graph)?.parent.is_none(), CUDA_ERROR_INVALID_VALUE, "the graph belongs to a node");
        self.destroy(graph);
        Ok(())
    }

    fn destroy(&mut self, graph: usize) {
        for node in self.graphs.remove(&graph).map(|graph| graph.nodes).unwrap_or_default() {
            if let Some(node) = self.nodes.remove(&node) {
                self.discard(&node.action);
            }
        }
    }

    fn discard(&mut self, action: &Action) {
        action.inner().iter().for_each(|&inner| self.destroy(inner));
    }

    pub fn clone_graph(&mut self, original: usize, parent: Option<usize>) -> Result<usize> {
        let mut nodes = Vec::new();
        for &handle in &self.graph(original)?.nodes {
            let node = self.node(handle)?;
            ensure!(
                !node.action.is_unique(),
                CUDA_ERROR_NOT_SUPPORTED,
                "a graph with an allocation, a free or a conditional cannot be cloned"
            );
            nodes.push((handle, node.action.clone(), node.before.clone()));
        }
        let user_objects = self.graph(original)?.user_objects.clone();
        let clone = self.create(parent)?;
        let mut fill = || {
            self.graph_mut(clone)?.user_objects = user_objects.clone();
            let mut twins = BTreeMap::new();
            for (handle, action, _) in &nodes {
                twins.insert(*handle, self.add(clone, action.clone(), &[])?);
            }
            for (handle, _, before) in &nodes {
                before.iter().try_for_each(|from| self.link(twins[from], twins[handle]))?;
            }
            self.graph_mut(clone)?.twins = twins;
            Ok(clone)
        };
        fill().inspect_err(|_| self.destroy(clone))
    }

    pub fn check_members(&self, graph: usize, nodes: &[usize]) -> Result {
        self.graph(graph)?;
        for &node in nodes {
            ensure!(
                self.node(node)?.graph == graph,
                CUDA_ERROR_INVALID_VALUE,
                "node {node:#x} is of another graph"
            );
        }
        Ok(())
    }

    fn check_dependencies(&self, graph: usize, before: &[usize]) -> Result {
        self.check_members(graph, before)?;
        let are_distinct = before.iter().collect::<BTreeSet<_>>().len() == before.len();
        ensure!(are_distinct, CUDA_ERROR_INVALID_VALUE, "a dependency is given twice");
        Ok(())
    }

    fn link(&mut self, from: usize, to: usize) -> Result {
        self.node_mut(from)?.after.insert(to);
        self.node_mut(to)?.before.insert(from);
        Ok(())
    }

    fn unlink(&mut self, from: usize, to: usize) -> Result {
        self.node_mut(from)?.after.remove(&to);
        self.node_mut(to)?.before.remove(&from);
        Ok(())
    }

    /// A child node owns a clone of the graph that it is given.
    fn adopt(&mut self, graph: usize, action: Action) -> Result<Action> {
        let Action::Child(child) = action else { return Ok(action) };
        ensure!(child != graph, CUDA_ERROR_INVALID_VALUE, "a graph cannot be its own child");
        self.clone_graph(child, Some(graph)).map(Action::Child)
    }

    pub fn add(&mut self, graph: usize, action: Action, before: &[usize]) -> Result<usize> {
        self.check_dependencies(graph, before)?;
        let may_hold = !action.is_about_memory() || self.graph(graph)?.parent.is_none();
        ensure!(may_hold, CUDA_ERROR_NOT_SUPPORTED, "a graph inside a node cannot allocate or free");
        if let Action::Free(block) = &action {
            block.note_free_node(graph)?;
        }
        let action = self.adopt(graph, action)?;
        let handle = handles::fresh();
        let owner = self.graph_mut(graph)?;
        let local_id = owner.nodes_made;
        owner.nodes_made = local_id.wrapping_add(1);
        owner.has_memory_nodes |= action.is_about_memory();
        owner.nodes.insert(handle);
        self.nodes.insert(
            handle,
            Node { graph, local_id, action, before: BTreeSet::new(), after: BTreeSet::new() },
        );
        before.iter().try_for_each(|&from| self.link(from, handle))?;
        Ok(handle)
    }

    /// The conditions among which this one is, which may be those of a graph around `graph`.
    fn conditions_with(&mut self, graph: usize, condition: u64) -> Option<&mut BTreeMap<u64, Condition>> {
        let owner =
            std::iter::successors(Some(graph), |graph| self.graphs.get(graph)?.parent).find(|graph| {
                self.graphs.get(graph).is_some_and(|graph| graph.conditions.contains_key(&condition))
            })?;
        Some(&mut self.graphs.get_mut(&owner)?.conditions)
    }

    pub fn add_conditional(
        &mut self,
        graph: usize,
        (condition, kind, size): (u64, Branching, u32),
        before: &[usize],
    ) -> Result<usize> {
        self.check_dependencies(graph, before)?;
        let most = match kind {
            Branching::CU_GRAPH_COND_TYPE_IF => 2,
            Branching::CU_GRAPH_COND_TYPE_WHILE => 1,
            Branching::CU_GRAPH_COND_TYPE_SWITCH => MAX_BRANCHES,
            _ => 0,
        };
        ensure!((1..=most).contains(&size), CUDA_ERROR_INVALID_VALUE, "{kind:?} cannot have {size} bodies");
        let known = self.conditions_with(graph, condition).and_then(|known| known.get(&condition));
        let known =
            known.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the condition is of another graph"))?;
        ensure!(
            !known.is_used,
            CUDA_ERROR_INVALID_VALUE,
            "the condition already belongs to a conditional node"
        );
        let bodies = (0..size).map(|_| self.create(Some(graph))).collect::<Result<Arc<_>>>()?;
        if let Some(known) = self.conditions_with(graph, condition) {
            known.entry(condition).and_modify(|known| known.is_used = true);
        }
        self.add(graph, Action::Conditional { condition, kind, bodies }, before)
    }

    pub fn set_action(&mut self, node: usize, action: Action) -> Result {
        let mut action = self.adopt(self.node(node)?.graph, action)?;
        if let (Action::Kernel(call), Action::Kernel(former)) = (&mut action, &self.node(node)?.action) {
            call.keep_lent_of(former);
        }
        let former = std::mem::replace(&mut self.node_mut(node)?.action, action);
        self.discard(&former);
        Ok(())
    }

    fn check_can_shrink(&self, graph: usize) -> Result {
        ensure!(
            !self.graph(graph)?.has_memory_nodes,
            CUDA_ERROR_NOT_SUPPORTED,
            "a graph that allocates or frees memory cannot lose a node or an edge"
        );
        Ok(())
    }

    pub fn destroy_node(&mut self, handle: usize) -> Result {
        let Node { graph, before, after, action, .. } = self.node(handle)?;
        let graph = *graph;
        let before = before.clone();
        let after = after.clone();
        let action = action.clone();
        self.check_can_shrink(graph)?;
        before.into_iter().try_for_each(|from| self.unlink(from, handle))?;
        after.into_iter().try_for_each(|to| self.unlink(handle, to))?;
        if let Action::Conditional { condition, .. } = action {
            self.conditions_with(graph, condition).map(|known| known.remove(&condition));
        }
        self.discard(&action);
        self.nodes.remove(&handle);
        self.graph_mut(graph)?.nodes.remove(&handle);
        Ok(())
    }

    /// Adds or removes all of these edges, or none.
    pub fn set_edges(&mut self, graph: usize, from: &[usize], to: &[usize], are_wanted: bool) -> Result {
        self.check_members(graph, from).and(self.check_members(graph, to))?;
        if !are_wanted && !from.is_empty() {
            self.check_can_shrink(graph)?;
        }
        let mut edges = BTreeSet::new();
        for (&from, &to) in from.iter().zip(to) {
            ensure!(from != to, CUDA_ERROR_INVALID_VALUE, "a node cannot depend on itself");
            let is_change = self.node(from)?.after.contains(&to) != are_wanted && edges.insert((from, to));
            let state = if are_wanted { "exists already" } else { "does not exist" };
            ensure!(is_change, CUDA_ERROR_INVALID_VALUE, "the edge from {from:#x} to {to:#x} {state}");
        }
        edges
            .into_iter()
            .try_for_each(|(from, to)| if are_wanted { self.link(from, to) } else { self.unlink(from, to) })
    }

    /// These nodes, and all that they wait for.
    pub fn ancestry(&self, nodes: &[usize]) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut pending = nodes.to_vec();
        while let Some(handle) = pending.pop() {
            if let Some(node) = self.nodes.get(&handle).filter(|_| found.insert(handle)) {
                pending.extend(&node.before);
            }
        }
        found
    }
}
