//! Which of the pools' frees a sync has seen.
//!
//! A free that has run still counts against its pool until the host has waited for something that follows it.
//! So each stream numbers its frees, and each place in a stream knows the latest one of every stream before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

static SYNCS: AtomicU64 = AtomicU64::new(0);

/// How many waits for a stream, an event or a context there have been.
pub fn sync_count() -> u64 {
    SYNCS.load(Ordering::Acquire)
}

/// The frees of one stream.
#[derive(Default)]
pub struct Tally {
    enqueued: AtomicU64,
    seen: AtomicU64,
}

/// One free, which stands for the earlier ones of its stream too.
#[derive(Clone)]
pub struct Free {
    tally: Arc<Tally>,
    number: u64,
}

impl Free {
    pub fn next(tally: &Arc<Tally>) -> Self {
        Self { tally: tally.clone(), number: tally.enqueued.fetch_add(1, Ordering::Relaxed) + 1 }
    }

    /// Tells its stream from others, for as long as the free is kept.
    pub fn stream(&self) -> usize {
        Arc::as_ptr(&self.tally).addr()
    }

    pub fn is_seen(&self) -> bool {
        self.tally.seen.load(Ordering::Acquire) >= self.number
    }

    pub fn keep_later(&mut self, other: &Self) {
        self.number = self.number.max(other.number);
    }
}

/// The latest free of each stream that comes before some place. Clones share their storage.
#[derive(Clone, Default)]
pub struct Frees(Option<Arc<BTreeMap<usize, Free>>>);

impl Frees {
    fn iter(&self) -> impl Iterator<Item = &Free> {
        self.0.iter().flat_map(|frees| frees.values())
    }

    pub fn add(&mut self, free: &Free) {
        let known = self.0.as_ref().and_then(|frees| frees.get(&free.stream()));
        if free.is_seen() || known.is_some_and(|known| known.number >= free.number) {
            return;
        }
        let frees = Arc::make_mut(self.0.get_or_insert_default());
        if frees.insert(free.stream(), free.clone()).is_none() {
            frees.retain(|_, free| !free.is_seen());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|free| self.add(free));
    }
}

/// Notes a wait for a stream, an event or a context, which came after these frees.
pub fn note_sync<'a>(before: impl IntoIterator<Item = &'a Frees>) {
    for free in before.into_iter().flat_map(Frees::iter) {
        free.tally.seen.fetch_max(free.number, Ordering::Release);
    }
    SYNCS.fetch_add(1, Ordering::Release);
}
