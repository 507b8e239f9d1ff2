//! Awaiting a stream or an event.
//!
//! 1. Awaiting a stream records a new event on it. Awaiting an event stands for that event's latest record.
//! 2. If the event is done, the `Completion` is ready at once. Otherwise `waiter` polls it on one thread for all waits.
//! 3. That thread writes the outcome in the `Progress` that it shares with the completion, and wakes the task. It holds
//!    that only weakly, so dropping the completion cancels the wait and leaves the work running.
//! 4. The poll that returns the outcome also runs the releases that were deferred.
//!
//! Each record of an event must call `before_record` first, so that pending waits keep the record that they began with.
//! No waker is woken or dropped under the lock of a `Progress`.

mod waiter;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use cupria_sys::driver;
use parking_lot::Mutex;

use self::waiter::Source;
pub(crate) use self::waiter::before_record;
use crate::context::outside_capture;
use crate::error::fetch;
use crate::track::{self};
use crate::{Context, Error, Event, EventOptions, Result, Stream};

/// Resolves once some work on the device has finished, or with the fault that ended it. It suits any
/// executor, and dropping it leaves the work running.
///
/// ```
/// async fn sum(stream: &cupria::Stream, data: &cupria::DeviceBuffer<u32>) -> cupria::Result<u32> {
///     stream.await?;
///     Ok(stream.download(data)?.iter().sum())
/// }
/// ```
#[must_use = "it does nothing unless it is awaited"]
pub struct Completion(Result<Arc<Mutex<Progress>>>);

#[derive(Default)]
struct Progress {
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

fn watch(source: Source, event: Event) -> Result<Arc<Mutex<Progress>>> {
    let progress = Arc::<Mutex<Progress>>::default();
    if outside_capture(|| event.is_done())? {
        progress.lock().outcome = Some(Ok(()));
    } else {
        waiter::add(source, event, &progress)?;
    }
    Ok(progress)
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        let progress = self.0.as_ref().map_err(Error::clone)?;
        if driver::forked() {
            // The child has no waiter. Any call of the driver says why.
            Context::current()?;
        }
        // Dropping a waker may run any code, so that waits until the lock is released.
        let mut waker = Some(context.waker().clone());
        let outcome = {
            let mut progress = progress.lock();
            if progress.outcome.is_none() {
                std::mem::swap(&mut progress.waker, &mut waker);
            }
            progress.outcome.clone()
        };
        let Some(outcome) = outcome else { return Poll::Pending };
        track::run_deferred();
        Poll::Ready(outcome)
    }
}

/// Stands for the work that is on the stream now.
impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        let start = || {
            if self.is_capturing()? {
                return Err(Error::state("a stream that is capturing runs nothing, so it cannot be awaited"));
            }
            // Unlike a handle, the id tells apart default streams, and a destroyed stream from its successor.
            // SAFETY: the stream is alive, and `fetch` passes a valid pointer.
            let id =
                outside_capture(|| self.within(|raw| fetch(|id| unsafe { driver::cuStreamGetId(raw, id) })))?;
            watch(Source::Stream(id), self.record_new(EventOptions::default())?)
        };
        Completion(start())
    }
}

/// Stands for the work before the event's latest record.
impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion(watch(Source::Event(self.address()), self.clone()))
    }
}
