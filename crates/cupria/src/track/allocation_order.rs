//! A buffer's first use on another stream waits for its stream-ordered allocation.
//!
//! An event at each allocation would cost more than the allocation, so the event is recorded at that first use.
//! It then also covers later work, which a program may need to overlap with. So a logical clock follows the
//! program's own syncs and waits, and no wait is added where those have given the order already.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::stream::StreamState;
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

/// The allocations that were made on a stream up to a time.
#[derive(Clone)]
pub(crate) struct AllocationPoint(Weak<StreamState>, u64);

#[derive(Default)]
pub(crate) struct AllocationOrder {
    latest: AtomicU64,
    /// Allocations up to this time have run.
    finished: AtomicU64,
    awaited: Mutex<Vec<AllocationPoint>>,
    /// Follows the allocations that were pending when a builder last began to capture the stream.
    before_capture: Mutex<Option<Event>>,
}

impl AllocationPoint {
    /// The host has seen the stream pass it.
    pub(crate) fn reached(self) {
        if let Some(stream) = self.0.upgrade() {
            stream.allocations.finished.fetch_max(self.1, Ordering::SeqCst);
        }
    }

    /// Later work on `stream` comes after it.
    pub(crate) fn awaited_by(self, stream: &StreamState) {
        let mut awaited = stream.allocations.awaited.lock();
        let earlier = awaited.extract_if(.., |earlier| earlier.0.ptr_eq(&self.0)).next();
        if awaited.len() == REMEMBERED {
            awaited.remove(0);
        }
        awaited.push(Self(self.0, self.1.max(earlier.map_or(0, |earlier| earlier.1))));
    }
}

impl StreamState {
    /// Returns the time of an allocation that has just been enqueued.
    #[inline]
    pub(crate) fn note_allocation(&self) -> u64 {
        let time = now();
        if self.allocations.latest.load(Ordering::Relaxed) < time {
            self.allocations.latest.fetch_max(time, Ordering::SeqCst);
        }
        time
    }

    #[inline(always)]
    pub(super) fn has_allocated(&self, time: u64) -> bool {
        time <= self.allocations.finished.load(Ordering::SeqCst) || time <= self.context.synced_at()
    }

    /// The allocations so far, unless all are known to have run.
    #[inline(always)]
    pub(crate) fn allocation_point(self: &Arc<Self>) -> Option<AllocationPoint> {
        let is_pending = !self.has_allocated(self.allocations.latest.load(Ordering::SeqCst));
        is_pending.then(|| AllocationPoint(Arc::downgrade(self), tick()))
    }
}

impl Stream {
    /// Orders later work on this stream after the allocation that was made on `origin` at `time`.
    pub(super) fn wait_for_allocation(&self, origin: &Stream, time: u64) -> Result<()> {
        let own = self.state()?;
        let other = origin.state()?;
        let covers =
            |awaited: &AllocationPoint| awaited.0.as_ptr() == Arc::as_ptr(other) && awaited.1 >= time;
        if Arc::ptr_eq(own, other)
            || other.has_allocated(time)
            || own.allocations.awaited.lock().iter().any(covers)
        {
            return Ok(());
        }
        if !origin.is_capturing()? {
            return self.wait(origin);
        }
        // Another library's capture gives no notice, and CUDA has no way to wait for the work that came before it.
        let before_capture = other.allocations.before_capture.lock().clone();
        before_capture.map_or(Ok(()), |event| self.wait_event(&event))
    }

    /// Lets other streams wait for this one's allocations during the capture that is about to begin.
    pub(crate) fn mark_allocations_before_capture(&self) -> Result<()> {
        let stream = self.bind()?;
        let state = stream.state()?;
        if state.allocation_point().is_some() && !stream.is_capturing()? {
            let event = stream.record_new(EventOptions::default())?;
            let former = state.allocations.before_capture.lock().replace(event);
            drop(former);
        }
        Ok(())
    }
}
