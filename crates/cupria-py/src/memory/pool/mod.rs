//! The memory resources that are pools, and what they share.

mod attributes;
mod kinds;
mod sharing;
mod usage;

use std::sync::{Arc, OnceLock};

use cupria::{MemoryPool, PoolKind};
use cupria_py_bindings::{HandleKind, handle};
use cupria_py_interpreter::cell::Guarded;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub use self::attributes::{PoolAttributes, check_resets_peak};
pub use self::kinds::{DeviceMemoryResource, ManagedMemoryResource, PinnedMemoryResource, classes};
pub use self::sharing::ShareablePool;
pub use self::usage::pool_usage;
use super::MemoryResource;
use super::ipc::{IPCAllocationHandle, travels_with_files, uuid_to_python};
use crate::error::detached;
use crate::identity::Identities;
use crate::pickling::Reduced;

/// A pool whose allocations and frees take their turn in a stream.
#[pyclass(frozen, subclass, extends = MemoryResource, name = "_MemPool", module = "cupria.core")]
#[derive(Default)]
pub struct Pool {
    /// Kept apart from the pool, for the properties that still answer after `close`.
    kind: OnceLock<PoolKind>,
    allocation_handle: Guarded<Option<Py<IPCAllocationHandle>>>,
}

impl Pool {
    fn blank() -> PyClassInitializer<Self> {
        PyClassInitializer::from(MemoryResource::default()).add_subclass(Self::default())
    }

    /// Makes a blank object stand for `pool`.
    pub(super) fn attach(this: &Bound<'_, Self>, pool: Arc<MemoryPool>) -> PyResult<()> {
        if pool.is_interprocess() {
            travels_with_files(&this.get_type())?;
        }
        let _ = this.get().kind.set(pool.kind());
        this.as_super().get().attach(pool)
    }

    fn kind(&self) -> PyResult<PoolKind> {
        self.kind.get().copied().ok_or_else(|| PyTypeError::new_err("the pool's __init__ was not called"))
    }

    pub fn open(this: &Bound<'_, Self>) -> PyResult<Arc<MemoryPool>> {
        this.get().kind()?;
        let pool = MemoryResource::native(this.as_super(), "allocate")?.to_pool();
        pool.ok_or_else(|| crate::error::expected("a pool", this))
    }

    fn is_open_and(this: &Bound<'_, Self>, has: fn(&MemoryPool) -> bool) -> bool {
        Self::open(this).is_ok_and(|pool| has(&pool))
    }
}

#[crate::pymethods]
impl Pool {
    /// Drops this object's reference to the pool, which lives on until its buffers are freed.
    fn close(this: &Bound<'_, Self>) {
        this.as_super().get().close(this.py());
        this.get().allocation_handle.replace(this.py(), None);
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(this: &Bound<'_, Self>) -> bool {
        this.as_super().get().is_closed()
    }

    /// Returns unused memory to the system, down to `min_bytes_to_keep`. A free counts once a sync has
    /// shown it to be done.
    #[pyo3(signature = (min_bytes_to_keep=0))]
    fn trim(this: &Bound<'_, Self>, min_bytes_to_keep: usize) -> PyResult<()> {
        let pool = Self::open(this)?;
        detached(this.py(), || pool.trim(min_bytes_to_keep))
    }

    /// The pool's settings and statistics.
    #[getter]
    fn attributes<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static ATTRIBUTES: Identities<usize> = Identities::new();
        let py = this.py();
        let pool = Self::open(this)?;
        ATTRIBUTES.get_or_make(py, Arc::as_ptr(&pool).addr(), || Bound::new(py, PoolAttributes(pool)))
    }

    /// The driver's CUmemoryPool.
    #[getter]
    fn handle<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let raw = Self::open(this).ok().map(|pool| detached(this.py(), || pool.raw())).transpose()?;
        handle(this.py(), HandleKind::CUmemoryPool, raw.unwrap_or_default().0 as u64)
    }

    /// Whether the pool was created or imported, and so ends with this object and its buffers.
    #[getter]
    fn is_handle_owned(this: &Bound<'_, Self>) -> bool {
        Self::is_open_and(this, MemoryPool::is_owned)
    }

    /// Whether the pool and its buffers can be sent to other processes.
    #[getter]
    fn is_ipc_enabled(this: &Bound<'_, Self>) -> bool {
        Self::is_open_and(this, MemoryPool::is_interprocess)
    }

    /// Whether the pool is another process's, and so cannot allocate.
    #[getter]
    fn is_mapped(this: &Bound<'_, Self>) -> bool {
        Self::is_open_and(this, MemoryPool::is_imported)
    }

    /// The identifier of an IPC-enabled pool, which is the same in every process.
    #[getter]
    fn uuid<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::open(this).ok().and_then(|pool| pool.id()).map(|id| uuid_to_python(this.py(), id)).transpose()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Reduced<'py> {
        sharing::reduce(this)
    }

    fn _reduce_for_process<'py>(this: &Bound<'py, Self>) -> Reduced<'py> {
        sharing::reduce_for_process(this)
    }

    #[classmethod]
    #[pyo3(signature = (version, identity, device=None))]
    fn _unpickle<'py>(
        class: &Bound<'py, pyo3::types::PyType>,
        version: u32,
        identity: &Bound<'py, PyAny>,
        device: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        sharing::unpickle(class, version, identity, device)
    }
}
