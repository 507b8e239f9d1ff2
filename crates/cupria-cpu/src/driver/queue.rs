//! A stream's work, which a thread of its own runs in order.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::call::{Result, fail};
use super::context::Context;
use super::frees::{Free, Frees, Tally};
use super::preferences::StreamPreferences;
use super::{handles, lock};

/// How long a thread outlives its stream's last work, in case more comes.
const LINGER: Duration = Duration::from_millis(200);
pub const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);
/// A program that runs this far ahead of a stream waits, as it would for a GPU.
const MAX_BACKLOG: u64 = 16_384;

pub type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Queue {
    /// These two are its stream's, and are here because all handles of a default stream share only the queue.
    pub id: OnceLock<u64>,
    pub preferences: Mutex<StreamPreferences>,
    tally: Arc<Tally>,
    state: Mutex<State>,
    has_work: Condvar,
    has_advanced: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Vec<Point>, Work)>,
    submitted: u64,
    finished: u64,
    has_thread: bool,
    /// Those that the next work here follows.
    frees: Frees,
}

/// A place in a queue, which is reached once all work before it has finished.
#[derive(Clone)]
pub struct Point(Arc<Queue>, u64, Frees);

static INTERRUPT_CHECK: OnceLock<fn(Instant) -> bool> = OnceLock::new();

/// Gives the function that a waiting thread asks, 20 times a second, whether the user has interrupted
/// its wait, which began at the time given. If so, all kernels are stopped and the wait fails with `CUDA_ERROR_LAUNCH_TIMEOUT`.
pub fn set_interrupt_check(check: fn(Instant) -> bool) {
    let _ = INTERRUPT_CHECK.set(check);
}

/// Stops all kernels and fails, if the user has interrupted this thread's wait.
pub fn check_interrupt(since: Instant) -> Result {
    if INTERRUPT_CHECK.get().is_some_and(|is_interrupted| is_interrupted(since)) {
        handles::all::<Context>().iter().for_each(|context| context.stop_kernels());
        return Err(fail!(
            CUDA_ERROR_LAUNCH_TIMEOUT,
            "the wait was interrupted, and all kernels were stopped"
        ));
    }
    Ok(())
}

impl Queue {
    pub fn end(self: &Arc<Self>) -> Point {
        self.end_of(&lock(&self.state))
    }

    fn end_of(self: &Arc<Self>, state: &State) -> Point {
        Point(self.clone(), state.submitted, state.frees.clone())
    }

    /// Counts a pool's free that has just been submitted.
    pub fn note_free(&self) -> Free {
        let (mut state, free) = (lock(&self.state), Free::next(&self.tally));
        state.frees.add(&free);
        free
    }

    pub fn wait_for_room(self: &Arc<Self>) -> Result {
        Point(self.clone(), self.end().1.saturating_sub(MAX_BACKLOG), Frees::default()).wait()
    }

    /// Appends `work`, which also waits for the points `after`. Work that `is_instant` runs right here if
    /// nothing is in its way, so that an event recorded on an idle stream is done at once.
    pub fn submit(self: &Arc<Self>, mut after: Vec<Point>, is_instant: bool, work: Work) -> Result<Point> {
        let mut followed = Frees::default();
        after.iter().for_each(|point| followed.merge(point.frees()));
        after.retain(|point| !point.is_reached());
        let mut state = lock(&self.state);
        state.frees.merge(&followed);
        if is_instant && after.is_empty() && state.finished == state.submitted {
            work();
            return Ok(self.end_of(&state));
        }
        if !state.has_thread {
            let queue = self.clone();
            let spawned =
                std::thread::Builder::new().name("cupria-stream".into()).spawn(move || queue.serve());
            spawned.map_err(|error| {
                fail!(CUDA_ERROR_OUT_OF_MEMORY, "could not start a stream's thread: {error}")
            })?;
            state.has_thread = true;
        }
        state.waiting.push_back((after, work));
        state.submitted += 1;
        self.has_work.notify_one();
        Ok(self.end_of(&state))
    }

    fn serve(&self) {
        loop {
            let waited =
                self.has_work.wait_timeout_while(lock(&self.state), LINGER, |state| state.waiting.is_empty());
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some((after, work)) = state.waiting.pop_front() else {
                state.has_thread = false;
                return;
            };
            drop(state);
            for point in after {
                while !point.wait_at_most(Duration::from_secs(3600)) {}
            }
            work();
            lock(&self.state).finished += 1;
            self.has_advanced.notify_all();
        }
    }
}

impl Point {
    /// Those that a sync with this point sees.
    pub fn frees(&self) -> &Frees {
        &self.2
    }

    pub fn is_reached(&self) -> bool {
        lock(&self.0.state).finished >= self.1
    }

    fn wait_at_most(&self, time: Duration) -> bool {
        let waited = self
            .0
            .has_advanced
            .wait_timeout_while(lock(&self.0.state), time, |state| state.finished < self.1);
        waited.unwrap_or_else(PoisonError::into_inner).0.finished >= self.1
    }

    /// Waits on behalf of the user, who may interrupt that.
    pub fn wait(&self) -> Result {
        let start = Instant::now();
        while !self.wait_at_most(INTERRUPT_PERIOD) {
            check_interrupt(start)?;
        }
        Ok(())
    }
}
