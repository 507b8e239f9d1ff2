//! What the core asks of Python: warnings, the GIL, Ctrl-C, and the place of a call.

use std::ffi::{CString, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cupria_py_interpreter::gil::{self, attach, keeping_exception, while_alive};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::CUDAWarning;
use crate::interpreter::ExitHandler;
use crate::interrupt::{self, exchange_interruption};

pub fn install(py: Python<'_>) -> PyResult<()> {
    if cupria::set_hooks(&PythonHooks) {
        // Unless PyO3 has once seen the interpreter run, it panics on reading an error in a finaliser at exit.
        Python::initialize();
        py.import("atexit")?.call_method1("register", (ExitHandler::default(),))?;
        interrupt::learn_main_thread(py)?;
    }
    Ok(())
}

struct PythonHooks;

impl cupria::Hooks for PythonHooks {
    fn warn(&self, message: &str) {
        if exchange_interruption(None).is_some() {
            // A destructor was waiting, and cannot raise. The code that runs next can.
            // SAFETY: any thread may call this.
            return unsafe { ffi::PyErr_SetInterrupt() };
        }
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
    fn blocking(&self, work: &mut (dyn FnMut() + Send)) {
        gil::detach(work);
    }

    fn is_interrupted(&self, since: Instant) -> bool {
        interrupt::is_interrupted(since)
    }

    #[inline]
    fn may_be_interrupted(&self) -> bool {
        interrupt::is_main_thread()
    }

    /// The main thread does it between two statements, so that it does not wait for the next call of cupria.
    fn deferred(&self) {
        static IS_ASKED: AtomicBool = AtomicBool::new(false);
        extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
            IS_ASKED.store(false, Ordering::SeqCst);
            cupria::run_deferred();
            0
        }
        // SAFETY: any thread may call this while the interpreter lives.
        let ask = || unsafe { ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut()) };
        if !IS_ASKED.swap(true, Ordering::SeqCst) && while_alive(ask) != Some(0) {
            IS_ASKED.store(false, Ordering::SeqCst);
        }
    }

    fn caller(&self) -> Option<String> {
        let place = |py: Python<'_>| -> PyResult<String> {
            let frame = py.import("sys")?.call_method0("_getframe")?;
            Ok(format!("{}:{}", frame.getattr("f_code")?.getattr("co_filename")?, frame.getattr("f_lineno")?))
        };
        attach(|py| place(py).ok())?
    }

    #[inline]
    fn is_exiting(&self) -> bool {
        gil::has_interpreter_ended()
    }
}
