//! The Python side of a pool's registry and pickles.

use std::sync::Arc;

use cupria::fd::AsFd;
use cupria::{MemoryPool, PoolHandle, PoolKind};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::Pool;
use super::kinds::class_for;
use crate::device::Device;
use crate::error::{OrRaise, detached};
use crate::identity::Identities;
use crate::memory::ipc::{IPCAllocationHandle, PICKLE_VERSION, uuid_from_python, uuid_to_python};
use crate::pickling::{Reduced, check_version, reduced};

/// The object for a pool that the core has in its registry: the one that had it before, else `make`'s.
fn object_for<'py>(
    py: Python<'py>,
    pool: &Arc<MemoryPool>,
    make: impl FnOnce() -> PyResult<Bound<'py, Pool>>,
) -> PyResult<Bound<'py, Pool>> {
    static OBJECTS: Identities<u128> = Identities::new();
    let Some(key) = pool.id().map(|id| id.as_u128()) else { return make() };
    let known = OBJECTS.get(py, &key).and_then(|known| known.cast_into::<Pool>().ok());
    if let Some(known) = known.filter(|known| Pool::open(known).is_ok_and(|own| Arc::ptr_eq(&own, pool))) {
        return Ok(known);
    }
    let object = make()?;
    OBJECTS.set(key, &object)?;
    Ok(object)
}

fn wrap<'py>(class: &Bound<'py, PyType>, pool: &Arc<MemoryPool>) -> PyResult<Bound<'py, Pool>> {
    object_for(class.py(), pool, || {
        let object = class.call_method1("__new__", (class,))?.cast_into()?;
        Pool::attach(&object, pool.clone()).map(|()| object)
    })
}

/// A kind of pool that other processes can map.
#[pyclass(frozen, subclass, extends = Pool, name = "_ShareablePool", module = "cupria.core")]
pub struct ShareablePool;

impl ShareablePool {
    pub(super) fn blank() -> PyClassInitializer<Self> {
        Pool::blank().add_subclass(Self)
    }
}

#[crate::pymethods]
impl ShareablePool {
    /// The open pool that was registered with this UUID, or was received from another process.
    #[staticmethod]
    fn from_registry<'py>(uuid: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Pool>> {
        let pool = MemoryPool::from_registry(uuid_from_python::<PyRuntimeError>(uuid)?).or_raise()?;
        wrap(&class_for(uuid.py(), pool.kind()), &pool)
    }

    /// Lets plain pickles of this pool's buffers find it. Returns the pool that they will find: one that
    /// was registered earlier stays.
    fn register<'py>(this: &Bound<'py, Self>, uuid: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Pool>> {
        let own = Pool::open(this.as_super())?;
        // A pool without IPC is refused for that, even when given its own `uuid`, which is None.
        own.handle().or_raise()?;
        let registered = own.register(uuid_from_python::<PyValueError>(uuid)?).or_raise()?;
        if Arc::ptr_eq(&own, &registered) {
            return object_for(this.py(), &own, || Ok(this.as_super().clone()));
        }
        wrap(&this.get_type(), &registered)
    }

    /// What another process needs to map this pool.
    #[getter]
    fn allocation_handle<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, IPCAllocationHandle>> {
        allocation_handle(this.as_super())
    }
}

pub fn import<'py>(
    class: &Bound<'py, PyType>,
    kind: PoolKind,
    handle: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, Pool>> {
    let py = class.py();
    let handle = IPCAllocationHandle::accept("alloc_handle", handle)?;
    let file = handle.get().open(py)?;
    let handle = PoolHandle { file: file.as_fd(), id: handle.get().id };
    wrap(class, &detached(py, || MemoryPool::import(kind, handle))?)
}

fn allocation_handle<'py>(this: &Bound<'py, Pool>) -> PyResult<Bound<'py, IPCAllocationHandle>> {
    let py = this.py();
    let pool = Pool::open(this)?;
    let kept = &this.get().allocation_handle;
    let PoolHandle { file, id } = pool.handle().or_raise()?;
    if let Some(handle) = kept.bind(py).filter(|handle| !handle.get().is_closed() && handle.get().id == id) {
        return Ok(handle);
    }
    let handle = IPCAllocationHandle::duplicate(py, file, id)?;
    kept.replace(py, Some(handle.clone().unbind()));
    Ok(handle)
}

/// A plain pickle has the identifier alone, for a process that has the pool in its registry.
pub fn reduce<'py>(this: &Bound<'py, Pool>) -> Reduced<'py> {
    let unnamed =
        || PyRuntimeError::new_err("a pool that was imported from a bare file must be registered first");
    let id = Pool::open(this)?.handle().or_raise()?.id.ok_or_else(unnamed)?;
    reduced(this.get_type(), (PICKLE_VERSION, uuid_to_python(this.py(), id)?))
}

pub fn reduce_for_process<'py>(this: &Bound<'py, Pool>) -> Reduced<'py> {
    let device =
        this.get().kind()?.placement().device().map(|device| Device::wrap(this.py(), device)).transpose()?;
    let arguments = (PICKLE_VERSION, allocation_handle(this)?, device);
    reduced(this.get_type(), arguments)
}

pub fn unpickle<'py>(
    class: &Bound<'py, PyType>,
    version: u32,
    identity: &Bound<'py, PyAny>,
    device: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, Pool>> {
    check_version("memory resource", version, PICKLE_VERSION)?;
    if !identity.is_instance_of::<IPCAllocationHandle>() {
        return ShareablePool::from_registry(identity);
    }
    import(
        class,
        device
            .map(|device| Device::accept("device", device))
            .transpose()?
            .map_or(PoolKind::Pinned(None), PoolKind::Device),
        identity,
    )
}
