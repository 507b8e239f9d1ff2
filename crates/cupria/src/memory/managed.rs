//! Managed memory, which the driver moves between the host and the devices: advice, prefetches, discards.

use cupria_sys::driver::{
    self, CU_STREAM_LEGACY, CUmem_advise, CUmem_range_attribute, CUmemAttach_flags, CUmemLocationType,
    CUresult, entry,
};

use super::batch::{ranges, runs};
use super::resource::sync_and_free;
use super::{Buffer, Location, MemoryResource, Placement};
use crate::context::outside_capture;
use crate::error::fetch;
use crate::{Context, Device, Error, ErrorKind, Result, Stream};

/// What stands for the host, and for nowhere, where the driver takes or gives a device's ordinal.
const HOST: i32 = -1;
const NOWHERE: i32 = -2;

/// Managed memory straight from the driver, allocated in a device's primary context. Unlike a managed pool
/// it needs no CUDA 13, but a free waits for the device.
///
/// ```
/// use std::sync::Arc;
/// use cupria::{Advice, Buffer, Device, Location, ManagedMemory};
///
/// let device = Device::new(0)?;
/// let stream = device.create_stream()?;
/// let table = Buffer::allocate(Arc::new(ManagedMemory(device)), 1 << 20, Some(&stream))?;
/// table.advise(Advice::ReadMostly(true))?;
/// table.prefetch(device.into(), &stream)?;
/// stream.sync()?;
/// assert_eq!(table.last_prefetch_location()?, Some(Location::Device(device)));
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManagedMemory(pub Device);

// SAFETY: the driver aligns these allocations for any variable, to at least 256 bytes.
unsafe impl MemoryResource for ManagedMemory {
    fn allocate(&self, size: usize, _stream: Option<&Stream>) -> Result<u64> {
        let _scope = self.0.primary_context()?.enter()?;
        let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
        // SAFETY: `fetch` passes a valid pointer.
        outside_capture(|| fetch(|address| unsafe { driver::cuMemAllocManaged(address, size, flags) }))
    }

    unsafe fn deallocate(&self, address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        // SAFETY: the contract gives a live allocation from this resource.
        sync_and_free(self.0.primary_context().cloned(), stream, || unsafe { driver::cuMemFree(address) })
    }

    fn placement(&self) -> Result<Placement> {
        Ok(Placement::Managed(Some(self.0)))
    }

    fn is_stream_ordered(&self) -> bool {
        false
    }
}

/// A hint about how managed memory will be used. It applies to whole pages, and changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Whether each reader gets a copy of its own, which makes writes dear.
    ReadMostly(bool),
    /// Where the pages should stay, if anywhere.
    PreferredLocation(Option<Location>),
    /// Keep the pages mapped for a device or [`Location::Host`], so that its accesses do not fault.
    AccessedBy(Location),
    /// Undoes [`AccessedBy`](Self::AccessedBy).
    NotAccessedBy(Location),
}

/// Whether the driver takes a [`Location`], as it does from CUDA 12.2 on, or only an ordinal.
fn takes_locations() -> bool {
    entry::cuMemAdvise.get().is_ok()
}

fn to_ordinal(location: Location) -> Result<i32> {
    match location {
        Location::Device(device) => Ok(device.raw()),
        Location::Host => Ok(HOST),
        _ => Err(Error::new(ErrorKind::Unsupported, "naming a NUMA node needs a CUDA 12.2 driver or newer")),
    }
}

fn from_ordinal(ordinal: i32) -> Result<Option<Location>> {
    match ordinal {
        NOWHERE => Ok(None),
        HOST => Ok(Some(Location::Host)),
        _ => Ok(Some(Device::new(ordinal as usize)?.into())),
    }
}

fn check_accessor(location: Location) -> Result<Location> {
    match location {
        Location::Device(_) | Location::Host => Ok(location),
        _ => Err(Error::invalid("accessed_by takes devices and the host as a whole, not a NUMA node")),
    }
}

/// For managed memory. On any other, a change fails with [`ErrorKind::InvalidValue`], and a question with the
/// driver's `CUDA_ERROR_INVALID_VALUE`.
impl Buffer {
    /// The device that the driver files the memory under, if any. An empty buffer passes.
    fn require_managed(&self, action: impl std::fmt::Display) -> Result<Option<Device>> {
        if self.size() == 0 {
            return Ok(None);
        }
        if let Placement::Managed(device) = Placement::of(self.address())? {
            return Ok(device);
        }
        // Not every driver owns up to a managed pool's allocations.
        match self.resource().map(|resource| resource.placement()) {
            Some(Ok(Placement::Managed(device))) => Ok(device),
            _ => Err(Error::invalid(format!("{action} requires a managed-memory allocation"))),
        }
    }

    /// Makes driver calls on the buffer's pages, if it has any. Any context will do for them.
    fn on_pages<T: Default>(&self, action: &str, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let device = self.require_managed(action)?;
        if self.size() == 0 {
            return Ok(T::default());
        }
        let context = match (Context::current()?, device) {
            (Some(current), _) => current,
            (None, Some(device)) => device.primary_context()?.clone(),
            (None, None) => Context::current_or_first()?,
        };
        let _scope = context.enter()?;
        outside_capture(calls)
    }

    /// Like `on_pages`, with the driver's own status for memory that is not managed.
    fn read_pages<T: Default>(&self, what: &str, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.on_pages(what, calls).map_err(|error| match error.kind() {
            ErrorKind::InvalidValue => Error::refused(error),
            _ => error,
        })
    }

    fn range_attribute(&self, attribute: CUmem_range_attribute, values: &mut [i32]) -> Result<()> {
        let place = values.as_mut_ptr().cast();
        let bytes = size_of_val(values);
        // SAFETY: the driver writes at most `bytes` bytes, and only looks the range up.
        Ok(unsafe { driver::cuMemRangeGetAttribute(place, bytes, attribute, self.address(), self.size()) }?)
    }

    fn range_value(&self, attribute: CUmem_range_attribute) -> Result<i32> {
        let mut value = [0];
        self.range_attribute(attribute, &mut value).map(|()| value[0])
    }

    fn range_location(&self, [ordinal, kind, id]: [CUmem_range_attribute; 3]) -> Result<Option<Location>> {
        if !takes_locations() {
            return from_ordinal(self.range_value(ordinal)?);
        }
        Location::from_raw(CUmemLocationType(self.range_value(kind)? as _), self.range_value(id)?)
    }

    /// Tells the driver how the memory will be used. This takes effect at once, not in a stream's order.
    pub fn advise(&self, advice: Advice) -> Result<()> {
        use CUmem_advise as Raw;
        // Advice without a location still needs a valid one.
        let (advice, location) = match advice {
            Advice::ReadMostly(true) => (Raw::CU_MEM_ADVISE_SET_READ_MOSTLY, Location::Host),
            Advice::ReadMostly(false) => (Raw::CU_MEM_ADVISE_UNSET_READ_MOSTLY, Location::Host),
            Advice::PreferredLocation(Some(place)) => (Raw::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place),
            Advice::PreferredLocation(None) => (Raw::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, Location::Host),
            Advice::AccessedBy(user) => (Raw::CU_MEM_ADVISE_SET_ACCESSED_BY, check_accessor(user)?),
            Advice::NotAccessedBy(user) => (Raw::CU_MEM_ADVISE_UNSET_ACCESSED_BY, check_accessor(user)?),
        };
        let address = self.address();
        let size = self.size();
        let outcome = self.on_pages("advice", || {
            // SAFETY: the range is a live buffer's, and advice changes none of its bytes.
            Ok(unsafe {
                match takes_locations() {
                    true => driver::cuMemAdvise(address, size, advice, location.raw()),
                    false => driver::cuMemAdvise_v1(address, size, advice, to_ordinal(location)?),
                }
            }?)
        });
        outcome.map_err(|error| match error.status() {
            Some(CUresult::CUDA_ERROR_NOT_SUPPORTED) => error.explained(
                "the driver takes no advice for a pool's memory; allocate it from \
                 LegacyManagedMemoryResource (in Rust, ManagedMemory)",
            ),
            _ => error,
        })
    }

    /// Whether every page has [`Advice::ReadMostly`].
    pub fn is_read_mostly(&self) -> Result<bool> {
        let attribute = CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY;
        self.read_pages("read_mostly", || Ok(self.range_value(attribute)? != 0))
    }

    /// The preferred location, if all pages have the same one.
    pub fn preferred_location(&self) -> Result<Option<Location>> {
        self.read_pages("preferred_location", || {
            self.range_location([
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION,
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE,
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID,
            ])
        })
    }

    /// Where the latest prefetch was to take the pages, if that is one place for all. They may not be there.
    pub fn last_prefetch_location(&self) -> Result<Option<Location>> {
        self.read_pages("last_prefetch_location", || {
            self.range_location([
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE,
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID,
            ])
        })
    }

    /// The locations for which every page has [`Advice::AccessedBy`].
    pub fn accessed_by(&self) -> Result<Vec<Location>> {
        self.read_pages("accessed_by", || {
            let mut ordinals = vec![NOWHERE; Device::all()?.len() + 1];
            self.range_attribute(CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, &mut ordinals)?;
            ordinals.into_iter().filter_map(|ordinal| from_ordinal(ordinal).transpose()).collect()
        })
    }

    /// Gives [`Advice::AccessedBy`] for these locations, and withdraws it for the others that have it.
    pub fn set_accessed_by(&self, locations: &[Location]) -> Result<()> {
        locations.iter().try_for_each(|&location| check_accessor(location).map(drop))?;
        let former = self.accessed_by()?;
        locations.iter().try_for_each(|&location| self.advise(Advice::AccessedBy(location)))?;
        let mut left_out = former.into_iter().filter(|location| !locations.contains(location));
        left_out.try_for_each(|location| self.advise(Advice::NotAccessedBy(location)))
    }

    /// Enqueues the move of the pages to `location`, which spares later work their faults.
    pub fn prefetch(&self, location: Location, stream: &Stream) -> Result<()> {
        self.require_managed("prefetch")?;
        self.enqueue_prefetch(location, stream)
    }

    fn enqueue_prefetch(&self, location: Location, stream: &Stream) -> Result<()> {
        let address = self.address();
        let size = self.size();
        if size == 0 {
            return Ok(());
        }
        stream.submit_with([self], |raw| {
            // SAFETY: the range is a live buffer's, whose free will wait for this stream.
            Ok(unsafe {
                match takes_locations() {
                    true => driver::cuMemPrefetchAsync(address, size, location.raw(), 0, raw),
                    false => driver::cuMemPrefetchAsync_v1(address, size, to_ordinal(location)?, raw),
                }
            }?)
        })
    }

    /// Enqueues word that the contents are no longer needed, so that the driver does not move them. They are
    /// unspecified until written again. Needs CUDA 13, and a stream other than the legacy default one.
    pub fn discard(&self, stream: &Stream) -> Result<()> {
        stream.discard_batch(&[self])
    }

    /// A [`discard`](Self::discard) and a [`prefetch`](Self::prefetch) in one: pages at `location`, with no
    /// bytes copied there.
    pub fn discard_prefetch(&self, location: Location, stream: &Stream) -> Result<()> {
        stream.discard_prefetch_batch(&[(self, location)])
    }
}

/// Checks a whole batch, and returns the entries that have pages.
fn with_pages<T: Copy>(action: &str, batch: &[T], buffer_of: fn(&T) -> &Buffer) -> Result<Vec<T>> {
    for (index, entry) in batch.iter().enumerate() {
        buffer_of(entry).require_managed(format_args!("{action} of the buffer at index {index}"))?;
    }
    Ok(batch.iter().filter(|entry| buffer_of(entry).size() > 0).copied().collect())
}

/// Batches of managed buffers. A batch takes its turn in the stream as a whole, in no order within it. If
/// one entry is refused, nothing is enqueued.
impl Stream {
    /// [`Buffer::prefetch`] for each pair, in one driver call where the driver has that: from CUDA 13 on, and
    /// not on the legacy default stream.
    pub fn prefetch_batch(&self, prefetches: &[(&Buffer, Location)]) -> Result<()> {
        let prefetches = with_pages("a prefetch", prefetches, |(buffer, _)| buffer)?;
        if entry::cuMemPrefetchBatchAsync.get().is_ok() && !self.has_handle(CU_STREAM_LEGACY) {
            return self.enqueue_moves(&prefetches, false);
        }
        if !takes_locations() {
            prefetches.iter().try_for_each(|&(_, location)| to_ordinal(location).map(drop))?;
        }
        prefetches.iter().try_for_each(|&(buffer, location)| buffer.enqueue_prefetch(location, self))
    }

    /// [`Buffer::discard`] for each buffer.
    pub fn discard_batch(&self, buffers: &[&Buffer]) -> Result<()> {
        let buffers = with_pages("a discard", buffers, |buffer| buffer)?;
        self.check_can_discard()?;
        if buffers.is_empty() {
            return Ok(());
        }
        let (mut addresses, mut sizes) = ranges(buffers.iter().copied());
        self.submit_with(buffers, |raw| {
            // SAFETY: both arrays have an entry for each live buffer, whose free will wait for this stream.
            Ok(unsafe {
                driver::cuMemDiscardBatchAsync(
                    addresses.as_mut_ptr(),
                    sizes.as_mut_ptr(),
                    sizes.len(),
                    0,
                    raw,
                )
            }?)
        })
    }

    /// [`Buffer::discard_prefetch`] for each pair.
    pub fn discard_prefetch_batch(&self, prefetches: &[(&Buffer, Location)]) -> Result<()> {
        let prefetches = with_pages("a discard", prefetches, |(buffer, _)| buffer)?;
        self.check_can_discard()?;
        self.enqueue_moves(&prefetches, true)
    }

    fn check_can_discard(&self) -> Result<()> {
        entry::cuMemDiscardBatchAsync.get()?;
        if self.has_handle(CU_STREAM_LEGACY) {
            let problem = "the driver takes no discard on the legacy default stream; use any other";
            return Err(Error::refused(problem));
        }
        Ok(())
    }

    fn enqueue_moves(&self, prefetches: &[(&Buffer, Location)], discards: bool) -> Result<()> {
        if prefetches.is_empty() {
            return Ok(());
        }
        let buffers = prefetches.iter().map(|&(buffer, _)| buffer);
        let (mut addresses, mut sizes) = ranges(buffers.clone());
        let (mut places, mut starts) = runs(prefetches.iter().map(|&(_, place)| place), Location::raw);
        let enqueue = match discards {
            true => driver::cuMemDiscardAndPrefetchBatchAsync,
            false => driver::cuMemPrefetchBatchAsync,
        };
        self.submit_with(buffers, |raw| {
            let count = sizes.len();
            let runs = starts.len();
            let addresses = addresses.as_mut_ptr();
            let sizes = sizes.as_mut_ptr();
            // SAFETY: the arrays have those lengths, and name live buffers whose frees will wait for this stream.
            Ok(unsafe {
                enqueue(addresses, sizes, count, places.as_mut_ptr(), starts.as_mut_ptr(), runs, 0, raw)
            }?)
        })
    }
}
