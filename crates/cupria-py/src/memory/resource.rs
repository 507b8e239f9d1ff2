//! `MemoryResource`, its built-in subclasses, and the way the core calls those written in Python.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use cupria::Placement;
use cupria_py_bindings::{HandleKind, handle};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::{Buffer, address_of};
use crate::device::Device;
use crate::error::{OrRaise, detached};
use crate::interpreter::{self, Held};
use crate::stream::{self, Stream};

type Native = Arc<dyn cupria::MemoryResource>;

/// A source of buffers. A subclass implements `allocate`, `deallocate` and the properties.
///
/// Its `allocate` returns `Buffer.from_handle(ptr, size, mr=self)`, which calls `deallocate` when it is closed.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
#[derive(Default)]
pub struct MemoryResource {
    native: OnceLock<Native>,
}

impl MemoryResource {
    pub fn default_for(py: Python<'_>, device: cupria::Device) -> PyResult<Bound<'_, Self>> {
        let native = device.memory_resource().or_raise()?;
        let base = Self { native: native.clone().into() };
        if (&**native as &dyn Any).is::<cupria::MemoryPool>() {
            return Ok(Bound::new(py, PyClassInitializer::from(base).add_subclass(DeviceMemoryResource))?
                .into_super());
        }
        Bound::new(py, base)
    }

    fn native(&self, member: &str) -> PyResult<&Native> {
        let missing =
            || PyTypeError::new_err(format!("MemoryResource.{member} must be implemented by subclasses"));
        self.native.get().ok_or_else(missing)
    }

    fn placement(&self, member: &str) -> PyResult<Placement> {
        self.native(member)?.placement().or_raise()
    }

    /// The core's resource, unless Python code may have overridden what it does.
    #[inline(always)]
    fn unchanged<'a>(this: &'a Bound<'_, Self>) -> Option<&'a Native> {
        let is_ours = this.is_exact_instance_of::<DeviceMemoryResource>()
            || this.is_exact_instance_of::<LegacyPinnedMemoryResource>()
            || this.is_exact_instance_of::<Self>();
        this.get().native.get().filter(|_| is_ours)
    }

    /// The resource as the core calls it.
    pub fn for_core(this: &Bound<'_, Self>) -> Native {
        Self::unchanged(this).cloned().unwrap_or_else(|| Arc::new(PythonResource(Held::new(this))))
    }

    #[inline(always)]
    fn allocate_from(
        this: Bound<'_, Self>,
        native: Native,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Buffer> {
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        let buffer = detached(this.py(), || cupria::Buffer::allocate(native, size, stream))?;
        Ok(Buffer::assemble(buffer, Some(this), None))
    }

    /// `resource.allocate(size, stream=stream)`, without a call through Python where it can be spared.
    #[inline(always)]
    pub fn dispatch_allocate<'py>(
        this: Bound<'py, Self>,
        size: usize,
        stream: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        match Self::unchanged(&this).cloned() {
            Some(native) => {
                Ok(Bound::new(py, Self::allocate_from(this, native, size, Some(stream))?)?.into_any())
            }
            None => this.call_method(
                intern!(py, "allocate"),
                (size,),
                Some(&[("stream", stream)].into_py_dict(py)?),
            ),
        }
    }

    /// Where a resource's buffers are, by its own account.
    pub fn placement_of(resource: &Bound<'_, PyAny>) -> PyResult<Placement> {
        let says = |property| resource.getattr(property)?.is_truthy();
        let device = || Device::accept(&resource.getattr("device_id")?);
        Ok(match (says("is_device_accessible")?, says("is_host_accessible")?) {
            (true, false) => Placement::Device(device()?),
            (true, true) if says("is_managed")? => Placement::Managed(device().ok()),
            (true, true) => Placement::PinnedHost,
            (false, _) => Placement::PageableHost,
        })
    }
}

#[pymethods]
impl MemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "()")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    /// Allocates `size` bytes, for work that comes later on `stream`.
    #[pyo3(signature = (size, *, stream))]
    fn allocate(this: Bound<'_, Self>, size: usize, stream: Option<&Bound<'_, PyAny>>) -> PyResult<Buffer> {
        let native = this.get().native("allocate")?.clone();
        if Self::unchanged(&this).is_some() || this.is_instance_of::<DeviceMemoryResource>() {
            return Self::allocate_from(this, native, size, stream);
        }
        // The buffer must be freed through the subclass's `deallocate`.
        let stream = stream.map(stream::accept).transpose()?;
        let (stream, resource) = (stream.as_deref(), Self::for_core(&this));
        let buffer = detached(this.py(), || {
            let stream = stream.map(cupria::Stream::bind).transpose()?;
            let address = if size == 0 { 0 } else { native.allocate(size, stream.as_deref())? };
            // SAFETY: the subclass's `deallocate` stands for that of the resource that just allocated this.
            unsafe { cupria::Buffer::adopt(address, size, resource, stream.as_deref()) }
        })?;
        Ok(Buffer::assemble(buffer, Some(this), None))
    }

    /// Frees an allocation that no Buffer owns, once the work now on `stream` is done.
    #[pyo3(signature = (ptr, size, *, stream))]
    fn deallocate(
        &self,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (native, address) = (self.native("deallocate")?, address_of(ptr)?);
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        if address == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the address, as this method's documentation asks.
        detached(ptr.py(), || unsafe { native.deallocate(address, size, stream) })
    }

    /// Whether kernels can use the resource's buffers.
    #[getter]
    fn is_device_accessible(&self) -> PyResult<bool> {
        self.placement("is_device_accessible").map(Placement::is_device_accessible)
    }

    /// Whether host code can use the resource's buffers.
    #[getter]
    fn is_host_accessible(&self) -> PyResult<bool> {
        self.placement("is_host_accessible").map(Placement::is_host_accessible)
    }

    /// Whether the driver moves the resource's buffers between the host and the devices.
    #[getter]
    fn is_managed(&self) -> bool {
        matches!(self.native.get().map(|native| native.placement()), Some(Ok(Placement::Managed(_))))
    }

    /// The ordinal of the device that the buffers are on, or -1.
    #[getter]
    fn device_id(&self) -> PyResult<i64> {
        self.placement("device_id").map(ordinal_or_minus_one)
    }
}

pub fn ordinal_or_minus_one(placement: Placement) -> i64 {
    placement.device().map_or(-1, |device| device.ordinal() as i64)
}

/// A device's default pool, whose allocations and frees take their turn in a stream.
#[pyclass(frozen, subclass, extends = MemoryResource, module = "cupria.core")]
pub struct DeviceMemoryResource;

#[pymethods]
impl DeviceMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(device_id, options=None)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(MemoryResource::default()).add_subclass(Self)
    }

    #[pyo3(signature = (device_id, options=None))]
    fn __init__(
        this: &Bound<'_, Self>,
        device_id: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        super::refuse_options(options)?;
        let pool = Arc::new(cupria::MemoryPool::current(Device::accept(device_id)?));
        this.as_super().get().native.set(pool).map_err(|_| PyTypeError::new_err("__init__ was called twice"))
    }

    /// Does nothing, since the pool is the device's and outlives this object.
    fn close(&self) {}

    /// False: a device's own pool cannot be closed.
    #[getter]
    fn is_closed(&self) -> bool {
        false
    }

    /// False: the pool belongs to the device.
    #[getter]
    fn is_handle_owned(&self) -> bool {
        false
    }

    /// False: a device's own pool cannot be shared with other processes.
    #[getter]
    fn is_ipc_enabled(&self) -> bool {
        false
    }

    /// The driver's CUmemoryPool.
    #[getter]
    fn handle<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let native: &dyn Any = &**this.as_super().get().native("handle")?;
        let Some(pool) = native.downcast_ref::<cupria::MemoryPool>() else { return Ok(None) };
        handle(this.py(), HandleKind::CUmemoryPool, detached(this.py(), || pool.raw())?.0 as u64).map(Some)
    }
}

/// Page-locked host memory, which both the host and kernels can use. It is slow to allocate and to free.
#[pyclass(frozen, subclass, extends = MemoryResource, module = "cupria.core")]
pub struct LegacyPinnedMemoryResource;

#[pymethods]
impl LegacyPinnedMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "()")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        let native: Native = Arc::new(cupria::LegacyPinnedMemory);
        PyClassInitializer::from(MemoryResource { native: native.into() }).add_subclass(Self)
    }

    /// Allocates `size` bytes. A `stream`, if given, is waited for before they are freed.
    #[pyo3(signature = (size, *, stream=None))]
    fn allocate(this: Bound<'_, Self>, size: usize, stream: Option<&Bound<'_, PyAny>>) -> PyResult<Buffer> {
        MemoryResource::allocate(this.into_super(), size, stream)
    }

    /// Frees an allocation that no Buffer owns, after waiting for `stream` if one is given.
    #[pyo3(signature = (ptr, size, *, stream=None))]
    fn deallocate(
        this: &Bound<'_, Self>,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        this.as_super().get().deallocate(ptr, size, stream)
    }
}

/// A resource written in Python. Its buffers come from its own `allocate`, so the core only frees them.
struct PythonResource(Held);

impl PythonResource {
    fn call<T>(&self, call: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>) -> Option<cupria::Result<T>> {
        interpreter::attach(|py| {
            interpreter::keeping_exception(py, || {
                call(self.0.bind(py)).map_err(|error| cupria::Error::state(error.to_string()))
            })
        })
    }
}

// SAFETY: `allocate` never returns memory.
unsafe impl cupria::MemoryResource for PythonResource {
    fn allocate(&self, _size: usize, _stream: Option<&cupria::Stream>) -> cupria::Result<u64> {
        Err(cupria::Error::state("a memory resource written in Python allocates through Python"))
    }

    unsafe fn deallocate(
        &self,
        address: u64,
        size: usize,
        stream: Option<&cupria::Stream>,
    ) -> cupria::Result<()> {
        let context = stream.map(cupria::Stream::context).transpose()?;
        let _scope = context.as_ref().map(cupria::Context::enter).transpose()?;
        let deallocate = |resource: Bound<'_, PyAny>| {
            let py = resource.py();
            let stream = Stream::from(stream.unwrap_or(cupria::Stream::default_stream()).clone());
            resource
                .call_method("deallocate", (address, size), Some(&[("stream", stream)].into_py_dict(py)?))
                .map(drop)
        };
        self.call(deallocate).unwrap_or(Ok(()))
    }

    fn placement(&self) -> cupria::Result<Placement> {
        self.call(|resource| MemoryResource::placement_of(&resource))
            .unwrap_or_else(|| Err(cupria::Error::state("the interpreter is ending")))
    }
}
