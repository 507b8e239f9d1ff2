//! Streams: queues of work on a device.
//!
//! A `Stream` is a handle and a reference to the one record of that stream, which `state` defines. A default stream's
//! handle means another stream in each context, so it has no record until `default` has bound it to one.

mod default;
mod state;

use std::fmt;
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{
    self, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUresult, CUstream, CUstream_flags, CUstreamCaptureStatus,
};

pub(crate) use self::default::is_default;
pub(crate) use self::state::{StreamKind, StreamState};
use crate::context::ContextLifetime;
use crate::device::cached;
use crate::error::{fetch, is_ready};
use crate::launch::{CallGuard, find_open};
use crate::track;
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
    pub(crate) fn check_not_lost(&self) -> Result<()> {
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

    /// Sets `event` to the stream's present end.
    #[inline(always)]
    pub fn record(&self, event: &Event) -> Result<()> {
        self.record_as(event, !event.is_used())
    }

    /// An event that `is_new` to its holder may be reused after its drop, unless a capture has recorded it.
    #[inline(always)]
    fn record_as(&self, event: &Event, is_new: bool) -> Result<()> {
        self.with_default_bound(|stream| {
            if event.lifetime() != stream.lifetime() {
                event.check_not_lost()?;
            }
            crate::completion::before_record(event)?;
            stream.call(|raw| {
                let point = stream.pending_work().filter(|_| !event.is_exposed());
                // The answer would change nothing else.
                let is_worth_asking = is_new || point.is_some();
                // SAFETY: `self` keeps the stream alive.
                let may_be_captured =
                    !stream.is_legacy() && (!is_worth_asking || unsafe { is_capturing(raw) }?);
                // SAFETY: both handles are alive.
                unsafe { driver::cuEventRecord(event.raw_for_call(), raw) }?;
                if may_be_captured {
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
        stream.record_as(&event, true)?;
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
