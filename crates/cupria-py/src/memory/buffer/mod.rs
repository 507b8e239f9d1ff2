//! `Buffer`.

mod copy;

use cupria::{ErrorKind, FillValue, Placement};
use cupria_py_interpreter::cell::{Closable, Open, cached};
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::gil::ChainedRef;
use cupria_py_interpreter::parameters::{Given, Nothing, present};
use pyo3::exceptions::{PyBufferError, PyIndexError, PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PySlice, PyType};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use super::ipc::{IPCBufferDescriptor, PICKLE_VERSION};
use super::pool::Pool;
use super::virtual_memory::{VirtualMemoryBuffer, import_if_virtual};
use super::{MemoryResource, address_of};
use crate::argument;
use crate::cycles::{Core, Wrapper};
use crate::error::{OrRaise, detached, expected, no_constructor};
use crate::foreign::torch::copy::{CheckedCopy, may_concern_buffers};
use crate::host_view::HostView;
use crate::interpreter::PythonOwner;
use crate::pickling::{Reduced, check_version, reduced};
use crate::{dlpack, stream};

/// A range of bytes on a device or the host. Get one from `Device.allocate` or a memory resource.
///
/// It may be closed or dropped while kernels still use it: the free waits for every stream it was used on.
#[pyclass(frozen, weakref, subclass, mapping, module = "cupria.core")]
pub struct Buffer {
    parts: Closable<Parts>,
    range: (u64, usize),
}

pub struct Parts {
    resource: Option<Py<MemoryResource>>,
    owner: Option<ChainedRef>,
    descriptor: PyOnceLock<Py<IPCBufferDescriptor>>,
    pub buffer: cupria::Buffer,
}

impl Buffer {
    #[inline(always)]
    pub fn assemble(
        buffer: cupria::Buffer,
        resource: Option<Bound<'_, MemoryResource>>,
        owner: Option<Bound<'_, PyAny>>,
    ) -> Self {
        let range = (buffer.address(), buffer.size());
        let resource = resource.map(Bound::unbind);
        let owner = owner.map(|owner| owner.unbind().into());
        Self { parts: Closable::new(Parts { buffer, resource, owner, descriptor: PyOnceLock::new() }), range }
    }

    #[inline(always)]
    pub fn open<'a>(&'a self, py: Python<'a>) -> PyResult<Open<'a, Parts>> {
        self.parts.open(py, "Buffer")
    }

    #[inline(always)]
    pub fn try_open<'a>(&'a self, py: Python<'a>) -> Option<Open<'a, Parts>> {
        self.parts.try_open(py)
    }

    fn range_if_open(&self) -> (u64, usize) {
        if self.is_closed() { (0, 0) } else { self.range }
    }

    /// A property that the resource answers, or else the driver.
    fn describe<'py, T: IntoPyObject<'py> + Send>(
        &self,
        py: Python<'py>,
        property: &str,
        from_driver: fn(&cupria::Buffer) -> cupria::Result<T>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match &*self.open(py)? {
            Parts { resource: Some(resource), .. } => resource.bind(py).getattr(property),
            Parts { buffer, .. } => detached(py, || from_driver(buffer))?.into_bound_py_any(py),
        }
    }

    pub fn reachable_placement(&self, py: Python<'_>) -> PyResult<Placement> {
        let Parts { buffer, resource, .. } = &*self.open(py)?;
        let Some(resource) = resource.as_ref().map(|resource| resource.bind(py)) else {
            return detached(py, || buffer.placement());
        };
        match MemoryResource::placement_of(resource)? {
            Placement::PageableHost if !resource.getattr("is_host_accessible")?.is_truthy()? => {
                Err(PyBufferError::new_err(
                    "the buffer's resource says that neither the host nor a device can use it",
                ))
            }
            Placement::PinnedHost
                if MemoryResource::unchanged(resource).is_none() && self.is_managed(py)? =>
            {
                detached(py, || Placement::of(buffer.address()))
            }
            placement => Ok(placement),
        }
    }

    fn import<'py>(
        resource: &Bound<'py, MemoryResource>,
        descriptor: &Bound<'py, IPCBufferDescriptor>,
        stream: Option<&cupria::Stream>,
    ) -> PyResult<Bound<'py, Self>> {
        if let Some(buffer) = import_if_virtual(resource, descriptor, stream)? {
            return Ok(buffer);
        }
        let not_shared = |_| argument::wrong("mr", "a pool that is IPC-enabled", resource);
        let py = resource.py();
        let pool = Pool::open(resource.cast().map_err(not_shared)?)?;
        let descriptor = descriptor.get().read()?;
        let buffer = detached(py, || pool.import_buffer(&descriptor, stream))?;
        Bound::new(py, Self::assemble(buffer, Some(resource.clone()), None))
    }
}

fast_methods!(Buffer {
    /// Drops this object's reference to the memory, which is freed on `stream` if one is given. Memory that
    /// is not from a pool is freed before this returns, which waits for the device.
    close(stream) "($self, stream=None)";
    /// Enqueues a copy to `dst`, or to a new buffer from the same resource, and returns it. A copy to an
    /// array has finished when this returns.
    copy_to(dst; stream, options) "($self, dst=None, *, stream, options=None)";
    /// Enqueues a copy from `src`, which must be of the same size. A copy from an array has finished when
    /// this returns.
    copy_from(src; stream, options) "($self, src, *, stream, options=None)";
});

impl Buffer {
    #[inline(always)]
    fn close(this: &Bound<'_, Self>, [stream]: Given<'_, '_, 1>) -> PyResult<Nothing> {
        if let Some(stream) = present(stream).filter(|_| !this.get().is_closed()) {
            this.get().set_deallocation_stream(stream)?;
        }
        this.get().close_now(this.py());
        Ok(None)
    }

    /// Unlike a drop, this may wait for the device.
    #[inline(always)]
    fn close_now(&self, py: Python<'_>) {
        let waits =
            self.try_open(py).filter(|open| !open.buffer.is_stream_ordered()).map(|open| open.buffer.clone());
        self.parts.close(py);
        waits.into_iter().for_each(cupria::Buffer::close);
    }
}

impl Wrapper for Buffer {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.try_open(py).iter().for_each(|open| look(&open.buffer));
    }
}

/// Unlike a list, a buffer refuses bounds past its end: a kernel would not notice that it got less.
fn byte_range(key: &Bound<'_, PyAny>, size: usize) -> PyResult<std::ops::Range<usize>> {
    let slice = key.cast::<PySlice>().map_err(|_| expected("a slice of bytes, such as buffer[8:16]", key))?;
    let part = |name| {
        let part = slice.getattr(name)?;
        part.extract::<Option<i128>>().map_err(|_| argument::wrong(name, "an integer or None", &part))
    };
    if part("step")?.is_some_and(|step| step != 1) {
        return Err(PyValueError::new_err("a slice of a Buffer cannot have a step"));
    }
    let size = size as i128;
    let from_start = |bound| if bound < 0 { bound + size } else { bound };
    let start = part("start")?.map_or(0, from_start);
    let stop = part("stop")?.map_or(size, from_start);
    if start < 0 || start > stop || stop > size {
        return Err(PyIndexError::new_err(format!("{key} is not within the buffer's {size} bytes")));
    }
    Ok(start as usize..stop as usize)
}

pub fn fill_value(value: &Bound<'_, PyAny>) -> PyResult<FillValue> {
    if value.is_instance_of::<PyInt>() {
        let too_big = |_| {
            PyOverflowError::new_err(format!("value: an int to fill with must be in [0, 256), got {value}"))
        };
        return value.extract().map(FillValue::U8).map_err(too_big);
    }
    if !HostView::is_offered_by(value) {
        return Err(argument::wrong("value", "an int or a bytes-like object", value));
    }
    FillValue::try_from(HostView::of(value)?.bytes()?).or_raise()
}

#[crate::pymethods]
impl Buffer {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("Buffer", "a MemoryResource or Buffer.from_handle")
    }

    /// Wraps `size` bytes at `ptr`. With `mr`, closing the buffer calls `mr.deallocate` on `stream`.
    /// With `owner`, that object is kept alive. With neither, the caller keeps the memory valid.
    #[staticmethod]
    #[pyo3(signature = (ptr, size, mr=None, owner=None, *, stream=None))]
    pub(super) fn from_handle(
        ptr: &Bound<'_, PyAny>,
        size: usize,
        mr: Option<Bound<'_, MemoryResource>>,
        owner: Option<Bound<'_, PyAny>>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let address = address_of("ptr", ptr)?;
        if address.checked_add(size as u64).is_none_or(|end| i64::try_from(end).is_err()) {
            return Err(PyValueError::new_err(format!(
                "{size} bytes at {address:#x} are past the end of memory"
            )));
        }
        let buffer = match (&mr, &owner) {
            (Some(_), Some(_)) => return Err(PyValueError::new_err("owner and mr cannot both be given")),
            (None, _) if stream.is_some() => {
                return Err(PyValueError::new_err("stream orders the free, so it needs mr"));
            }
            (Some(mr), None) => {
                let is_on_a_stream =
                    mr.getattr("is_device_accessible").and_then(|is| is.is_truthy()).unwrap_or(true);
                let stream = stream.map(stream::accept).transpose()?;
                let stream =
                    is_on_a_stream.then(|| stream.as_deref().unwrap_or(cupria::Stream::default_stream()));
                let resource = MemoryResource::for_core(mr);
                // SAFETY: this cannot be checked: Python must give a live allocation of `mr` that nothing else frees.
                detached(ptr.py(), || unsafe { cupria::Buffer::adopt(address, size, resource, stream) })?
            }
            // SAFETY: as above.
            (None, owner) => unsafe {
                cupria::Buffer::from_raw(
                    address,
                    size,
                    owner.as_ref().map(|owner| Box::new(PythonOwner::new(owner)) as _),
                )
            },
        };
        Ok(Self::assemble(buffer, mr, owner))
    }

    /// Chooses the stream that the buffer will be freed on.
    fn set_deallocation_stream(&self, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = stream.py();
        let buffer = &self.open(py)?.buffer;
        let stream = &*stream::accept(stream)?;
        detached(py, || buffer.set_free_stream(stream))
    }

    /// Enqueues the filling of the buffer with a byte, or with a bytes-like value of 1, 2 or 4 bytes.
    #[pyo3(signature = (value, *, stream))]
    fn fill<'py>(
        this: &Bound<'py, Self>,
        value: &Bound<'py, PyAny>,
        stream: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = stream.py();
        crate::tuning::watch::before_write(this)?;
        let buffer = &this.get().open(py)?.buffer;
        let stream = &*stream::accept(stream)?;
        let pattern = fill_value(value)?;
        let checked = may_concern_buffers().then(|| CheckedCopy::new(value, this)).transpose()?;
        detached(py, || buffer.fill(pattern, stream))?;
        checked.map_or(Ok(()), |checked| checked.note_enqueued(stream))
    }

    /// Exports the bytes as a vector of int8, which keeps the memory alive even after `close`.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<&Bound<'py, PyAny>>,
        dl_device: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let placement = self.reachable_placement(py)?;
        dlpack::check_is_in_place(dlpack::device_of(placement), dl_device, copy)?;
        dlpack::export(py, &self.open(py)?.buffer, placement, &dlpack::Request::new(stream, max_version)?)
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        self.reachable_placement(py).map(dlpack::device_of)
    }

    /// The address of the first byte.
    #[getter]
    fn handle(&self) -> u64 {
        self.range_if_open().0
    }

    /// The size in bytes.
    #[getter]
    fn size(&self) -> usize {
        self.range_if_open().1
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.parts.is_closed()
    }

    /// Whether the buffer was imported from another process.
    #[getter]
    fn is_mapped(&self, py: Python<'_>) -> bool {
        self.try_open(py).is_some_and(|parts| parts.buffer.is_imported())
    }

    /// What another process needs, with the buffer's IPC-enabled resource, to import it. Keep the buffer
    /// open until the importers have closed theirs.
    #[getter]
    fn ipc_descriptor(&self, py: Python<'_>) -> PyResult<Py<IPCBufferDescriptor>> {
        let Parts { buffer, descriptor, .. } = &*self.open(py)?;
        let export = || Py::new(py, IPCBufferDescriptor::from(detached(py, || buffer.export())?));
        Ok(cached(py, descriptor, export)?.clone_ref(py))
    }

    /// Imports another process's buffer through `mr`, this process's mapping of its resource. Closing the
    /// result unmaps it after the work on `stream`.
    #[classmethod]
    #[pyo3(signature = (mr, ipc_descriptor, *, stream))]
    fn from_ipc_descriptor<'py>(
        _class: &Bound<'py, PyType>,
        mr: &Bound<'py, MemoryResource>,
        ipc_descriptor: &Bound<'py, IPCBufferDescriptor>,
        stream: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::import(mr, ipc_descriptor, Some(&*stream::accept(stream)?))
    }

    /// The resource that will free the buffer, if any.
    #[getter]
    fn memory_resource(&self, py: Python<'_>) -> Option<Py<MemoryResource>> {
        Some(self.parts.try_open(py)?.resource.as_ref()?.clone_ref(py))
    }

    /// The owner given to `from_handle`, if any.
    #[getter]
    fn owner(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        Some(self.parts.try_open(py)?.owner.as_ref()?.clone_ref(py))
    }

    /// The ordinal of the device that the memory is on, or -1.
    #[getter]
    fn device_id<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.describe(py, "device_id", |buffer| {
            Ok(Placement::allocating_device(buffer.address())?.map_or(-1, |device| device.ordinal() as i64))
        })
    }

    /// Whether kernels can use the memory.
    #[getter]
    fn is_device_accessible<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.describe(py, "is_device_accessible", |buffer| {
            buffer.placement().map(Placement::is_device_accessible)
        })
    }

    /// Whether host code can use the memory.
    #[getter]
    fn is_host_accessible<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.describe(py, "is_host_accessible", |buffer| {
            buffer.placement().map(Placement::is_host_accessible)
        })
    }

    /// Whether the driver moves the memory between the host and the devices.
    #[getter]
    fn is_managed(&self, py: Python<'_>) -> PyResult<bool> {
        // A resource written in Python may hand out managed memory without saying so.
        let Parts { buffer, resource, .. } = &*self.open(py)?;
        let says_so = |resource: &Py<MemoryResource>| resource.bind(py).getattr("is_managed")?.is_truthy();
        if resource.as_ref().map_or(Ok(false), says_so)? {
            return Ok(true);
        }
        match py.detach(|| Placement::of(buffer.address())) {
            Err(error) if error.kind() == ErrorKind::MissingLibrary => Ok(false),
            placement => Ok(matches!(placement.or_raise()?, Placement::Managed(_))),
        }
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[allow(unused_variables, reason = "the names are part of the signature")]
    fn __exit__(
        &self,
        exc_type: &Bound<'_, PyAny>,
        exc_val: &Bound<'_, PyAny>,
        exc_tb: &Bound<'_, PyAny>,
    ) -> bool {
        self.close_now(exc_type.py());
        false
    }

    /// `buffer[start:stop]` is a Buffer of those bytes, which keeps the whole allocation alive.
    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        let py = key.py();
        let Parts { buffer, resource, owner, .. } = &*this.get().open(py)?;
        let part = buffer.slice(byte_range(key, buffer.size())?).or_raise()?;
        let resource = resource.as_ref().map(|resource| resource.bind(py).clone());
        let part = Self::assemble(part, resource, owner.as_ref().map(|owner| owner.bind(py).clone()));
        if this.is_instance_of::<super::ManagedBuffer>() {
            return super::ManagedBuffer::wrap(py, part);
        }
        if this.is_instance_of::<VirtualMemoryBuffer>() {
            return VirtualMemoryBuffer::wrap(py, part);
        }
        Bound::new(py, part)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Reduced<'py> {
        let arguments = (PICKLE_VERSION, this.getattr("memory_resource")?, this.getattr("ipc_descriptor")?);
        reduced(this.py().get_type::<Self>(), arguments)
    }

    #[classmethod]
    fn _unpickle<'py>(
        _class: &Bound<'py, PyType>,
        version: u32,
        mr: &Bound<'py, MemoryResource>,
        descriptor: &Bound<'py, IPCBufferDescriptor>,
    ) -> PyResult<Bound<'py, Self>> {
        check_version("Buffer", version, PICKLE_VERSION)?;
        Self::import(mr, descriptor, None)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.range == other.range && self.is_closed() == other.is_closed()
    }

    fn __hash__(&self) -> u64 {
        self.range.0 ^ (self.range.1 as u64).rotate_left(48)
    }

    fn __repr__(&self) -> String {
        let (address, size) = self.range_if_open();
        format!("<Buffer ptr={address:#x} size={size}>")
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.report(&visit)?;
        let Some(Parts { resource, owner, .. }) = self.parts.traversed(&visit) else { return Ok(()) };
        visit.call(resource)?;
        visit.call(owner.as_deref())
    }

    fn __clear__(&self, py: Python<'_>) {
        self.parts.close(py);
    }
}
