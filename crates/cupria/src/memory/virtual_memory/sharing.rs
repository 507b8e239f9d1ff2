//! Handing virtual buffers to other processes.

use std::ffi::{c_int, c_void};

use cupria_sys::driver::{self, CUmemAllocationProp, CUmemFabricHandle};

use super::mapping::{Chunk, Physical, Reservation};
use super::{HandleType, VirtualMemory};
use crate::context::outside_capture;
use crate::error::fetch;
use crate::fd::{self, AsRawFd, OwnedFd};
use crate::{Buffer, Error, Location, Result, Stream, track};

/// Names one physical allocation to another process.
#[derive(Debug)]
pub enum ChunkHandle {
    /// Keeps the memory alive while it is open, in any process.
    Fd(OwnedFd),
    /// Keeps nothing alive: the exporter must, until the import.
    Fabric([u8; 64]),
}

impl ChunkHandle {
    fn export(physical: &Physical, kind: HandleType) -> Result<Self> {
        // SAFETY: the handle is alive, and each use below passes a place for that type of handle.
        let export =
            |place| unsafe { driver::cuMemExportToShareableHandle(place, physical.raw, kind.raw(), 0) };
        if kind == HandleType::Fabric {
            return Ok(Self::Fabric(fetch(|place: *mut CUmemFabricHandle| export(place.cast()))?.data));
        }
        // SAFETY: the driver opened this descriptor for the caller.
        let inheritable = unsafe { fd::adopt(fetch(|place: *mut c_int| export(place.cast()))?) }?;
        // A copy closes on exec, so that unrelated child processes do not keep the memory alive.
        let copy = inheritable.try_clone();
        copy.map(Self::Fd).map_err(|error| Error::state(format!("could not export the buffer: {error}")))
    }

    fn import(&self, size: usize) -> Result<Physical> {
        let handle = match self {
            Self::Fd(fd) => fd.as_raw_fd() as usize as *mut c_void,
            Self::Fabric(bytes) => bytes.as_ptr().cast_mut().cast(),
        };
        // SAFETY: the driver only reads the handle, which is of this type, and `fetch` passes a valid pointer.
        let raw =
            fetch(|raw| unsafe { driver::cuMemImportFromShareableHandle(raw, handle, self.kind().raw()) })?;
        Ok(Physical { raw, size, is_imported: true })
    }

    fn kind(&self) -> HandleType {
        match self {
            Self::Fd(_) => HandleType::PosixFd,
            Self::Fabric(_) => HandleType::Fabric,
        }
    }
}

/// The sizes of a buffer's physical allocations, in the order of their addresses, and the buffer's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChunkLayout {
    sizes: Vec<usize>,
    size: usize,
}

impl ChunkLayout {
    /// The layout for `handles` handles. The buffer is the first `size` bytes, or all of them.
    pub fn new(handles: usize, sizes: Vec<usize>, size: Option<usize>) -> Result<Self> {
        if handles != sizes.len() {
            return Err(Error::invalid(format!("there are {handles} handles but {} sizes", sizes.len())));
        }
        let total =
            sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size).filter(|_| size > 0));
        let total =
            total.ok_or_else(|| Error::invalid("sizes must be positive, and their sum fit in size_t"))?;
        match size.unwrap_or(total) {
            size if size > total => {
                Err(Error::invalid(format!("size {size} exceeds the sum of sizes, {total}")))
            }
            size => Ok(Self { sizes, size }),
        }
    }

    /// The size of each allocation.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The size of the buffer.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// What another process needs to map a virtual buffer. Carrying it there is the caller's job: file
/// descriptors go through a Unix socket.
#[derive(Debug)]
pub struct VirtualDescriptor {
    /// One for each of the layout's sizes.
    pub handles: Vec<ChunkHandle>,
    /// How they make up the buffer.
    pub layout: ChunkLayout,
}

impl VirtualMemory {
    /// Whether its buffers can be exported: they are on a device, with file descriptors or fabric handles.
    pub fn is_shareable(&self) -> bool {
        self.shared_as().is_ok()
    }

    fn shared_as(&self) -> Result<HandleType> {
        match (self.options.location, self.options.handle_type) {
            (Location::Device(_), Some(kind @ (HandleType::PosixFd | HandleType::Fabric))) => Ok(kind),
            _ => Err(Error::state(
                "Memory resource is not IPC-enabled: that takes device memory, with handle_type posix_fd or fabric",
            )),
        }
    }

    /// New handles to a buffer's memory. The driver does not export again what was imported.
    pub fn export(&self, buffer: &Buffer) -> Result<VirtualDescriptor> {
        let kind = self.shared_as()?;
        let mapped = self.own(buffer)?;
        if buffer.is_imported() {
            return Err(Error::state(
                "memory imported from another process cannot be exported again; pass on its descriptor instead",
            ));
        }
        let physicals = mapped.mappings.iter().map(|mapping| &*mapping.chunk.physical);
        let sizes = physicals.clone().map(|physical| physical.size).collect();
        Ok(VirtualDescriptor {
            layout: ChunkLayout::new(mapped.mappings.len(), sizes, Some(buffer.size()))?,
            handles: outside_capture(|| {
                physicals.map(|physical| ChunkHandle::export(physical, kind)).collect()
            })?,
        })
    }

    /// Maps another process's buffer, with this resource's access. It must be on this resource's device, and
    /// stays valid whatever becomes of the descriptor or the exporter.
    pub fn import(&self, descriptor: &VirtualDescriptor, stream: Option<&Stream>) -> Result<Buffer> {
        let kind = self.shared_as()?;
        let VirtualDescriptor { handles, layout } = descriptor;
        ChunkLayout::new(handles.len(), layout.sizes.clone(), None)?;
        if let Some(other) = handles.iter().map(ChunkHandle::kind).find(|&other| other != kind) {
            return Err(Error::invalid(format!(
                "the descriptor's handle_type is {other:?}, but the resource's is {kind:?}"
            )));
        }
        let unit = self.options.granularity(true)?;
        if let Some(size) = layout.sizes.iter().find(|size| !size.is_multiple_of(unit)) {
            return Err(Error::invalid(format!(
                "the descriptor is damaged: its size {size} is no multiple of the granularity, {unit}"
            )));
        }
        track::before_allocating();
        let stream = self.free_stream(stream)?;
        if handles.is_empty() {
            return self.wrap(Vec::new(), None, stream.as_ref());
        }
        let mappings = outside_capture(|| {
            let chunks =
                handles.iter().zip(&layout.sizes).map(|(handle, &size)| self.import_chunk(handle, size));
            let chunks = chunks.collect::<Result<Vec<_>>>()?;
            let range = Reservation::new(
                layout.sizes.iter().sum(),
                self.options.alignment.max(unit),
                self.options.address_hint,
            )?;
            range
                .fill(chunks)
                .map_err(|error| error.explained("the descriptor's sizes may not be the exporter's"))
        })?;
        self.wrap(mappings, Some(layout.size), stream.as_ref())
    }

    fn import_chunk(&self, handle: &ChunkHandle, size: usize) -> Result<Chunk> {
        let physical = handle
            .import(size)
            .map_err(|error| error.explained("the descriptor names no exported allocation"))?;
        // SAFETY: the handle is alive, and `fetch` passes a valid pointer.
        let CUmemAllocationProp { location, .. } =
            fetch(|found| unsafe { driver::cuMemGetAllocationPropertiesFromHandle(found, physical.raw) })?;
        // SAFETY: any bytes are a valid id.
        let found = Location::from_raw(location.type_, unsafe { location.anon.id }).ok().flatten();
        if found != Some(self.options.location) {
            let name = |device: crate::Device| format!("device {}", device.ordinal());
            let place =
                |at: Option<Location>| at.and_then(Location::device).map_or("no visible device".into(), name);
            return Err(Error::invalid(format!(
                "the shared memory is on {}, but the resource is for {}",
                place(found),
                place(Some(self.options.location))
            )));
        }
        Ok(Chunk::new(physical, &self.options))
    }
}
