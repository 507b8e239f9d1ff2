//! How far each stream is known to have come, and the wait of a buffer's first use on another stream for its allocation.
//!
//! 1. An event at each allocation costs several times what a reused block does. So on a stream whose work is sure to
//!    end, the event is recorded at that first use.
//! 2. It then also covers later work, which a program may need to overlap with. So a logical clock follows the
//!    program's own syncs and waits, and no wait is added where those have given the order already.
//!    The same goes for a free, or an operation on an array, that must follow a buffer's latest use.
//! 3. A stream *may be held up* once it can have work that waits for something else, which might be that first use:
//!    a kernel that spins, a graph, a host function, a wait for an event, or whatever another library enqueues. From
//!    then on, each of its allocations gets its event at once.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use cupria_sys::driver;
use parking_lot::Mutex;

use crate::stream::{StreamKind, StreamState};
use crate::{Event, EventOptions, Result, Stream};

/// How many other streams each stream remembers having waited for.
const REMEMBERED: usize = 16;

static CLOCK: AtomicU64 = AtomicU64::new(1);

/// The time of what has just happened. 0 is before everything.
#[inline(always)]
pub(crate) fn now() -> u64 {
    CLOCK.load(Ordering::SeqCst)
}

/// A time that is no earlier than all that has happened, and earlier than all that is to come.
pub(crate) fn tick() -> u64 {
    CLOCK.fetch_add(1, Ordering::SeqCst)
}

/// The allocations and the uses that were enqueued on a stream up to a time.
#[derive(Clone)]
pub(crate) struct StreamPoint(Weak<StreamState>, u64);

/// The point of an event's latest record. It is mostly recorded on one stream, and then takes no lock.
#[derive(Default)]
pub(crate) struct RecordedPoint {
    stream: Mutex<Weak<StreamState>>,
    stream_identity: AtomicUsize,
    /// 0 if there is no point.
    time: AtomicU64,
}

impl RecordedPoint {
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<StreamPoint> {
        (self.time.load(Ordering::Acquire) != 0).then(|| {
            let stream = self.stream.lock();
            StreamPoint(stream.clone(), self.time.load(Ordering::Acquire))
        })
    }

    #[inline(always)]
    pub(crate) fn set(&self, point: Option<(&Arc<StreamState>, u64)>) {
        let Some((stream, time)) = point else { return self.time.store(0, Ordering::Release) };
        let identity = Arc::as_ptr(stream).addr();
        if self.stream_identity.load(Ordering::Relaxed) == identity {
            return self.time.store(time, Ordering::Release);
        }
        let mut known = self.stream.lock();
        *known = Arc::downgrade(stream);
        self.stream_identity.store(identity, Ordering::Relaxed);
        self.time.store(time, Ordering::Release);
    }
}

/// Where an allocation lies in its stream. The default is for one that is not stream-ordered.
#[derive(Clone, Default)]
pub(crate) struct Allocated {
    pub(crate) time: u64,
    event: Option<Event>,
}

#[derive(Default)]
pub(crate) struct Progress {
    may_be_held_up: AtomicBool,
    latest: AtomicU64,
    /// The work up to this time has run.
    finished: AtomicU64,
    awaited: Mutex<Vec<StreamPoint>>,
    /// Follows the allocations that were made before the stream could be held up.
    before_hold_up: OnceLock<Allocated>,
}

impl Progress {
    pub(crate) fn new(kind: StreamKind) -> Self {
        // The CPU device, which by default reuses no blocks, should see a race that the later event would hide.
        let may_be_held_up = kind != StreamKind::Created || super::is_reuse_on() != Ok(true);
        Self { may_be_held_up: may_be_held_up.into(), ..Self::default() }
    }

    /// Has the stream's syncs and events tell how far it has come, until they have passed `time`.
    #[inline(always)]
    pub(super) fn note_work_at(&self, time: u64) {
        if self.latest.load(Ordering::Relaxed) < time {
            self.latest.fetch_max(time, Ordering::SeqCst);
        }
    }

    #[inline(always)]
    pub(crate) fn may_be_held_up(&self) -> bool {
        self.may_be_held_up.load(Ordering::SeqCst)
    }
}

impl StreamPoint {
    /// The host has seen the stream pass it.
    pub(crate) fn reached(self) {
        if let Some(stream) = self.0.upgrade() {
            stream.note_finished(self.1);
        }
    }

    /// Later work on `stream` comes after it.
    pub(crate) fn awaited_by(self, stream: &StreamState) {
        let mut awaited = stream.progress.awaited.lock();
        let earlier = awaited.extract_if(.., |earlier| earlier.0.ptr_eq(&self.0)).next();
        if awaited.len() == REMEMBERED {
            awaited.remove(0);
        }
        awaited.push(Self(self.0, self.1.max(earlier.map_or(0, |earlier| earlier.1))));
    }
}

impl StreamState {
    #[inline(always)]
    pub(super) fn has_passed(&self, time: u64) -> bool {
        time <= self.progress.finished.load(Ordering::SeqCst) || time <= self.context.synced_at()
    }

    /// A time after the allocations and uses so far, unless all are known to have run.
    #[inline(always)]
    pub(crate) fn end_of_pending_work(&self) -> Option<u64> {
        let latest = self.progress.latest.load(Ordering::SeqCst);
        (!self.has_passed(latest)).then(|| if latest < now() { now() - 1 } else { tick() })
    }

    /// The host has seen the stream pass `time`.
    #[inline(always)]
    pub(crate) fn note_finished(&self, time: u64) {
        self.progress.finished.fetch_max(time, Ordering::SeqCst);
    }
}

impl Stream {
    /// Notes an allocation that has just been enqueued on this stream, which is bound. The stream `is_checked` if it has
    /// just been found to be neither lost nor capturing.
    #[inline]
    pub(crate) fn note_allocation(&self, is_checked: bool) -> Allocated {
        let Some(progress) = self.known_state().map(|state| &state.progress) else {
            return Allocated::default();
        };
        let time = now();
        progress.note_work_at(time);
        let event = progress.may_be_held_up().then(|| self.event_outside_capture(is_checked));
        Allocated { time, event: event.flatten() }
    }

    /// Call this before the stream is given work that may wait for something else, and before it is captured.
    #[inline(always)]
    #[doc(hidden)]
    pub fn prepare_for_hold_up(&self) {
        #[cold]
        fn prepare(stream: &Stream, state: &Arc<StreamState>) {
            state.progress.may_be_held_up.store(true, Ordering::SeqCst);
            if let Some(time) = state.end_of_pending_work() {
                let event = stream.event_outside_capture(false);
                drop(state.progress.before_hold_up.set(Allocated { time, event }));
            }
        }
        if let Some(state) = self.known_state()
            && !state.progress.may_be_held_up()
        {
            prepare(self, state);
        }
    }

    /// The same for a kernel that can poll memory, or a graph.
    #[inline(always)]
    pub(crate) fn prepare_for_spinning(&self) {
        self.prepare_for_hold_up();
        super::delayed::note_spinning();
    }

    /// If this fails, the first use on another stream records the event.
    fn event_outside_capture(&self, is_checked: bool) -> Option<Event> {
        let state = self.known_state().filter(|_| is_checked || self.is_capturing() == Ok(false))?;
        let event = state.context.event_in(state.lifetime, EventOptions::default(), true).ok()?;
        // SAFETY: both handles are alive.
        self.call_unchecked(|raw| Ok(unsafe { driver::cuEventRecord(event.raw_for_call(), raw) }?)).ok()?;
        Some(event)
    }

    /// Whether later work on this stream is known to come after the work that `other` had at `time`.
    pub(super) fn follows(&self, other: &Stream, time: u64) -> Result<bool> {
        let own = self.state()?;
        let other = other.state()?;
        let covers = |awaited: &StreamPoint| awaited.0.as_ptr() == Arc::as_ptr(other) && awaited.1 >= time;
        Ok(Arc::ptr_eq(own, other)
            || other.has_passed(time)
            || own.progress.awaited.lock().iter().any(covers))
    }

    /// Orders later work on this stream after an allocation that was made on `origin`.
    pub(super) fn wait_for_allocation(&self, origin: &Stream, allocated: &Allocated) -> Result<()> {
        let time = allocated.time;
        if self.follows(origin, time)? {
            return Ok(());
        }
        let other = origin.state()?;
        let earlier = other.progress.before_hold_up.get().filter(|earlier| earlier.time >= time);
        match allocated.event.as_ref().or_else(|| earlier?.event.as_ref()) {
            Some(event) => self.wait_event(event),
            // CUDA has no way to wait for the work that came before a capture.
            None if origin.is_capturing()? => Ok(()),
            None => self.wait(origin),
        }
    }
}
