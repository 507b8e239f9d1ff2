//! Stream-ordered frees that follow a use on another stream while a kernel may be spinning.
//!
//! The use may be behind that kernel, in ways that only the driver knows, and the kernel may be waiting for later work
//! on the stream of the free. So that stream does not wait, and the free is enqueued once the host has seen the use
//! finish. When memory is short, the stream waits after all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::timeline::{PendingOwner, poll_all};
use super::{SharedOwner, Work, now, tick};
use crate::context::outside_capture;
use crate::cpu_device::{Queries, unreported};
use crate::{Event, Result, Stream};

/// The most bytes whose frees may be delayed.
pub(crate) const MOST_DELAYED_BYTES: usize = 256 << 20;
/// What a free counts as at least, so that 4,096 can be delayed.
const LEAST_BYTES: usize = MOST_DELAYED_BYTES / 4096;

/// The time of the latest launch of a graph, or of a kernel that can poll memory.
static SPINS_AT: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub(super) fn note_spinning() {
    if SPINS_AT.load(Relaxed) < now() {
        SPINS_AT.fetch_max(now(), Relaxed);
    }
}

impl Work {
    /// Whether a wait for its streams could be one for a kernel that spins.
    pub(crate) fn may_spin(&self) -> bool {
        self.streams()
            .filter_map(Stream::known_state)
            .any(|state| state.context.synced_at() < SPINS_AT.load(Relaxed))
    }
}

struct Delayed {
    /// By the time of the drop.
    frees: BTreeMap<u64, DelayedFree>,
    bytes: usize,
}

static DELAYED: Mutex<Delayed> = Mutex::new(Delayed { frees: BTreeMap::new(), bytes: 0 });

struct DelayedFree {
    stream: Stream,
    unfinished: Vec<Event>,
    bytes: usize,
    /// Only tells one pool from another.
    pool: usize,
    free: Box<Free>,
}

type Free = dyn FnOnce(Option<&Stream>) -> Result<()> + Send;

/// The timelines of the uses hold this. Its drop enqueues the free with that time, unless that has been done.
pub(super) struct Ticket(u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(delayed) = take(|_| Some(self.0)) {
            DelayedFree { unfinished: Vec::new(), ..delayed }.enqueue();
        }
    }
}

fn take(choose: impl FnOnce(&Delayed) -> Option<u64>) -> Option<DelayedFree> {
    let mut delayed = DELAYED.lock();
    let time = choose(&delayed)?;
    delayed.frees.remove(&time).inspect(|free| delayed.bytes -= free.bytes)
}

impl DelayedFree {
    fn enqueue(self) {
        let Self { stream, unfinished, free, .. } = self;
        Work::on(stream).release("a buffer", move |work| {
            let stream = work.free_on.as_ref();
            for event in &unfinished {
                if stream.is_none_or(|stream| stream.wait_event(event).is_err()) {
                    // A kernel's fault is for the next sync to report.
                    _ = outside_capture(|| event.wait());
                }
            }
            // The CPU device does not know what the host has seen.
            unreported(|| free(stream))
        });
    }
}

/// Calls `free` with the stream of the free, when later work there would come after all of `work`.
pub(crate) fn delay_free(
    mut work: Work,
    pool: usize,
    bytes: usize,
    free: impl FnOnce(Option<&Stream>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let Some(stream) = work.free_on.take() else { return free(None) };
    let pending = work.pending_events(Queries::Unordered);
    if pending.is_empty() {
        return unreported(|| free(Some(&stream)));
    }
    let bytes = bytes.max(LEAST_BYTES);
    if DELAYED.lock().bytes + bytes > MOST_DELAYED_BYTES {
        poll_all();
        let is_full = |delayed: &Delayed| delayed.bytes + bytes > MOST_DELAYED_BYTES;
        enqueue_all(|delayed| delayed.frees.keys().next().copied().filter(|_| is_full(delayed)));
    }
    let time = tick();
    let unfinished = pending.iter().map(|(_, event)| event.clone()).collect();
    let mut delayed = DELAYED.lock();
    delayed.frees.insert(time, DelayedFree { stream, unfinished, bytes, pool, free: Box::new(free) });
    delayed.bytes += bytes;
    drop(delayed);
    let ticket: SharedOwner = Arc::new(Ticket(time));
    for (stream, event) in pending {
        stream.state()?.hold_until(event, vec![PendingOwner { owner: ticket.clone(), range: (0, 0) }]);
    }
    Ok(())
}

fn enqueue_all(choose: impl Fn(&Delayed) -> Option<u64>) {
    std::iter::from_fn(|| take(&choose)).for_each(DelayedFree::enqueue);
}

/// Has the streams of one pool's frees, or of all, wait for their uses.
pub(crate) fn enqueue_delayed_frees(pool: Option<usize>) {
    let is_wanted = |free: &DelayedFree| pool.is_none_or(|pool| pool == free.pool);
    enqueue_all(|delayed| delayed.frees.iter().find(|(_, free)| is_wanted(free)).map(|(&time, _)| time));
}

pub(crate) fn has_delayed_frees() -> bool {
    DELAYED.lock().bytes > 0
}
