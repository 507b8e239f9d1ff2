//! `VirtualMemoryResource` and its buffers.

mod descriptors;
mod options;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use cupria::VirtualMemory;
use cupria_py_interpreter::cell::Guarded;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

pub use self::descriptors::{FabricDescriptor, FdDescriptor};
pub use self::options::VIRTUAL_OPTIONS;
use self::options::{read_options, read_place};
use super::{Buffer, MemoryResource};
use crate::device::Device;
use crate::error::{OrRaise, detached, expected, no_constructor};
use crate::pickling::{Reduced, check_version, reduced};
use crate::stream;

const PICKLE_VERSION: u32 = 1;

/// A source of buffers that can grow with no copy, be read-only, and be shared with other processes.
///
/// Sizes are rounded up to the granularity, and closing a buffer waits for the work that uses it.
#[pyclass(frozen, subclass, extends = MemoryResource, module = "cupria.core")]
#[derive(Default)]
pub struct VirtualMemoryResource {
    /// As it was made, and the device that it was made for.
    made: OnceLock<(Arc<VirtualMemory>, cupria::Device)>,
    config: Guarded<Option<Py<PyAny>>>,
}

/// Options as an instance of their class, which a dict or `None` is turned into.
fn as_options<'py>(py: Python<'py>, config: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
    match config {
        Some(config) => Ok(VIRTUAL_OPTIONS
            .coerce(config)
            .map_err(|error| crate::argument::named(py, "config", error))?
            .into_object()),
        None => VIRTUAL_OPTIONS.type_object(py)?.call0(),
    }
}

impl VirtualMemoryResource {
    fn made(&self) -> PyResult<&(Arc<VirtualMemory>, cupria::Device)> {
        self.made.get().ok_or_else(|| PyTypeError::new_err("VirtualMemoryResource.__init__ was not called"))
    }

    /// The core's resource with `config`, or else with the present `self.config`, which callers may change.
    fn configured(&self, py: Python<'_>, config: Option<&Bound<'_, PyAny>>) -> PyResult<VirtualMemory> {
        let (memory, device) = self.made()?;
        let config = config.map_or_else(|| self.config(py), |config| as_options(py, Some(config)))?;
        let options = read_options(&VIRTUAL_OPTIONS.coerce(&config)?, *device)?;
        detached(py, || memory.with_options(options))
    }

    fn wrap<'py>(this: &Bound<'py, Self>, buffer: cupria::Buffer) -> PyResult<Bound<'py, Buffer>> {
        VirtualMemoryBuffer::wrap(this.py(), Buffer::assemble(buffer, Some(this.as_super().clone()), None))
    }
}

/// The import of a buffer, if either the resource or the descriptor is for virtual memory.
pub fn import_if_virtual<'py>(
    resource: &Bound<'py, PyAny>,
    descriptor: &Bound<'_, PyAny>,
    stream: Option<&cupria::Stream>,
) -> PyResult<Option<Bound<'py, Buffer>>> {
    let py = resource.py();
    let resource = match resource.cast::<VirtualMemoryResource>() {
        Ok(resource) => resource,
        Err(_) if descriptors::is_virtual(descriptor) => {
            return Err(expected("a VirtualMemoryResource for a descriptor of virtual memory", resource));
        }
        Err(_) => return Ok(None),
    };
    let memory = resource.get().configured(py, None)?;
    let descriptor = descriptors::read(descriptor)?;
    VirtualMemoryResource::wrap(resource, detached(py, || memory.import(&descriptor, stream))?).map(Some)
}

#[crate::pymethods]
impl VirtualMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(device_id, config=None)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(MemoryResource::default()).add_subclass(Self::default())
    }

    #[pyo3(signature = (device_id, config=None))]
    fn __init__(
        this: &Bound<'_, Self>,
        device_id: &Bound<'_, PyAny>,
        config: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let py = this.py();
        let device = Device::accept("device_id", device_id)?;
        let config = as_options(py, config)?;
        // As in cuda-python, a bad option is the error of the call that uses it, and may be corrected before that.
        let given = VIRTUAL_OPTIONS.coerce(&config)?;
        let mut options = read_options(&given, device).or_else(|_| read_place(&given, device))?;
        options.alignment = 0;
        let memory = Arc::new(detached(py, || VirtualMemory::new(options))?);
        this.as_super().get().attach(memory.clone())?;
        drop(this.get().config.replace(py, Some(config.unbind())));
        this.get().made.get_or_init(|| (memory, device));
        Ok(())
    }

    /// Allocates at least `size` bytes, at once. Closing the buffer waits for `stream`, and for its other uses.
    #[pyo3(signature = (size, *, stream=None))]
    fn allocate<'py>(
        this: &Bound<'py, Self>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Buffer>> {
        let memory = this.get().configured(this.py(), None)?;
        let stream = stream.map(stream::accept).transpose()?;
        let stream = stream.as_deref();
        Self::wrap(this, detached(this.py(), || memory.allocate_buffer(size, stream))?)
    }

    /// A new buffer of at least `new_size` bytes that starts with the very memory of `buf`, which stays open.
    ///
    /// It has the same address if those after `buf` are free. `config` applies to the added memory alone.
    #[pyo3(signature = (buf, new_size, config=None))]
    fn modify_allocation<'py>(
        this: &Bound<'py, Self>,
        buf: &Bound<'_, VirtualMemoryBuffer>,
        new_size: usize,
        config: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Buffer>> {
        let py = this.py();
        let buffer = &buf.as_super().get().open(py)?.buffer;
        let memory = this.get().configured(py, config)?;
        Self::wrap(this, detached(py, || memory.grow(buffer, new_size))?)
    }

    /// Unmaps and frees one whole reservation that was made elsewhere, and whose handle is already released.
    #[pyo3(signature = (ptr, size, *, stream=None))]
    fn deallocate(
        this: &Bound<'_, Self>,
        ptr: &Bound<'_, PyAny>,
        size: usize,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        MemoryResource::deallocate(this.as_super(), ptr, size, stream)
    }

    /// The Device that the memory is on, or None for host memory.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.made()?.0.options().location.device().map(|device| Device::wrap(py, device)).transpose()
    }

    /// The options. Changes apply to later calls, but the location and the handle type must stay.
    #[getter]
    fn config<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.made()?;
        as_options(py, self.config.bind(py).as_ref())
    }

    #[setter]
    fn set_config(&self, py: Python<'_>, config: &Bound<'_, PyAny>) -> PyResult<()> {
        let config = as_options(py, Some(config))?;
        self.configured(py, Some(&config))?;
        drop(self.config.replace(py, Some(config.unbind())));
        Ok(())
    }

    /// Whether the buffers can be shared: they are on a device, with handle type posix_fd or fabric.
    #[getter]
    fn is_ipc_enabled(&self) -> PyResult<bool> {
        Ok(self.made()?.0.is_shareable())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<VirtualMemoryResource device={}>", self.device(py)?.into_pyobject(py)?.repr()?))
    }

    /// Devices go by UUID, since another process may number them otherwise.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Reduced<'py> {
        let py = this.py();
        let memory = this.get().configured(this.py(), None)?;
        let device = memory.options().location.device().map(cupria::Device::uuid).transpose().or_raise()?;
        let peers: cupria::Result<Vec<_>> = memory.options().peers.iter().map(|peer| peer.uuid()).collect();
        let config = with_peers(&this.get().config(py)?, [])?;
        let state = (PICKLE_VERSION, device, peers.or_raise()?, config);
        reduced(this.get_type(), state)
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, PyType>,
        version: u32,
        device: Option<Cow<'_, str>>,
        peers: Vec<String>,
        config: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        check_version("VirtualMemoryResource", version, PICKLE_VERSION)?;
        let ordinal = |uuid: &str| {
            detached(class.py(), || cupria::Device::from_uuid(uuid).map(cupria::Device::ordinal))
        };
        let peers: Vec<_> = peers.iter().map(|uuid| ordinal(uuid)).collect::<PyResult<_>>()?;
        class.call1((device.as_deref().map(ordinal).transpose()?, with_peers(config, peers)?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.config.traverse(&visit)
    }
}

fn with_peers<'py>(config: &Bound<'py, PyAny>, peers: impl AsRef<[usize]>) -> PyResult<Bound<'py, PyAny>> {
    let copy = config.py().import("copy")?.call_method1("copy", (config,))?;
    copy.setattr("peers", PyTuple::new(config.py(), peers.as_ref())?)?;
    Ok(copy)
}

/// A buffer from a VirtualMemoryResource. Those grown from one another share memory, which goes with the last.
#[pyclass(frozen, subclass, extends = Buffer, module = "cupria.core")]
pub struct VirtualMemoryBuffer;

impl VirtualMemoryBuffer {
    pub fn wrap(py: Python<'_>, buffer: Buffer) -> PyResult<Bound<'_, Buffer>> {
        Ok(Bound::new(py, PyClassInitializer::from(buffer).add_subclass(Self))?.into_super())
    }
}

#[crate::pymethods]
impl VirtualMemoryBuffer {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        _args: &Bound<'_, PyAny>,
        _kwargs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        no_constructor("VirtualMemoryBuffer", "a VirtualMemoryResource")
    }

    /// A new descriptor for other processes. One of file descriptors keeps the memory alive while it exists.
    #[getter]
    fn ipc_descriptor<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let buffer = &this.as_super().get().open(py)?.buffer;
        let resource = this.getattr("memory_resource")?.cast_into::<VirtualMemoryResource>()?;
        let memory = &resource.get().made()?.0;
        descriptors::wrap(py, detached(py, || memory.export(buffer))?, memory.options())
    }
}
