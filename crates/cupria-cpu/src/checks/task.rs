//! A kernel, copy, fill or free while it runs, and what is remembered of it for reports.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::progress::{self, Progress, TaskId};
use super::{AccessRecord, Accessor, TaskOrigin};

/// The tasks that a report can name. An older one is "earlier work".
const REMEMBERED: usize = 4096;

static HISTORY: Mutex<VecDeque<Remembered>> = Mutex::new(VecDeque::new());

type Remembered = (TaskId, TaskOrigin, Arc<dyn Describe>);

/// Says who made one of a task's accesses.
pub trait Describe: Send + Sync {
    fn party(&self, visit: &AccessRecord, lane: usize) -> Option<Accessor>;
}

/// A task that is not a kernel.
#[derive(Clone, Copy)]
pub struct Operation {
    /// What the user calls it to allow its findings.
    pub name: &'static str,
    pub text: &'static str,
}

impl From<Operation> for Accessor {
    fn from(operation: Operation) -> Self {
        Self {
            name: operation.name.into(),
            source: operation.text.into(),
            edition: 0,
            text: operation.text.into(),
        }
    }
}

impl Describe for Operation {
    fn party(&self, _: &AccessRecord, _: usize) -> Option<Accessor> {
        Some((*self).into())
    }
}

pub fn describe(visit: &AccessRecord, lane: usize) -> Accessor {
    let unknown = Operation { name: "", text: "earlier work" };
    remembered(visit.task).and_then(|(.., found)| found.party(visit, lane)).unwrap_or_else(|| unknown.into())
}

/// What a report of a race between two tasks ends with.
pub fn describe_origins(earlier: TaskId, later: TaskId) -> String {
    match (remembered(earlier), remembered(later)) {
        (Some((_, first, _)), Some((_, second, _))) if earlier != later => {
            format!("; the earlier access ran {first}, and the later one {second}")
        }
        _ => String::new(),
    }
}

fn remembered(id: TaskId) -> Option<Remembered> {
    HISTORY.lock().iter().rfind(|(task, ..)| *task == id).cloned()
}

/// It follows this thread's earlier tasks, and those after its drop follow it.
pub struct Task {
    pub id: TaskId,
    before: Progress,
    /// What it has come to follow by reading flags.
    observed: Mutex<Progress>,
}

impl Task {
    pub fn begin(description: impl Describe + 'static) -> Self {
        let before = progress::current();
        let id = before.next_task();
        let mut history = HISTORY.lock();
        if history.len() == REMEMBERED {
            history.pop_front();
        }
        history.push_back((id, TaskOrigin::current(), Arc::new(description)));
        Self { id, before, observed: Mutex::default() }
    }

    #[inline]
    pub fn follows(&self, other: TaskId) -> bool {
        self.before.covers(other) || self.observed.lock().covers(other)
    }

    pub(super) fn observe(&self, progress: &Progress) {
        self.observed.lock().join(progress);
    }

    pub(super) fn progress(&self, includes_itself: bool) -> Progress {
        let mut progress = self.before.clone();
        progress.join(&self.observed.lock());
        if includes_itself {
            progress.add(self.id);
        }
        progress
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        progress::follow(&self.progress(true));
    }
}
