//! Ctrl-C during a wait. Python runs its handlers on the main thread alone, and only when it is asked to.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use cupria_py_interpreter::gil::{attach, keeping_exception};
use parking_lot::Mutex;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::interpreter::PythonOwner;

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

pub fn this_thread() -> u64 {
    unsafe extern "C" {
        safe fn PyThread_get_thread_ident() -> std::ffi::c_ulong;
    }
    #[allow(clippy::useless_conversion, reason = "the type is narrower on Windows")]
    PyThread_get_thread_ident().into()
}

/// Without `threading` there is hardly a way to be on another thread.
pub fn learn_main_thread(py: Python<'_>) -> PyResult<()> {
    let threading = py.import("sys")?.getattr("modules")?.get_item("threading").ok();
    let main = threading
        .and_then(|module| module.call_method0("main_thread").ok()?.getattr("ident").ok()?.extract().ok());
    MAIN_THREAD.store(main.unwrap_or_else(this_thread), Ordering::Relaxed);
    Ok(())
}

#[inline]
pub fn is_main_thread() -> bool {
    this_thread() == MAIN_THREAD.load(Ordering::Relaxed)
}

/// Passes what a signal handler raised during a wait to the call that was waiting.
pub fn exchange_interruption(exception: Option<PythonOwner>) -> Option<PythonOwner> {
    static INTERRUPTION: Mutex<Option<PythonOwner>> = Mutex::new(None);
    is_main_thread().then(|| std::mem::replace(&mut *INTERRUPTION.lock(), exception))?
}

/// A call that returns a status, as those of `cupria.bindings` do, leaves the exception to the code after it.
extern "C" fn raise_unclaimed_interruption(_: *mut c_void) -> c_int {
    let restore = |exception: PythonOwner| attach(|py| PyErr::from_value(exception.bind(py)).restore(py));
    exchange_interruption(None).and_then(restore).map_or(0, |()| -1)
}

pub fn is_interrupted(since: Instant) -> bool {
    if !is_main_thread() {
        return other_threads::is_interrupted(since);
    }
    let raised = attach(|py| {
        keeping_exception(py, || py.check_signals().err().map(|error| PythonOwner::new(error.value(py))))
    });
    let Some(exception) = raised.flatten() else { return false };
    drop(exchange_interruption(Some(exception)));
    // SAFETY: any thread may call this, and the function ignores its argument.
    unsafe { ffi::Py_AddPendingCall(Some(raise_unclaimed_interruption), std::ptr::null_mut()) };
    true
}

/// Python tells them nothing, so a handler in front of its own notes when the signal came.
#[cfg(unix)]
mod other_threads {
    use std::sync::LazyLock;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    /// In nanoseconds after [`ORIGIN`].
    static LATEST_SIGNAL: AtomicU64 = AtomicU64::new(0);
    static PYTHONS_HANDLER: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn note(signal: c_int) {
        LATEST_SIGNAL.store(ORIGIN.elapsed().as_nanos() as u64, Ordering::SeqCst);
        // SAFETY: `listen` stored a handler of this type before it installed this one.
        let handler = unsafe {
            std::mem::transmute::<usize, extern "C" fn(c_int)>(PYTHONS_HANDLER.load(Ordering::SeqCst))
        };
        handler(signal);
    }

    fn listen() {
        LazyLock::force(&ORIGIN);
        let own = note as *const () as usize;
        // SAFETY: the structure may be all zeros, and `note` does only what a signal handler may.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
            if ![own, libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
                && action.sa_flags & libc::SA_SIGINFO == 0
            {
                PYTHONS_HANDLER.store(std::mem::replace(&mut action.sa_sigaction, own), Ordering::SeqCst);
                libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
            }
        }
    }

    pub fn is_interrupted(since: Instant) -> bool {
        // A program with a handler of its own decides for itself what the signal means.
        let raises = |py: Python<'_>| -> PyResult<bool> {
            let signal = py.import("_signal")?;
            let handler = signal.call_method1("getsignal", (libc::SIGINT,))?;
            Ok(handler.is(signal.getattr("default_int_handler")?).then(listen).is_some())
        };
        attach(|py| keeping_exception(py, || raises(py).unwrap_or(false))) == Some(true)
            && u128::from(LATEST_SIGNAL.load(Ordering::SeqCst))
                > since.saturating_duration_since(*ORIGIN).as_nanos()
    }
}

#[cfg(not(unix))]
mod other_threads {
    pub fn is_interrupted(_since: super::Instant) -> bool {
        false
    }
}
