//! `cupria.testing`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use cupria::{Backend, testing};
use cupria_py_bindings::HAS_GIVEN_FAULT;
use cupria_sys::driver::CUresult;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::error::detached;

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let functions = [
        wrap_pyfunction!(backend, py)?,
        wrap_pyfunction!(call_count, py)?,
        wrap_pyfunction!(clear_fault, py)?,
        wrap_pyfunction!(fail_call, py)?,
        wrap_pyfunction!(failed_call, py)?,
        wrap_pyfunction!(fault_was_seen, py)?,
        wrap_pyfunction!(live_handles, py)?,
        wrap_pyfunction!(refused_release_count, py)?,
        wrap_pyfunction!(uncapped_pool_count, py)?,
    ];
    crate::publish(
        namespace,
        functions.map(Bound::into_any).into_iter().chain([py.get_type::<Allow>().into_any()]),
    )
}

/// "gpu" or "cpu": what runs this process's kernels. This initialises the driver.
#[crate::pyfunction]
fn backend(py: Python<'_>) -> PyResult<&'static str> {
    Ok(if detached(py, cupria::backend)? == Backend::Cpu { "cpu" } else { "gpu" })
}

/// For the pytest plugin, which must start nothing.
#[crate::pyfunction]
pub fn is_cpu_device_active() -> bool {
    testing::is_cpu_device_active()
}

fn require_cpu(py: Python<'_>) -> PyResult<()> {
    // Any driver call refuses a forked child, which has none of the device's threads.
    if cupria_sys::driver::forked() {
        detached(py, cupria::driver_version)?;
    }
    match backend(py)? {
        "cpu" => Ok(()),
        _ => Err(PyRuntimeError::new_err("this works only on the CPU device; set CUPRIA_DEVICE=cpu")),
    }
}

/// How many driver calls this thread has made.
#[crate::pyfunction]
fn call_count(py: Python<'_>) -> PyResult<u64> {
    require_cpu(py).map(|()| testing::call_count())
}

/// Makes this thread's `n`-th driver call from now fail with `code`, or CUDA_ERROR_UNKNOWN; 0 cancels that.
///
/// A call that releases or restores something still does so.
#[crate::pyfunction]
#[pyo3(signature = (n, code=None))]
fn fail_call(py: Python<'_>, n: u64, code: Option<u32>) -> PyResult<()> {
    if code == Some(0) {
        return Err(pyo3::exceptions::PyValueError::new_err("code must be that of an error, not 0"));
    }
    let status = code.map_or(CUresult::CUDA_ERROR_UNKNOWN, CUresult);
    require_cpu(py).map(|()| testing::fail_call(n, status))
}

/// The name of the function that this thread's latest `fail_call` made fail, or None until it has.
#[crate::pyfunction]
fn failed_call(py: Python<'_>) -> PyResult<Option<&'static str>> {
    require_cpu(py).map(|()| testing::failed_call())
}

/// How many times the device has refused to release something, as it does for a double free.
#[crate::pyfunction]
fn refused_release_count(py: Python<'_>) -> PyResult<u64> {
    require_cpu(py).map(|()| testing::refused_release_count())
}

/// How many of the driver's objects are alive, by kind: streams, allocations, pools and so on.
#[crate::pyfunction]
fn live_handles(py: Python<'_>) -> PyResult<BTreeMap<&'static str, usize>> {
    require_cpu(py).map(|()| testing::live_handles())
}

/// Stops every kernel, and lets the device work again after a fault.
#[crate::pyfunction]
fn clear_fault(py: Python<'_>) -> PyResult<()> {
    require_cpu(py)?;
    py.detach(|| {
        testing::clear_fault();
        cupria::run_deferred();
    });
    HAS_GIVEN_FAULT.store(false, Ordering::Relaxed);
    Ok(())
}

/// How many pools with no `max_size` this process has created, on any device.
#[crate::pyfunction]
fn uncapped_pool_count() -> u64 {
    cupria::MemoryPool::uncapped_count()
}

/// Whether Python code has got a kernel's fault, as an exception or a status, since the latest `clear_fault`.
#[crate::pyfunction]
fn fault_was_seen() -> bool {
    HAS_GIVEN_FAULT.load(Ordering::Relaxed)
}

/// A context manager. Of the work that is launched in it, the CPU device reports nothing about these places.
///
/// Each is a kernel's name, or a file and line such as "scan.cu:12". On a GPU it does nothing.
#[pyclass(name = "allow", module = "cupria.testing", frozen)]
struct Allow {
    patterns: Vec<String>,
    entered: Mutex<Vec<Vec<testing::Allowance>>>,
}

#[pymethods]
impl Allow {
    #[new]
    #[pyo3(signature = (*places))]
    fn new(places: Vec<String>) -> Self {
        Self { patterns: places, entered: Mutex::default() }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        if backend(py)? == "cpu" {
            let allowances = self.patterns.iter().map(|pattern| testing::allow(pattern)).collect();
            self.entered.lock().push(allowances);
        }
        Ok(())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.entered.lock().pop();
    }
}
