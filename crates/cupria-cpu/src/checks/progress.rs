//! The order among tasks, as a vector clock.
//!
//! A timeline is a chain of tasks, each after the one before. A task continues any timeline that it follows, so
//! there are only about as many as there have been tasks that could run at once.

use std::cell::RefCell;

use parking_lot::Mutex;
use smallvec::SmallVec;

/// With all of them in use, a task is taken to follow the oldest. That can hide a race, but not invent one.
pub const TIMELINES: usize = 256;

/// A serial number, with the timeline below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u64);

impl TaskId {
    pub fn timeline(self) -> usize {
        self.0 as usize % TIMELINES
    }
}

/// The latest task of each timeline that comes before some point.
#[derive(Clone, Debug, Default)]
pub struct Progress(SmallVec<[TaskId; 4]>);

/// What the host has waited for, on any of its threads. All that it submits follows this.
pub static HOST: Mutex<Progress> = Mutex::new(Progress(SmallVec::new_const()));

/// The frees that follow only work which the host has waited for. Later work does not follow them.
static AWAITED_FREES: Mutex<Progress> = Mutex::new(Progress(SmallVec::new_const()));

thread_local! {
    /// What the next task on this thread follows.
    static CURRENT: RefCell<Progress> = RefCell::default();
}

impl Progress {
    #[inline]
    pub fn covers(&self, task: TaskId) -> bool {
        self.0.get(task.timeline()).is_some_and(|&latest| latest >= task)
    }

    pub fn add(&mut self, task: TaskId) {
        self.0.resize(self.0.len().max(task.timeline() + 1), TaskId::default());
        self.0[task.timeline()] = task.max(self.0[task.timeline()]);
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), TaskId::default());
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.0.iter().copied().filter(|&task| task != TaskId::default())
    }

    /// Numbers a task that follows this.
    pub(super) fn next_task(&self) -> TaskId {
        static LATEST: Mutex<(u64, Vec<TaskId>)> = Mutex::new((0, Vec::new()));
        let (serial, latest) = &mut *LATEST.lock();
        let timeline = latest.iter().position(|&task| self.covers(task)).unwrap_or_else(|| {
            latest.extend((latest.len() < TIMELINES).then(TaskId::default));
            (0..latest.len()).min_by_key(|&timeline| latest[timeline]).unwrap_or(0)
        });
        *serial += 1;
        latest[timeline] = TaskId(*serial * TIMELINES as u64 + timeline as u64);
        latest[timeline]
    }
}

pub fn current() -> Progress {
    CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
}

/// Makes this thread's later tasks follow `progress` too.
pub fn follow(progress: &Progress) {
    let _ = CURRENT.try_with(|current| current.borrow_mut().join(progress));
}

/// Runs `work`, whose tasks follow `before` and each other, and returns what comes before its end.
pub fn after(before: Progress, work: impl FnOnce()) -> Progress {
    let replace = |progress| CURRENT.try_with(|current| current.replace(progress)).unwrap_or_default();
    let outer = replace(before);
    work();
    replace(outer)
}

pub fn of_host() -> Progress {
    HOST.lock().clone()
}

/// Whether the host has waited for all these tasks, but for frees at their end.
pub fn is_awaited(progress: &Progress) -> bool {
    let mut awaited = of_host();
    awaited.join(&AWAITED_FREES.lock());
    progress.tasks().all(|task| awaited.covers(task))
}

/// Runs a stream-ordered free, which leaves a stream [awaited](is_awaited) if it was.
pub fn as_free(free: impl FnOnce()) {
    let was_awaited = is_awaited(&current());
    free();
    if was_awaited {
        AWAITED_FREES.lock().join(&current());
    }
}

/// Runs work that the host takes part in, so that each learns what the other has waited for.
pub fn with_host<T>(work: impl FnOnce() -> T) -> T {
    HOST.lock().join(&current());
    follow(&of_host());
    let result = work();
    HOST.lock().join(&current());
    follow(&of_host());
    result
}
