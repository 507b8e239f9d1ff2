//! Stream-ordered frees that follow a use on a stream where a kernel may spin.
//!
//! That kernel may be waiting for later work on the stream of the free, which must therefore not wait for it. So the
//! free is enqueued only once the host has seen the use finish. When memory is short, the stream waits after all.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::timeline::{PendingOwner, poll_all};
use super::{SharedOwner, Work, tick};
use crate::context::outside_capture;
use crate::cpu_device::{as_housekeeping, unreported};
use crate::{Event, Result, Stream};

/// The most bytes whose frees may be delayed.
pub(crate) const MOST_DELAYED_BYTES: usize = 256 << 20;
/// What a free counts as at least, so that 4,096 can be delayed.
const LEAST_BYTES: usize = MOST_DELAYED_BYTES / 4096;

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
    bytes: usize,
    free: impl FnOnce(Option<&Stream>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let Some(stream) = work.free_on.take() else { return free(None) };
    let pending = as_housekeeping(std::iter::empty(), || work.pending_events());
    if pending.is_empty() {
        return unreported(|| free(Some(&stream)));
    }
    let bytes = bytes.max(LEAST_BYTES);
    if DELAYED.lock().bytes + bytes > MOST_DELAYED_BYTES {
        poll_all();
        enqueue_delayed_frees_above(MOST_DELAYED_BYTES.saturating_sub(bytes));
    }
    let time = tick();
    let unfinished = pending.iter().map(|(_, event)| event.clone()).collect();
    let mut delayed = DELAYED.lock();
    delayed.frees.insert(time, DelayedFree { stream, unfinished, bytes, free: Box::new(free) });
    delayed.bytes += bytes;
    drop(delayed);
    let ticket: SharedOwner = Arc::new(Ticket(time));
    for (stream, event) in pending {
        stream.state()?.hold_until(event, vec![PendingOwner { owner: ticket.clone(), range: (0, 0) }]);
    }
    Ok(())
}

/// Has the streams of the oldest frees wait for their uses, until no more than `bytes` are delayed.
pub(crate) fn enqueue_delayed_frees_above(bytes: usize) {
    let oldest = |delayed: &Delayed| delayed.frees.keys().next().copied().filter(|_| delayed.bytes > bytes);
    std::iter::from_fn(|| take(oldest)).for_each(DelayedFree::enqueue);
}

pub(crate) fn has_delayed_frees() -> bool {
    DELAYED.lock().bytes > 0
}
