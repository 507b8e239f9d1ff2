//! Each thread's own `Device` objects.

use std::sync::atomic::{AtomicI64, Ordering};

use cupria_py_interpreter::cell::Guarded;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{Borrowed, ffi, intern};

use super::Device;
use crate::error::OrRaise;

/// This thread's objects, by ordinal. They live in its Python state, so they go when the thread does.
#[inline(always)]
pub fn devices_of_thread(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    // Under the GIL, the thread that asked last is nearly always the one that asks next.
    static LATEST_THREAD: AtomicI64 = AtomicI64::new(0);
    static LATEST_DEVICES: Guarded<Option<Py<PyList>>> = Guarded::new(None);
    if cfg!(Py_GIL_DISABLED) {
        return devices_in_thread_state(py);
    }
    // SAFETY: the thread is attached, so it has a state.
    let thread = unsafe { ffi::PyThreadState_GetID(ffi::PyThreadState_Get()) };
    if LATEST_THREAD.load(Ordering::Relaxed) == thread
        && let Some(devices) = LATEST_DEVICES.bind(py)
    {
        return Ok(devices);
    }
    let devices = devices_in_thread_state(py)?;
    LATEST_THREAD.store(thread, Ordering::Relaxed);
    drop(LATEST_DEVICES.replace(py, Some(devices.clone().unbind())).map(|former| former.into_bound(py)));
    Ok(devices)
}

#[inline(never)]
fn devices_in_thread_state(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    let key = intern!(py, "cupria.core.Device");
    // SAFETY: the thread is attached, and its state keeps the dictionary alive.
    let state = unsafe {
        Borrowed::from_ptr_or_opt(py, ffi::PyThreadState_GetDict())
            .map(|state| state.cast_unchecked::<PyDict>())
    };
    let state = state.ok_or_else(|| PyMemoryError::new_err(()))?;
    if let Some(devices) = state.get_item(key)? {
        return Ok(devices.cast_into()?);
    }
    let devices = PyList::new(py, cupria::Device::all().or_raise()?.map(Device::from))?;
    state.set_item(key, &devices)?;
    Ok(devices)
}
