//! Reaching Python from destructors and the driver's threads, up to the interpreter's end.
//!
//! A finalising interpreter ends or hangs any other thread that asks for the GIL. So a thread counts itself in
//! [`while_alive`] before it asks, and [`refuse_other_threads`] waits for that count before finalisation begins.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;

static IS_FINALIZING: AtomicBool = AtomicBool::new(false);
/// The number of threads that are inside [`while_alive`].
static ATTACHING_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The thread that finalises the interpreter may go on using it.
    static IS_FINALIZING_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Asks Python and not PyO3, which cannot know that another extension further up the stack released the GIL.
#[inline]
fn is_attached() -> bool {
    // SAFETY: both may be called from any thread at any time.
    unsafe {
        let running = ffi::compat::PyThreadState_GetUnchecked();
        // Before 3.12 that is the state of whichever thread holds the GIL.
        !running.is_null() && (cfg!(Py_3_12) || running == ffi::PyGILState_GetThisThreadState())
    }
}

/// Runs `work` if this thread is attached already. Unlike [`attach`], this also works late in finalisation.
#[inline]
pub fn if_attached<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    // SAFETY: the thread was just found to be attached.
    is_attached().then(|| unsafe { Python::attach_unchecked(work) })
}

/// Runs `work` without the GIL, whether or not this thread holds it.
#[inline]
pub fn detach(work: impl FnOnce() + Send) {
    if !is_attached() {
        return work();
    }
    // SAFETY: the thread was just found to be attached.
    unsafe { Python::assume_attached() }.detach(work);
}

/// Runs `work` unless the interpreter is ending, and holds off its end meanwhile.
pub fn while_alive<T>(work: impl FnOnce() -> T) -> Option<T> {
    ATTACHING_THREADS.fetch_add(1, Ordering::SeqCst);
    let outcome = (!IS_FINALIZING.load(Ordering::SeqCst)).then(work);
    ATTACHING_THREADS.fetch_sub(1, Ordering::SeqCst);
    outcome
}

/// Runs `work` in Python from any thread, unless the interpreter is ending.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    struct Ensured(ffi::PyGILState_STATE);

    impl Drop for Ensured {
        fn drop(&mut self) {
            // SAFETY: this is the state that `PyGILState_Ensure` gave this thread.
            unsafe { ffi::PyGILState_Release(self.0) }
        }
    }
    let enter = || {
        // SAFETY: the interpreter lives, and cannot end while this thread is attached or is counted.
        unsafe {
            (ffi::Py_IsInitialized() != 0).then(|| {
                let _state = Ensured(ffi::PyGILState_Ensure());
                Python::attach_unchecked(work)
            })
        }
    };
    if is_attached() || IS_FINALIZING_THREAD.get() { enter() } else { while_alive(enter)? }
}

/// Makes [`attach`] refuse every other thread, and waits until `deadline` for those that it has let in.
pub fn refuse_other_threads(py: Python<'_>, deadline: Instant) {
    IS_FINALIZING.store(true, Ordering::SeqCst);
    IS_FINALIZING_THREAD.set(true);
    while ATTACHING_THREADS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

/// Whether other threads can no longer attach.
pub fn is_finalizing() -> bool {
    IS_FINALIZING.load(Ordering::Relaxed)
}

/// Whether the interpreter has begun to tear down its modules.
#[inline]
pub fn has_interpreter_ended() -> bool {
    // SAFETY: it may be called from any thread at any time.
    is_finalizing() && unsafe { ffi::Py_IsInitialized() } == 0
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
        let py = object.py();
        let depth = DEPTH.get();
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

/// A reference that is dropped through [`release`], for an object that may own another like itself.
pub struct ChainedRef(ManuallyDrop<Py<PyAny>>);

impl From<Py<PyAny>> for ChainedRef {
    fn from(object: Py<PyAny>) -> Self {
        Self(ManuallyDrop::new(object))
    }
}

impl Deref for ChainedRef {
    type Target = Py<PyAny>;

    fn deref(&self) -> &Py<PyAny> {
        &self.0
    }
}

impl Drop for ChainedRef {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let object = unsafe { ManuallyDrop::take(&mut self.0) };
        if_attached(|py| release(object.into_bound(py)));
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

/// A borrowed object that may be passed to detached code, which can attach again to reach it.
#[repr(transparent)]
pub struct DetachedRef(NonNull<ffi::PyObject>);

// SAFETY: the object is reached only through `bind`, which takes a token.
unsafe impl Sync for DetachedRef {}

impl DetachedRef {
    /// Borrows the object, without a change to its reference count.
    #[inline(always)]
    pub fn of<'a>(object: &'a Bound<'_, PyAny>) -> &'a Self {
        // SAFETY: a `Bound` is a transparent wrapper of the same pointer.
        unsafe { &*std::ptr::from_ref(object).cast() }
    }

    /// The same for several.
    #[inline(always)]
    pub fn all_of<'a>(objects: &'a [Bound<'_, PyAny>]) -> &'a [Self] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(objects.as_ptr().cast(), objects.len()) }
    }

    /// The object.
    #[inline(always)]
    pub fn bind<'a, 'py>(&'a self, py: Python<'py>) -> Borrowed<'a, 'py, PyAny> {
        // SAFETY: `self` is borrowed from a reference to the object.
        unsafe { Borrowed::from_ptr(py, self.0.as_ptr()) }
    }

    /// What `id()` gives for the object.
    #[inline(always)]
    pub fn id(&self) -> usize {
        self.0.addr().get()
    }
}
