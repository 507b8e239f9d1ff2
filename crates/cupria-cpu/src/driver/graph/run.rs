//! Runs a plan's steps on a stream's thread.
//!
//! Steps run one at a time, always the oldest that is ready, so that a program does the same each time. But a kernel may
//! spin until another branch sets a flag. So in a graph with branches, a step that takes long is left running on a
//! thread of its own. For the checks, each step follows only those that it waits for.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cupria_sys::driver::CUgraphConditionalNodeType as Branching;

use super::action::Action;
use super::plan::{Plan, Step};
use crate::checks::progress::{self, Progress};
use crate::driver::call::fail;
use crate::driver::device::context::Context;
use crate::driver::work::findings;

/// How long a step runs before the next that is ready starts beside it.
const HEAD_START: Duration = Duration::from_millis(200);

impl Plan {
    pub fn run(&self, order: &[usize], is_nested: bool, context: &Context, stop: &AtomicBool) {
        let start = progress::current();
        let has_branches = order.windows(2).any(|pair| !self.steps[pair[1]].follows.contains(&pair[0]));
        let own: HashSet<_> = order.iter().collect();
        // Where events have cut the graph up, a step is taken to follow all that ran before it.
        let is_whole = |step: &Step| {
            step.is_nested == is_nested && step.follows.iter().all(|earlier| own.contains(earlier))
        };
        let mut waiting: VecDeque<_> = order.iter().copied().collect();
        let mut ends = HashMap::<usize, Progress>::new();
        let (sender, ended) = mpsc::channel();
        thread::scope(|scope| {
            while ends.len() < order.len() {
                if context.check().is_err() {
                    return;
                }
                let is_alone = ends.len() + waiting.len() == order.len();
                let mut candidates =
                    waiting.iter().map(|&index| &self.steps[index]).take_while(|step| is_whole(step));
                let is_ready = |step: &Step| step.follows.iter().all(|earlier| ends.contains_key(earlier));
                let place = if is_alone { Some(0) } else { candidates.position(is_ready) };
                if let Some(index) = place.and_then(|place| waiting.remove(place)) {
                    let step = &self.steps[index];
                    let mut before = if is_whole(step) { start.clone() } else { progress::current() };
                    step.follows
                        .iter()
                        .filter_map(|earlier| ends.get(earlier))
                        .for_each(|end| before.join(end));
                    let sender = sender.clone();
                    let reporter = findings::reporter();
                    let take = move || {
                        let take = || findings::under(reporter, || self.take(step, context, stop));
                        _ = sender.send((index, progress::after(before, take)));
                    };
                    let may_wait = matches!(
                        step.action,
                        Action::Kernel(_) | Action::Host(_) | Action::Child(_) | Action::Conditional { .. }
                    );
                    if !(has_branches && may_wait) {
                        take();
                    } else if let Err(error) = thread::Builder::new().spawn_scoped(scope, take) {
                        let failure =
                            fail!(CUDA_ERROR_OUT_OF_MEMORY, "could not start a node's thread: {error}");
                        return context.set_fault(failure);
                    }
                }
                for (index, end) in ended.recv_timeout(HEAD_START).into_iter().chain(ended.try_iter()) {
                    progress::follow(&end);
                    ends.insert(index, end);
                }
            }
        });
    }

    /// Events are the stream's own business.
    fn take(&self, step: &Step, context: &Context, stop: &AtomicBool) {
        match &step.action {
            _ if !step.is_enabled => {}
            Action::Empty | Action::Record(..) | Action::Wait(..) => {}
            Action::Kernel(call) => call.run(context, stop, &self.conditions),
            Action::Fill(fill) => fill.run(context),
            Action::Copy(copy) => copy.run(context),
            Action::Host(call) => call.run(),
            Action::Allocate(block) => block.appear(),
            Action::Free(block) => block.vanish(context),
            Action::Child(_) => step.inner.iter().for_each(|order| self.run(order, true, context, stop)),
            Action::Conditional { condition, kind, .. } => {
                let value =
                    || self.conditions.get(condition).map_or(0, |value| value.load(Ordering::Relaxed));
                let run = |body: usize| {
                    step.inner.get(body).into_iter().for_each(|order| self.run(order, true, context, stop))
                };
                match *kind {
                    Branching::CU_GRAPH_COND_TYPE_IF => run((value() == 0).into()),
                    Branching::CU_GRAPH_COND_TYPE_SWITCH => run(value() as usize),
                    _ => {
                        while value() != 0 && context.check().is_ok() {
                            run(0);
                            if stop.load(Ordering::Acquire) {
                                context.set_fault(fail!(
                                    CUDA_ERROR_LAUNCH_TIMEOUT,
                                    "a graph's loop was interrupted"
                                ));
                            }
                        }
                    }
                }
            }
        }
    }
}
