//! A graph and those inside it as one list of steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cupria_sys::driver::{CUgraphExecUpdateResult as Update, CUgraphInstantiateResult as Outcome};

use super::action::Action;
use super::definition::Definitions;
use super::user_object::UserObject;
use crate::driver::call::{Failure, Result, fail};
use crate::driver::work::conditions::Conditions;

#[derive(Clone)]
pub struct Step {
    pub node: usize,
    pub action: Action,
    pub is_enabled: bool,
    /// The places, among its own graph's nodes, of those that it waits for.
    before: Vec<usize>,
    /// The same as indices of steps.
    pub(super) follows: Vec<usize>,
    /// For each graph inside it, the indices of the steps in the order that they run.
    pub inner: Vec<Vec<usize>>,
}

#[derive(Clone, Default)]
pub struct Plan {
    /// In the order of creation, each followed by the steps inside it.
    pub steps: Vec<Step>,
    pub order: Vec<usize>,
    pub(super) conditions: Arc<Conditions>,
    pub user_objects: Vec<Arc<UserObject>>,
}

/// Why a graph cannot be instantiated, and the node at fault or 0.
pub struct Refusal(pub Outcome, pub usize, pub Failure);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(Outcome::CUDA_GRAPH_INSTANTIATE_ERROR, 0, failure)
    }
}

/// How a step differs from the one that it would replace, if more than an update allows.
fn difference(old: &Action, new: &Action) -> Option<Update> {
    match (old, new) {
        _ if old.node_type() != new.node_type() => Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED),
        (Action::Kernel(old), Action::Kernel(new)) if old.context().id != new.context().id => {
            Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE)
        }
        (Action::Kernel(old), Action::Kernel(new))
            if old.shape.is_cooperative != new.shape.is_cooperative =>
        {
            Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED)
        }
        (Action::Fill(old), Action::Fill(new)) if !old.rows.can_become(&new.rows) => {
            Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
        }
        (Action::Copy(old), Action::Copy(new)) if !old.can_become(new) => {
            Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
        }
        (Action::Conditional { kind: old, .. }, Action::Conditional { kind: new, .. }) if old != new => {
            Some(Update::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
        }
        _ => None,
    }
}

impl Plan {
    pub fn new(all: &Definitions, graph: usize) -> Result<Self, Refusal> {
        let mut plan = Self::default();
        let mut conditions = Conditions::default();
        plan.order = plan.append(all, graph, false, &mut conditions)?;
        Ok(Self { conditions: Arc::new(conditions), ..plan })
    }

    /// Adds a graph's steps, and returns their order.
    fn append(
        &mut self,
        all: &Definitions,
        graph: usize,
        is_in_body: bool,
        conditions: &mut Conditions,
    ) -> Result<Vec<usize>, Refusal> {
        let graph = all.graph(graph)?;
        self.user_objects.extend(graph.user_objects.objects());
        for (&handle, condition) in &graph.conditions {
            if !condition.is_used {
                let failure = fail!(CUDA_ERROR_INVALID_VALUE, "condition {handle:#x} is unused");
                return Err(Refusal(Outcome::CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, 0, failure));
            }
            conditions.add(handle, condition.default);
        }
        let places: BTreeMap<_, _> = graph.nodes.iter().copied().zip(0..).collect();
        let mut waiting = Vec::new();
        let mut ready = BTreeSet::new();
        for (&handle, &place) in &places {
            let node = all.node(handle)?;
            let index = self.steps.len();
            if is_in_body && node.action.needs_host() {
                let failure = fail!(
                    CUDA_ERROR_INVALID_VALUE,
                    "a conditional's body cannot hold a {:?}",
                    node.action.node_type()
                );
                return Err(Refusal(Outcome::CUDA_GRAPH_INSTANTIATE_ERROR, handle, failure));
            }
            node.action
                .check_code_is_loaded()
                .map_err(|failure| Refusal(Outcome::CUDA_GRAPH_INSTANTIATE_ERROR, handle, failure))?;
            let before = node.before.iter().map(|from| places[from]).collect();
            self.steps.push(Step {
                node: handle,
                action: node.action.clone(),
                is_enabled: true,
                before,
                follows: Vec::new(),
                inner: Vec::new(),
            });
            let is_in_body = is_in_body || matches!(node.action, Action::Conditional { .. });
            for &inner in node.action.inner() {
                let order = self.append(all, inner, is_in_body, conditions)?;
                self.steps[index].inner.push(order);
            }
            waiting.push((index, node.before.len(), &node.after));
            ready.extend(node.before.is_empty().then_some(place));
        }
        let mut order = Vec::new();
        while let Some(place) = ready.pop_first() {
            let (index, _, after): (usize, usize, &BTreeSet<usize>) = waiting[place];
            order.push(index);
            self.steps[index].follows =
                self.steps[index].before.iter().map(|&place| waiting[place].0).collect();
            for next in after.iter().map(|to| places[to]) {
                waiting[next].1 -= 1;
                ready.extend((waiting[next].1 == 0).then_some(next));
            }
        }
        if order.len() < places.len() {
            let failure = fail!(CUDA_ERROR_INVALID_VALUE, "some nodes wait for each other");
            return Err(Refusal(Outcome::CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, 0, failure));
        }
        Ok(order)
    }

    /// Whether `new` can take the place of the graph whose steps begin at `first` and run in `order`. If not,
    /// why, and the node of `new` at fault or 0.
    pub fn check_fits(&self, first: usize, order: &[usize], new: &Self) -> Result<(), (Update, usize)> {
        let reshaped = Update::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if order.len() != new.order.len() {
            return Err((reshaped, 0));
        }
        // While all counts agree, the two lists stay in step.
        for (old, new) in self.steps[first..].iter().zip(&new.steps) {
            let sizes = |step: &Step| step.inner.iter().map(Vec::len).collect::<Vec<_>>();
            let cause = (old.before != new.before).then_some(reshaped);
            let cause = cause.or_else(|| difference(&old.action, &new.action));
            if let Some(cause) = cause.or_else(|| (sizes(old) != sizes(new)).then_some(reshaped)) {
                return Err((cause, new.node));
            }
        }
        Ok(())
    }

    pub fn can_replace(&self, index: usize, action: &Action) -> bool {
        let old = &self.steps[index].action;
        let copies_rows = |action: &Action| matches!(action, Action::Copy(copy) if !copy.extent.is_one_row());
        difference(old, action).is_none() && !copies_rows(old) && !copies_rows(action)
    }

    /// The steps of `order` and of its child graphs that are wanted, each after those that it follows.
    pub fn find(&self, order: &[usize], is_wanted: fn(&Action) -> bool) -> Vec<usize> {
        let steps = order.iter().flat_map(|&index| match &self.steps[index] {
            Step { action: Action::Child(_), inner, .. } => {
                inner.iter().flat_map(|order| self.find(order, is_wanted)).collect()
            }
            step => Vec::from_iter(is_wanted(&step.action).then_some(index)),
        });
        steps.collect()
    }
}
