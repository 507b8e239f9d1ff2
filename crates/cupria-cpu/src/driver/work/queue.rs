//! A stream's work, which a thread of its own runs in order.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::findings;
use crate::checks::progress::{self, Progress};
use crate::checks::{Reporter, StreamName, TaskOrigin};
use crate::driver::call::{Result, fail};
use crate::driver::device::context::Context;
use crate::driver::device::preferences::StreamPreferences;
use crate::driver::handles;
use crate::driver::memory::frees::{Free, Frees, Tally};

/// How long a thread outlives its stream's last work, in case more comes.
const LINGER: Duration = Duration::from_millis(200);
pub const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);
/// A program that runs this far ahead of a stream waits, as it would for a GPU.
const MAX_BACKLOG: u64 = 16_384;

pub type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Queue {
    /// These three are its stream's, and are here because all handles of a default stream share only the queue.
    pub id: OnceLock<u64>,
    pub name: OnceLock<StreamName>,
    pub preferences: parking_lot::Mutex<StreamPreferences>,
    tally: Arc<Tally>,
    state: Mutex<State>,
    has_work: Condvar,
    has_advanced: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    submitted: u64,
    finished: u64,
    has_thread: bool,
    /// Those that the next work here follows.
    frees: Frees,
    /// That of the latest work.
    outcome: Outcome,
}

/// The tasks that come before the end of some work, once it has finished.
type Outcome = Arc<OnceLock<Progress>>;

struct Job {
    after: Vec<Point>,
    /// What it follows besides: the work before it here, and what the host had waited for.
    previous: Outcome,
    known: Progress,
    reporter: Arc<Reporter>,
    origin: TaskOrigin,
    work: Work,
    outcome: Outcome,
}

impl Job {
    /// All that it follows must have finished.
    fn run(self) {
        let Self { after, previous, mut known, reporter, origin, work, outcome } = self;
        after
            .iter()
            .map(|point| &point.3)
            .chain([&previous])
            .filter_map(|outcome| outcome.get())
            .for_each(|other| known.join(other));
        let _ = outcome.set(progress::after(known, || findings::under(reporter, || origin.run(work))));
    }
}

/// A place in a queue, which is reached once all work before it has finished.
#[derive(Clone)]
pub struct Point(Arc<Queue>, u64, Frees, Outcome);

static INTERRUPT_CHECK: OnceLock<extern "C" fn(u64) -> bool> = OnceLock::new();

pub extern "C" fn set_interrupt_check(check: extern "C" fn(u64) -> bool) {
    let _ = INTERRUPT_CHECK.set(check);
}

/// Stops all kernels and fails, if the user has interrupted this thread's wait.
pub fn check_interrupt(since: Instant) -> Result {
    if INTERRUPT_CHECK.get().is_some_and(|is_interrupted| is_interrupted(since.elapsed().as_nanos() as u64)) {
        handles::all::<Context>().iter().for_each(|context| context.stop_kernels());
        return Err(fail!(
            CUDA_ERROR_LAUNCH_TIMEOUT,
            "the wait was interrupted, and all kernels were stopped"
        ));
    }
    Ok(())
}

impl Queue {
    pub fn origin(&self) -> TaskOrigin {
        TaskOrigin::of_stream(self.name.get().copied().unwrap_or_default())
    }

    pub fn end(self: &Arc<Self>) -> Point {
        self.end_of(&lock(&self.state))
    }

    fn end_of(self: &Arc<Self>, state: &State) -> Point {
        Point(self.clone(), state.submitted, state.frees.clone(), state.outcome.clone())
    }

    /// Counts a pool's free that has just been submitted.
    pub fn note_free(&self) -> Free {
        let mut state = lock(&self.state);
        let free = Free::next(&self.tally);
        state.frees.add(&free);
        free
    }

    pub fn wait_for_room(self: &Arc<Self>) -> Result {
        Point(self.clone(), self.end().1.saturating_sub(MAX_BACKLOG), Frees::default(), Outcome::default())
            .wait_unseen()
    }

    /// Appends `work`, which also waits for the points `after`. Work that `is_instant` runs right here if
    /// nothing is in its way, so that an event recorded on an idle stream is done at once.
    pub fn submit(self: &Arc<Self>, after: Vec<Point>, is_instant: bool, work: Work) -> Result<Point> {
        let mut followed = Frees::default();
        after.iter().for_each(|point| followed.merge(point.frees()));
        let is_free = after.iter().all(Point::is_reached);
        let known = progress::of_host();
        let reporter = findings::reporter();
        let mut state = lock(&self.state);
        state.frees.merge(&followed);
        let job = Job {
            after,
            previous: state.outcome.clone(),
            known,
            reporter,
            origin: self.origin(),
            work,
            outcome: Outcome::default(),
        };
        if is_instant && is_free && state.finished == state.submitted {
            state.outcome = job.outcome.clone();
            job.run();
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
        state.outcome = job.outcome.clone();
        state.waiting.push_back(job);
        state.submitted += 1;
        self.has_work.notify_one();
        Ok(self.end_of(&state))
    }

    fn serve(&self) {
        loop {
            let waited =
                self.has_work.wait_timeout_while(lock(&self.state), LINGER, |state| state.waiting.is_empty());
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(job) = state.waiting.pop_front() else {
                state.has_thread = false;
                return;
            };
            drop(state);
            for point in &job.after {
                while !point.wait_at_most(Duration::from_secs(3600)) {}
            }
            job.run();
            lock(&self.state).finished += 1;
            self.has_advanced.notify_all();
        }
    }
}

/// A point that lies inside some work. It is reached when this is dropped, after the tasks that the thread has run.
pub struct PendingPoint(Point);

impl PendingPoint {
    /// The work follows the points `after`.
    pub fn new(after: &[Point]) -> Self {
        let mut state = State { submitted: 1, ..State::default() };
        after.iter().for_each(|point| state.frees.merge(point.frees()));
        Self(Arc::new(Queue { state: Mutex::new(state), ..Queue::default() }).end())
    }

    pub fn point(&self) -> Point {
        self.0.clone()
    }
}

impl Drop for PendingPoint {
    fn drop(&mut self) {
        let Point(queue, .., outcome) = &self.0;
        let _ = outcome.set(progress::current());
        lock(&queue.state).finished = 1;
        queue.has_advanced.notify_all();
    }
}

impl Point {
    /// Those that a sync with this point sees.
    pub fn frees(&self) -> &Frees {
        &self.2
    }

    /// For two points of one queue.
    pub fn is_same(&self, other: &Self) -> bool {
        self.1 == other.1
    }

    pub fn is_reached(&self) -> bool {
        lock(&self.0.state).finished >= self.1
    }

    pub fn wait_at_most(&self, time: Duration) -> bool {
        let waited = self
            .0
            .has_advanced
            .wait_timeout_while(lock(&self.0.state), time, |state| state.finished < self.1);
        waited.unwrap_or_else(PoisonError::into_inner).0.finished >= self.1
    }

    /// Adds the tasks before this point, which has been reached.
    pub fn add_to(&self, progress: &mut Progress) {
        self.3.get().into_iter().for_each(|own| progress.join(own));
    }

    /// Whether the host has waited for the tasks before this point, which has been reached.
    pub fn is_awaited(&self) -> bool {
        self.3.get().is_none_or(progress::is_awaited)
    }

    /// Has this thread's later tasks follow this point, which has been reached.
    pub fn precede_this_thread(&self) {
        self.3.get().into_iter().for_each(progress::follow);
    }

    /// Waits on behalf of the user, who may interrupt that. All that is submitted afterwards follows this point.
    pub fn wait(&self) -> Result {
        self.wait_unseen()?;
        self.add_to(&mut progress::HOST.lock());
        findings::note_wait();
        Ok(())
    }

    /// The same, for a wait that a program cannot count on.
    pub fn wait_unseen(&self) -> Result {
        let start = Instant::now();
        while !self.wait_at_most(INTERRUPT_PERIOD) {
            crate::output::flush();
            check_interrupt(start)?;
        }
        Ok(())
    }
}

/// Threads sleep here for long, so these are std's locks: parking_lot keeps its sleepers in a table that `fork`
/// would leave pointing at threads that are gone.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
