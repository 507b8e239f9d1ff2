//! Being called by Python, and leaving it, at the least cost. The rest of the extension uses these too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{Borrowed, ffi};

/// The arguments of one call.
pub struct Call<'a, 'py> {
    /// The thread is attached.
    pub py: Python<'py>,
    /// Those that were given by position.
    pub positional: &'a [Bound<'py, PyAny>],
    keyword_values: &'a [Bound<'py, PyAny>],
    keyword_names: &'a [Bound<'py, PyAny>],
}

impl<'a, 'py> Call<'a, 'py> {
    /// Whether any were given by name.
    #[inline(always)]
    pub fn has_keywords(&self) -> bool {
        !self.keyword_names.is_empty()
    }

    /// Each name with its argument.
    #[inline(always)]
    pub fn keywords(&self) -> impl Iterator<Item = (&'a Bound<'py, PyAny>, &'a Bound<'py, PyAny>)> {
        self.keyword_names.iter().zip(self.keyword_values)
    }
}

/// Runs `body` as the implementation of a vectorcall or fastcall entry point.
///
/// # Safety
/// The thread must be attached, and the arguments must be those that Python passed to the entry point.
#[inline(always)]
pub unsafe fn enter(
    arguments: *const *mut ffi::PyObject,
    positional: usize,
    keyword_names: *mut ffi::PyObject,
    body: impl for<'a, 'py> FnOnce(Call<'a, 'py>) -> PyResult<Bound<'py, PyAny>>,
) -> *mut ffi::PyObject {
    let names;
    // SAFETY: the caller vouches for these. Keyword names are a tuple, and their values follow the
    // positional ones. `Bound` is a transparent wrapper of an object pointer.
    let (py, call) = unsafe {
        let py = Python::assume_attached();
        names = Borrowed::from_ptr_or_opt(py, keyword_names).map(|names| names.cast_unchecked::<PyTuple>());
        let keyword_names = names.as_ref().map_or(&[][..], |names| names.as_slice());
        let all = match positional + keyword_names.len() {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast::<Bound<'_, PyAny>>(), count),
        };
        let (positional, keyword_values) = all.split_at(positional);
        (py, Call { py, positional, keyword_values, keyword_names })
    };
    // Only a pointer leaves the closure: copying a whole `PyResult` out of it stalls the processor.
    let outcome = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || into_raw(py, body(call)),
    ));
    outcome.unwrap_or_else(|_| fail(py, PySystemError::new_err("cupria panicked; please report this")))
}

/// A new reference, or null with the exception set.
#[inline(always)]
pub(crate) fn into_raw(py: Python<'_>, outcome: PyResult<Bound<'_, PyAny>>) -> *mut ffi::PyObject {
    match outcome {
        Ok(result) => result.into_ptr(),
        Err(error) => fail(py, error),
    }
}

#[cold]
#[inline(never)]
fn fail(py: Python<'_>, error: PyErr) -> *mut ffi::PyObject {
    error.restore(py);
    std::ptr::null_mut()
}

/// Like `Python::detach`, without its bookkeeping, which is a fifth of the cost of a short call. So `work`
/// must not use PyO3 to reach Python or to drop its objects, unless it attaches without asking PyO3.
#[inline(always)]
pub fn without_gil<T>(_py: Python<'_>, work: impl FnOnce() -> T) -> T {
    struct Restore(*mut ffi::PyThreadState);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: this thread saved the state.
            unsafe { restore_thread(self.0) }
        }
    }
    // SAFETY: the thread is attached, and is so again before the caller goes on.
    let on_panic = Restore(unsafe { ffi::PyEval_SaveThread() });
    let outcome = work();
    // A drop would not be inlined.
    // SAFETY: this thread saved the state.
    unsafe { restore_thread(std::mem::ManuallyDrop::new(on_panic).0) };
    outcome
}

#[cfg(not(target_os = "linux"))]
use ffi::PyEval_RestoreThread as restore_thread;

/// PyO3's function, in a form that is inlined: after a launch, a call to another page takes time.
///
/// # Safety
/// This thread must have saved the state.
#[cfg(target_os = "linux")]
#[inline(always)]
unsafe fn restore_thread(state: *mut ffi::PyThreadState) {
    unsafe extern "C-unwind" {
        fn PyEval_RestoreThread(state: *mut ffi::PyThreadState);
    }
    /// Before 3.14, an interpreter that is ending unwinds a daemon thread here, which Rust's frames do not allow.
    struct Hang;

    impl Drop for Hang {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let hang = Hang;
    // SAFETY: the caller vouches for the state.
    unsafe { PyEval_RestoreThread(state) };
    std::mem::forget(hang);
}
