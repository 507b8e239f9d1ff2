//! Hooks for tests that run on the CPU device. Where the program has no CPU device, they do nothing.

use std::collections::BTreeMap;

use cupria_sys::cpu_device::{Bytes, Interface, LiveCount};
use cupria_sys::driver::CUresult;

fn ask<T: Default>(question: impl FnOnce(&Interface) -> T) -> T {
    crate::cpu_device::get().map(question).unwrap_or_default()
}

/// How many times, on any thread, the device has refused to release something, as it does for a double free.
/// Failures from [`fail_call`] do not count.
pub fn refused_release_count() -> u64 {
    ask(|device| (device.refused_release_count)())
}

/// Whether the CPU device has been started, and its first device used. This starts neither.
#[doc(hidden)]
pub fn is_cpu_device_active() -> bool {
    crate::backend::is_cpu()
        && crate::Device::new(0).is_ok_and(|first| first.primary_context_if_created().is_some())
}

/// How many driver calls this thread has made.
pub fn call_count() -> u64 {
    ask(|device| (device.call_count)())
}

/// Makes this thread's `n`-th driver call from now fail with `status`; 0 cancels that. A call that
/// releases or restores something still does so.
pub fn fail_call(n: u64, status: CUresult) {
    ask(|device| (device.fail_call)(n, status));
}

/// The name of the function that this thread's latest [`fail_call`] made fail, once it has.
pub fn failed_call() -> Option<&'static str> {
    Some(ask(|device| (device.failed_call)().text())).filter(|name| !name.is_empty())
}

/// How many contexts, streams, events, allocations, pools, libraries, modules, reservations, mappings, graphs,
/// arrays, textures, surfaces, `mipmapped_arrays`, `green_contexts`, `executable_graphs`, `user_objects` and
/// `physical_allocations` have been created or imported and not yet released, under those names.
pub fn live_handles() -> BTreeMap<&'static str, usize> {
    let mut counts = [LiveCount { kind: Bytes::of(""), count: 0 }; _];
    let kinds = ask(|device| (device.live_handles)(&mut counts));
    counts.iter().take(kinds).map(|live| (live.kind.text(), live.count)).collect()
}

/// Stops every kernel, and lets the contexts work again after a fault. On a GPU only a new process does that.
pub fn clear_fault() {
    ask(|device| (device.clear_fault)());
}

/// While it lives, findings that involve a kernel or a source line are dropped.
#[derive(Debug)]
#[must_use]
pub struct Allowance(String);

/// Allows the findings of a kernel, given by its name, or of a line such as `scan.cu:12`. That holds for the
/// work that is launched while the result lives.
pub fn allow(pattern: &str) -> Allowance {
    ask(|device| (device.set_allowed)(Bytes::of(pattern), true));
    Allowance(pattern.to_owned())
}

impl Drop for Allowance {
    fn drop(&mut self) {
        ask(|device| (device.set_allowed)(Bytes::of(&self.0), false));
    }
}
