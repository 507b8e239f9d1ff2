//! Events: points in a stream that the host or another stream can wait for.

mod sharing;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUevent, CUevent_flags, CUresult};

pub use self::sharing::EventDescriptor;
use crate::context::ContextLifetime;
use crate::error::{fetch, is_ready};
use crate::stream::StreamState;
use crate::track::{self, RecordedPoint, StreamPoint};
use crate::{Context, Device, Error, Result};

/// How an event behaves. The default is the cheapest kind: good for ordering, with no timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventOptions {
    /// Keep a timestamp, for [`Event::elapsed_ms_since`].
    pub timing: bool,
    /// Sleep in [`Event::sync`] instead of spinning.
    pub blocking_sync: bool,
    /// Allow sharing with other processes. Excludes `timing`.
    pub interprocess: bool,
}

impl EventOptions {
    /// Sets [`timing`](Self::timing).
    pub fn with_timing(self, timing: bool) -> Self {
        Self { timing, ..self }
    }

    /// Sets [`blocking_sync`](Self::blocking_sync).
    pub fn with_blocking_sync(self, blocking_sync: bool) -> Self {
        Self { blocking_sync, ..self }
    }

    /// Sets [`interprocess`](Self::interprocess).
    pub fn with_interprocess(self, interprocess: bool) -> Self {
        Self { interprocess, ..self }
    }

    #[inline]
    fn flags(self) -> Result<u32> {
        if self.timing && self.interprocess {
            return Err(Error::wrong_type("an event cannot both keep time and be shared between processes"));
        }
        let flag = |is_set: bool, flag: CUevent_flags| if is_set { flag.0 } else { 0 };
        Ok(flag(!self.timing, CUevent_flags::CU_EVENT_DISABLE_TIMING)
            | flag(self.blocking_sync, CUevent_flags::CU_EVENT_BLOCKING_SYNC)
            | flag(self.interprocess, CUevent_flags::CU_EVENT_INTERPROCESS))
    }
}

/// A point in a stream. Clones name the same event.
///
/// ```
/// # use cupria::{Device, EventOptions};
/// # let stream = Device::new(0)?.create_stream()?;
/// let timed = EventOptions::default().with_timing(true);
/// let start = stream.record_new(timed)?;
/// let _zeros = stream.alloc_zeros::<f32>(1 << 20)?;
/// let end = stream.record_new(timed)?;
/// end.sync()?;
/// println!("{} ms", end.elapsed_ms_since(&start)?);
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone)]
pub struct Event(ManuallyDrop<Arc<EventState>>);

pub(crate) struct EventState {
    raw: CUevent,
    options: EventOptions,
    context: Context,
    /// Set once the event is exported or imported. The driver exports an event only where it was created.
    descriptor: OnceLock<Box<EventDescriptor>>,
    lifetime: ContextLifetime,
    /// The work that its latest record comes after, unless that was known to have run.
    point: RecordedPoint,
    /// Whether other code or a graph may record it, so that its latest record here says nothing of what it follows.
    is_exposed: AtomicBool,
    /// Whether a capture may have recorded it. The driver can crash if another thread records or destroys it as that
    /// capture ends.
    may_be_captured: AtomicBool,
    /// Whether its handle has been given to anything.
    is_used: AtomicBool,
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let mut shared = unsafe { ManuallyDrop::take(&mut self.0) };
        if let Some(last) = Arc::get_mut(&mut shared)
            && !*last.may_be_captured.get_mut()
            && let Some(reuse_cache) = last.context.spare_events(last.options)
        {
            last.point.set(None);
            let context_id = last.lifetime.id;
            let is_used = *last.is_used.get_mut();
            reuse_cache.keep_event(context_id, shared, is_used);
        }
    }
}

impl Drop for EventState {
    fn drop(&mut self) {
        let raw = self.raw;
        // The driver finds an event's context from its handle, and a context takes its events with it.
        let lifetime = self.lifetime;
        track::release_on_this_thread("an event", move || {
            // SAFETY: this is the last reference, and the driver lets a pending record finish.
            if lifetime.has_ended() { Ok(()) } else { Ok(unsafe { driver::cuEventDestroy(raw) }?) }
        });
    }
}

impl Context {
    /// Creates an event that has not been recorded yet.
    #[inline]
    pub fn create_event(&self, options: EventOptions) -> Result<Event> {
        self.event_for(options, false)
    }

    /// An event of the default kind, if one can be had with no call that may wait.
    #[inline]
    #[doc(hidden)]
    pub fn try_create_event(&self) -> Option<Event> {
        let options = EventOptions::default();
        self.spare_events(options)?;
        self.spare_event(options, self.lifetime_if_running()?, false)
    }

    #[inline]
    fn spare_events(&self, options: EventOptions) -> Option<&'static track::ReuseCache> {
        let primary = self.device().primary_context_if_created().filter(|_| self.is_primary())?;
        primary.reuse_cache().filter(|_| options == EventOptions::default() && track::is_reuse_known_on())
    }

    #[inline]
    fn spare_event(
        &self,
        options: EventOptions,
        lifetime: ContextLifetime,
        may_be_used: bool,
    ) -> Option<Event> {
        self.spare_events(options)?.take_event(lifetime.id, may_be_used).map(Event::of_state)
    }

    #[inline]
    fn wrap_event(
        &self,
        raw: CUevent,
        options: EventOptions,
        lifetime: ContextLifetime,
        is_used: bool,
    ) -> Event {
        let context = self.clone();
        let is_used = is_used.into();
        let (descriptor, point, may_be_captured) = Default::default();
        Event::of_state(Arc::new(EventState {
            raw,
            options,
            context,
            descriptor,
            lifetime,
            point,
            may_be_captured,
            is_exposed: options.interprocess.into(),
            is_used,
        }))
    }

    /// One that the caller records at once need not be new.
    #[inline]
    pub(crate) fn event_for(&self, options: EventOptions, is_recorded_next: bool) -> Result<Event> {
        self.event_in(self.lifetime()?, options, is_recorded_next)
    }

    /// The same for a caller that has just checked the context's lifetime.
    #[inline]
    pub(crate) fn event_in(
        &self,
        lifetime: ContextLifetime,
        options: EventOptions,
        is_recorded_next: bool,
    ) -> Result<Event> {
        let flags = options.flags()?;
        track::is_reuse_on()?;
        if let Some(spare) = self.spare_event(options, lifetime, is_recorded_next) {
            return Ok(spare);
        }
        let _scope = self.enter_unchecked()?;
        // SAFETY: `fetch` passes a valid pointer.
        Ok(self.wrap_event(
            fetch(|raw| unsafe { driver::cuEventCreate(raw, flags) })?,
            options,
            lifetime,
            false,
        ))
    }
}

impl Device {
    /// Creates an event in the primary context.
    #[inline]
    pub fn create_event(self, options: EventOptions) -> Result<Event> {
        self.primary_context()?.create_event(options)
    }
}

impl Event {
    #[inline]
    fn of_state(state: Arc<EventState>) -> Self {
        Self(ManuallyDrop::new(state))
    }

    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> CUevent {
        self.0.is_exposed.store(true, Ordering::Relaxed);
        self.note_capture();
        self.raw_for_call()
    }

    /// The handle for one call of the driver's, which does not keep it to record it later.
    #[inline]
    pub(crate) fn raw_for_call(&self) -> CUevent {
        if !self.is_used() {
            self.0.is_used.store(true, Ordering::Relaxed);
        }
        self.0.raw
    }

    /// The handle as a number, to show or to compare but not to give to the driver.
    #[inline]
    pub fn address(&self) -> usize {
        self.0.raw.0.addr()
    }

    /// The options that the event was created with.
    pub fn options(&self) -> EventOptions {
        self.0.options
    }

    /// The context whose streams can record the event.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn is_same_object(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline(always)]
    pub(crate) fn lifetime(&self) -> ContextLifetime {
        self.0.lifetime
    }

    #[inline(always)]
    pub(crate) fn check_not_lost(&self) -> Result<()> {
        self.0.lifetime.check("the event")
    }

    #[inline(always)]
    pub(crate) fn is_used(&self) -> bool {
        self.0.is_used.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_exposed(&self) -> bool {
        self.0.is_exposed.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn point(&self) -> Option<StreamPoint> {
        self.0.point.get()
    }

    /// Keeps it from being reused, and forgets its latest record.
    #[inline(always)]
    pub(crate) fn note_capture(&self) {
        self.0.may_be_captured.store(true, Ordering::Relaxed);
        self.set_point(None);
    }

    /// Notes the stream that has just recorded it, and the time, unless that stream's work is known to have run.
    #[inline(always)]
    pub(crate) fn set_point(&self, point: Option<(&Arc<StreamState>, u64)>) {
        self.0.point.set(point);
    }

    /// Waits for the work before the latest record.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.wait()?;
        track::after_sync();
        Ok(())
    }

    /// Like [`sync`](Self::sync), but runs no destructor.
    #[inline]
    pub(crate) fn wait(&self) -> Result<()> {
        track::check_may_wait()?;
        // SAFETY: `self` keeps the event alive.
        self.ask(|raw| Ok(unsafe { driver::cuEventSynchronize(raw) }.map(|()| true)?)).map(drop)
    }

    /// Whether the work before the latest record has finished. An event never recorded is done.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        self.ask(|raw| is_ready(unsafe { driver::cuEventQuery(raw) }))
    }

    /// The same for a question that the program has not asked, and that must not change how its work is ordered.
    pub(crate) fn is_done_unnoted(&self) -> Result<bool> {
        self.check_not_lost()?;
        // SAFETY: `self` keeps the event alive.
        is_ready(unsafe { driver::cuEventQuery(self.raw_for_call()) })
    }

    #[inline(always)]
    fn ask(&self, is_done: impl FnOnce(CUevent) -> Result<bool>) -> Result<bool> {
        self.check_not_lost()?;
        let point = self.point();
        let is_done = is_done(self.raw_for_call())?;
        point.filter(|_| is_done).into_iter().for_each(StreamPoint::reached);
        Ok(is_done)
    }

    /// Milliseconds on the device from `start` to this event; negative if this one came first.
    pub fn elapsed_ms_since(&self, start: &Self) -> Result<f32> {
        if !(self.options().timing && start.options().timing) {
            return Err(Error::state("both events must be created with timing enabled to be subtracted"));
        }
        if self.context() != start.context() {
            return Err(Error::state("both events must belong to one context to be subtracted"));
        }
        self.check_not_lost().and(start.check_not_lost())?;
        // SAFETY: both events are alive, and `fetch` passes a valid pointer.
        fetch(|time| unsafe { driver::cuEventElapsedTime(time, start.raw_for_call(), self.raw_for_call()) })
            .map_err(|error| match error.status() {
                Some(CUresult::CUDA_ERROR_INVALID_HANDLE) => {
                    Error::state("both events must be recorded on a stream before they are subtracted")
                }
                Some(CUresult::CUDA_ERROR_NOT_READY) => {
                    Error::state("one or both events have not completed; call sync() on the later one first")
                }
                _ => error,
            })
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Event({:p})", self.0.raw.0)
    }
}
