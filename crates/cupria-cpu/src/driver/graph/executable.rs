//! An instantiated graph: its updates and its launches.

use std::collections::BTreeMap;
use std::sync::Arc;

use cupria_sys::driver::{
    CUgraphExecUpdateResult as Update, CUgraphInstantiate_flags as Flag, CUgraphInstantiateResult as Outcome,
};
use parking_lot::Mutex;

use super::action::Action;
use super::definition::definitions;
use super::plan::Plan;
pub use super::plan::Refusal;
use super::run::Run;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::context::Stream;
use crate::driver::handles::Object;
use crate::driver::work::queue::Point;

pub struct Executable {
    pub id: u32,
    /// Those that it was instantiated with, but for the one that asks for an upload.
    pub flags: u64,
    frees_on_launch: bool,
    /// The step of each node that it was instantiated from.
    indices: BTreeMap<usize, usize>,
    /// Launches share it, so a change while one is pending makes a copy.
    plan: Mutex<Arc<Plan>>,
    /// The end of the latest launch, which the next one waits for.
    latest: Mutex<Option<Point>>,
    _instance: Arc<()>,
}

impl Object for Executable {
    const NAME: &'static str = "executable graph";
    const COUNTED_AS: Option<&'static str> = Some("executable_graphs");
}

impl Executable {
    pub fn new(graph: usize, flags: u64) -> Result<Self, Refusal> {
        let has = |flag: Flag| flags & u64::from(flag.0) != 0;
        let clash = has(Flag::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
            && has(Flag::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        if flags >= 16 || clash {
            return Err(
                fail!(CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags of an instantiation").into()
            );
        }
        if has(Flag::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
            return Err(
                fail!(CUDA_ERROR_NOT_SUPPORTED, "kernels cannot launch graphs on the CPU device").into()
            );
        }
        let mut all = definitions();
        let plan = Plan::new(&all, graph)?;
        let id = all.next_id();
        let instance = Arc::new(());
        let source = all.graph_mut(graph)?;
        if let Some(step) =
            plan.steps.iter().find(|step| step.action.is_unique() && source.instance.strong_count() > 0)
        {
            let failure = fail!(
                CUDA_ERROR_NOT_SUPPORTED,
                "a graph with an allocation, a free or a conditional can have only one executable at a time"
            );
            return Err(Refusal(Outcome::CUDA_GRAPH_INSTANTIATE_ERROR, step.node, failure));
        }
        source.instance = Arc::downgrade(&instance);
        Ok(Self {
            id,
            flags: flags & !u64::from(Flag::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0),
            frees_on_launch: has(Flag::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH),
            indices: plan.steps.iter().map(|step| step.node).zip(0..).collect(),
            plan: Mutex::new(Arc::new(plan)),
            latest: Mutex::default(),
            _instance: instance,
        })
    }

    /// On failure, says why, with the node at fault or 0.
    pub fn update(&self, graph: usize) -> Result<(), (Update, usize)> {
        let size = self.plan.lock().order.len();
        if definitions().graph(graph).is_ok_and(|graph| graph.nodes.len() != size) {
            return Err((Update::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, 0));
        }
        let new = Plan::new(&definitions(), graph);
        let mut new = new.map_err(|Refusal(_, node, _)| (Update::CU_GRAPH_EXEC_UPDATE_ERROR, node))?;
        let mut plan = self.plan.lock();
        plan.check_fits(0, &plan.order, &new)?;
        new.steps.iter_mut().zip(&plan.steps).for_each(|(new, old)| new.is_enabled = old.is_enabled);
        *plan = Arc::new(new);
        Ok(())
    }

    fn index_of(&self, node: usize) -> Result<usize> {
        definitions().node(node)?;
        let index = self.indices.get(&node).copied();
        index.ok_or_else(|| {
            fail!(CUDA_ERROR_INVALID_VALUE, "the node was not in the graph when it was instantiated")
        })
    }

    pub fn action(&self, node: usize) -> Result<Action> {
        let index = self.index_of(node)?;
        Ok(self.plan.lock().steps[index].action.clone())
    }

    pub fn set_action(&self, node: usize, action: Action) -> Result {
        let index = self.index_of(node)?;
        let child = action.inner().first().map(|&child| Plan::new(&definitions(), child));
        let child = child.transpose().map_err(|Refusal(.., failure)| failure)?;
        let mut plan = self.plan.lock();
        let fits = |child: &Plan| {
            plan.steps[index].inner.iter().all(|order| plan.check_fits(index + 1, order, child).is_ok())
        };
        ensure!(
            plan.can_replace(index, &action) && child.as_ref().is_none_or(fits),
            CUDA_ERROR_INVALID_VALUE,
            "the node would change in a way that needs a new instantiation"
        );
        let plan = Arc::make_mut(&mut plan);
        plan.steps[index].action = action;
        if let Some(child) = child {
            plan.steps[index + 1..]
                .iter_mut()
                .zip(child.steps)
                .for_each(|(old, new)| old.action = new.action);
            plan.user_objects.extend(child.user_objects);
            plan.user_objects.sort_by_key(Arc::as_ptr);
            plan.user_objects.dedup_by_key(|object| Arc::as_ptr(object));
        }
        Ok(())
    }

    fn index_of_optional(&self, node: usize) -> Result<usize> {
        let is_optional = matches!(self.action(node)?, Action::Kernel(_) | Action::Fill(_) | Action::Copy(_));
        ensure!(is_optional, CUDA_ERROR_INVALID_VALUE, "only a kernel, a fill or a copy can be disabled");
        self.index_of(node)
    }

    pub fn is_enabled(&self, node: usize) -> Result<bool> {
        self.index_of_optional(node).map(|index| self.plan.lock().steps[index].is_enabled)
    }

    pub fn set_enabled(&self, node: usize, is_enabled: bool) -> Result {
        let index = self.index_of_optional(node)?;
        Arc::make_mut(&mut self.plan.lock()).steps[index].is_enabled = is_enabled;
        Ok(())
    }

    /// Does the accounts of a launch's allocations and frees: all of them, or none.
    fn account(&self, actions: &[&Action]) -> Result {
        let mut changed = Vec::new();
        let outcome = actions.iter().try_for_each(|action| match action {
            Action::Allocate(block) if block.is_allocated() => {
                ensure!(
                    self.frees_on_launch,
                    CUDA_ERROR_INVALID_VALUE,
                    "what the graph's last launch allocated at {:#x} has not been freed",
                    block.address
                );
                Ok(())
            }
            Action::Allocate(block) => block.allocate().map(|()| changed.push((block, true))),
            Action::Free(block) => block.release().map(|()| changed.push((block, false))),
            _ => Ok(()),
        });
        outcome.inspect_err(|_| {
            for (block, was_allocated) in changed.into_iter().rev() {
                let _ = if was_allocated { block.release() } else { block.allocate() };
            }
        })
    }

    pub fn launch(&self, stream: &Stream) -> Result {
        let mut latest = self.latest.lock();
        let plan = self.plan.lock().clone();
        plan.steps
            .iter()
            .filter(|step| step.is_enabled)
            .try_for_each(|step| step.action.check_code_is_loaded())?;
        stream.mark(latest.clone(), || {})?;
        let with_memory = plan.find(&plan.order, Action::is_about_memory);
        self.account(&with_memory.iter().map(|&index| &plan.steps[index].action).collect::<Vec<_>>())?;
        *latest = Some(Run::enqueue(plan, stream)?);
        Ok(())
    }
}
