//! `MemoryResource`, the base of the built-in resources and of those written in Python.

use std::sync::{Arc, OnceLock};

use cupria::Placement;
use cupria_py_interpreter::cell::Closable;
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, present, required};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction, PyTuple};

use super::pool::{DeviceMemoryResource, ManagedMemoryResource, PinnedMemoryResource, Pool};
use super::python_resource::PythonResource;
use super::{Buffer, LegacyManagedMemoryResource, LegacyPinnedMemoryResource, address_of};
use crate::device::Device;
use crate::error::{OrRaise, detached};
use crate::stream;
use crate::tuning::watch;

type Native = Arc<dyn cupria::MemoryResource>;

/// A source of buffers. A subclass implements `allocate`, `deallocate` and the properties.
///
/// Its `allocate` returns `Buffer.from_handle(ptr, size, mr=self)`, which calls `deallocate` when it is closed.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
#[derive(Default)]
pub struct MemoryResource {
    native: OnceLock<(Closable<Native>, Placement)>,
}

impl MemoryResource {
    pub fn default_for(py: Python<'_>, device: cupria::Device) -> PyResult<Bound<'_, Self>> {
        let native = device.memory_resource().or_raise()?;
        match native.to_pool() {
            Some(pool) => Ok(DeviceMemoryResource::wrap(py, pool)?.into_super()),
            None => Bound::new(py, Self::over(native.clone())?),
        }
    }

    pub fn over(native: Native) -> PyResult<Self> {
        let resource = Self::default();
        resource.attach(native).map(|()| resource)
    }

    pub(super) fn attach(&self, native: Native) -> PyResult<()> {
        let placement = native.placement().or_raise()?;
        let twice = |_| PyTypeError::new_err("__init__ was called twice");
        self.native.set((Closable::new(native), placement)).map_err(twice)
    }

    pub(super) fn close(&self, py: Python<'_>) {
        if let Some((native, _)) = self.native.get() {
            native.close(py);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.native.get().is_some_and(|(native, _)| native.is_closed())
    }

    fn built_in(&self, member: &str) -> PyResult<&(Closable<Native>, Placement)> {
        let missing =
            || PyTypeError::new_err(format!("MemoryResource.{member} must be implemented by subclasses"));
        self.native.get().ok_or_else(missing)
    }

    pub(super) fn native(this: &Bound<'_, Self>, member: &str) -> PyResult<Native> {
        let (native, _) = this.get().built_in(member)?;
        Ok(native.open(this.py(), this.get_type().name()?.to_str()?)?.clone())
    }

    fn placement(&self, member: &str) -> PyResult<Placement> {
        Ok(self.built_in(member)?.1)
    }

    /// The core's resource, unless it is closed or Python code may have overridden what it does.
    #[inline(always)]
    pub(super) fn unchanged(this: &Bound<'_, Self>) -> Option<Native> {
        let is_ours = this.is_exact_instance_of::<DeviceMemoryResource>()
            || this.is_exact_instance_of::<PinnedMemoryResource>()
            || this.is_exact_instance_of::<ManagedMemoryResource>()
            || (this.is_exact_instance_of::<LegacyPinnedMemoryResource>() && !is_patched(this))
            || this.is_exact_instance_of::<LegacyManagedMemoryResource>()
            || this.is_exact_instance_of::<Self>();
        Some(this.get().native.get().filter(|_| is_ours)?.0.try_open(this.py())?.clone())
    }

    /// The resource as the core calls it.
    pub fn for_core(this: &Bound<'_, Self>) -> Native {
        Self::unchanged(this).unwrap_or_else(|| Arc::new(PythonResource::new(this)))
    }

    #[inline(always)]
    fn allocate_from<'py>(
        this: Bound<'py, Self>,
        native: Native,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Buffer>> {
        let py = this.py();
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        let buffer = detached(py, || cupria::Buffer::allocate(native, size, stream))?;
        if watch::is_any() {
            watch::note_new(buffer.address(), size);
        }
        if this.get().is_managed() {
            return super::ManagedBuffer::wrap(py, Buffer::assemble(buffer, Some(this), None));
        }
        Bound::new(py, Buffer::assemble(buffer, Some(this), None))
    }

    /// `resource.allocate(size, stream=stream)`, without a call through Python where it can be spared.
    #[inline(always)]
    pub fn dispatch_allocate<'py>(
        this: Bound<'py, Self>,
        size: usize,
        stream: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        match Self::unchanged(&this) {
            Some(native) => Ok(Self::allocate_from(this, native, size, Some(stream))?.into_any()),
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
        let device = || Device::accept("device_id", &resource.getattr("device_id")?);
        Ok(match (says("is_device_accessible")?, says("is_host_accessible")?) {
            (true, false) => Placement::Device(device()?),
            (true, true) if says("is_managed")? => Placement::Managed(device().ok()),
            (true, true) => Placement::PinnedHost,
            (false, _) => Placement::PageableHost,
        })
    }
}

fast_methods!(MemoryResource {
    /// Allocates `size` bytes, for work that comes later on `stream`.
    allocate(size; stream) "($self, size, *, stream)";
});

impl MemoryResource {
    #[inline(always)]
    fn allocate<'py>(
        this: &Bound<'py, Self>,
        [size, stream]: Given<'_, 'py, 2>,
    ) -> PyResult<Bound<'py, Buffer>> {
        let size = crate::argument::read("size", required(size, "size")?)?;
        let stream = present(Some(required(stream, "stream")?));
        Self::allocate_built_in(this.clone(), size, stream)
    }

    #[inline(always)]
    pub(super) fn allocate_built_in<'py>(
        this: Bound<'py, Self>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Buffer>> {
        if let Some(native) = Self::unchanged(&this) {
            return Self::allocate_from(this, native, size, stream);
        }
        let native = Self::native(&this, "allocate")?;
        if this.is_instance_of::<Pool>() || native.is_part_of_graph() {
            return Self::allocate_from(this, native, size, stream);
        }
        // The buffer must be freed through the subclass's `deallocate`.
        let py = this.py();
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        let resource = Self::for_core(&this);
        let buffer = detached(py, || {
            let stream = stream.map(cupria::Stream::bind).transpose()?;
            let address = if size == 0 { 0 } else { native.allocate(size, stream.as_deref())? };
            // SAFETY: the subclass's `deallocate` stands for that of the resource that just allocated this.
            unsafe { cupria::Buffer::adopt(address, size, resource, stream.as_deref()) }
        })?;
        Bound::new(py, Buffer::assemble(buffer, Some(this), None))
    }
}

#[crate::pymethods]
impl MemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "()")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    /// Lets `copy` and `pickle` take a resource that is written in Python, or that has no state but its device.
    fn __getnewargs__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        match this.get().native.get() {
            Some(_) if this.is_exact_instance_of::<Self>() => {
                Err(PyTypeError::new_err("cannot pickle a device's own memory resource"))
            }
            native => PyTuple::new(
                this.py(),
                native.and_then(|(_, placement)| placement.device()).map(cupria::Device::ordinal),
            ),
        }
    }

    /// Frees an allocation that no Buffer owns, once the work now on `stream` is done.
    #[pyo3(signature = (ptr, size, *, stream))]
    pub(super) fn deallocate(
        this: &Bound<'_, Self>,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        // Only a pool can be closed, and its allocations outlive it.
        let native = (!this.get().is_closed()).then(|| Self::native(this, "deallocate")).transpose()?;
        let address = if ptr.is_none() { 0 } else { address_of("ptr", ptr)? };
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        if address == 0 {
            return Ok(());
        }
        // SAFETY: a raw address from Python is taken on trust, as ctypes does.
        detached(ptr.py(), || unsafe {
            match &native {
                Some(native) => native.deallocate(address, size, stream),
                None => cupria::MemoryPool::free(address, stream),
            }
        })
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
        matches!(self.native.get(), Some((_, Placement::Managed(_))))
    }

    /// The ordinal of the device that the buffers are on, or -1.
    #[getter]
    fn device_id(&self) -> PyResult<i64> {
        self.placement("device_id").map(ordinal_or_minus_one)
    }
}

/// Upstream's `LegacyPinnedMemoryResource` is written in Python, so programs replace its methods.
#[inline(never)]
fn is_patched(resource: &Bound<'_, PyAny>) -> bool {
    let is_native = |name| resource.getattr(name).is_ok_and(|method| method.is_instance_of::<PyCFunction>());
    !(is_native("allocate") && is_native("deallocate"))
}

pub fn ordinal_or_minus_one(placement: Placement) -> i64 {
    placement.device().map_or(-1, |device| device.ordinal() as i64)
}
