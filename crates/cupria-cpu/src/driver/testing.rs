//! Hooks for tests of code that uses the driver.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use cupria_sys::driver::CUresult;

use super::graph::definition::definitions;
use super::graph::user_object;
use super::handles;
use crate::driver::device::context::Context;
use crate::driver::memory::allocation::Kind;
use crate::driver::memory::{address_space, reservations};
use crate::driver::work::reports;

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    static PLANNED: Cell<Option<(u64, CUresult)>> = const { Cell::new(None) };
    static FAILED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

static REFUSED_RELEASES: AtomicU64 = AtomicU64::new(0);

/// Counts a call, and returns the status that it is to fail with.
pub(super) fn count_call(name: &'static str) -> Option<CUresult> {
    CALLS.set(CALLS.get() + 1);
    let (_, status) = PLANNED.get().filter(|&(call, _)| call == CALLS.get())?;
    FAILED.set(Some(name));
    Some(status)
}

pub(super) fn count_refused_release() {
    REFUSED_RELEASES.fetch_add(1, Ordering::Relaxed);
}

/// How many times, on any thread, the device has refused to release something, as it does for a double free.
/// Failures from [`fail_call`] do not count.
pub fn refused_release_count() -> u64 {
    REFUSED_RELEASES.load(Ordering::Relaxed)
}

/// How many driver calls this thread has made.
pub fn call_count() -> u64 {
    CALLS.get()
}

/// Makes this thread's `n`-th driver call from now fail with `status`; 0 cancels that. A call that
/// releases or restores something still does so.
pub fn fail_call(n: u64, status: CUresult) {
    PLANNED.set((n > 0).then(|| (CALLS.get().saturating_add(n), status)));
    FAILED.set(None);
}

/// The name of the function that this thread's latest [`fail_call`] made fail, once it has.
pub fn failed_call() -> Option<&'static str> {
    FAILED.get()
}

/// How many contexts, streams, events, allocations, pools, libraries, modules, reservations, mappings, graphs,
/// arrays, textures, surfaces, `mipmapped_arrays`, `green_contexts`, `executable_graphs`, `user_objects` and
/// `physical_allocations` have been created or imported and not yet released, under those names.
pub fn live_handles() -> BTreeMap<&'static str, usize> {
    let mut counts = handles::live_counts();
    let live = address_space::select(|live| !matches!(live.kind, Kind::Variable { .. } | Kind::Array(_)));
    let mappings = live.iter().filter_map(|live| live.kind.mapping()).count();
    counts.extend([
        ("allocations", live.len() - mappings),
        ("graphs", definitions().root_count()),
        ("user_objects", user_object::count()),
        ("mappings", mappings),
        ("reservations", reservations::count()),
    ]);
    counts
}

/// Stops every kernel, and lets the contexts work again after a fault. On a GPU only a new process does that.
pub fn clear_fault() {
    for context in handles::all::<Context>() {
        context.recover();
    }
    reports::withdraw();
}
