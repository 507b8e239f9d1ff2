//! Events: points in a stream that the host or another stream can wait for.

mod sharing;

use std::fmt;
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUevent, CUevent_flags, CUresult};

pub use self::sharing::EventDescriptor;
use crate::error::{fetch, is_ready};
use crate::{Context, Device, Error, Result, lifetime};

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
pub struct Event(Arc<EventState>);

struct EventState {
    raw: CUevent,
    options: EventOptions,
    context: Context,
    /// Set once the event is exported or imported. The driver exports an event only where it was created.
    descriptor: OnceLock<Box<EventDescriptor>>,
}

impl Drop for EventState {
    #[inline]
    fn drop(&mut self) {
        // The driver finds an event's context from its handle, and a context takes its events with it.
        let raw = self.raw;
        // SAFETY: this is the last reference, and the driver lets a pending record finish.
        lifetime::release("an event", move || Ok(unsafe { driver::cuEventDestroy(raw) }?));
    }
}

impl Context {
    /// Creates an event that has not been recorded yet.
    #[inline]
    pub fn create_event(&self, options: EventOptions) -> Result<Event> {
        let flags = options.flags()?;
        let _scope = self.enter()?;
        // SAFETY: `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuEventCreate(raw, flags) })?;
        Ok(Event(Arc::new(EventState { raw, options, context: self.clone(), descriptor: OnceLock::new() })))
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
    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> CUevent {
        self.0.raw
    }

    /// The options that the event was created with.
    pub fn options(&self) -> EventOptions {
        self.0.options
    }

    /// The context whose streams can record the event.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Waits for the work before the latest record.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        // SAFETY: `self` keeps the event alive.
        unsafe { driver::cuEventSynchronize(self.raw()) }?;
        lifetime::run_deferred();
        Ok(())
    }

    /// Whether the work before the latest record has finished. An event never recorded is done.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        is_ready(unsafe { driver::cuEventQuery(self.raw()) })
    }

    /// Milliseconds on the device from `start` to this event; negative if this one came first.
    pub fn elapsed_ms_since(&self, start: &Self) -> Result<f32> {
        if !(self.options().timing && start.options().timing) {
            return Err(Error::state("both events must be created with timing enabled to be subtracted"));
        }
        if self.context() != start.context() {
            return Err(Error::state("both events must belong to one context to be subtracted"));
        }
        // SAFETY: both events are alive, and `fetch` passes a valid pointer.
        fetch(|time| unsafe { driver::cuEventElapsedTime(time, start.raw(), self.raw()) }).map_err(|error| {
            match error.status() {
                Some(CUresult::CUDA_ERROR_INVALID_HANDLE) => {
                    Error::state("both events must be recorded on a stream before they are subtracted")
                }
                Some(CUresult::CUDA_ERROR_NOT_READY) => {
                    Error::state("one or both events have not completed; call sync() on the later one first")
                }
                _ => error,
            }
        })
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Event({:p})", self.raw().0)
    }
}
