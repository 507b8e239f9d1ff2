//! Reaching Python from the core's destructors and the driver's threads, up to the interpreter's end.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, ffi};

/// Set just before finalisation, which ends or hangs any other thread that asks for the GIL.
static DOOR_IS_SHUT: AtomicBool = AtomicBool::new(false);
/// Threads that are inside [`while_alive`].
static VISITORS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The thread that finalises the interpreter may go on using it.
    static ENDS_THE_INTERPRETER: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn is_attached() -> bool {
    // SAFETY: both may be called from any thread at any time.
    unsafe {
        let running = ffi::compat::PyThreadState_GetUnchecked();
        // Before 3.12 that is the state of whichever thread holds the GIL.
        !running.is_null() && (cfg!(Py_3_12) || running == ffi::PyGILState_GetThisThreadState())
    }
}

/// Runs `work` without the GIL. PyO3 is not told, so `work` must hold any Python object as a [`Held`].
#[inline(always)]
pub fn without_gil<T>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    cupria_py_bindings::without_gil(py, work)
}

/// Runs `work` unless the interpreter is ending, and holds off its end meanwhile.
pub fn while_alive<T>(work: impl FnOnce() -> T) -> Option<T> {
    VISITORS.fetch_add(1, Ordering::SeqCst);
    let outcome = (!DOOR_IS_SHUT.load(Ordering::SeqCst)).then(work);
    VISITORS.fetch_sub(1, Ordering::SeqCst);
    outcome
}

/// Whether the interpreter is about to end, so that other threads can no longer enter it.
pub fn is_door_shut() -> bool {
    DOOR_IS_SHUT.load(Ordering::Relaxed)
}

/// Runs `work` in Python from any thread, unless the interpreter is ending.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    // PyO3 knows nothing of `without_gil`, so its own idea of whether the thread is attached is not used.
    let enter = || {
        // SAFETY: the interpreter lives, and cannot end while this thread is attached or is a visitor.
        unsafe {
            (ffi::Py_IsInitialized() != 0).then(|| {
                let _state = Undo(ffi::PyGILState_Ensure(), |state| ffi::PyGILState_Release(state));
                Python::attach_unchecked(work)
            })
        }
    };
    if is_attached() || ENDS_THE_INTERPRETER.get() { enter() } else { while_alive(enter)? }
}

/// Runs `work` with PyO3 aware that the thread is attached, which it is not in the entry points of `vectorcall`.
/// Otherwise it puts off dropping references. Unlike `Python::attach`, this also works while the interpreter ends.
pub fn announcing<T>(_py: Python<'_>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the token shows that the thread is attached already.
    unsafe { Python::attach_unchecked(|_| work()) }
}

/// Passes a value to a function when dropped.
struct Undo<T: Copy, F: FnMut(T)>(T, F);

impl<T: Copy, F: FnMut(T)> Drop for Undo<T, F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.1)(self.0);
    }
}

/// Runs a function of `cupria.bindings` that the driver calls.
pub fn enter_from_driver(work: &mut dyn FnMut(Python<'_>)) {
    cupria::as_host_function(|| _ = attach(work));
}

/// Shuts the door after every exit handler has run, which is when `atexit` drops them.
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
            attach(shut_door);
        }
    }
}

/// Lets host functions finish, though not for ever: one may be waiting for the main thread.
fn shut_door(py: Python<'_>) {
    let limit = Duration::from_secs(5);
    let deadline = Instant::now() + limit;
    if !without_gil(py, || cupria::finish_before_exit(deadline)) {
        cupria::warn(&format!(
            "work was still pending {} seconds after the program ended, so its host functions and printf output are lost; sync before the end",
            limit.as_secs()
        ));
    }
    DOOR_IS_SHUT.store(true, Ordering::SeqCst);
    ENDS_THE_INTERPRETER.set(true);
    let deadline = deadline.max(Instant::now() + Duration::from_secs(1));
    while VISITORS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline && !cupria_sys::driver::forked() {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

/// Drops a reference that may start a long chain of owners, without a recursion that could overflow the stack.
#[inline]
pub fn release(object: Bound<'_, PyAny>) {
    #[inline(never)]
    fn release_last(object: Bound<'_, PyAny>) {
        const DEEPEST: u32 = 16;
        thread_local! {
            static DEPTH: Cell<u32> = const { Cell::new(0) };
            static WAITING: ManuallyDrop<RefCell<Vec<Py<PyAny>>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
        }
        let (py, depth) = (object.py(), DEPTH.get());
        if depth == DEEPEST {
            return WAITING.with(|waiting| waiting.borrow_mut().push(object.unbind()));
        }
        DEPTH.set(depth + 1);
        drop(object);
        while depth == 0
            && let waiting = WAITING.with(|waiting| waiting.take())
            && !waiting.is_empty()
        {
            waiting.into_iter().for_each(|object| drop(object.into_bound(py)));
        }
        DEPTH.set(depth);
    }
    // SAFETY: the object is alive.
    if unsafe { ffi::Py_REFCNT(object.as_ptr()) } == 1 {
        release_last(object);
    }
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

static HELD_COUNT: AtomicUsize = AtomicUsize::new(0);

impl Held {
    /// For an interpreter that is ending, and frees nothing more.
    fn nothing() -> Self {
        HELD_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(None)
    }

    pub fn is_any_alive() -> bool {
        HELD_COUNT.load(Ordering::Relaxed) > 0
    }

    pub fn new(object: &Bound<'_, PyAny>) -> Self {
        crate::cycles::watch(object.py());
        HELD_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(Some(object.clone().unbind()))
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.0.as_ref().map_or_else(|| py.None(), |object| object.clone_ref(py)).into_bound(py)
    }

    pub fn visit(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_COUNT.fetch_sub(1, Ordering::Relaxed);
        attach(|py| self.0.take().into_iter().for_each(|object| release(object.into_bound(py))));
        std::mem::forget(self.0.take());
    }
}

/// A call's argument as the core borrows it, which takes a reference only if it has to keep the object.
#[repr(transparent)]
pub struct Lent(NonNull<ffi::PyObject>);

// SAFETY: the object is only reached with the thread attached.
unsafe impl Sync for Lent {}

impl Lent {
    #[inline(always)]
    pub fn of<'a>(object: &'a Bound<'_, PyAny>) -> &'a Self {
        // SAFETY: a `Bound` is a transparent wrapper of the same pointer.
        unsafe { &*std::ptr::from_ref(object).cast() }
    }
}

impl cupria::Borrowed for Lent {
    fn to_owner(&self) -> cupria::SharedOwner {
        // SAFETY: `self` is borrowed from a reference to the object.
        let hold = |py: Python<'_>| Held::new(&*unsafe { pyo3::Borrowed::from_ptr(py, self.0.as_ptr()) });
        Arc::new(attach(hold).unwrap_or_else(Held::nothing))
    }

    fn identity(&self) -> usize {
        self.0.addr().get()
    }
}
