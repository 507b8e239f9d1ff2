//! The one path that every `Drop` in this crate takes, and the calls that carry out what had to wait.
//!
//! A release cannot return an error, may happen on any thread at any time, and calls a driver that is sometimes
//! off limits. This module decides whether it runs now, later or never.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use cupria_sys::driver::{self, CUresult};
use parking_lot::{Mutex, RwLock};

use super::{postponed, timeline};
use crate::context::outside_capture;
use crate::hooks::{hooks, warn};
use crate::{Error, Result};

pub(super) type Task = Box<dyn FnOnce() + Send>;

/// A kind of release that waits. While there is none, an allocation or a sync pays one load for all of them.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    ForAnotherThread = 1,
    InTimeline = 2,
    ForPoolFrees = 4,
    PastTheBound = 8,
}

static WAITING: AtomicU8 = AtomicU8::new(0);
static FOR_ANOTHER_THREAD: Mutex<Vec<Task>> = Mutex::new(Vec::new());
/// Each release shares this, from asking whether its streams are capturing until it has given them work.
static CAPTURE_STATUS: RwLock<()> = RwLock::new(());

thread_local! {
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

impl Waiting {
    /// The caller holds the lock of that kind's list.
    pub(super) fn set(self, is_any: bool) {
        match is_any {
            true => WAITING.fetch_or(self as u8, Ordering::Release),
            false => WAITING.fetch_and(!(self as u8), Ordering::Release),
        };
    }

    pub(super) fn is_any(self) -> bool {
        WAITING.load(Ordering::Acquire) & self as u8 != 0
    }
}

/// Runs `work` on one of the driver's threads, where the driver may not be called.
pub fn as_host_function(work: impl FnOnce()) {
    let was_in_one = IN_HOST_FUNCTION.replace(true);
    work();
    IN_HOST_FUNCTION.set(was_in_one);
}

/// A host function holds up its stream, so the driver would let a sync in one wait for ever.
#[inline]
pub(crate) fn check_may_wait() -> Result<()> {
    match IN_HOST_FUNCTION.get() {
        true => Err(Error::driver(
            CUresult::CUDA_ERROR_NOT_PERMITTED,
            "a host function must not call CUDA, and cannot wait for the device",
        )),
        false => Ok(()),
    }
}

/// Runs `work` through [`Hooks::blocking`](crate::Hooks::blocking), unless this thread may not call the driver.
#[inline]
pub(crate) fn blocking<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let mut work = Some(work);
    let mut outcome = None;
    if !IN_HOST_FUNCTION.get() {
        // Hooks are safe code, so one that calls this twice must not free anything twice.
        hooks().blocking(&mut || {
            if let Some(work) = work.take() {
                outcome = Some(work());
            }
        });
    }
    outcome
}

/// Destroys a handle. `destroy` owns all that it needs, since it may have to run later.
#[inline]
pub(crate) fn release(what: &'static str, destroy: impl FnOnce() -> Result<()> + Send + 'static) {
    release_as::<true>(what, destroy);
}

/// The same for a handle whose release enqueues nothing, so that no capture's start leaves it to another thread.
#[inline]
pub(crate) fn release_on_this_thread(
    what: &'static str,
    destroy: impl FnOnce() -> Result<()> + Send + 'static,
) {
    release_as::<false>(what, destroy);
}

#[inline]
fn release_as<const MAY_ENQUEUE: bool>(
    what: &'static str,
    destroy: impl FnOnce() -> Result<()> + Send + 'static,
) {
    if driver::forked() || hooks().is_exiting() {
        return std::mem::forget(destroy);
    }
    let mut destroy = Some(destroy);
    let outcome = blocking(|| {
        let _unchanging = if MAY_ENQUEUE { Some(CAPTURE_STATUS.try_read_recursive()?) } else { None };
        destroy.take().map(|destroy| destroy())
    });
    match (outcome.flatten(), destroy) {
        (_, Some(destroy)) => run_later(Box::new(move || release_as::<MAY_ENQUEUE>(what, destroy))),
        (Some(Err(error)), _) if error.status() != Some(CUresult::CUDA_ERROR_DEINITIALIZED) => {
            warn(&format!("could not release {what}: {error}"));
        }
        _ => {}
    }
}

/// Runs `begin`, which puts a stream in a capture, between other threads' releases. A free would else be captured.
#[cold]
pub(crate) fn between_releases<T>(begin: impl FnOnce() -> T) -> T {
    // One that takes longer is waiting for the device, or is this thread's own.
    let _exclusive = CAPTURE_STATUS.try_write_for(Duration::from_secs(1));
    begin()
}

#[cold]
fn run_later(task: Task) {
    let mut tasks = FOR_ANOTHER_THREAD.lock();
    tasks.push(task);
    Waiting::ForAnotherThread.set(true);
    drop(tasks);
    hooks().deferred();
}

/// Drops `value` at the next [`run_deferred`]: for what a host function holds and whose destructor
/// might call CUDA through another library. This crate's own types need no such care.
pub fn drop_later(value: impl Send + 'static) {
    run_later(Box::new(move || drop(value)));
}

/// Runs the tasks from host functions, and then `more`, if anything waits and this thread may release it.
#[inline(always)]
fn catch_up(more: fn()) {
    #[cold]
    #[inline(never)]
    fn run(more: fn()) {
        if driver::forked() {
            return;
        }
        blocking(|| {
            let tasks = {
                let mut tasks = FOR_ANOTHER_THREAD.lock();
                Waiting::ForAnotherThread.set(false);
                std::mem::take(&mut *tasks)
            };
            tasks.into_iter().for_each(|task| task());
            more();
        });
    }
    if WAITING.load(Ordering::Acquire) != 0 {
        run(more);
    }
}

/// Releases what waited for the end of a host function or a capture, or for work that has now finished. It never
/// waits for the device. Syncs and allocations do this, so a program seldom has to.
#[inline]
pub fn run_deferred() {
    catch_up(timeline::poll_all);
}

/// Its cost does not grow with what waits, because it polls one stream.
#[inline]
pub(crate) fn before_allocating() {
    catch_up(|| {
        timeline::poll_next();
        postponed::keep_within_bound(true);
    });
}

/// A program may do nothing but capture, and each graph that it has destroyed has left a release.
pub(super) fn before_capturing() {
    _ = outside_capture(|| {
        catch_up(timeline::poll_next);
        Ok(())
    });
}

/// Code is often loaded during another library's capture, which a device sync would invalidate.
pub(crate) fn before_loading() {
    catch_up(|| postponed::keep_within_bound(false));
}

#[inline]
pub(crate) fn after_sync() {
    catch_up(|| {
        timeline::poll_all();
        postponed::release_drained_pools();
        postponed::keep_within_bound(true);
    });
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_start_of_a_capture_puts_off_only_a_release_that_may_enqueue() {
        let (sender, released) = mpsc::channel();
        let other = sender.clone();
        between_releases(|| {
            release("a buffer", move || Ok(_ = other.send("buffer")));
            release_on_this_thread("an event", move || Ok(_ = sender.send("event")));
        });
        run_deferred();
        let next = || released.recv_timeout(Duration::from_secs(20));
        assert_eq!([next(), next()], [Ok("event"), Ok("buffer")]);
    }

    #[test]
    fn a_release_in_a_host_function_waits_for_another_call() {
        let (sender, released) = mpsc::channel();
        as_host_function(|| {
            release("a test", move || Ok(_ = sender.send(IN_HOST_FUNCTION.get())));
            run_deferred();
        });
        run_deferred();
        assert_eq!(released.recv_timeout(Duration::from_secs(20)), Ok(false));
    }
}
