//! Memory whose addresses and physical pages are managed apart, so that a buffer can grow without a copy.
//!
//! 1. An allocation creates physical memory, reserves addresses, and maps the one into the other. `mapping` owns each
//!    of the three from the call that makes it, so a later failure undoes them.
//! 2. Each buffer has a resource of its own, a `Mapped`, which holds its mappings at consecutive addresses.
//! 3. Growing maps new memory after the last mapping. If those addresses are taken, all of the memory is mapped again
//!    in a new range. Either way the old buffer stays valid, and shares its memory with the new one.
//! 4. A mapping is undone when the last buffer that holds it is freed. That is not stream-ordered, so a drop postpones
//!    it until a device sync, and `close` waits for the buffer's uses.

mod mapping;
mod options;
mod sharing;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use cupria_sys::driver;
use parking_lot::Mutex;

use self::mapping::{Chunk, Mapping, Physical, Reservation};
pub use self::options::{HandleType, VirtualAccess, VirtualOptions};
pub use self::sharing::{ChunkHandle, ChunkLayout, VirtualDescriptor};
use super::with_room;
use super::{Buffer, MemoryResource, Placement};
use crate::context::outside_capture;
use crate::track::{self};
use crate::{Error, Result, Stream};

/// A source of buffers that can grow with no copy, be read-only, and be shared with other processes.
///
/// Sizes are rounded up to the granularity, usually 2 MiB. Unmapping does not take its turn in a stream, so
/// a dropped buffer is unmapped at the next device sync, and [closing](Buffer::close) one waits for its uses.
///
/// ```
/// use cupria::{Device, FillValue, VirtualMemory, VirtualOptions};
///
/// let device = Device::new(0)?;
/// let stream = device.create_stream()?;
/// let memory = VirtualMemory::new(VirtualOptions::new(device))?;
/// let small = memory.allocate_buffer(100, Some(&stream))?;
/// small.fill(FillValue::U8(7), &stream)?;
/// // The same bytes, and more after them.
/// let large = memory.grow(&small, small.size() + 1)?;
/// assert_eq!(large.size(), 2 * small.size());
/// # Ok::<(), cupria::Error>(())
/// ```
pub struct VirtualMemory {
    options: VirtualOptions,
    /// Shared with its buffers, which are recognised by it.
    identity: Arc<()>,
    /// What [`MemoryResource::allocate`] has handed out as bare addresses.
    lent: Mutex<HashMap<u64, Vec<Arc<Mapping>>>>,
}

/// What one buffer holds: mappings at consecutive addresses, which buffers grown from it may share.
struct Mapped {
    origin: Arc<()>,
    placement: Placement,
    mappings: Vec<Arc<Mapping>>,
}

impl Mapped {
    fn of(buffer: &Buffer) -> Option<&Self> {
        (&**buffer.resource()? as &dyn Any).downcast_ref()
    }

    fn address(&self) -> u64 {
        self.mappings.first().map_or(0, |mapping| mapping.address)
    }

    fn size(&self) -> usize {
        self.mappings.iter().map(|mapping| mapping.size()).sum()
    }
}

pub(super) fn has_imports(buffer: &Buffer) -> bool {
    Mapped::of(buffer)
        .is_some_and(|mapped| mapped.mappings.iter().any(|each| each.chunk.physical.is_imported))
}

/// What the host may do with each part of a buffer's allocation. Other buffers than virtual ones have no parts.
pub(super) fn host_access(buffer: &Buffer) -> impl Iterator<Item = VirtualAccess> {
    Mapped::of(buffer).into_iter().flat_map(|mapped| &mapped.mappings).map(|each| each.chunk.host_access())
}

fn placement(options: &VirtualOptions) -> Placement {
    let reaches_a_device = || options.grants().iter().any(|(location, _)| location.device().is_some());
    match options.location.device() {
        Some(device) => Placement::Device(device),
        None if reaches_a_device() => Placement::PinnedHost,
        None => Placement::PageableHost,
    }
}

// SAFETY: `allocate` never returns memory.
unsafe impl MemoryResource for Mapped {
    fn allocate(&self, _size: usize, _stream: Option<&Stream>) -> Result<u64> {
        Err(Error::state("a virtual buffer's own resource only frees it; allocate from the VirtualMemory"))
    }

    /// The buffer drops this resource next, and with it its share of the mappings.
    unsafe fn deallocate(&self, _address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        outside_capture(|| stream.map_or(Ok(()), Stream::sync))
    }

    fn placement(&self) -> Result<Placement> {
        Ok(self.placement)
    }

    fn is_stream_ordered(&self) -> bool {
        false
    }

    fn survives_reset(&self) -> bool {
        true
    }
}

impl VirtualMemory {
    /// Checks the options. Nothing is reserved until a buffer is asked for.
    pub fn new(options: VirtualOptions) -> Result<Self> {
        options.check()?;
        Ok(Self { options, identity: Arc::default(), lent: Mutex::default() })
    }

    /// The same resource with other options for the memory that it maps next. It takes this one's buffers as
    /// its own, so the location and the handle type must stay.
    pub fn with_options(&self, options: VirtualOptions) -> Result<Self> {
        if (options.location, options.handle_type) != (self.options.location, self.options.handle_type) {
            return Err(Error::invalid(
                "the options must keep the resource's location_type, numa_id and handle_type",
            ));
        }
        Ok(Self { identity: self.identity.clone(), ..Self::new(options)? })
    }

    /// The options that it was made with.
    pub fn options(&self) -> &VirtualOptions {
        &self.options
    }

    /// The stream that an unmapping waits for. A default one, or none, stands for the legacy default stream of
    /// the memory's device, whichever context is current; host memory has no such stream.
    fn free_stream(&self, stream: Option<&Stream>) -> Result<Option<Stream>> {
        match (stream.filter(|stream| !stream.is_default()), self.options.location.device()) {
            (None, Some(device)) => {
                let _scope = device.primary_context()?.enter()?;
                Ok(Some(Stream::legacy_default().bind()?.into_owned()))
            }
            (stream, _) => Ok(stream.cloned()),
        }
    }

    fn map_new(&self, size: usize) -> Result<Vec<Arc<Mapping>>> {
        if size == 0 {
            return Ok(Vec::new());
        }
        let (size, alignment) = self.options.fit(size)?;
        outside_capture(|| {
            let chunk = Chunk::new(Physical::create(size, &self.options)?, &self.options);
            Reservation::new(size, alignment, self.options.address_hint)?.fill([chunk])
        })
    }

    /// A buffer of all of `mappings`, or of their first `size` bytes.
    fn wrap(
        &self,
        mappings: Vec<Arc<Mapping>>,
        size: Option<usize>,
        stream: Option<&Stream>,
    ) -> Result<Buffer> {
        let mapped = Mapped { origin: self.identity.clone(), placement: placement(&self.options), mappings };
        let address = mapped.address();
        let size = size.unwrap_or_else(|| mapped.size());
        // SAFETY: the resource holds these addresses mapped for as long as it lives.
        unsafe { Buffer::adopt(address, size, Arc::new(mapped), stream) }
    }

    /// Allocates at least `size` bytes, at once, in a buffer that can [grow](Self::grow) and be
    /// [exported](Self::export). Its release waits for `stream`, and for its uses on others.
    pub fn allocate_buffer(&self, size: usize, stream: Option<&Stream>) -> Result<Buffer> {
        track::before_allocating();
        let stream = self.free_stream(stream)?;
        self.wrap(with_room(|| self.map_new(size))?, None, stream.as_ref())
    }

    fn own<'a>(&self, buffer: &'a Buffer) -> Result<&'a Mapped> {
        Mapped::of(buffer)
            .filter(|mapped| {
                Arc::ptr_eq(&mapped.origin, &self.identity) && mapped.address() == buffer.address()
            })
            .ok_or_else(|| {
                Error::wrong_type(
                    "the buffer was not allocated by this virtual memory resource, or is a slice",
                )
            })
    }

    /// A buffer of at least `size` bytes that starts with the very memory of `buffer`, which stays valid. It
    /// has the same address if the addresses after it are free; otherwise the memory is mapped a second time.
    /// Either way it keeps its access: the options apply to the added memory alone.
    pub fn grow(&self, buffer: &Buffer, size: usize) -> Result<Buffer> {
        let mapped = self.own(buffer)?;
        let options = &self.options;
        track::before_allocating();
        let stream = buffer.free_stream();
        if size <= mapped.size() {
            let same_size = (size <= buffer.size()).then_some(buffer.size());
            return self.wrap(mapped.mappings.clone(), same_size, stream.as_ref());
        }
        let (added, alignment) = options.fit(size - mapped.size())?;
        let total = mapped.size().checked_add(added).ok_or_else(|| options::too_large(size))?;
        let mappings = outside_capture(|| {
            let chunk = Chunk::new(Physical::create(added, options)?, options);
            let end = mapped.address() + mapped.size() as u64;
            // Whatever keeps the driver from granting the next addresses, a new range may still be had.
            let next = (end != 0).then(|| Reservation::new(added, 0, end).ok()).flatten();
            if let Some(next) = next.filter(|next| next.address == end) {
                return Ok([mapped.mappings.clone(), next.fill([chunk])?].concat());
            }
            let chunks = mapped.mappings.iter().map(|mapping| mapping.chunk.clone()).chain([chunk]);
            let hint = if end == 0 { options.address_hint } else { 0 };
            Reservation::new(total, alignment, hint)?.fill(chunks)
        })?;
        self.wrap(mappings, None, stream.as_ref())
    }
}

/// For code that takes any resource. Buffers that come this way keep the size that was asked for, and neither
/// grow nor are exported.
// SAFETY: each allocation is a range of its own, aligned to the granularity.
unsafe impl MemoryResource for VirtualMemory {
    fn allocate(&self, size: usize, _stream: Option<&Stream>) -> Result<u64> {
        let mappings = self.map_new(size)?;
        let address = mappings.first().map_or(0, |mapping| mapping.address);
        self.lent.lock().insert(address, mappings);
        Ok(address)
    }

    /// # Safety
    /// The range must be an allocation from this resource, or one whole reservation that was mapped elsewhere and
    /// whose handle is already released.
    unsafe fn deallocate(&self, address: u64, size: usize, stream: Option<&Stream>) -> Result<()> {
        let wait = |stream: Option<Stream>| outside_capture(|| stream.as_ref().map_or(Ok(()), Stream::sync));
        let waited = self.free_stream(stream).and_then(wait);
        let lent = self.lent.lock().remove(&address);
        if lent.is_none() {
            // SAFETY: by the contract, a range that is not from this resource is a whole mapped reservation.
            outside_capture(|| unsafe {
                driver::cuMemUnmap(address, size)?;
                Ok(driver::cuMemAddressFree(address, size)?)
            })?;
        }
        waited
    }

    fn placement(&self) -> Result<Placement> {
        Ok(placement(&self.options))
    }

    fn is_stream_ordered(&self) -> bool {
        false
    }

    fn survives_reset(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for VirtualMemory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("VirtualMemory").field(&self.options).finish()
    }
}
