//! The one thread that polls for all pending waits, and lives only while there are any.
//!
//! A driver callback needs a stream of its own so as not to hold up later work, and with about 35 of those
//! pending the driver blocks its caller. A blocking wait needs a thread for each stream.
//!
//! 1. A wait joins the queue of its [`Source`], whose waits end in order, so only the oldest is polled.
//! 2. The pause between two rounds is an eighth of the time since a wait began or ended, within limits.
//! 3. No driver call, waker or destructor runs under the lock.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use cupria_sys::driver;

use super::Progress;
use crate::context::outside_capture;
use crate::{Error, Event, EventOptions, Result, Stream, StreamOptions};

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// How long the process's exit waits for a round to end.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    /// A stream, by the driver's unique id.
    Stream(u64),
    /// The latest record of the event with this handle.
    Event(usize),
    /// That event's earlier records.
    Replaced(usize),
}

#[derive(Clone)]
struct Wait {
    event: Event,
    /// Dead if the wait was cancelled.
    progress: Weak<parking_lot::Mutex<Progress>>,
}

#[derive(Default)]
struct Queue {
    waits: VecDeque<Wait>,
    /// For [`Source::Replaced`]: the stream that copies the records, and the event whose handle is the key.
    copier: Option<(Stream, Event)>,
}

struct State {
    /// None is empty.
    queues: BTreeMap<Source, Queue>,
    has_thread: bool,
    has_new_queue: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { queues: BTreeMap::new(), has_thread: false, has_new_queue: false });
static NEW_QUEUE: Condvar = Condvar::new();
/// Set from the first wait for an [`Event`] to the thread's end, so that a record seldom takes the lock.
static MAY_AWAIT_EVENTS: AtomicBool = AtomicBool::new(false);
static IS_IN_ROUND: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Has `progress` told when `event` is done.
pub(super) fn add(source: Source, event: Event, progress: &Arc<parking_lot::Mutex<Progress>>) -> Result<()> {
    static AT_EXIT: Once = Once::new();
    // SAFETY: the handler only reads and writes atomics, and sleeps.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(stop_polling) });
    let mut state = lock(&STATE);
    if !state.has_thread {
        let thread = std::thread::Builder::new().name("cupria-await".to_owned());
        // In the default mode, a query would end another thread's capture.
        let body = || {
            outside_capture(|| {
                poll_while_pending();
                Ok(())
            })
        };
        thread
            .spawn(body)
            .map_err(|error| Error::state(format!("could not start a thread to wait: {error}")))?;
        state.has_thread = true;
    }
    if let Source::Event(_) = source {
        MAY_AWAIT_EVENTS.store(true, Ordering::Relaxed);
    }
    let waits = &mut state.queues.entry(source).or_default().waits;
    waits.push_back(Wait { event, progress: Arc::downgrade(progress) });
    if waits.len() == 1 {
        state.has_new_queue = true;
        NEW_QUEUE.notify_one();
    }
    Ok(())
}

/// Must come before each record of an event: the waits for its present record go on with a copy of that.
#[inline(always)]
pub(crate) fn before_record(event: &Event) -> Result<()> {
    if MAY_AWAIT_EVENTS.load(Ordering::Relaxed) { copy_record(event) } else { Ok(()) }
}

#[cold]
fn copy_record(event: &Event) -> Result<()> {
    let latest = Source::Event(event.address());
    let replaced = Source::Replaced(event.address());
    // Another thread may have held the lock at the fork.
    if driver::forked() || !lock(&STATE).queues.contains_key(&latest) {
        return Ok(());
    }
    let copier = lock(&STATE).queues.get(&replaced).and_then(|queue| queue.copier.clone());
    // CUDA copies a record only through a stream that waits for it. One stream serves all of an event's.
    let (copy, copier) = outside_capture(|| {
        let stream = match copier {
            Some((stream, _)) => stream,
            None => event.context().create_stream(StreamOptions::default())?,
        };
        stream.wait_event(event)?;
        Ok((stream.record_new(EventOptions::default())?, stream))
    })?;
    let mut state = lock(&STATE);
    let Some(former) = state.queues.remove(&latest) else { return Ok(()) };
    let queue = state.queues.entry(replaced).or_default();
    queue.copier.get_or_insert_with(|| (copier.clone(), event.clone()));
    let moved = |wait: &Wait| Wait { event: copy.clone(), progress: wait.progress.clone() };
    queue.waits.extend(former.waits.iter().map(moved));
    drop(state);
    Ok(())
}

fn poll_while_pending() {
    let mut last_change = Instant::now();
    loop {
        let start = Instant::now();
        IS_IN_ROUND.store(true, Ordering::SeqCst);
        let has_ended_any = (!IS_EXITING.load(Ordering::SeqCst)).then(poll_oldest);
        IS_IN_ROUND.store(false, Ordering::SeqCst);
        let Some(has_ended_any) = has_ended_any else { return };

        let mut state = lock(&STATE);
        if state.queues.is_empty() {
            state.has_thread = false;
            return MAY_AWAIT_EVENTS.store(false, Ordering::Relaxed);
        }
        if std::mem::take(&mut state.has_new_queue) || has_ended_any {
            last_change = Instant::now();
        }
        // However many queues there are, the driver is left to other threads for half of the time.
        let least = if has_ended_any { Duration::ZERO } else { start.elapsed() };
        let pause = (last_change.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(least);
        drop(NEW_QUEUE.wait_timeout(state, pause));
    }
}

/// Ends the finished and the cancelled waits at the front of each queue, and says whether there were any.
fn poll_oldest() -> bool {
    let sources: Vec<Source> = lock(&STATE).queues.keys().copied().collect();
    let mut wakers = Vec::new();
    for source in sources {
        while let Some(waker) = end_oldest(source) {
            wakers.push(waker);
        }
    }
    let has_ended_any = !wakers.is_empty();
    for waker in wakers.into_iter().flatten() {
        if catch_unwind(AssertUnwindSafe(|| waker.wake())).is_err() {
            crate::warn("a waker panicked");
        }
    }
    has_ended_any
}

/// `None` if the queue's oldest wait goes on.
fn end_oldest(source: Source) -> Option<Option<Waker>> {
    let wait = lock(&STATE).queues.get(&source)?.waits.front()?.clone();
    let is_done = if wait.progress.strong_count() == 0 { Ok(true) } else { wait.event.is_done() };
    if let Ok(false) = is_done {
        return None;
    }
    let mut state = lock(&STATE);
    let waits = &mut state.queues.get_mut(&source)?.waits;
    // If the wait has moved meanwhile, the answer may be that of a later record.
    waits.front().filter(|oldest| oldest.progress.ptr_eq(&wait.progress))?;
    waits.pop_front();
    let emptied = if waits.is_empty() { state.queues.remove(&source) } else { None };
    drop(state);
    let progress = wait.progress.upgrade();
    // Whoever sees the outcome finds the wait's handles released.
    drop((wait, emptied));
    Some(progress.and_then(|progress| {
        let mut progress = progress.lock();
        progress.outcome = Some(is_done.map(drop));
        progress.waker.take()
    }))
}

/// Exit handlers run in reverse order, so this comes before the driver's own, which a query must not meet.
extern "C" fn stop_polling() {
    IS_EXITING.store(true, Ordering::SeqCst);
    let start = Instant::now();
    while IS_IN_ROUND.load(Ordering::SeqCst) && !driver::forked() && start.elapsed() < PATIENCE_AT_EXIT {
        std::thread::sleep(SHORTEST_PAUSE);
    }
}

/// Threads sleep here for long, so these are std's locks: parking_lot keeps its sleepers in a table that `fork`
/// would leave pointing at threads that are gone.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
