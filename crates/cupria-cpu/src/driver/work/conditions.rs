//! The values of a graph's conditions, which kernels set and conditional nodes read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::findings;
use crate::checks::progress::TaskId;
use crate::checks::{Accessor, Operation, Task};
use crate::driver::call::Result;

const NODE: Operation = Operation { name: "conditional", text: "the conditional node that reads it" };

/// By their handles.
#[derive(Default)]
pub struct Conditions(BTreeMap<u64, Condition>);

#[derive(Default)]
struct Condition {
    value: AtomicU32,
    /// What each launch of the graph starts it with, if anything.
    default: Option<u32>,
    /// Any other access races with an earlier one only if it does with this, or this has been reported.
    latest: Mutex<Option<(TaskId, Accessor)>>,
}

impl Condition {
    /// A condition has one node, so of two accesses that nothing orders, one is a write.
    fn check_access(&self, accessor: Accessor) -> Result {
        if !findings::are_sought() {
            return Ok(());
        }
        let task = Task::begin(NODE);
        let earlier = self.latest.lock().replace((task.id, accessor.clone()));
        let Some((_, other)) = earlier.filter(|(earlier, _)| !task.follows(*earlier)) else { return Ok(()) };
        let message = format!(
            "a race on a graph's condition: nothing orders {} with {}; one must wait for the other, through an edge of \
             the graph",
            accessor.text, other.text
        );
        findings::report("race", vec![accessor, other], message)
    }
}

impl Conditions {
    pub fn add(&mut self, handle: u64, default: Option<u32>) {
        self.0.insert(handle, Condition { default, ..Condition::default() });
    }

    /// Starts a launch of the graph.
    pub fn reset(&self) {
        for condition in self.0.values() {
            condition.default.inspect(|&default| condition.value.store(default, Ordering::Relaxed));
        }
    }

    /// The value, for the conditional node whose turn it is on this thread.
    pub fn read(&self, handle: u64) -> Result<u32> {
        let Some(condition) = self.0.get(&handle) else { return Ok(0) };
        condition.check_access(NODE.into()).map(|()| condition.value.load(Ordering::Relaxed))
    }

    pub fn setter(&self) -> Setter<'_> {
        Setter { conditions: self, changed: Mutex::default() }
    }
}

/// The conditions as one launch of a kernel has them.
pub struct Setter<'a> {
    conditions: &'a Conditions,
    changed: Mutex<BTreeSet<u64>>,
}

impl Setter<'_> {
    /// Returns whether the graph has that condition.
    pub fn set(&self, handle: u64, value: u32) -> bool {
        let Some(condition) = self.conditions.0.get(&handle) else { return false };
        condition.value.store(value, Ordering::Relaxed);
        self.changed.lock().insert(handle);
        true
    }

    /// Call this once the kernel with this symbol has run on this thread.
    pub fn check(&self, symbol: &str) -> Result {
        let changed = std::mem::take(&mut *self.changed.lock());
        changed.iter().filter_map(|handle| self.conditions.0.get(handle)).try_for_each(|condition| {
            let name = cupria_ptx::symbol::plain_name(symbol);
            let text = format!("`cudaGraphSetConditional` in kernel `{name}`");
            condition.check_access(Accessor { source: name.clone(), name, edition: 0, text })
        })
    }
}
