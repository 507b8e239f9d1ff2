//! The two descriptors of a virtual buffer: of file descriptors, and of fabric handles.

use cupria::fd::AsFd;
use cupria::{ChunkHandle, ChunkLayout, HandleType, VirtualDescriptor, VirtualOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple, PyType};

use super::PICKLE_VERSION;
use super::options::HANDLE;
use crate::argument;
use crate::error::{OrRaise, expected, no_constructor};
use crate::host_view::HostView;
use crate::memory::ipc::{IPCAllocationHandle, IPCBufferDescriptor};
use crate::pickling::{Reduced, check_version, reduced};

/// Names a virtual buffer to another process by a file descriptor for each physical allocation. It keeps that
/// memory alive while it exists. `multiprocessing` can send it; plain `pickle` cannot.
#[pyclass(frozen, extends = IPCBufferDescriptor, name = "VirtualMemoryFdBufferDescriptor", module = "cupria.core._ipc")]
pub struct FdDescriptor {
    handles: Vec<Py<IPCAllocationHandle>>,
    layout: ChunkLayout,
}

/// Names a virtual buffer to another process by 64 plain bytes for each physical allocation. It keeps nothing
/// alive, so the exporter must hold the buffer until it has been imported.
#[pyclass(frozen, extends = IPCBufferDescriptor, name = "VirtualMemoryFabricBufferDescriptor", module = "cupria.core._ipc")]
#[pyo3(eq, hash)]
#[derive(PartialEq, Hash)]
pub struct FabricDescriptor {
    handles: Vec<[u8; 64]>,
    layout: ChunkLayout,
    /// The UUID of the device that the memory is on, if the exporter gave it.
    #[pyo3(get)]
    owner_uuid: Option<String>,
}

fn base(layout: &ChunkLayout) -> PyClassInitializer<IPCBufferDescriptor> {
    IPCBufferDescriptor::of_size(layout.size()).into()
}

fn read_layout(
    handles: usize,
    sizes: &Bound<'_, PyAny>,
    size: Option<&Bound<'_, PyAny>>,
) -> PyResult<ChunkLayout> {
    let count = |name, size: &Bound<'_, PyAny>| match size.hasattr("__index__")? {
        true => size
            .extract()
            .map_err(|_| PyValueError::new_err(format!("{name}: {size} is not a count of bytes"))),
        false => Err(argument::wrong(name, "a count of bytes", size)),
    };
    let sizes =
        argument::items("sizes", sizes)?.iter().map(|size| count("sizes", size)).collect::<PyResult<_>>()?;
    ChunkLayout::new(handles, sizes, size.map(|size| count("size", size)).transpose()?).or_raise()
}

pub(super) fn is_virtual(descriptor: &Bound<'_, PyAny>) -> bool {
    descriptor.is_instance_of::<FdDescriptor>() || descriptor.is_instance_of::<FabricDescriptor>()
}

pub(super) fn read(descriptor: &Bound<'_, PyAny>) -> PyResult<VirtualDescriptor> {
    if let Ok(FabricDescriptor { handles, layout, .. }) = descriptor.cast().map(Bound::get) {
        let handles = handles.iter().copied().map(ChunkHandle::Fabric).collect();
        return Ok(VirtualDescriptor { handles, layout: layout.clone() });
    }
    let Ok(FdDescriptor { handles, layout }) = descriptor.cast().map(Bound::get) else {
        return Err(expected("the descriptor of a VirtualMemoryBuffer", descriptor));
    };
    let duplicate = |handle: &Py<IPCAllocationHandle>| {
        Ok(ChunkHandle::Fd(handle.get().open(descriptor.py())?.try_clone()?))
    };
    Ok(VirtualDescriptor {
        handles: handles.iter().map(duplicate).collect::<PyResult<_>>()?,
        layout: layout.clone(),
    })
}

pub(super) fn wrap<'py>(
    py: Python<'py>,
    VirtualDescriptor { handles, layout }: VirtualDescriptor,
    options: &VirtualOptions,
) -> PyResult<Bound<'py, PyAny>> {
    let mut files = Vec::new();
    let mut fabric = Vec::new();
    for handle in handles {
        match handle {
            ChunkHandle::Fd(file) => {
                files.push(IPCAllocationHandle::duplicate(py, file.as_fd(), None)?.unbind())
            }
            ChunkHandle::Fabric(bytes) => fabric.push(bytes),
        }
    }
    if options.handle_type != Some(HandleType::Fabric) {
        return Ok(
            Bound::new(py, base(&layout).add_subclass(FdDescriptor { handles: files, layout }))?.into_any()
        );
    }
    let owner_uuid =
        options.location.device().map(cupria::Device::uuid).transpose().or_raise()?.map(str::to_owned);
    Ok(Bound::new(py, base(&layout).add_subclass(FabricDescriptor { handles: fabric, layout, owner_uuid }))?
        .into_any())
}

#[crate::pymethods]
impl FdDescriptor {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        _args: &Bound<'_, PyAny>,
        _kwargs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        no_constructor("VirtualMemoryFdBufferDescriptor", "from_fds or a buffer's ipc_descriptor")
    }

    /// Rebuilds a descriptor from its `fds`, `sizes` and `size`. An int is duplicated and stays the caller's to
    /// close; an IPCAllocationHandle is shared.
    #[classmethod]
    #[pyo3(signature = (fds, sizes, *, size=None))]
    fn from_fds<'py>(
        class: &Bound<'py, PyType>,
        fds: &Bound<'_, PyAny>,
        sizes: &Bound<'_, PyAny>,
        size: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let fds = argument::items("fds", fds)?;
        let layout = read_layout(fds.len(), sizes, size)?;
        let accept = |fd: &Bound<'_, PyAny>| {
            let handle = IPCAllocationHandle::accept("fds", fd)?;
            handle.get().open(fd.py())?;
            Ok(handle.unbind())
        };
        let handles = fds.iter().map(accept).collect::<PyResult<_>>()?;
        Bound::new(class.py(), base(&layout).add_subclass(Self { handles, layout }))
    }

    /// An IPCAllocationHandle for each physical allocation, in the order of their addresses.
    #[getter]
    fn handles<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.handles)
    }

    /// The handles as ints, which are valid only while this descriptor is held.
    #[getter]
    fn fds<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let numbers: PyResult<Vec<_>> =
            self.handles.iter().map(|handle| handle.call_method0(py, "__int__")).collect();
        PyTuple::new(py, numbers?)
    }

    /// The size of each physical allocation.
    #[getter]
    fn sizes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout.sizes())
    }

    /// "posix_fd", which the importing resource must have too.
    #[getter]
    fn handle_type<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        HANDLE.member(py, HandleType::PosixFd)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let state = (PICKLE_VERSION, self.handles(py)?, self.sizes(py)?, self.layout.size());
        reduced(py.get_type::<Self>(), state)
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, PyType>,
        version: u32,
        handles: &Bound<'_, PyAny>,
        sizes: &Bound<'_, PyAny>,
        size: &Bound<'_, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        check_version("VirtualMemoryFdBufferDescriptor", version, PICKLE_VERSION)?;
        Self::from_fds(class, handles, sizes, Some(size))
    }
}

#[crate::pymethods]
impl FabricDescriptor {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(
        _args: &Bound<'_, PyAny>,
        _kwargs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        no_constructor("VirtualMemoryFabricBufferDescriptor", "from_handles or a buffer's ipc_descriptor")
    }

    /// Rebuilds a descriptor from its `handles`, `sizes`, `size` and `owner_uuid`.
    #[classmethod]
    #[pyo3(signature = (handles, sizes, *, size=None, owner_uuid=None))]
    fn from_handles<'py>(
        class: &Bound<'py, PyType>,
        handles: &Bound<'_, PyAny>,
        sizes: &Bound<'_, PyAny>,
        size: Option<&Bound<'_, PyAny>>,
        owner_uuid: Option<String>,
    ) -> PyResult<Bound<'py, Self>> {
        let read = |handle: Bound<'_, PyAny>| {
            let bytes = HostView::of(&handle).ok().and_then(|view| view.bytes().ok()?.try_into().ok());
            bytes.ok_or_else(|| PyValueError::new_err("a fabric handle must be 64 bytes"))
        };
        let handles: Vec<[u8; 64]> =
            argument::items("handles", handles)?.into_iter().map(read).collect::<PyResult<_>>()?;
        let layout = read_layout(handles.len(), sizes, size)
            .map_err(|error| PyValueError::new_err(error.value(class.py()).to_string()))?;
        Bound::new(class.py(), base(&layout).add_subclass(Self { handles, layout, owner_uuid }))
    }

    /// 64 bytes for each physical allocation, in the order of their addresses.
    #[getter]
    fn handles<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.handles.iter().map(|handle| PyBytes::new(py, handle)))
    }

    /// The size of each physical allocation.
    #[getter]
    fn sizes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout.sizes())
    }

    /// "fabric", which the importing resource must have too.
    #[getter]
    fn handle_type<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        HANDLE.member(py, HandleType::Fabric)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let state =
            (PICKLE_VERSION, self.handles(py)?, self.sizes(py)?, self.layout.size(), &self.owner_uuid);
        reduced(py.get_type::<Self>(), state)
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, PyType>,
        version: u32,
        handles: &Bound<'_, PyAny>,
        sizes: &Bound<'_, PyAny>,
        size: &Bound<'_, PyAny>,
        owner_uuid: Option<String>,
    ) -> PyResult<Bound<'py, Self>> {
        check_version("VirtualMemoryFabricBufferDescriptor", version, PICKLE_VERSION)?;
        Self::from_handles(class, handles, sizes, Some(size), owner_uuid)
    }
}
