//! Python objects that the core owns, and what must happen before the interpreter ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cupria_py_interpreter::gil::{DetachedRef, attach, refuse_other_threads, release};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

/// Runs a function of `cupria.bindings` that the driver calls.
pub fn enter_from_driver(work: &mut dyn FnMut(Python<'_>)) {
    cupria::as_host_function(|| _ = attach(work));
}

/// Prepares for finalisation after every exit handler has run, which is when `atexit` drops them.
#[pyclass(frozen, module = "cupria._native")]
#[derive(Default)]
pub struct ExitHandler {
    was_called: AtomicBool,
}

#[pymethods]
impl ExitHandler {
    fn __call__(&self) {
        self.was_called.store(true, Ordering::Relaxed);
    }
}

impl Drop for ExitHandler {
    fn drop(&mut self) {
        if *self.was_called.get_mut() {
            attach(prepare_to_finalize);
        }
    }
}

/// Lets host functions finish, though not for ever: one may be waiting for the main thread.
fn prepare_to_finalize(py: Python<'_>) {
    let limit = Duration::from_secs(5);
    let deadline = Instant::now() + limit;
    if !py.detach(|| cupria::finish_before_exit(deadline)) {
        cupria::warn(&format!(
            "work was still pending {} seconds after the program ended, so its host functions and printf output are lost; sync before the end",
            limit.as_secs()
        ));
    }
    // A forked child has none of the threads that it would wait for.
    let deadline = match cupria_sys::driver::forked() {
        true => Instant::now(),
        false => deadline.max(Instant::now() + Duration::from_secs(1)),
    };
    refuse_other_threads(py, deadline);
}

/// A Python object that the core holds. Any thread may drop it; after the interpreter's end it leaks.
pub struct PythonOwner(Option<Py<PyAny>>);

static OWNER_COUNT: AtomicUsize = AtomicUsize::new(0);

impl PythonOwner {
    /// For an interpreter that is ending, and frees nothing more.
    fn nothing() -> Self {
        OWNER_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(None)
    }

    pub fn is_any_alive() -> bool {
        OWNER_COUNT.load(Ordering::Relaxed) > 0
    }

    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        crate::cycles::watch(object.py());
        OWNER_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(Some(object.clone().unbind()))
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.0.as_ref().map_or_else(|| py.None(), |object| object.clone_ref(py)).into_bound(py)
    }

    pub fn visit(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}

impl Drop for PythonOwner {
    fn drop(&mut self) {
        OWNER_COUNT.fetch_sub(1, Ordering::Relaxed);
        attach(|py| self.0.take().into_iter().for_each(|object| release(object.into_bound(py))));
        std::mem::forget(self.0.take());
    }
}

/// A call's argument as the core borrows it, which takes a reference only if it has to keep the object.
#[repr(transparent)]
pub struct BorrowedOwner(DetachedRef);

impl BorrowedOwner {
    #[inline(always)]
    pub fn of<'a>(object: &'a Bound<'_, PyAny>) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(DetachedRef::of(object)).cast() }
    }
}

impl cupria::Borrowed for BorrowedOwner {
    fn to_owner(&self) -> cupria::SharedOwner {
        Arc::new(attach(|py| PythonOwner::new(&self.0.bind(py))).unwrap_or_else(PythonOwner::nothing))
    }

    fn identity(&self) -> usize {
        self.0.id()
    }
}
