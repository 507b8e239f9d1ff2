//! `cupria.core.checkpoint`.

use std::time::Duration;

use cupria::uuid::Uuid;
use cupria_sys::driver::CUprocessState;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyMapping, PyString};

use crate::argument::{self, FromArgument};
use crate::error::{OrRaise, detached, expected};

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    crate::publish(namespace, [namespace.py().get_type::<Process>().into_any()])
}

/// A process that uses CUDA. The steps are `lock`, `checkpoint`, `restore` and `unlock`, in that order.
#[pyclass(frozen, subclass, module = "cupria.core.checkpoint")]
pub struct Process(cupria::checkpoint::Process);

/// An integer that is neither a bool nor a float.
struct Integer(i64);

impl FromArgument<'_, '_> for Integer {
    fn convert(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        match value.is_instance_of::<PyBool>() || !value.hasattr("__index__")? {
            true => Err(expected("an int", value)),
            false => i64::convert(value).map(Self),
        }
    }
}

/// A device's `uuid`, or a CUuuid of the bindings.
fn uuid(value: &Bound<'_, PyAny>) -> PyResult<Uuid> {
    if let Ok(text) = value.cast::<PyString>() {
        let refuse =
            |_| PyValueError::new_err(format!("a GPU's UUID must be 32 hex characters, got {text:?}"));
        return Uuid::try_parse(&text.to_cow()?.replace('-', "")).map_err(refuse);
    }
    let bytes = value.getattr("bytes").and_then(|bytes| bytes.extract());
    bytes
        .map(Uuid::from_bytes)
        .map_err(|_| argument::wrong("gpu_mapping", "a UUID string or a CUuuid", value))
}

#[crate::pymethods]
impl Process {
    #[new]
    fn new(pid: Integer) -> PyResult<Self> {
        cupria::checkpoint::Process::new(pid.0).map(Self).or_raise()
    }

    /// The process's identifier.
    #[getter]
    fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// "running", "locked", "checkpointed" or "failed".
    #[getter]
    fn state(&self, py: Python<'_>) -> PyResult<&'static str> {
        Ok(match detached(py, || self.0.state())? {
            CUprocessState::CU_PROCESS_STATE_RUNNING => "running",
            CUprocessState::CU_PROCESS_STATE_LOCKED => "locked",
            CUprocessState::CU_PROCESS_STATE_CHECKPOINTED => "checkpointed",
            CUprocessState::CU_PROCESS_STATE_FAILED => "failed",
            other => {
                return Err(PyRuntimeError::new_err(format!(
                    "the process is between steps, in state {}",
                    other.0
                )));
            }
        })
    }

    /// The thread of the process that carries out a restore.
    #[getter]
    fn restore_thread_id(&self, py: Python<'_>) -> PyResult<i32> {
        detached(py, || self.0.restore_thread_id())
    }

    /// Waits for the process's work, and makes its further CUDA calls block. A timeout of 0 is none.
    #[pyo3(signature = (timeout_ms=Integer(0)), text_signature = "($self, timeout_ms=0)")]
    fn lock(&self, py: Python<'_>, timeout_ms: Integer) -> PyResult<()> {
        let timeout =
            u64::try_from(timeout_ms.0).map_err(|_| PyValueError::new_err("timeout_ms must be >= 0"))?;
        detached(py, || self.0.lock((timeout > 0).then(|| Duration::from_millis(timeout))))
    }

    /// Moves a locked process's GPU memory to the host, and releases its GPUs.
    fn checkpoint(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.checkpoint())
    }

    /// Moves the process back, still locked. `gpu_mapping` maps the UUID of every GPU to its replacement's.
    #[pyo3(signature = (gpu_mapping=None))]
    fn restore(&self, py: Python<'_>, gpu_mapping: Option<&Bound<'_, PyMapping>>) -> PyResult<()> {
        let items: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)> =
            gpu_mapping.map_or(Ok(Vec::new()), |mapping| mapping.items()?.extract())?;
        let moves: Vec<_> =
            items.iter().map(|(old, new)| Ok((uuid(old)?, uuid(new)?))).collect::<PyResult<_>>()?;
        detached(py, || self.0.restore(&moves))
    }

    /// Lets the process make CUDA calls again.
    fn unlock(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.unlock())
    }
}
