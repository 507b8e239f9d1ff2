//! One launch of a plan, whose steps run on a stream's thread.
//!
//! Steps run one at a time, always the oldest that is ready, so that a program does the same each time. But a kernel may
//! spin until another branch sets a flag. So in a graph with branches, a step that takes long is left running on a
//! thread of its own. For the checks, each step follows only those that it waits for.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use cupria_sys::driver::CUgraphConditionalNodeType as Branching;
use parking_lot::Mutex;

use super::action::Action;
use super::plan::Plan;
use crate::checks::TaskOrigin;
use crate::checks::progress::{self, Progress};
use crate::driver::call::{Result, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::work::event::{AwaitedRecord, PendingRecord};
use crate::driver::work::findings;
use crate::driver::work::queue::Point;

/// How long a step runs before the next that is ready starts beside it.
const HEAD_START: Duration = Duration::from_millis(200);

pub struct Run {
    plan: Arc<Plan>,
    stop: Arc<AtomicBool>,
    /// By the indices of their steps. A node records an event, or picks the record to wait for, as of the launch.
    records: Mutex<HashMap<usize, PendingRecord>>,
    awaited: HashMap<usize, AwaitedRecord>,
}

impl Run {
    /// Returns the end of the launch.
    pub fn enqueue(plan: Arc<Plan>, stream: &Stream) -> Result<Point> {
        let mut records = HashMap::new();
        let mut awaited = HashMap::new();
        let mut earlier = stream.before_next();
        for index in plan.find(&plan.order, Action::is_about_events) {
            match &plan.steps[index].action {
                Action::Record(_, event) => _ = records.insert(index, event.record_later(stream, &earlier)?),
                Action::Wait(_, event) => {
                    earlier.extend(awaited.entry(index).or_insert(event.latest()).point())
                }
                _ => {}
            }
        }
        let points: Vec<_> = awaited.values().filter_map(AwaitedRecord::point).collect();
        let run = Self { plan, stop: stream.context.stop_flag(), records: Mutex::new(records), awaited };
        let end = stream.run(move |context| {
            run.plan.conditions.reset();
            run.take_all(&run.plan.order, context);
            run.plan.user_objects.iter().for_each(|object| object.note_launch());
        })?;
        // A sync with the stream now sees the frees before those records.
        points.into_iter().try_fold(end, |_, point| stream.mark(Some(point), || {}))
    }

    fn take_all(&self, order: &[usize], context: &Context) {
        let steps = &self.plan.steps;
        let start = progress::current();
        let has_branches = order.windows(2).any(|pair| !steps[pair[1]].follows.contains(&pair[0]));
        let mut waiting: VecDeque<_> = order.iter().copied().collect();
        let mut ends = HashMap::<usize, Progress>::new();
        let (sender, ended) = mpsc::channel();
        thread::scope(|scope| {
            while ends.len() < order.len() {
                if context.check().is_err() {
                    return;
                }
                let is_ready =
                    |&index: &usize| steps[index].follows.iter().all(|earlier| ends.contains_key(earlier));
                if let Some(index) = waiting.iter().position(is_ready).and_then(|place| waiting.remove(place))
                {
                    let step = &steps[index];
                    let mut before = start.clone();
                    step.follows
                        .iter()
                        .filter_map(|earlier| ends.get(earlier))
                        .for_each(|end| before.join(end));
                    let sender = sender.clone();
                    let reporter = findings::reporter();
                    let origin = TaskOrigin { node: Some(index), ..TaskOrigin::current() };
                    let take = move || {
                        let take = || findings::under(reporter, || origin.run(|| self.take(index, context)));
                        _ = sender.send((index, progress::after(before, take)));
                    };
                    let may_wait = matches!(
                        step.action,
                        Action::Kernel(_)
                            | Action::Host(_)
                            | Action::Wait(..)
                            | Action::Child(_)
                            | Action::Conditional { .. }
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

    fn take(&self, index: usize, context: &Context) {
        let step = &self.plan.steps[index];
        let stop = &*self.stop;
        match &step.action {
            _ if !step.is_enabled => {}
            Action::Empty => {}
            Action::Record(..) => {
                let record = self.records.lock().remove(&index);
                drop(record);
            }
            Action::Wait(..) => {
                self.awaited.get(&index).into_iter().for_each(|record| record.wait(context, stop))
            }
            Action::Kernel(call) => call.run(context, stop, &self.plan.conditions),
            Action::Fill(fill) => fill.run(context),
            Action::Copy(copy) => copy.run(context),
            Action::Host(call) => call.run(),
            Action::Allocate(block) => block.appear(context),
            Action::Free(block) => block.vanish(context),
            Action::Child(_) => step.inner.iter().for_each(|order| self.take_all(order, context)),
            Action::Conditional { condition, kind, .. } => {
                let value = || {
                    self.plan.conditions.read(*condition).map_err(|race| context.set_fault(race)).unwrap_or(0)
                };
                let run = |body: usize| {
                    step.inner.get(body).into_iter().for_each(|order| self.take_all(order, context))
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
