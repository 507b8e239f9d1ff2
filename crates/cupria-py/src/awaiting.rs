//! `await` on a stream or an event: one of the core's futures, driven by asyncio's loop.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use cupria::Completion;
use cupria_py_interpreter::gil::attach;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::error::raise;
use crate::interpreter::PythonOwner;

struct Task {
    /// `None` once the future is done or cancelled. Until then its waker holds this task.
    completion: Mutex<Option<Completion>>,
    /// The asyncio future that the caller awaits.
    future: PythonOwner,
}

impl Task {
    /// Runs on the loop's thread.
    fn advance(self: &Arc<Self>, py: Python<'_>) -> PyResult<()> {
        let future = self.future.bind(py);
        let waker = Waker::from(self.clone());
        let progress = py.detach(|| {
            let mut completion = self.completion.lock();
            completion.as_mut().map_or(Poll::Pending, |completion| {
                Pin::new(completion).poll(&mut Context::from_waker(&waker))
            })
        });
        match progress {
            Poll::Pending => Ok(()),
            // It was cancelled.
            _ if future.call_method0("done")?.is_truthy()? => Ok(()),
            Poll::Ready(Ok(())) => future.call_method1("set_result", (py.None(),)).map(drop),
            Poll::Ready(Err(error)) => {
                future.call_method1("set_exception", (raise(error).into_value(py),)).map(drop)
            }
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let schedule = |py: Python<'_>| -> PyResult<()> {
            let task = self.clone();
            let advance =
                PyCFunction::new_closure(py, None, None, move |arguments, _| task.advance(arguments.py()))?;
            self.future
                .bind(py)
                .call_method0("get_loop")?
                .call_method1("call_soon_threadsafe", (advance,))
                .map(drop)
        };
        // A loop that is closed refuses, and then nobody is waiting.
        attach(|py| drop(schedule(py)));
    }
}

/// What `__await__` returns.
pub fn iterator<'py>(
    py: Python<'py>,
    work: impl IntoFuture<IntoFuture = Completion> + Send,
) -> PyResult<Bound<'py, PyAny>> {
    let future = py.import("asyncio")?.call_method0("get_running_loop")?.call_method0("create_future")?;
    let completion = Mutex::new(Some(py.detach(|| work.into_future())));
    let task = Arc::new(Task { completion, future: PythonOwner::new(&future) });
    task.advance(py)?;
    // A cancelled wait is no longer polled.
    let task = Arc::downgrade(&task);
    let stop = PyCFunction::new_closure(py, None, None, move |_, _| {
        drop(task.upgrade().map(|task| task.completion.lock().take()));
    })?;
    future.call_method1("add_done_callback", (stop,))?;
    future.call_method0("__await__")
}
