//! Untyped, shared ranges of memory.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use cupria_sys::driver::{self, CUresult};

use super::allocation::{Allocation, Source};
use super::array::ForeignArray;
use super::pool::Import;
use super::{HasSpan, MemoryPool, MemoryResource, Placement, PoolKind};
use crate::context::ContextLifetime;
use crate::track::{self, Allocated, Capture, Gone, Uses, trace_arc};
use crate::{Annotation, Context, Device, Error, Owner, Result, SharedOwner, Stream, Trace, Tracer};

/// A range of bytes on a device or the host. Clones share it, and the last one frees it.
///
/// The free takes its turn on the stream of the allocation, after the work that this crate has enqueued
/// with the buffer on any other stream, so a buffer may be dropped while kernels still use it. Its first
/// use on another stream waits for the allocation.
/// [`DeviceBuffer`](super::DeviceBuffer) adds an element type.
#[derive(Clone)]
pub struct Buffer {
    allocation: Arc<Allocation>,
    address: u64,
    size: usize,
}

/// Finds a whole allocation for as long as any buffer holds it.
#[derive(Clone)]
pub(super) struct WeakBuffer(Weak<Allocation>);

impl WeakBuffer {
    /// The buffer, unless it has been freed.
    pub(super) fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer::all_of)
    }
}

/// A pattern to repeat through a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FillValue {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

impl FillValue {
    /// The pattern as a number, and its size in bytes.
    #[doc(hidden)]
    pub fn bits_and_size(self) -> (u32, usize) {
        match self {
            Self::U8(value) => (value.into(), 1),
            Self::U16(value) => (value.into(), 2),
            Self::U32(value) => (value, 4),
        }
    }
}

impl TryFrom<&[u8]> for FillValue {
    type Error = Error;

    fn try_from(bytes: &[u8]) -> Result<Self> {
        match *bytes {
            [a] => Ok(Self::U8(a)),
            [a, b] => Ok(Self::U16(u16::from_ne_bytes([a, b]))),
            [a, b, c, d] => Ok(Self::U32(u32::from_ne_bytes([a, b, c, d]))),
            _ => Err(Error::invalid(format!("a fill value must be 1, 2 or 4 bytes, got {}", bytes.len()))),
        }
    }
}

#[inline(always)]
fn bit_of(device: usize) -> u64 {
    1u64.checked_shl(device as u32).unwrap_or(0)
}

/// If `make` runs out of memory or of address space, tries again after the releases that were waiting.
#[inline]
pub(crate) fn with_room<T>(make: impl Fn() -> Result<T>) -> Result<T> {
    with_room_in(|| None, make)
}

/// The same for memory that may be from a pool with a limit, which the frees of other pools do not help.
#[inline]
fn with_room_in<T>(capped_pool: impl Fn() -> Option<usize>, make: impl Fn() -> Result<T>) -> Result<T> {
    let retry = |error: Error, release: &dyn Fn()| {
        if error.status() != Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
            return Err(error);
        }
        track::note_lack_of_memory();
        track::run_deferred();
        release();
        track::free_all_cached_blocks(None)?;
        make()
    };
    make()
        .or_else(|error| retry(error, &|| track::enqueue_delayed_frees(capped_pool())))
        .or_else(|error| retry(error, &track::release_after_waiting))
        .or_else(|error| retry(error, &track::release_after_syncing))
}

impl Buffer {
    /// A buffer whose allocation has just been made on `free_on`, which is bound.
    #[inline]
    fn assemble(address: u64, size: usize, source: Source, free_on: Option<Stream>) -> Self {
        Self::assemble_checked(address, size, source, free_on, false)
    }

    /// The same, where the stream `is_checked` as [`Stream::note_allocation`] says.
    #[inline]
    fn assemble_checked(
        address: u64,
        size: usize,
        source: Source,
        free_on: Option<Stream>,
        is_checked: bool,
    ) -> Self {
        let mut lifetime = ContextLifetime::NONE;
        let mut allocated = Allocated::default();
        let mut reached_by = 0;
        let state = free_on.as_ref().and_then(Stream::known_state);
        match (&source, state) {
            (Source::Resource(resource), _) if !resource.is_stream_ordered() => {
                let context = || match (resource.placement().ok()?.device(), state) {
                    (Some(device), _) => device.primary_context().ok().cloned(),
                    (None, Some(state)) => Some(state.context.clone()),
                    (None, None) => Context::current_or_first().ok(),
                };
                let context = (!resource.survives_reset()).then(context).flatten();
                lifetime =
                    context.and_then(|context| context.lifetime().ok()).unwrap_or(ContextLifetime::NONE);
            }
            (Source::Resource(resource) | Source::Reusable(resource, _), Some(state)) => {
                lifetime = state.lifetime;
                allocated =
                    free_on.as_ref().map(|stream| stream.note_allocation(is_checked)).unwrap_or_default();
                let is_elsewhere =
                    |kind| matches!(kind, PoolKind::Device(own) if own.ordinal() != state.device);
                if resource.as_pool().is_some_and(|pool| !is_elsewhere(pool.kind())) {
                    reached_by = bit_of(state.device);
                }
            }
            (Source::Graph(..), Some(state)) => (lifetime, reached_by) = (state.lifetime, u64::MAX),
            (Source::Imported(_), Some(state)) => lifetime = state.lifetime,
            _ => {}
        }
        let uses = Uses::new(free_on, allocated);
        let reached_by = reached_by.into();
        Self::all_of(Arc::new(Allocation { reached_by, uses, address, size, lifetime, source }))
    }

    #[inline]
    fn all_of(allocation: Arc<Allocation>) -> Self {
        Self { address: allocation.address, size: allocation.size, allocation }
    }

    pub(super) fn imported(address: u64, size: usize, import: Import, stream: Stream) -> Self {
        Self::assemble(address, size, Source::Imported(Arc::new(import)), Some(stream))
    }

    /// Allocates `size` bytes, whose contents are unspecified. Pools need a stream; other resources
    /// may do without.
    #[inline]
    pub fn allocate(resource: Arc<dyn MemoryResource>, size: usize, stream: Option<&Stream>) -> Result<Self> {
        track::before_allocating();
        let stream = stream.map(Stream::bind).transpose()?;
        if size == 0 {
            return Ok(Self::assemble(0, 0, Source::Empty(resource), None));
        }
        let (mut reusable_in, mut spare) = (None, None);
        if let (Some(stream), Some(pool)) =
            (stream.as_deref().and_then(Stream::known_state), resource.as_pool())
            && pool.has_plain_blocks()
            && stream.caches_blocks_of(size)?
        {
            let pool = *reusable_in.insert(pool.raw()?);
            spare = stream.take_cached_block(pool, size);
        }
        let capped_pool = || resource.as_pool()?.max_size().map(|_| Arc::as_ptr(&resource).addr());
        let explain = |error: Error| match error.status() {
            Some(_) => error.explained(format_args!("could not allocate {size} bytes")),
            None => error,
        };
        let address = match spare {
            Some(address) => address,
            None => {
                with_room_in(capped_pool, || resource.allocate(size, stream.as_deref())).map_err(explain)?
            }
        };
        // A pool checks its stream, and a refused block goes back to the cache with its buffer.
        let checked =
            stream.as_deref().filter(|_| spare.is_some()).map_or(Ok(()), MemoryPool::check_not_capturing);
        let is_checked = checked.is_ok() && resource.as_pool().is_some();
        let source = match reusable_in {
            Some(pool) => Source::Reusable(resource, pool),
            None => Source::of(resource, stream.as_deref()),
        };
        let buffer = Self::assemble_checked(address, size, source, stream.as_deref().cloned(), is_checked);
        checked.map(|()| buffer)
    }

    /// Takes over an allocation, which `resource` will be asked to free on `stream`.
    ///
    /// # Safety
    /// The address and size must be those of a live allocation from `resource` that nothing else frees.
    pub unsafe fn adopt(
        address: u64,
        size: usize,
        resource: Arc<dyn MemoryResource>,
        stream: Option<&Stream>,
    ) -> Result<Self> {
        let stream = stream.map(Stream::bind).transpose()?.map(|stream| stream.into_owned());
        Ok(Self::assemble(address, size, Source::of(resource, stream.as_ref()), stream))
    }

    /// Wraps memory that something else frees. An `owner` is kept until the buffer's uses have finished.
    ///
    /// # Safety
    /// The range must stay valid until all work enqueued with the result has finished, and no Rust
    /// reference to it may be in use meanwhile. With a `size` of 0, that holds for whatever a
    /// [view](super::StridedView::from_buffer) of the result reaches.
    pub unsafe fn from_raw(address: u64, size: usize, owner: Option<Owner>) -> Self {
        Self::assemble(address, size, Source::Foreign(owner.map(Arc::from)), None)
    }

    /// Drops this reference. If it is the last, memory whose free [is not stream-ordered](Self::is_stream_ordered)
    /// is freed now, which waits for the device, and not at the next device sync.
    pub fn close(self) {
        if let Some(mut allocation) = Arc::into_inner(self.allocation) {
            allocation.free(true);
        }
    }

    /// Whether the free, if there is one, takes its turn in a stream.
    #[inline]
    pub fn is_stream_ordered(&self) -> bool {
        match &self.allocation.source {
            Source::Resource(resource) => resource.is_stream_ordered(),
            Source::Graph(..) => false,
            _ => true,
        }
    }

    /// The address of the first byte; 0 for an empty allocation.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Some of the bytes. The result keeps the whole allocation alive, and its uses count as this buffer's.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Span { address, size, .. } = super::typed::narrow::<u8>(self.whole(), range)?;
        Ok(Self { allocation: self.allocation.clone(), address, size })
    }

    /// The address and the size of the allocation that the buffer is all or a part of.
    pub(super) fn allocation_range(&self) -> (u64, usize) {
        (self.allocation.address, self.allocation.size)
    }

    /// The size of that allocation.
    #[doc(hidden)]
    pub fn allocation_size(&self) -> usize {
        self.allocation.size
    }

    /// A reference that does not keep the allocation alive.
    pub(super) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.allocation))
    }

    /// The same for each part of the allocation.
    #[doc(hidden)]
    pub fn annotation(&self) -> Annotation {
        self.uses().annotation()
    }

    /// Gives the memory back to its stream-ordered resource, and refuses later work on it. A garbage collector does that
    /// before it takes apart a cycle that holds both.
    ///
    /// # Safety
    /// No other thread may be using the allocation, and the host must not touch it again.
    #[doc(hidden)]
    pub unsafe fn free_before_drop(&self) {
        // SAFETY: the contract is the same.
        unsafe { self.allocation.free_before_drop() }
    }

    pub(super) fn import(&self) -> Option<&Import> {
        match &self.allocation.source {
            Source::Imported(import) => Some(import),
            _ => None,
        }
    }

    /// Whether the memory is another process's, from [`MemoryPool::import_buffer`] or, in any part, from
    /// [`VirtualMemory::import`](super::VirtualMemory::import).
    pub fn is_imported(&self) -> bool {
        self.import().is_some() || super::virtual_memory::has_imports(self)
    }

    /// The resource that the memory came from, if any.
    pub fn resource(&self) -> Option<&Arc<dyn MemoryResource>> {
        match &self.allocation.source {
            Source::Resource(resource)
            | Source::Reusable(resource, _)
            | Source::Graph(resource, _)
            | Source::Empty(resource) => Some(resource),
            Source::Imported(import) => Some(&import.resource),
            Source::Foreign(_) => None,
        }
    }

    /// Where the memory is.
    pub fn placement(&self) -> Result<Placement> {
        self.resource().map_or_else(|| Placement::of(self.address()), |resource| resource.placement())
    }

    #[inline(always)]
    pub(crate) fn uses(&self) -> &Uses {
        &self.allocation.uses
    }

    /// Refuses memory that has gone although the buffer is still there.
    pub(crate) fn check_is_valid(&self) -> Result<()> {
        match self.uses().gone() {
            Some(Gone::BackToOpenGl) => Err(Error::state(
                "the memory is that of an OpenGL resource which has been unmapped since. Its address may change \
                 with each mapping, so make views, textures, prepared launches and graphs anew after each map",
            )),
            Some(Gone::WithACycle) => Err(Error::state(
                "the buffer has been freed by the garbage collector, since it was in a cycle with a memory resource",
            )),
            None => self.allocation.lifetime.check("the buffer"),
        }
    }

    /// Whether it was allocated in the capture `id`, or in another that is still open.
    pub(crate) fn is_graph_memory_of_open_capture(&self, id: u64) -> bool {
        matches!(self.allocation.source, Source::Graph(_, Some(own)) if own == id || Capture::is_open(own))
    }

    /// Whether [`check_reach`](Self::check_reach) has nothing to find.
    #[inline(always)]
    pub(crate) fn is_reached_by(&self, device: usize) -> bool {
        self.allocation.reached_by.load(Ordering::Relaxed) & bit_of(device) != 0
    }

    /// Refuses memory that a kernel on `stream`, which is on `device`, would fault on.
    pub(crate) fn check_reach(&self, stream: &Stream, device: Device, is_for_node: bool) -> Result<()> {
        if self.is_reached_by(device.ordinal()) || self.size == 0 {
            return Ok(());
        }
        self.check_is_valid()?;
        let Some(problem) = ForeignArray::new(self.address, self.size).why_unreachable(stream, device)?
        else {
            // A peer's access can be taken away again.
            if !matches!(Placement::of(self.address)?, Placement::Device(own) if own != device) {
                self.allocation.reached_by.fetch_or(bit_of(device.ordinal()), Ordering::Relaxed);
            }
            return Ok(());
        };
        // The driver knows nothing of a graph's allocation until the graph runs.
        let may_be_a_graphs =
            self.resource().is_none() && Placement::of(self.address)? == Placement::PageableHost;
        if may_be_a_graphs && (is_for_node || stream.may_be_captured()?) {
            return Ok(());
        }
        Err(Error::invalid(format!("the buffer {problem}")))
    }

    pub(crate) fn free_stream(&self) -> Option<Stream> {
        self.allocation.uses.snapshot().free_on
    }

    /// Whether a free would have to wait for the end of a capture.
    #[doc(hidden)]
    pub fn is_free_stream_capturing(&self) -> bool {
        self.free_stream().is_some_and(|stream| stream.is_capturing() == Ok(true))
    }

    /// Chooses the stream that the buffer is freed on.
    pub fn set_free_stream(&self, stream: &Stream) -> Result<()> {
        self.allocation.uses.set_free_stream(stream.bind()?.into_owned())
    }

    /// Has the buffer freed on a new stream, after the work now on that of its free, which may then be destroyed.
    #[doc(hidden)]
    pub fn leave_free_stream(&self) -> Result<()> {
        let Some(former) = self.free_stream().filter(|former| !former.is_lost()) else { return Ok(()) };
        self.set_free_stream(&former.context()?.create_stream(Default::default())?)
    }

    /// Orders later work on `consumer` after the work now on the buffer's streams: the step that hands
    /// a buffer to another library.
    #[doc(hidden)]
    pub fn hand_over_to(&self, consumer: &Stream) -> Result<()> {
        let consumer = consumer.bind()?;
        // A graph cannot wait for work outside it, nor the other way round.
        if !consumer.is_capturing()? {
            self.allocation.uses.snapshot().precede(&consumer)?;
        }
        consumer.submit_with([self], |_| Ok(()))
    }

    /// Waits on the host for the work now on the buffer's streams.
    pub(super) fn sync(&self) -> Result<()> {
        self.allocation.uses.snapshot().sync()
    }

    /// Enqueues a copy of all of `source`, which must be of the same size.
    #[inline]
    pub fn copy_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        self.whole().copy_from(source.whole(), stream)
    }

    /// Enqueues the filling of the buffer, whose size must be a multiple of the value's.
    pub fn fill(&self, value: FillValue, stream: &Stream) -> Result<()> {
        self.whole().fill(value, stream)
    }

    #[inline]
    pub(super) fn whole(&self) -> Span<'_> {
        Span { buffer: self, address: self.address(), size: self.size() }
    }
}

/// Bytes within a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub(crate) buffer: &'a Buffer,
    pub(crate) address: u64,
    pub(crate) size: usize,
}

#[inline]
pub(super) fn check_same_size(source: usize, destination: usize) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "buffer sizes mismatch: the source has {source} bytes and the destination {destination}"
    )))
}

/// The driver would copy ranges that overlap in no particular order.
#[inline]
pub(crate) fn check_apart(source: u64, destination: u64, size: usize) -> Result<()> {
    if source == destination || source.abs_diff(destination) >= size as u64 {
        return Ok(());
    }
    Err(Error::invalid("the source and the destination overlap"))
}

impl Span<'_> {
    #[inline]
    pub(super) fn copy_from(self, source: Span<'_>, stream: &Stream) -> Result<()> {
        check_same_size(source.size, self.size)?;
        check_apart(source.address, self.address, self.size)?;
        if self.size == 0 {
            return Ok(());
        }
        // Unlike a launch, this needs the context: with none, the driver does not know virtual memory.
        stream.submit_with([source.buffer, self.buffer], |raw| {
            // SAFETY: both ranges lie within live buffers, whose frees will wait for this stream.
            Ok(unsafe { driver::cuMemcpyAsync(self.address, source.address, self.size, raw) }?)
        })
    }

    pub(super) fn fill(self, value: FillValue, stream: &Stream) -> Result<()> {
        let (_, width) = value.bits_and_size();
        let Self { address, size, .. } = self;
        if !size.is_multiple_of(width) {
            return Err(Error::invalid(format!("the buffer's size ({size}) must be divisible by {width}")));
        }
        if !address.is_multiple_of(width as u64) {
            return Err(Error::invalid(format!(
                "the buffer's address ({address:#x}) must be a multiple of {width}"
            )));
        }
        if size == 0 {
            return Ok(());
        }
        stream.submit_with([self.buffer], |raw| {
            // SAFETY: the range lies within a live buffer, whose free will wait for this stream.
            Ok(unsafe {
                match value {
                    FillValue::U8(value) => driver::cuMemsetD8Async(address, value, size, raw),
                    FillValue::U16(value) => driver::cuMemsetD16Async(address, value, size / 2, raw),
                    FillValue::U32(value) => driver::cuMemsetD32Async(address, value, size / 4, raw),
                }
            }?)
        })
    }
}

impl HasSpan<u8> for Buffer {
    #[inline(always)]
    fn span(&self) -> Span<'_> {
        self.whole()
    }
}

impl Trace for Buffer {
    fn trace(&self, tracer: &mut dyn Tracer) {
        trace_arc(&self.allocation, tracer, |allocation, tracer| {
            if let Source::Foreign(Some(owner)) = &allocation.source {
                allocation.uses.trace(tracer);
                owner.trace(tracer);
            }
            if let Source::Resource(resource) = &allocation.source
                && tracer.follows(self, resource)
            {
                allocation.uses.trace(tracer);
                trace_arc(resource, tracer, |_, tracer| tracer.owner(&(resource.clone() as SharedOwner)));
            }
            allocation.uses.trace_free_stream(self, tracer);
        });
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes at {:#x})", self.size(), self.address())
    }
}
