//! Waits that can be given up: for Ctrl-C, and at exit. The driver's own cannot be, so these poll.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cupria_sys::driver::{self, CUctx_flags, CUresult};

use crate::error::fetch;
use crate::hooks::hooks;
use crate::track::{self, Capture};
use crate::{Context, Device, Error, ErrorKind, Event, EventOptions, Result, Stream};

const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Whether any work may run a host function or print.
static REACHES_THE_HOST: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_work_that_reaches_the_host() {
    REACHES_THE_HOST.store(true, Ordering::Relaxed);
}

/// Asks `is_done` until it is true, or until `gives_up` is, which is told when the wait began. Returns which it was.
fn poll(
    mut is_done: impl FnMut() -> Result<bool>,
    may_sleep: impl FnOnce() -> bool,
    mut gives_up: impl FnMut(Instant) -> bool,
) -> Result<bool> {
    if is_done()? {
        return Ok(true);
    }
    let start = Instant::now();
    let may_sleep = may_sleep();
    let mut asked = start;
    while !is_done()? {
        let now = Instant::now();
        if now - asked >= INTERRUPT_PERIOD {
            if gives_up(start) {
                return Ok(false);
            }
            asked = now;
        }
        // Each question takes the driver's lock from other threads. The pause adds at most 0.4% to the wait.
        let pause = LONGEST_PAUSE.min((now - start) / 256);
        if may_sleep {
            std::thread::sleep(pause);
        }
        while now.elapsed() < pause {
            std::hint::spin_loop();
        }
    }
    Ok(true)
}

/// The CPU device's own waits ask for interruptions, and stop its kernels.
#[inline]
fn should_poll() -> bool {
    hooks().may_be_interrupted() && !crate::backend::is_cpu() && track::check_may_wait().is_ok()
}

fn poll_until_interrupted(
    is_done: impl FnMut() -> Result<bool>,
    may_sleep: impl FnOnce() -> bool,
) -> Result<()> {
    if poll(is_done, may_sleep, |start| hooks().is_interrupted(start))? {
        return Ok(());
    }
    Err(Error::driver(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, "the wait was interrupted, and the work goes on"))
}

impl Stream {
    /// Lets [`Hooks::is_interrupted`](crate::Hooks::is_interrupted) end the wait of a sync or a blocking copy
    /// that comes next, by doing that waiting here. It may return at once, and is no sync itself: only the driver's
    /// sync prints what kernels have written and trims pools. The stream must not be capturing.
    #[inline]
    pub fn wait_interruptibly(&self) -> Result<()> {
        if !should_poll() {
            return Ok(());
        }
        poll_until_interrupted(
            || self.is_idle(),
            || self.context().is_ok_and(|context| context.sleeps_in_syncs()),
        )
    }
}

impl Event {
    /// Like [`Stream::wait_interruptibly`].
    #[inline]
    pub fn wait_interruptibly(&self) -> Result<()> {
        if !should_poll() {
            return Ok(());
        }
        poll_until_interrupted(|| self.is_done(), || self.options().blocking_sync)
    }
}

impl Context {
    /// Like [`Stream::wait_interruptibly`].
    pub fn wait_interruptibly(&self) -> Result<()> {
        if !should_poll() {
            return Ok(());
        }
        let ends = self.ends_of_work()?;
        ends.iter().try_for_each(|end| poll_until_interrupted(|| end.is_done(), || self.sleeps_in_syncs()))
    }

    fn sleeps_in_syncs(&self) -> bool {
        // SAFETY: `fetch` passes a valid pointer.
        let flags =
            self.enter_unchecked().and_then(|_scope| fetch(|flags| unsafe { driver::cuCtxGetFlags(flags) }));
        flags.is_ok_and(|flags: u32| flags & CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0 != 0)
    }

    /// Events after all work so far or, before CUDA 12.5, after that on this crate's streams and the legacy one.
    pub(crate) fn ends_of_work(&self) -> Result<Vec<Event>> {
        let _visit = crate::launch::hold_all_batches();
        Capture::check_none_open_in(self)?;
        let end = self.event_for(EventOptions::default(), true)?;
        // SAFETY: both handles are alive, and the event is of that context.
        match unsafe { driver::cuCtxRecordEvent(self.raw(), end.raw_for_call()) }.map_err(Error::from) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.ends_of_own_streams(),
            recorded => recorded.map(|()| vec![end]),
        }
    }

    /// Orders all later work after `event`. Before CUDA 12.5, that reaches the same streams as `ends_of_work` does.
    pub(crate) fn wait_event(&self, event: &Event) -> Result<()> {
        let _visit = crate::launch::hold_all_batches();
        // SAFETY: both handles are alive.
        match unsafe { driver::cuCtxWaitEvent(self.raw(), event.raw()) }.map_err(Error::from) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.for_each_own_stream(|stream| stream.wait_event(event)).map(drop)
            }
            ordered => ordered,
        }
    }

    fn ends_of_own_streams(&self) -> Result<Vec<Event>> {
        self.for_each_own_stream(|stream| stream.record_new(EventOptions::default()))
    }

    fn for_each_own_stream<T>(&self, visit: impl FnMut(Stream) -> Result<T>) -> Result<Vec<T>> {
        let _scope = self.enter_unchecked()?;
        let own = track::own_streams().into_iter().filter(|state| self.covers(&state.context));
        let streams = own.map(Stream::of_state).chain([Stream::legacy_default()]);
        streams.filter(|stream| stream.is_capturing() == Ok(false)).map(visit).collect()
    }
}

/// For a process that is about to end: waits until `deadline` for work that may run a host function or print.
/// Returns false if some is still pending.
pub fn finish_before_exit(deadline: Instant) -> bool {
    if !REACHES_THE_HOST.load(Ordering::Relaxed) || driver::forked() {
        return true;
    }
    let gives_up = |start| Instant::now() >= deadline || hooks().is_interrupted(start);
    // It takes a sync to print what kernels have written. After a fault, nothing is pending.
    let finish = |end: Event| match poll(|| end.is_done(), || true, gives_up) {
        Ok(false) => false,
        _ => {
            _ = end.wait();
            true
        }
    };
    let contexts = Device::all().into_iter().flatten().filter_map(Device::primary_context_if_created);
    contexts
        .flat_map(|context| {
            context.ends_of_work().or_else(|_| context.ends_of_own_streams()).unwrap_or_default()
        })
        .all(finish)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_when_the_work_is_done_or_the_user_gives_up() -> Result<()> {
        let mut questions = 0;
        let is_done = || {
            questions += 1;
            Ok(questions == 5)
        };
        assert!(poll(is_done, || false, |_| false)?);
        assert_eq!(questions, 5);
        assert!(!poll(|| Ok(false), || true, |start| start.elapsed() > 2 * INTERRUPT_PERIOD)?);
        Ok(())
    }
}
