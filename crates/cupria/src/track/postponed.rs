//! Releases that need the whole device to be idle, or in which the driver waits until it is.
//!
//! In a destructor that wait could deadlock with a kernel that waits for the host. So they are carried out at a
//! device sync, or by the next allocation, load or sync after they have passed a bound.
//!
//! That call does not sync the device, which would invalidate any capture that another library has open, unseen.
//! It [waits in another way](Context::wait_beside_captures), and syncs only if too many pools are left after that.

use cupria_sys::driver;
use parking_lot::Mutex;

use super::release::{Task, Waiting, blocking, release};
use super::{Capture, now, tick};
use crate::hooks::hooks;
use crate::{Context, Result};

/// The most bytes that may wait.
const BOUND: usize = 256 << 20;

struct List {
    entries: Vec<Postponed>,
    bytes: usize,
}

static LIST: Mutex<List> = Mutex::new(List { entries: Vec::new(), bytes: 0 });

/// A pool that must not be destroyed before syncs have seen all its frees.
pub(crate) trait ClosedPool: Send {
    fn is_drained(&self) -> bool;

    /// Has a sync of one stream see the frees that have run.
    fn drain(&self, context: &Context) -> Result<()>;
}

pub(crate) struct Postponed {
    bytes: usize,
    since: u64,
    /// Each needs a sync first. With none, the release does its own waiting.
    contexts: Vec<Context>,
    pool: Option<Box<dyn ClosedPool>>,
    /// How many syncs of the contexts may still pass without draining the pool.
    spare_syncs: u8,
    run: Task,
}

impl Postponed {
    /// What memory counts as at least, so that 4,096 releases can wait.
    const LEAST_BYTES: usize = BOUND / 4096;
    /// What code counts as, so that 64 modules can wait.
    pub(crate) const CODE_BYTES: usize = BOUND / 64;
    /// What a pool counts as, so that 32 can wait.
    pub(crate) const POOL_BYTES: usize = BOUND / 32;

    pub(crate) fn new(
        what: &'static str,
        bytes: usize,
        destroy: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Self {
        let run = Box::new(move || release(what, destroy));
        Self {
            bytes: bytes.clamp(Self::LEAST_BYTES, BOUND + 1),
            since: now(),
            contexts: Vec::new(),
            pool: None,
            spare_syncs: 0,
            run,
        }
    }

    pub(crate) fn after_sync_of(self, contexts: Vec<Context>) -> Self {
        Self { contexts, ..self }
    }

    pub(crate) fn or_when_drained(self, spare_syncs: u8, pool: impl ClosedPool + 'static) -> Self {
        Self { pool: Some(Box::new(pool)), spare_syncs, ..self }
    }

    pub(crate) fn enqueue(self) {
        if driver::forked() || hooks().is_exiting() {
            return std::mem::forget(self);
        }
        let mut list = LIST.lock();
        list.add(self);
    }

    fn unsynced_contexts(&self) -> impl Iterator<Item = &Context> {
        self.contexts.iter().filter(|context| context.synced_at() < self.since)
    }

    fn is_drained(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.is_drained())
    }

    /// Uses up a spare sync if the last one was not enough.
    fn is_due(&mut self) -> bool {
        if self.is_drained() {
            return true;
        }
        let is_synced = self.unsynced_contexts().next().is_none();
        if is_synced && self.spare_syncs > 0 {
            self.spare_syncs -= 1;
            self.since = now();
            return false;
        }
        is_synced
    }
}

impl List {
    fn add(&mut self, entry: Postponed) {
        self.bytes += entry.bytes;
        Waiting::PastTheBound.set(self.bytes > BOUND);
        if entry.pool.is_some() {
            Waiting::ForPoolFrees.set(true);
        }
        self.entries.push(entry);
    }
}

/// Returns whether any was due.
fn carry_out(is_due: impl Fn(&mut Postponed) -> bool) -> bool {
    let mut entries = {
        let mut list = LIST.lock();
        Waiting::PastTheBound.set(false);
        Waiting::ForPoolFrees.set(false);
        list.bytes = 0;
        std::mem::take(&mut list.entries)
    };
    let due: Vec<_> = entries.extract_if(.., is_due).collect();
    entries.into_iter().for_each(|entry| LIST.lock().add(entry));
    let is_any = !due.is_empty();
    due.into_iter().for_each(|entry| (entry.run)());
    is_any
}

/// Carries out all that needs no further sync of a context.
pub(crate) fn release_idle() {
    // One release may lead to another, as a pool's last buffer does to the pool.
    blocking(|| while carry_out(Postponed::is_due) {});
}

fn unsynced_contexts() -> Vec<Context> {
    let mut contexts = Vec::<Context>::new();
    for context in LIST.lock().entries.iter().flat_map(Postponed::unsynced_contexts) {
        if !contexts.iter().any(|listed| listed.is_same_object(context)) {
            contexts.push(context.clone());
        }
    }
    contexts
}

/// Carries out all but the pools that cannot be drained, waiting for the devices where that is needed.
pub(crate) fn release_after_waiting() {
    let time = tick();
    let mut idle = unsynced_contexts();
    // A kernel's fault is for the program's own sync to report.
    idle.retain(|context| context.wait_beside_captures().is_ok());
    let is_due = |entry: &mut Postponed| {
        let is_idle = entry.since <= time && entry.unsynced_contexts().all(|context| idle.contains(context));
        match &entry.pool {
            Some(pool) => {
                is_idle && idle.iter().any(|context| pool.drain(context).is_ok() && pool.is_drained())
            }
            None => is_idle,
        }
    };
    blocking(|| carry_out(is_due));
    release_idle();
}

/// The last resort, since it invalidates any capture that another library has open.
pub(crate) fn release_after_syncing() {
    unsynced_contexts().iter().for_each(|context| _ = context.wait_until_idle());
    release_idle();
}

pub(super) fn release_drained_pools() {
    if Waiting::ForPoolFrees.is_any() {
        carry_out(|entry| entry.is_drained());
    }
}

pub(super) fn keep_within_bound(may_sync_contexts: bool) {
    if !Waiting::PastTheBound.is_any() || Capture::is_any_open() {
        return;
    }
    release_idle();
    if Waiting::PastTheBound.is_any() {
        release_after_waiting();
    }
    if may_sync_contexts && Waiting::PastTheBound.is_any() {
        release_after_syncing();
    }
}

pub(crate) fn waiting_pools() -> usize {
    LIST.lock().entries.iter().filter(|entry| entry.pool.is_some()).count()
}
