//! Streams: queues of work on a device.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, ThreadId};

use cupria_sys::driver::{
    self, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUresult, CUstream, CUstream_flags,
    CUstreamCaptureStatus,
};

use crate::context::ContextLifetime;
use crate::device::cached;
use crate::error::{fetch, is_ready};
use crate::launch::{Batching, CallGuard, Replays, find_open};
use crate::track::{self, Progress, Timeline};
use crate::{Context, Device, Error, Event, EventOptions, Owner, Result, SharedOwner, Trace, Tracer};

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
pub struct Stream {
    raw: CUstream,
    /// A default stream has none until it is bound.
    state: Option<Arc<StreamState>>,
    /// That of another library's stream is looked up on first use. A clone has it as `state`, which costs less to fill.
    found_state: OnceLock<Arc<StreamState>>,
    owner: Option<SharedOwner>,
}

impl Clone for Stream {
    #[inline]
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), ..self.without_owner() }
    }
}

/// The one record of a stream. What each launch reads comes first.
#[repr(C)]
pub(crate) struct StreamState {
    pub(crate) lifetime: ContextLifetime,
    pub(crate) context_id: u64,
    /// The ordinal of the context's device.
    pub(crate) device: usize,
    pub(crate) batching: Batching,
    pub(crate) replays: Replays,
    pub(crate) context: Context,
    pub(crate) raw: CUstream,
    pub(crate) kind: StreamKind,
    /// The driver does not tell while the stream is capturing.
    is_nonblocking: OnceLock<bool>,
    /// Set from the first cached block that is kept until all are returned, so that an idle sync takes no lock.
    pub(crate) may_have_cached_blocks: AtomicBool,
    pub(crate) progress: Progress,
    pub(crate) timeline: Timeline,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamKind {
    Created,
    Foreign,
    Legacy,
    PerThread(ThreadId),
}

impl StreamState {
    fn new(raw: CUstream, kind: StreamKind, context: Context) -> Result<Self> {
        let lifetime = context.lifetime()?;
        let device = context.device().ordinal();
        let context_id = if context.is_primary() { lifetime.id } else { context.unique_id()? };
        let (batching, replays, may_have_cached_blocks, timeline) = Default::default();
        Ok(Self {
            lifetime,
            context_id,
            device,
            batching,
            replays,
            context,
            raw,
            kind,
            is_nonblocking: OnceLock::new(),
            may_have_cached_blocks,
            progress: Progress::new(kind),
            timeline,
        })
    }

    fn find_own(raw: CUstream) -> Option<Arc<Self>> {
        find_open(raw).or_else(|| track::find_own_stream(raw)).filter(|own| !own.lifetime.has_ended())
    }

    /// The record of a stream that arrived as a handle, which may be one of this crate's.
    ///
    /// # Safety
    /// The stream must be alive whenever the result is used for work.
    #[cold]
    unsafe fn find(raw: CUstream) -> Result<Arc<Self>> {
        crate::device::initialise()?;
        if let Some(own) = Self::find_own(raw) {
            return Ok(own);
        }
        let make = || {
            // SAFETY: the contract keeps the stream alive, and so its context.
            let context = unsafe { Context::from_raw(context_of(raw)?) }?;
            Self::new(raw, StreamKind::Foreign, context).map(Arc::new)
        };
        // The driver reuses handles, and refuses to give the id of a stream that is capturing. A second record of
        // such a stream only costs a needless wait.
        // SAFETY: the contract gives a live stream.
        if unsafe { is_capturing(raw) }? {
            return make();
        }
        // SAFETY: as above, and `fetch` passes a valid pointer.
        let id: u64 = fetch(|id| unsafe { driver::cuStreamGetId(raw, id) })?;
        track::find_or_add_stream(raw, id, make)
    }

    /// The handle that reaches this stream's work from the calling thread. Another thread's default
    /// stream has none, but the legacy stream waits for it.
    #[inline(always)]
    pub(crate) fn reachable(&self) -> CUstream {
        if self.raw == CU_STREAM_PER_THREAD && self.is_another_threads() {
            CU_STREAM_LEGACY
        } else {
            self.raw
        }
    }

    #[inline(never)]
    fn is_another_threads(&self) -> bool {
        self.kind != StreamKind::PerThread(thread::current().id())
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.kind == StreamKind::Foreign
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        if self.kind != StreamKind::Created || self.raw.is_null() {
            return;
        }
        let raw = self.raw;
        let lifetime = self.lifetime;
        let context = self.context.clone();
        let identity = self.may_have_cached_blocks.get_mut().then_some(std::ptr::from_ref(self).addr());
        track::release("a stream", move || {
            // SAFETY: the handle is destroyed only below.
            let freed = identity
                .map_or(Ok(()), |identity| unsafe { context.free_blocks_of_cache(identity, raw, lifetime) });
            if !lifetime.has_ended() {
                // SAFETY: this is the last reference, and the driver lets queued work finish.
                context.releasing(|| Ok(unsafe { driver::cuStreamDestroy(raw) }?))?;
            }
            freed
        });
    }
}

impl Context {
    /// Creates a stream in this context.
    pub fn create_stream(&self, options: StreamOptions) -> Result<Stream> {
        self.device().check_priority(options.priority)?;
        if self.raw_green().is_some() && !options.nonblocking {
            return Err(Error::invalid(
                "a green context's streams must be non-blocking; leave nonblocking on",
            ));
        }
        let mut state = StreamState::new(CUstream::default(), StreamKind::Created, self.clone())?;
        let flags = if options.nonblocking { CUstream_flags::CU_STREAM_NON_BLOCKING.0 } else { 0 };
        let _scope = self.enter_unchecked()?;
        // SAFETY: `fetch` passes a valid pointer.
        state.raw = fetch(|raw| unsafe { driver::cuStreamCreateWithPriority(raw, flags, options.priority) })?;
        state.is_nonblocking = options.nonblocking.into();
        let state = Arc::new(state);
        track::register_stream(&state);
        let stream = Stream::of_state(state);
        if !options.nonblocking {
            stream.prepare_for_hold_up();
        }
        Ok(stream)
    }
}

impl Device {
    /// Creates a stream with the default options in the primary context.
    pub fn create_stream(self) -> Result<Stream> {
        self.primary_context()?.create_stream(StreamOptions::default())
    }
}

/// # Safety
/// The stream must be alive.
unsafe fn context_of(raw: CUstream) -> Result<CUcontext> {
    // SAFETY: a stream keeps its green context alive, and the places are valid.
    unsafe {
        match fetch(|context| driver::cuStreamGetCtx(raw, context)) {
            // Before CUDA 13, that call refuses a green context's stream.
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_NOT_SUPPORTED) => {
                let green = fetch(|green| driver::cuStreamGetGreenCtx(raw, green))?;
                fetch(|context| driver::cuCtxFromGreenCtx(context, green))
            }
            context => context,
        }
    }
}

/// Whether the handle means a stream of whichever context is current.
#[inline(always)]
pub(crate) fn is_default(raw: CUstream) -> bool {
    raw.is_null() || raw == CU_STREAM_LEGACY || raw == CU_STREAM_PER_THREAD
}

/// # Safety
/// The stream must be a default one, or alive.
#[inline(always)]
pub(crate) unsafe fn is_capturing(raw: CUstream) -> Result<bool> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the contract gives a live stream, and `status` is a valid place.
    match unsafe { driver::cuStreamIsCapturing(raw, &mut status) } {
        Ok(()) => Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
        Err(error) if error.status() == Some(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

impl Stream {
    pub(crate) fn of_state(state: Arc<StreamState>) -> Self {
        let raw = state.raw;
        Self { state: Some(state), ..Self::of_handle(raw) }
    }

    const fn of_handle(raw: CUstream) -> Self {
        Self { raw, state: None, found_state: OnceLock::new(), owner: None }
    }

    /// The default stream that every blocking stream of the current context waits for.
    pub fn legacy_default() -> Self {
        Self::of_handle(CU_STREAM_LEGACY)
    }

    /// The calling thread's own default stream in the current context.
    pub fn per_thread_default() -> Self {
        Self::of_handle(CU_STREAM_PER_THREAD)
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

    /// Wraps another library's stream, which this crate never destroys. A buffer that is used on it but freed on
    /// another stream records an event at each use, so this one may be destroyed first.
    ///
    /// # Safety
    /// `raw` must be a default stream, or a stream that lives as long as `owner` or, without one, as long as the
    /// result is in use. A buffer that is to be freed on it is such a use.
    pub unsafe fn from_raw(raw: CUstream, owner: Option<Owner>) -> Self {
        crate::backend::install();
        Self { owner: owner.filter(|_| !is_default(raw)).map(Arc::from), ..Self::of_handle(raw) }
    }

    /// The stream with this handle, if this crate has created it. This makes no call that may wait.
    #[doc(hidden)]
    pub fn of_own_handle(raw: CUstream) -> Option<Self> {
        StreamState::find_own(raw).map(Self::of_state)
    }

    /// The driver's handle. This crate cannot see what other code enqueues through it, so from now on each allocation
    /// on the stream records an event, and an open [batch](Self::batch) collects no more.
    pub fn raw(&self) -> CUstream {
        self.leave_batch();
        if self.known_state().is_some_and(|state| !state.progress.may_be_held_up()) && !driver::forked() {
            track::blocking(|| self.prepare_for_hold_up());
        }
        self.raw
    }

    /// The handle, for a caller that enqueues nothing that could wait for later work.
    #[inline]
    #[doc(hidden)]
    pub fn raw_for_call(&self) -> CUstream {
        self.raw
    }

    /// Whether `raw` is this stream's handle. A null one is the legacy default stream's.
    #[inline]
    #[doc(hidden)]
    pub fn has_handle(&self, raw: CUstream) -> bool {
        let canonical = |raw: CUstream| if raw.is_null() { CU_STREAM_LEGACY } else { raw };
        canonical(raw) == canonical(self.raw)
    }

    /// Whether this is the legacy or a per-thread default stream.
    #[inline(always)]
    pub fn is_default(&self) -> bool {
        is_default(self.raw)
    }

    #[inline(always)]
    pub(crate) fn is_legacy(&self) -> bool {
        self.has_handle(CU_STREAM_LEGACY)
    }

    pub(crate) fn owner(&self) -> Option<&SharedOwner> {
        self.owner.as_ref()
    }

    #[inline]
    pub(crate) fn without_owner(&self) -> Self {
        Self { state: self.known_state().cloned(), ..Self::of_handle(self.raw) }
    }

    /// Whether the stream is certain to exist for as long as this object does.
    pub(crate) fn is_kept_alive(&self) -> Result<bool> {
        Ok(self.owner.is_some() || !self.bind()?.state()?.is_foreign())
    }

    /// This stream in a form that can be stored: a default stream is tied to the current context.
    #[inline(always)]
    #[doc(hidden)]
    pub fn bind(&self) -> Result<Cow<'_, Self>> {
        if self.known_state().is_none() {
            if self.is_default() {
                return bind_default(self.raw).map(Cow::Owned);
            }
            self.state()?;
        }
        Ok(Cow::Borrowed(self))
    }

    /// Like [`bind`](Self::bind), but a default stream is that of `device`: in the current context if that is on
    /// `device`, and else in its primary one.
    #[doc(hidden)]
    pub fn bind_to(&self, device: Device) -> Result<Self> {
        if self.known_state().is_some() || !self.is_default() {
            return self.bind().map(Cow::into_owned);
        }
        let is_on_device =
            |stream: &Self| stream.known_state().is_some_and(|state| state.device == device.ordinal());
        if let Some(current) = latest_default(self.raw, true).filter(is_on_device) {
            return Ok(current);
        }
        let is_current = Device::current().is_ok_and(|current| current == Some(device));
        let _scope = if is_current { None } else { Some(device.primary_context()?.enter()?) };
        bind_default(self.raw)
    }

    /// The legacy stream of the current context or, on a thread that has none, of device 0.
    pub(crate) fn of_current_or_first_context() -> Result<Self> {
        bind_default(CU_STREAM_LEGACY)
            .or_else(|_| Self::legacy_default().bind_to(Device::current_or_first()?))
    }

    /// The record of a stream that is not an unbound default one.
    #[inline(always)]
    pub(crate) fn state(&self) -> Result<&Arc<StreamState>> {
        // SAFETY: a stream with no record is a default one, or the contract of `from_raw` keeps it alive.
        let find = || cached(&self.found_state, || unsafe { StreamState::find(self.raw) });
        self.state.as_ref().map_or_else(find, Ok)
    }

    /// The record of a stream that is bound.
    #[inline(always)]
    pub(crate) fn known_state(&self) -> Option<&Arc<StreamState>> {
        self.state.as_ref().or_else(|| self.found_state.get())
    }

    /// The stream's context; for a default stream, the current one.
    pub fn context(&self) -> Result<Context> {
        Ok(self.bind()?.state()?.context.clone())
    }

    /// The stream's device; for a default stream, the current one.
    #[inline]
    pub fn device(&self) -> Result<Device> {
        Ok(self.bind()?.state()?.context.device())
    }

    /// The stream's device, if that needs no call of the driver.
    #[inline(always)]
    #[doc(hidden)]
    pub fn known_device(&self) -> Option<Device> {
        self.known_state().map(|state| state.context.device())
    }

    /// Tells apart the streams that [`bind`](Self::bind) returns, for as long as they are held. Never 0.
    #[inline(always)]
    pub(crate) fn identity(&self) -> usize {
        self.known_state().map_or(usize::MAX, |state| Arc::as_ptr(state).addr())
    }

    /// For bound streams that are both alive.
    pub(crate) fn is_same_stream(&self, other: &Self) -> bool {
        self.identity() == other.identity() || (!self.is_default() && self.raw == other.raw)
    }

    pub(crate) fn lifetime(&self) -> ContextLifetime {
        self.known_state().map_or(ContextLifetime::NONE, |state| state.lifetime)
    }

    /// Whether a reset of the device has destroyed the stream.
    pub(crate) fn is_lost(&self) -> bool {
        self.lifetime().has_ended()
    }

    #[inline(always)]
    fn check_not_lost(&self) -> Result<()> {
        self.lifetime().check("the stream")
    }

    /// As [`StreamState::reachable`].
    #[inline(always)]
    pub(crate) fn reachable(&self) -> CUstream {
        match self.known_state() {
            Some(state) if self.raw == CU_STREAM_PER_THREAD => state.reachable(),
            _ => self.raw,
        }
    }

    /// Makes driver calls that enqueue work, inside the stream's context.
    #[inline(always)]
    pub(crate) fn within<T>(&self, calls: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.check_not_lost()?;
        self.bind()?.enter(calls)
    }

    /// Like [`within`](Self::within), for a bound stream that has just been checked.
    #[inline(always)]
    pub(crate) fn enter<T>(&self, calls: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        let state = self.state()?;
        let _visit = state.visit();
        let _scope = state.context.enter_unchecked()?;
        calls(self.reachable())
    }

    /// Like [`enter`](Self::enter) for one launch, which seldom needs the context entered.
    #[inline(always)]
    pub(crate) fn enqueue(&self, call: impl Fn(CUstream) -> Result<(), driver::Error> + Copy) -> Result<()> {
        match self.known_state().filter(|_| !self.is_default()) {
            Some(state) => {
                let _visit = state.visit();
                state.context.entering_if_refused(
                    #[inline(always)]
                    move || call(self.raw),
                )
            }
            None => self.enter_out_of_line(|raw| Ok(call(raw)?)),
        }
    }

    /// Makes a driver call that finds the context from the handle, which only a default stream lacks.
    #[inline(always)]
    pub(crate) fn call<T>(&self, call: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.check_not_lost()?;
        self.call_unchecked(call)
    }

    /// Like [`call`](Self::call), for a stream that has just been checked.
    #[inline(always)]
    pub(crate) fn call_unchecked<T>(&self, call: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        if self.is_default() {
            return self.enter_out_of_line(call);
        }
        let _visit = self.visit();
        call(self.raw)
    }

    /// [Visits](StreamState::visit) a stream that may not have been looked up.
    #[inline(always)]
    pub(crate) fn visit(&self) -> Option<CallGuard<'_>> {
        match self.known_state() {
            Some(state) => state.visit(),
            None => find_open(self.raw).and_then(|open| self.found_state.get_or_init(|| open).visit()),
        }
    }

    /// So that calls on other streams stay short.
    #[inline(never)]
    fn enter_out_of_line<T>(&self, call: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.bind()?.enter(call)
    }

    /// Whether the stream runs independently of the legacy default stream.
    pub fn is_nonblocking(&self) -> Result<bool> {
        let ask = || {
            // SAFETY: `self` keeps the stream alive, and `fetch` passes a valid pointer.
            let flags: u32 =
                self.call(|raw| fetch(|flags| unsafe { driver::cuStreamGetFlags(raw, flags) }))?;
            Ok(flags & CUstream_flags::CU_STREAM_NON_BLOCKING.0 != 0)
        };
        self.check_not_lost()?;
        self.known_state().map_or_else(ask, |state| cached(&state.is_nonblocking, ask).copied())
    }

    /// The stream's priority. Lower numbers run first.
    pub fn priority(&self) -> Result<i32> {
        // SAFETY: `self` keeps the stream alive, and `fetch` passes a valid pointer.
        self.call(|raw| fetch(|priority| unsafe { driver::cuStreamGetPriority(raw, priority) }))
    }

    /// Whether work given to the stream would join a graph capture, or break one.
    #[inline]
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive.
        self.call(|raw| unsafe { is_capturing(raw) })
    }

    /// Like [`is_capturing`](Self::is_capturing), with no question for the legacy stream, which cannot be.
    #[inline(always)]
    pub(crate) fn may_be_captured(&self) -> Result<bool> {
        if self.is_legacy() {
            return self.check_not_lost().map(|()| false);
        }
        // SAFETY: `self` keeps the stream alive.
        self.call(|raw| unsafe { is_capturing(raw) })
    }

    /// Whether all work given to the stream has finished.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive.
        self.call(|raw| is_ready(unsafe { driver::cuStreamQuery(raw) }))
    }

    /// Waits for all work given to the stream, and reports a kernel's failure.
    #[inline(always)]
    pub fn sync(&self) -> Result<()> {
        let returned = self.known_state().map_or(Ok(()), StreamState::free_cached_blocks);
        self.wait_until_idle()?;
        track::after_sync();
        returned
    }

    /// Runs no destructor, so the caller may hold a lock.
    #[inline(always)]
    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        track::check_may_wait()?;
        self.with_default_bound(|stream| {
            let pending = stream.pending_work();
            // SAFETY: `self` keeps the stream alive.
            stream.call(|raw| Ok(unsafe { driver::cuStreamSynchronize(raw) }?))?;
            pending.into_iter().for_each(|(state, time)| state.note_finished(time));
            Ok(())
        })
    }

    #[inline(always)]
    fn pending_work(&self) -> Option<(&Arc<StreamState>, u64)> {
        self.known_state().and_then(|state| Some((state, state.end_of_pending_work()?)))
    }

    /// Unlike [`bind`](Self::bind), this asks nothing about another library's stream.
    #[inline(always)]
    fn with_default_bound<T>(&self, call: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let bound = self.is_default().then(|| self.bind()).transpose()?;
        call(bound.as_deref().unwrap_or(self))
    }

    /// Sets `event` to the stream's present end.
    #[inline(always)]
    pub fn record(&self, event: &Event) -> Result<()> {
        self.with_default_bound(|stream| {
            if event.lifetime() != stream.lifetime() {
                event.check_not_lost()?;
            }
            crate::completion::before_record(event)?;
            stream.call(|raw| {
                // SAFETY: `self` keeps the stream alive.
                let is_captured = !stream.is_legacy() && unsafe { is_capturing(raw) }?;
                let point = stream.pending_work();
                // SAFETY: both handles are alive.
                unsafe { driver::cuEventRecord(event.raw_for_call(), raw) }?;
                if is_captured {
                    event.note_capture();
                } else {
                    event.set_point(point);
                }
                Ok(())
            })
        })
    }

    /// A new event at the stream's present end.
    pub fn record_new(&self, options: EventOptions) -> Result<Event> {
        let stream = self.bind()?;
        let event = stream.state()?.context.event_for(options, true)?;
        stream.record(&event)?;
        Ok(event)
    }

    /// A new event after the work so far, and a time that tells it from the events of other threads.
    pub(crate) fn end_of_work(&self) -> Result<(Event, u64)> {
        let time = track::tick();
        Ok((self.record_new(EventOptions::default())?, time))
    }

    /// Holds back later work on this stream until `event` is done. The host does not wait.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.with_default_bound(|stream| {
            if event.lifetime() != stream.lifetime() {
                event.check_not_lost()?;
            }
            stream.prepare_for_hold_up();
            let point = event.point();
            // SAFETY: both handles are alive.
            stream.call(|raw| Ok(unsafe { driver::cuStreamWaitEvent(raw, event.raw_for_call(), 0) }?))?;
            point.zip(stream.known_state()).into_iter().for_each(|(point, own)| point.awaited_by(own));
            Ok(())
        })
    }

    /// Holds back later work on this stream until the work now on `other` is done. The host does not wait.
    pub fn wait(&self, other: &Self) -> Result<()> {
        self.wait_event(&other.record_new(EventOptions::default())?)
    }
}

thread_local! {
    /// By handle. Each thread reuses its latest, so that launches on a default stream allocate nothing.
    static LATEST_DEFAULTS: RefCell<[Option<Stream>; 3]> = const { RefCell::new([None, None, None]) };
}

/// The current context's default stream, if this thread has just used it. With no current context, that of a primary
/// one will do if `takes_primary`.
#[inline]
fn latest_default(raw: CUstream, takes_primary: bool) -> Option<Stream> {
    let latest = LATEST_DEFAULTS.try_with(|latest| latest.borrow()[raw.0.addr()].clone()).ok()??;
    let mut context_id = 0;
    // SAFETY: a null context means the current one, and `context_id` is a valid place.
    let has_context = unsafe { driver::cuCtxGetId(CUcontext::default(), &mut context_id) }.is_ok();
    let state = latest.known_state()?;
    let is_right = if has_context {
        state.context_id == context_id
    } else {
        takes_primary && state.context.is_primary() && !latest.is_lost()
    };
    is_right.then_some(latest)
}

/// The current context's default stream.
fn bind_default(raw: CUstream) -> Result<Stream> {
    if let Some(latest) = latest_default(raw, false) {
        return Ok(latest);
    }
    let context = Context::require_current()?;
    let make = |raw, kind| StreamState::new(raw, kind, context.clone()).map(Arc::new);
    let state = if raw == CU_STREAM_PER_THREAD {
        make(raw, StreamKind::PerThread(thread::current().id()))?
    } else {
        track::find_or_add_stream(CU_STREAM_LEGACY, context.unique_id()?, || {
            make(CU_STREAM_LEGACY, StreamKind::Legacy)
        })?
    };
    let bound = Stream { raw, ..Stream::of_state(state) };
    drop(LATEST_DEFAULTS.try_with(|latest| latest.borrow_mut()[raw.0.addr()].replace(bound.clone())));
    Ok(bound)
}

impl Trace for Stream {
    fn trace(&self, tracer: &mut dyn Tracer) {
        self.owner.iter().for_each(|owner| owner.trace(tracer));
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream({:p})", self.raw.0)
    }
}
