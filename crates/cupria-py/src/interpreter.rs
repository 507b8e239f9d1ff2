//! Reaching Python from the core's destructors and the driver's threads, up to the interpreter's end.

use std::any::Any;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, ffi};

use crate::error::CUDAWarning;

/// Set just before finalisation, which ends or hangs any other thread that asks for the GIL.
static DOOR_IS_SHUT: AtomicBool = AtomicBool::new(false);
/// Threads that are inside [`while_alive`].
static VISITORS: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn is_attached() -> bool {
    // SAFETY: both may be called from any thread at any time.
    unsafe {
        let running = ffi::compat::PyThreadState_GetUnchecked();
        // Before 3.12 that is the state of whichever thread holds the GIL.
        !running.is_null() && (cfg!(Py_3_12) || running == ffi::PyGILState_GetThisThreadState())
    }
}

/// Runs `work` unless the interpreter is ending, and holds off its end meanwhile.
pub fn while_alive<T>(work: impl FnOnce() -> T) -> Option<T> {
    VISITORS.fetch_add(1, Ordering::SeqCst);
    let outcome = (!DOOR_IS_SHUT.load(Ordering::SeqCst)).then(work);
    VISITORS.fetch_sub(1, Ordering::SeqCst);
    outcome
}

/// Runs `work` in Python from any thread, unless the interpreter is ending.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    if is_attached() { Python::try_attach(work) } else { while_alive(|| Python::try_attach(work))? }
}

/// Lets running host functions finish, though not for ever: one may be waiting for the main thread.
#[pyfunction]
fn shut_door(py: Python<'_>) {
    DOOR_IS_SHUT.store(true, Ordering::SeqCst);
    let deadline = Instant::now() + Duration::from_secs(5);
    while VISITORS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline && !cupria_sys::driver::forked() {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

struct PythonHooks;

impl cupria::Hooks for PythonHooks {
    fn warn(&self, message: &str) {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        attach(|py| {
            keeping_exception(py, || {
                if let Err(escalated) = PyErr::warn(py, &py.get_type::<CUDAWarning>(), &message, 1) {
                    escalated.write_unraisable(py, None);
                }
            });
        });
    }

    #[inline]
    fn blocking(&self, work: &mut dyn FnMut()) {
        struct SameThread<'a>(&'a mut dyn FnMut());
        // SAFETY: `detach` runs its closure on this thread. It asks for `Send` only to keep Python
        // references out, and the core has none.
        unsafe impl Send for SameThread<'_> {}

        if !is_attached() {
            return work();
        }
        let work = SameThread(work);
        // SAFETY: checked just above.
        unsafe { Python::assume_attached() }.detach(move || ({ work }.0)());
    }

    #[inline]
    fn is_exiting(&self) -> bool {
        // SAFETY: may be called from any thread at any time.
        DOOR_IS_SHUT.load(Ordering::Relaxed) && unsafe { ffi::Py_IsInitialized() } == 0
    }
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    if cupria::set_hooks(&PythonHooks) {
        py.import("atexit")?.call_method1("register", (wrap_pyfunction!(shut_door, py)?,))?;
    }
    Ok(())
}

/// Runs Python code from a destructor, which may itself be running because an exception is on its way.
pub fn keeping_exception<T>(py: Python<'_>, work: impl FnOnce() -> T) -> T {
    let pending = PyErr::take(py);
    let outcome = work();
    if let Some(pending) = pending {
        pending.restore(py);
    }
    outcome
}

/// A Python object that the core holds. Any thread may drop it; after the interpreter's end it leaks.
pub struct Held(Option<Py<PyAny>>);

impl Held {
    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        Self(Some(object.clone().unbind()))
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.0.as_ref().map_or_else(|| py.None(), |object| object.clone_ref(py)).into_bound(py)
    }

    /// Shows the garbage collector an owner that only the object being traversed keeps alive.
    pub fn visit(
        owner: Option<&(dyn Any + Send + Sync)>,
        visit: &PyVisit<'_>,
    ) -> Result<(), PyTraverseError> {
        owner.and_then(|owner| owner.downcast_ref()).map_or(Ok(()), |Self(object)| visit.call(object))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        attach(|_| drop(self.0.take()));
        std::mem::forget(self.0.take());
    }
}
