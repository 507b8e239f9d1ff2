//! Shows this thread's launches to the journal of the candidate that it is running.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cupria::tuning::Journal;
use cupria::{Buffer, Kernel};
use pyo3::prelude::*;

use super::arrays;
use crate::error::detached;
use crate::interpreter::announcing;
use crate::launch::CLASSES;

thread_local! {
    static JOURNAL: RefCell<Option<Arc<Journal>>> = const { RefCell::new(None) };
    static LAUNCHES: Cell<usize> = const { Cell::new(0) };
}

/// Whether any thread is watched. No launch need call the rest of this module otherwise.
#[inline(always)]
pub fn is_any() -> bool {
    CLASSES.watched_threads.load(Relaxed) != 0
}

/// That of the innermost tuned function that this thread is running.
pub fn journal() -> Option<Arc<Journal>> {
    JOURNAL.with_borrow(Clone::clone)
}

/// Returns what `run` does, and whether it has launched anything.
pub(super) fn watching<T>(journal: Option<&Arc<Journal>>, run: impl FnOnce() -> T) -> (T, bool) {
    CLASSES.watched_threads.fetch_add(1, Relaxed);
    let (outer, launches) = (JOURNAL.replace(journal.cloned()), LAUNCHES.get());
    let outcome = run();
    JOURNAL.set(outer);
    CLASSES.watched_threads.fetch_sub(1, Relaxed);
    (outcome, LAUNCHES.get() != launches)
}

#[cold]
pub fn before_launch(kernel: &Kernel, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
    let Some(journal) = journal() else { return Ok(()) };
    journal.note_kernel(kernel);
    let save = |(position, argument): (usize, &Bound<'_, PyAny>)| {
        let view = arrays::view_of(argument, kernel.pointee(position))?;
        view.map_or(Ok(()), |view| detached(argument.py(), || journal.save(view)))
    };
    let mut written =
        arguments.iter().enumerate().filter(|&(position, _)| kernel.may_write(position) != Some(false));
    written.try_for_each(|each| announcing(each.1.py(), || save(each)))
}

#[cold]
pub fn after_launch() {
    LAUNCHES.set(LAUNCHES.get().wrapping_add(1));
}

/// Saves the variables that `find` gives.
#[cold]
pub fn save_variables(
    py: Python<'_>,
    find: impl FnOnce() -> cupria::Result<Vec<Buffer>> + Send,
) -> PyResult<()> {
    let Some(journal) = journal() else { return Ok(()) };
    detached(py, || {
        find()?.into_iter().try_for_each(|variable| journal.save(arrays::view_of_buffer(variable, None)?))
    })
}
