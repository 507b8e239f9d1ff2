//! Chooses the fastest of several ways to do the same work.
//!
//! 1. The call itself is made first, with a [`Journal`] that saves what it is about to write. So whatever the function sets
//!    up or uses up at its first call is right. Its results are put aside, and its arrays get their earlier contents.
//! 2. Each candidate runs once with a journal of its own. One that fails is skipped, and the results of the
//!    others are compared with those of the first that worked.
//! 3. It is timed, and the arrays are restored before each run. After the last they get the call's results back.
//! 4. The [`Decision`] is kept on disk, with a digest of each kernel that was launched. A later process uses it for as
//!    long as the winner launches no other kernels.

mod compare;
mod decision;
mod journal;
mod stored_work;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::compare::Results;
pub use self::decision::{Decision, Outcome};
pub use self::journal::Journal;
use crate::track::Capture;
use crate::{Error, Result, Stream, StridedView, Timer, Timing};

/// A candidate is timed for about this long, and in this many runs at least and at most.
const BUDGET_MS: f64 = 20.0;
const LEAST_RUNS: usize = 3;
const MOST_RUNS: usize = 25;

/// What a candidate has returned, or why it has failed.
pub type Attempt = std::result::Result<Vec<StridedView>, String>;

/// A function with its arguments, which can be run in several ways.
pub trait Candidates {
    /// Enqueues a candidate's work, and tells any `journal` of each launch before it is made. An outer error ends the
    /// tuning.
    fn run(&mut self, index: usize, journal: Option<&Arc<Journal>>) -> Result<Attempt>;

    /// Called before each candidate is tried.
    fn show_progress(&mut self, index: usize);
}

/// Whether candidates are to be timed. The CPU device's times say nothing of a GPU's.
pub fn may_time() -> Result<bool> {
    match std::env::var("CUPRIA_AUTOTUNE").unwrap_or_default().trim() {
        "" => Ok(!crate::backend::is_cpu()),
        "0" => Ok(false),
        "1" => Ok(true),
        other => Err(Error::invalid(format!("CUPRIA_AUTOTUNE must be 0 or 1, not {other:?}"))),
    }
}

/// Whether work may go to a graph, so that nothing can be saved, restored or waited for.
pub fn is_capturing(stream: &Stream) -> Result<bool> {
    Ok(Capture::is_any_open() || stream.is_capturing()?)
}

struct TuningRun<'a, C> {
    candidates: &'a mut C,
    call: &'a Journal,
    timer: Timer,
    kernels: BTreeSet<u64>,
    /// The first candidate that has worked, and those of its results that are the same each time.
    reference: Option<(usize, Results)>,
}

impl<C: Candidates> TuningRun<'_, C> {
    /// Runs a candidate once and undoes that.
    fn rehearse(&mut self, index: usize) -> Result<std::result::Result<(Arc<Journal>, Results), String>> {
        let journal = Arc::new(Journal::compared(self.call.stream())?);
        let outcome = self.candidates.run(index, Some(&journal)).and_then(|attempt| match attempt {
            Ok(returned) => Results::read(&journal, &returned, self.reference.is_none()).map(Ok),
            Err(why) => Ok(Err(why)),
        });
        self.kernels.extend(journal.kernels());
        // A kernel's fault comes to light here, and ends the tuning, since the context is lost.
        let restored = journal.restore().and_then(|()| self.call.restore());
        let results = outcome?;
        restored.map(|()| results.map(|results| (journal, results)))
    }

    fn time(&mut self, index: usize, journal: &Journal) -> Result<std::result::Result<Timing, String>> {
        let restore = || journal.restore().and_then(|()| self.call.restore());
        let mut failure = None;
        let mut time = |repeats| {
            self.timer.time_after(repeats, restore, || {
                self.candidates.run(index, None).map(|attempt| failure = failure.take().or(attempt.err()))
            })
        };
        let timing = time(LEAST_RUNS).and_then(|first| match (BUDGET_MS / first.median_ms) as usize {
            ..=LEAST_RUNS => Ok(first),
            repeats => time(repeats.min(MOST_RUNS)),
        });
        let restored = restore();
        let timing = timing?;
        restored.map(|()| failure.map_or(Ok(timing), Err))
    }

    fn judge(&mut self, index: usize) -> Result<Outcome> {
        let (journal, mut results) = match self.rehearse(index)? {
            Ok(rehearsed) => rehearsed,
            Err(why) => return Ok(Outcome::Failed(why)),
        };
        match &self.reference {
            Some((first, expected)) => {
                if let Some(difference) = expected.difference(&results) {
                    return Ok(Outcome::Disagrees { with: *first, difference });
                }
            }
            None => {
                if let Ok((_, again)) = self.rehearse(index)? {
                    results.keep_those_like(&again);
                }
                self.reference = Some((index, results));
            }
        }
        Ok(self
            .time(index, &journal)?
            .map_or_else(Outcome::Failed, |timing| Outcome::Timed(timing.median_ms)))
    }
}

/// Tries and times `count` candidates on the arrays as they were before a call, and leaves them as that call did.
pub fn tune(candidates: &mut impl Candidates, count: usize, call: &Journal) -> Result<Decision> {
    let timer = Timer::new(call.stream(), true)?;
    let results = call.of_same_arrays()?;
    let mut run = TuningRun { candidates, call, timer, kernels: BTreeSet::new(), reference: None };
    let judge = |index| {
        run.candidates.show_progress(index);
        run.judge(index)
    };
    let outcomes = call.restore().and_then(|()| (0..count).map(judge).collect());
    let restored = results.restore();
    let decision = Decision { outcomes: outcomes?, kernels: run.kernels };
    restored.map(|()| decision)
}
