//! Shows what this thread launches, writes and allocates to the journal of the candidate that it is running.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cupria::tuning::Journal;
use cupria::{DataType, FillValue, Kernel, SharedOwner, Stream, StridedView};
use cupria_py_interpreter::gil::attach;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays;
use crate::error::detached;
use crate::interpreter::PythonOwner;
use crate::launch::CLASSES;
use crate::texture::SurfaceObject;

thread_local! {
    static JOURNAL: RefCell<Option<Arc<Journal>>> = const { RefCell::new(None) };
    static WRITTEN: RefCell<Vec<PythonOwner>> = const { RefCell::new(Vec::new()) };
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

pub(super) struct Seen {
    pub has_launched: bool,
    /// The arrays that the journal was asked to save.
    pub written: Vec<PythonOwner>,
}

/// Runs `run` inside a context manager of `cupria._pytorch.trials`, if the program uses PyTorch.
pub(super) fn in_pytorch<'py, T>(
    name: &str,
    arguments: Bound<'py, PyTuple>,
    run: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let py = arguments.py();
    if !py.import("sys")?.getattr("modules")?.contains("torch.utils")? {
        return run();
    }
    let context = py.import("cupria._pytorch.trials")?.call_method1(name, arguments)?;
    context.call_method0("__enter__")?;
    let outcome = run();
    context.call_method1("__exit__", (py.None(), py.None(), py.None())).and(outcome)
}

pub(super) fn watching<T>(
    py: Python<'_>,
    journal: Option<&Arc<Journal>>,
    run: impl FnOnce() -> PyResult<T>,
) -> (PyResult<T>, Seen) {
    CLASSES.watched_threads.fetch_add(1, Relaxed);
    let outer = JOURNAL.replace(journal.cloned());
    let outer_written = WRITTEN.take();
    let launches = LAUNCHES.get();
    let outcome = match journal {
        Some(journal) => {
            PyTuple::new(py, [journal.is_compared()]).and_then(|flag| in_pytorch("Writes", flag, run))
        }
        None => run(),
    };
    JOURNAL.set(outer);
    CLASSES.watched_threads.fetch_sub(1, Relaxed);
    (outcome, Seen { has_launched: LAUNCHES.get() != launches, written: WRITTEN.replace(outer_written) })
}

/// Has the run that is being watched take over what an inner one has written.
pub(super) fn pass_on(journal: &Journal, py: Python<'_>, seen: Seen) -> PyResult<()> {
    let outer = self::journal();
    if outer.is_some() {
        WRITTEN.with_borrow_mut(|written| written.extend(seen.written));
    }
    detached(py, || journal.commit(outer.as_deref()))
}

fn save_as(journal: &Journal, array: &Bound<'_, PyAny>, numbers: Option<DataType>) -> PyResult<()> {
    let Some(view) = arrays::view_of(array, numbers)?.filter(|view| !journal.is_new(view)) else {
        return Ok(());
    };
    let held = PythonOwner::new(array);
    WRITTEN.with_borrow_mut(|written| written.push(held));
    detached(array.py(), || journal.save(view))
}

/// Saves an array that is about to be written.
#[cold]
#[crate::pyfunction]
pub(super) fn save(array: &Bound<'_, PyAny>) -> PyResult<()> {
    journal().map_or(Ok(()), |journal| save_as(&journal, array, None))
}

/// Call this before a copy or a fill writes to `array`, which is any library's, or a buffer.
#[inline(always)]
pub fn before_write(array: &Bound<'_, PyAny>) -> PyResult<()> {
    if is_any() { save(array) } else { Ok(()) }
}

/// The same for a destination that is already a view. It needs no GIL.
pub fn before_write_to(view: &StridedView) -> cupria::Result<()> {
    journal().filter(|journal| !journal.is_new(view)).map_or(Ok(()), |journal| journal.save(view.clone()))
}

/// Has the core save what some work may write. That returns the objects that only this layer can read.
#[inline(always)]
pub fn before_work(
    py: Python<'_>,
    save: impl FnOnce(&Journal) -> cupria::Result<Vec<SharedOwner>> + Send,
) -> PyResult<()> {
    #[cold]
    fn save_arrays(py: Python<'_>, journal: &Journal, owners: &[SharedOwner]) -> PyResult<()> {
        let mut arrays = Vec::new();
        for owner in owners.iter().filter_map(|owner| owner.downcast_ref::<PythonOwner>()) {
            arrays::collect(&owner.bind(py), &mut arrays);
        }
        arrays.iter().try_for_each(|array| save_as(journal, array, None))
    }
    if !is_any() {
        return Ok(());
    }
    if let Some(journal) = &journal() {
        save_arrays(py, journal, &detached(py, || save(journal))?)?;
    }
    after_launch();
    Ok(())
}

/// Notes memory that has just been allocated.
#[cold]
#[crate::pyfunction]
pub fn note_new(address: u64, size: usize) {
    if let Some(journal) = journal() {
        journal.note_new(address, size);
    }
}

#[cold]
pub fn note_new_array(py: Python<'_>, array: &StridedView, stream: &Stream) -> PyResult<()> {
    let (Some(journal), Some(buffer)) = (journal(), array.buffer()) else { return Ok(()) };
    journal.note_new(buffer.address(), buffer.size());
    if journal.is_compared() { detached(py, || buffer.fill(FillValue::U8(0), stream)) } else { Ok(()) }
}

#[cold]
pub fn before_launch(kernel: &Kernel, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
    attach(|py| save_launch(py, kernel, arguments)).unwrap_or(Ok(()))
}

fn save_launch(py: Python<'_>, kernel: &Kernel, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
    let Some(journal) = journal() else { return Ok(()) };
    detached(py, || journal.save_kernel(kernel))?;
    for surface in arguments.iter().filter_map(|argument| argument.cast::<SurfaceObject>().ok()) {
        let surface = &*surface.get().inner.open(py, "SurfaceObject")?;
        detached(py, || journal.save_surface(surface))?;
    }
    let mut written =
        arguments.iter().enumerate().filter(|&(position, _)| kernel.may_write(position) != Some(false));
    written.try_for_each(|(position, array)| save_as(&journal, array, kernel.pointee(position)))
}

#[cold]
pub fn after_launch() {
    LAUNCHES.set(LAUNCHES.get().wrapping_add(1));
}
