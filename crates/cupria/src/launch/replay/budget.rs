//! How many chains there may be, and when one may be made.
//!
//! The driver keeps executable graphs and their nodes in two pools, which grow and never shrink. The bounds keep both
//! small. A chain is made only when the device is idle: otherwise it would gain nothing, and the nodes of a batch could
//! make their pool grow, which waits for the whole device.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cupria_sys::driver::{self, CU_STREAM_LEGACY, CUstream};
use parking_lot::Mutex;

use crate::context::outside_capture;
use crate::error::is_ready;
use crate::stream::{StreamState, is_capturing};
use crate::track;

/// Each takes 128 KiB.
pub(super) const MOST_CHAINS: usize = 160;
const MOST_NODE_BYTES: usize = 8 << 20;
/// What a node takes besides its arguments.
const NODE_BYTES: usize = 2560;

/// A device that keeps up with the host is idle within this time. If it does not keep up, a graph would gain nothing.
const PATIENCE: Duration = Duration::from_micros(200);
/// After a refusal, so that asking costs at most 1% of the time.
const PAUSE: Duration = Duration::from_millis(20);

static CHAINS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static PERIOD: AtomicU32 = AtomicU32::new(0);

struct ReplayingStreams {
    streams: Vec<Weak<StreamState>>,
    paused_until: Option<Instant>,
}

static REPLAYING_STREAMS: Mutex<ReplayingStreams> =
    Mutex::new(ReplayingStreams { streams: Vec::new(), paused_until: None });

/// A period ends whenever there is no room. The chains that it has not used are then freed.
#[inline(always)]
pub(super) fn period() -> u32 {
    PERIOD.load(Relaxed)
}

/// One chain's part of the budget.
pub(super) struct Share(usize);

impl Drop for Share {
    fn drop(&mut self) {
        CHAINS.fetch_sub(1, Relaxed);
        BYTES.fetch_sub(self.0, Relaxed);
    }
}

impl ReplayingStreams {
    fn end_period(&self) {
        let ended = PERIOD.fetch_add(1, Relaxed);
        for stream in self.streams.iter().filter_map(Weak::upgrade) {
            if let Some(mut table) = stream.replays.0.try_lock() {
                table.chains.retain(|_, chain| chain.used_in == ended);
            }
        }
    }
}

/// Room for a chain on `stream` whose nodes have arguments of these sizes, unless it must not be made now.
pub(super) fn take(stream: &Arc<StreamState>, sizes: impl Iterator<Item = usize>) -> Option<Share> {
    let mut replaying = REPLAYING_STREAMS.try_lock().filter(|_| stream.context.is_primary())?;
    if replaying.paused_until.is_some_and(|end| Instant::now() < end) {
        return None;
    }
    let bytes = sizes.map(|size| NODE_BYTES + size).sum::<usize>();
    let has_room = || CHAINS.load(Relaxed) < MOST_CHAINS && BYTES.load(Relaxed) + bytes <= MOST_NODE_BYTES;
    if !has_room() {
        replaying.end_period();
    }
    if !(has_room() && becomes_idle(stream)) {
        replaying.paused_until = Some(Instant::now() + PAUSE);
        return None;
    }
    if !replaying.streams.iter().any(|known| known.as_ptr() == Arc::as_ptr(stream)) {
        replaying.streams.retain(|known| known.strong_count() > 0);
        replaying.streams.push(Arc::downgrade(stream));
    }
    CHAINS.fetch_add(1, Relaxed);
    BYTES.fetch_add(bytes, Relaxed);
    Some(Share(bytes))
}

/// Whether the work now on `stream`, the legacy stream and this crate's others ends soon. Any of it may be waiting for
/// what this thread does next. The CPU device's graphs never wait.
fn becomes_idle(stream: &Arc<StreamState>) -> bool {
    if crate::backend::is_cpu() {
        return true;
    }
    let Ok(_scope) = stream.context.enter_unchecked() else { return false };
    let deadline = Instant::now() + PATIENCE;
    let drains = |raw: CUstream| loop {
        // SAFETY: each use below passes a default stream, or one whose state it holds. A query of a stream that
        // is capturing would invalidate the capture.
        match outside_capture(|| unsafe { Ok(is_capturing(raw)? || is_ready(driver::cuStreamQuery(raw))?) }) {
            Ok(false) if Instant::now() < deadline => {}
            outcome => return outcome == Ok(true),
        }
    };
    let mut others = track::own_streams();
    others.retain(|other| other.lifetime == stream.lifetime && !Arc::ptr_eq(other, stream));
    let is_not_behind =
        |other: &Arc<StreamState>| other.batching.unless_armed(|| drains(other.raw)) != Some(false);
    drains(stream.raw) && others.iter().all(is_not_behind) && drains(CU_STREAM_LEGACY)
}
