//! Streams: queues of work on a device.

mod capture;
mod spares;

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, ThreadId};

use cupria_sys::driver::{
    self, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUresult, CUstream, CUstream_flags,
    CUstreamCaptureStatus,
};

pub(crate) use self::capture::{Keeper, Listener};
use self::spares::Spares;
pub(crate) use self::spares::{is_reuse_known_on, is_reuse_on};
use crate::device::cached;
use crate::error::{fetch, is_ready};
use crate::{Context, Device, Event, EventOptions, Owner, Result, lifetime};

/// How a stream is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Run independently of the legacy default stream. On by default.
    pub nonblocking: bool,
    /// Lower numbers run first; 0, the default, is the lowest priority.
    pub priority: i32,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self { nonblocking: true, priority: 0 }
    }
}

impl StreamOptions {
    /// Sets [`nonblocking`](Self::nonblocking).
    pub fn with_nonblocking(self, nonblocking: bool) -> Self {
        Self { nonblocking, ..self }
    }

    /// Sets [`priority`](Self::priority).
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

/// A queue of work that the device runs in order. Clones name the same stream.
///
/// Work on different streams is unordered until one of them [waits](Self::wait) for the other.
#[derive(Clone)]
pub struct Stream(Arc<StreamState>);

struct StreamState {
    raw: CUstream,
    origin: Origin,
    /// Looked up on first use for a foreign stream, and never set for a token.
    home: OnceLock<Home>,
    /// The event that `wait` reuses, and whether a thread is using it.
    marker: OnceLock<Event>,
    marker_is_busy: AtomicBool,
    spares: Spares,
}

enum Origin {
    Created,
    Foreign(Option<Owner>),
    /// A default stream: that of whichever context and thread use it.
    Token,
    /// A default stream of one context, as one thread saw it.
    BoundToken(ThreadId),
    /// See [`Stream::stand_in`].
    StandIn(Listener),
}

/// The context that a stream belongs to.
#[derive(Clone)]
pub(crate) struct Home {
    pub(crate) context: Context,
    pub(crate) context_id: u64,
}

impl Home {
    fn new(context: Context) -> Result<Self> {
        Ok(Self { context_id: context.unique_id()?, context })
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        if let (Origin::Created, Some(Home { context, .. })) = (&self.origin, self.home.take()) {
            let (raw, spares) = (self.raw, self.spares.take_all());
            lifetime::release("a stream", move || {
                // SAFETY: this is the last reference, and the driver lets queued work finish.
                context.releasing(|| unsafe {
                    let freed = spares::free(&spares, raw);
                    driver::cuStreamDestroy(raw)?;
                    freed
                })
            });
        }
    }
}

impl Context {
    /// Creates a stream in this context.
    pub fn create_stream(&self, options: StreamOptions) -> Result<Stream> {
        self.device().check_priority(options.priority)?;
        let home = Home::new(self.clone())?;
        let flags = if options.nonblocking { CUstream_flags::CU_STREAM_NON_BLOCKING.0 } else { 0 };
        let _scope = self.enter()?;
        // SAFETY: `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuStreamCreateWithPriority(raw, flags, options.priority) })?;
        Ok(Stream::assemble(raw, Origin::Created, home.into()))
    }
}

impl Device {
    /// Creates a stream with the default options in the primary context.
    pub fn create_stream(self) -> Result<Stream> {
        self.primary_context()?.create_stream(StreamOptions::default())
    }
}

#[inline(always)]
fn is_token(raw: CUstream) -> bool {
    raw.is_null() || raw == CU_STREAM_LEGACY || raw == CU_STREAM_PER_THREAD
}

impl Stream {
    fn assemble(raw: CUstream, origin: Origin, home: OnceLock<Home>) -> Self {
        let (marker, marker_is_busy, spares) = Default::default();
        Self(Arc::new(StreamState { raw, origin, home, marker, marker_is_busy, spares }))
    }

    /// The default stream that every blocking stream of the current context waits for.
    pub fn legacy_default() -> Self {
        Self::assemble(CU_STREAM_LEGACY, Origin::Token, OnceLock::new())
    }

    /// The calling thread's own default stream in the current context.
    pub fn per_thread_default() -> Self {
        Self::assemble(CU_STREAM_PER_THREAD, Origin::Token, OnceLock::new())
    }

    /// The legacy default stream, or the per-thread one if `CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM`
    /// is set to anything but 0.
    pub fn default_stream() -> &'static Self {
        static CHOSEN: LazyLock<Stream> = LazyLock::new(|| {
            match std::env::var("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM").unwrap_or_default().trim() {
                "" | "0" => Stream::legacy_default(),
                _ => Stream::per_thread_default(),
            }
        });
        &CHOSEN
    }

    /// Wraps another library's stream, which this crate never destroys.
    ///
    /// With an `owner`, a buffer that is used on the stream but freed on another records an event at each
    /// use, and its free waits for those. Without one, that ordering is the caller's job.
    ///
    /// # Safety
    /// `raw` must be a default stream, or a stream that lives as long as `owner` or, without one, as
    /// long as the result is in use. Without one, its work must also be finished before a buffer that
    /// it uses is dropped, or is read by the host.
    pub unsafe fn from_raw(raw: CUstream, owner: Option<Owner>) -> Self {
        crate::backend::install();
        let origin = if is_token(raw) { Origin::Token } else { Origin::Foreign(owner) };
        Self::assemble(raw, origin, OnceLock::new())
    }

    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> CUstream {
        self.0.raw
    }

    /// Whether `raw` is this stream's handle. A null one is the legacy default stream's.
    #[inline]
    pub fn has_handle(&self, raw: CUstream) -> bool {
        let canonical = |raw: CUstream| if raw.is_null() { CU_STREAM_LEGACY } else { raw };
        canonical(raw) == canonical(self.raw())
    }

    /// The owner given to [`from_raw`](Self::from_raw), if no clone of this stream shares it. A garbage
    /// collector needs that to find cycles.
    pub fn unshared_owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        match &self.0.origin {
            Origin::Foreign(owner) if Arc::strong_count(&self.0) == 1 => owner.as_deref(),
            _ => None,
        }
    }

    /// This stream in a form that can be stored: a default stream is tied to the current context.
    #[inline(always)]
    pub fn bind(&self) -> Result<Cow<'_, Self>> {
        match self.0.origin {
            Origin::Token => bind_token(self.raw()).map(Cow::Owned),
            _ => Ok(Cow::Borrowed(self)),
        }
    }

    /// The context of a stream that [`bind`](Self::bind) returned.
    #[inline(always)]
    pub(crate) fn home(&self) -> Result<&Home> {
        cached(&self.0.home, || {
            crate::device::initialise()?;
            // SAFETY: `self` keeps the stream alive, and `fetch` passes a valid pointer.
            let raw: CUcontext = fetch(|raw| unsafe { driver::cuStreamGetCtx(self.raw(), raw) })?;
            // SAFETY: a live stream's context is alive.
            Home::new(unsafe { Context::from_raw(raw) }?)
        })
    }

    /// The same, if it has been looked up, and the handle means one stream on every thread.
    #[inline(always)]
    pub(crate) fn known_home(&self) -> Option<&Home> {
        self.0.home.get().filter(|_| !is_token(self.raw()))
    }

    /// The stream's context; for a default stream, the current one.
    pub fn context(&self) -> Result<Context> {
        Ok(self.bind()?.home()?.context.clone())
    }

    /// The stream's device; for a default stream, the current one.
    #[inline]
    pub fn device(&self) -> Result<Device> {
        Ok(self.bind()?.home()?.context.device())
    }

    /// Tells apart the streams that [`bind`](Self::bind) returns, for as long as they are held. Never 0.
    #[inline(always)]
    pub(crate) fn identity(&self) -> usize {
        if is_token(self.raw()) { Arc::as_ptr(&self.0).addr() } else { self.raw().0.addr() }
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.0.origin, Origin::Foreign(_))
    }

    pub(crate) fn is_unowned(&self) -> bool {
        matches!(self.0.origin, Origin::Foreign(None))
    }

    /// The handle that reaches this stream's work from the calling thread. Another thread's default
    /// stream has none, but the legacy stream waits for it.
    #[inline(always)]
    pub(crate) fn reachable(&self) -> CUstream {
        if self.raw() == CU_STREAM_PER_THREAD && self.is_another_threads() {
            CU_STREAM_LEGACY
        } else {
            self.raw()
        }
    }

    #[inline(never)]
    fn is_another_threads(&self) -> bool {
        matches!(self.0.origin, Origin::BoundToken(user) if user != thread::current().id())
    }

    /// Makes driver calls that enqueue work, inside the stream's context.
    #[inline(always)]
    pub(crate) fn within<T>(&self, calls: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        let stream = self.bind()?;
        let _scope = stream.home()?.context.enter()?;
        calls(stream.reachable())
    }

    /// Like [`within`](Self::within) for one launch, which seldom needs the context entered.
    #[inline(always)]
    pub(crate) fn enqueue(&self, call: impl Fn(CUstream) -> Result<(), driver::Error> + Copy) -> Result<()> {
        match self.known_home() {
            Some(home) => home.context.entering_if_refused(
                #[inline(always)]
                move || call(self.raw()),
            ),
            None => self.call_within(|raw| Ok(call(raw)?)),
        }
    }

    /// Makes a driver call that finds the context from the handle, which only a default stream lacks.
    #[inline(always)]
    pub(crate) fn call<T>(&self, call: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        match self.0.origin {
            Origin::Created | Origin::Foreign(_) => call(self.raw()),
            Origin::Token | Origin::BoundToken(_) | Origin::StandIn(_) => self.call_within(call),
        }
    }

    /// Kept out of line, so that calls on other streams stay short.
    #[inline(never)]
    fn call_within<T>(&self, call: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.within(call)
    }

    /// Whether the stream runs independently of the legacy default stream.
    pub fn is_nonblocking(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive, and `fetch` passes a valid pointer.
        let flags: u32 = self.call(|raw| fetch(|flags| unsafe { driver::cuStreamGetFlags(raw, flags) }))?;
        Ok(flags & CUstream_flags::CU_STREAM_NON_BLOCKING.0 != 0)
    }

    /// The stream's priority. Lower numbers run first.
    pub fn priority(&self) -> Result<i32> {
        // SAFETY: `self` keeps the stream alive, and `fetch` passes a valid pointer.
        self.call(|raw| fetch(|priority| unsafe { driver::cuStreamGetPriority(raw, priority) }))
    }

    /// Whether work given to the stream would join a graph capture, or break one.
    #[inline]
    pub fn is_capturing(&self) -> Result<bool> {
        self.call(|raw| {
            let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            // SAFETY: `self` keeps the stream alive, and `status` is a valid place.
            match unsafe { driver::cuStreamIsCapturing(raw, &mut status) } {
                Ok(()) => Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
                Err(error) if error.status() == Some(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => {
                    Ok(true)
                }
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Whether all work given to the stream has finished.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive.
        self.call(|raw| is_ready(unsafe { driver::cuStreamQuery(raw) }))
    }

    /// Waits for all work given to the stream, and reports a kernel's failure.
    #[inline(always)]
    pub fn sync(&self) -> Result<()> {
        let returned = self.return_spares();
        self.wait_until_idle()?;
        lifetime::run_deferred();
        returned
    }

    /// Runs no destructor, so the caller may hold a lock.
    #[inline(always)]
    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        // SAFETY: `self` keeps the stream alive.
        self.call(|raw| Ok(unsafe { driver::cuStreamSynchronize(raw) }?))
    }

    /// Sets `event` to the stream's present end.
    #[inline(always)]
    pub fn record(&self, event: &Event) -> Result<()> {
        crate::completion::before_record(event)?;
        // SAFETY: both handles are alive.
        self.call(|raw| Ok(unsafe { driver::cuEventRecord(event.raw(), raw) }?))
    }

    /// A new event at the stream's present end.
    pub fn record_new(&self, options: EventOptions) -> Result<Event> {
        let stream = self.bind()?;
        let event = stream.home()?.context.event_for(options, true)?;
        stream.record(&event)?;
        Ok(event)
    }

    /// Holds back later work on this stream until `event` is done. The host does not wait.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.call(|raw| Ok(unsafe { driver::cuStreamWaitEvent(raw, event.raw(), 0) }?))
    }

    /// Holds back later work on this stream until the work now on `other` is done. The host does not wait.
    pub fn wait(&self, other: &Self) -> Result<()> {
        let (this, other) = (self.bind()?, other.bind()?);
        this.wait_through_marker(&other.home()?.context, |marker| other.record(marker))
    }

    /// Like [`wait`](Self::wait), for a stream known by its handle alone. A default stream is taken to be
    /// that of this stream's context.
    ///
    /// # Safety
    /// `other` must be a default stream or a live one.
    #[inline]
    pub(crate) unsafe fn wait_raw(&self, other: CUstream) -> Result<()> {
        if self.has_handle(other) {
            return Ok(());
        }
        let this = self.bind()?;
        let context = &this.home()?.context;
        let _scope = context.enter()?;
        // SAFETY: the caller vouches for `other`, and `fetch` passes a valid pointer.
        if fetch(|raw| unsafe { driver::cuStreamGetCtx(other, raw) })? != context.raw() {
            // SAFETY: the caller vouches for `other`.
            return this.wait(&unsafe { Self::from_raw(other, None) });
        }
        // SAFETY: the marker is alive, and the caller vouches for `other`.
        this.wait_through_marker(context, |marker| Ok(unsafe { driver::cuEventRecord(marker.raw(), other) }?))
    }

    /// Waits for an event of `context` that `record` sets. Making one costs as much as recording it, so
    /// a stream keeps its own; a default stream does not, because it is dropped when its thread ends.
    fn wait_through_marker(
        &self,
        context: &Context,
        record: impl FnOnce(&Event) -> Result<()>,
    ) -> Result<()> {
        let new_marker = || context.event_for(EventOptions::default(), true);
        let wait = |marker: &Event| record(marker).and_then(|()| self.wait_event(marker));
        let can_keep = !is_token(self.raw()) && self.home()?.context == *context;
        if !can_keep || self.0.marker_is_busy.swap(true, Ordering::Acquire) {
            return wait(&new_marker()?);
        }
        let outcome = cached(&self.0.marker, new_marker).and_then(wait);
        self.0.marker_is_busy.store(false, Ordering::Release);
        outcome
    }
}

/// The current context's default stream. Each thread reuses its latest, so that launches on a default
/// stream allocate nothing and buffers recognise it.
fn bind_token(raw: CUstream) -> Result<Stream> {
    thread_local! {
        static LATEST: RefCell<[Option<Stream>; 3]> = const { RefCell::new([None, None, None]) };
    }
    crate::backend::install();
    let index = raw.0.addr();
    let mut context_id = 0;
    // SAFETY: a null context means the current one, and `context_id` is a valid place.
    if unsafe { driver::cuCtxGetId(CUcontext::default(), &mut context_id) }.is_ok()
        && let Ok(Some(latest)) = LATEST.try_with(|latest| latest.borrow()[index].clone())
        && latest.home()?.context_id == context_id
    {
        return Ok(latest);
    }
    let home = Home::new(Context::require_current()?)?;
    let bound = Stream::assemble(raw, Origin::BoundToken(thread::current().id()), home.into());
    drop(LATEST.try_with(|latest| latest.borrow_mut()[index].replace(bound.clone())));
    Ok(bound)
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream({:p})", self.raw().0)
    }
}
