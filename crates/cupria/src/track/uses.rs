//! The record of uses that any resource embeds, so that its release can follow them.
//!
//! An event at every use would add a third to the cost of a launch. So a use only notes its stream, which for a
//! known stream is one comparison, and the events are recorded at the release. Another library may destroy its
//! stream before then, so a use on one of those does get an event.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::timeline::{PendingOwner, has_passed};
use super::{Allocated, Annotation, SharedOwner, release};
use crate::context::outside_capture;
use crate::cpu_device::{Queries, with_queries};
use crate::{Event, EventOptions, Result, Stream};

/// A long-lived buffer must not keep every stream that it ever met. From this many on, finished work is
/// let go whenever the number doubles.
const PRUNE_AT: usize = 16;

/// The time of a use that is never over, since other code may go on using the resource on the same streams.
const ANY_TIME: u64 = u64::MAX;

pub(crate) struct Uses {
    /// Identities of streams that need no noting: the first is the free's, the rest were noted lately.
    known: [AtomicUsize; 4],
    /// The time of its latest use on any stream.
    used_at: AtomicU64,
    work: Mutex<Work>,
    /// Whether work that is never noted may use it: that of a graph which other code launches, or of a library that
    /// names no stream.
    may_be_unseen: AtomicBool,
    /// No stream is known once this is set, so that each use is checked.
    gone: OnceLock<Gone>,
    pub(crate) annotation: OnceLock<Annotation>,
}

/// How memory has gone although its buffer is still there.
#[derive(Clone, Copy)]
pub(crate) enum Gone {
    BackToOpenGl,
    WithACycle,
}

/// All these streams are bound, in the sense of [`Stream::bind`].
#[derive(Clone, Default)]
pub(crate) struct Work {
    /// The stream that the resource is freed on. Work there comes after the allocation.
    pub(crate) free_on: Option<Stream>,
    /// Where it was allocated there.
    allocated: Allocated,
    others: Vec<Use>,
    /// The time of the latest use, if no work after it concerns the resource.
    used_at: Option<u64>,
}

#[derive(Clone)]
struct Use {
    stream: Stream,
    /// For another library's stream, the end of the latest use and its time.
    end: Option<(Event, u64)>,
}

impl Use {
    fn is_finished(&self) -> bool {
        let is_idle = || Ok(!self.stream.is_capturing()? && outside_capture(|| self.stream.is_idle())?);
        with_queries(Queries::OnlyAwaited, || match &self.end {
            Some((event, _)) => outside_capture(|| event.is_done()),
            None => is_idle(),
        })
        .unwrap_or_else(|_| self.stream.is_lost())
    }
}

impl Work {
    /// All that is on `stream`, which is bound.
    pub(crate) fn on(stream: Stream) -> Self {
        Self { free_on: Some(stream), ..Self::default() }
    }

    /// The streams that are certain to exist.
    pub(super) fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.free_on
            .iter()
            .chain(self.others.iter().filter(|used| used.end.is_none()).map(|used| &used.stream))
    }

    fn ends(&self) -> impl Iterator<Item = (&Stream, &Event)> {
        self.others.iter().filter_map(|used| Some((&used.stream, &used.end.as_ref()?.0)))
    }

    #[inline]
    pub(crate) fn has_other_uses(&self) -> bool {
        !self.others.is_empty()
    }

    /// Forgets the uses that later work on the stream of the free is known to follow.
    pub(crate) fn forget_ordered_uses(&mut self) {
        if let (Some(free_on), Some(time)) = (&self.free_on, self.used_at) {
            self.others.retain(|used| free_on.follows(&used.stream, time) != Ok(true));
        }
    }

    /// Orders later work on `consumer` after all of this that is not being captured.
    pub(crate) fn precede(&self, consumer: &Stream) -> Result<()> {
        for stream in self.streams() {
            let is_ordered = stream.identity() == consumer.identity()
                || self.used_at.map_or(Ok(false), |time| consumer.follows(stream, time))?;
            if !is_ordered && !stream.is_lost() && !stream.is_capturing()? {
                consumer.wait(stream)?;
            }
        }
        self.ends()
            .filter(|(stream, _)| !stream.is_lost())
            .try_for_each(|(_, event)| consumer.wait_event(event))
    }

    /// Orders `last` after the other streams in its capture. A conditional's node already orders its branches.
    pub(crate) fn join_captured(&self, last: &Stream, capture: u64) -> Result<()> {
        let is_in_capture = |&other: &&Stream| other != last && other.capture_id() == Ok(Some(capture));
        self.streams().filter(is_in_capture).try_for_each(|other| last.wait(other))
    }

    /// Waits on the host for all of this.
    pub(crate) fn sync(&self) -> Result<()> {
        self.streams().filter(|stream| !stream.is_lost()).try_for_each(Stream::wait_until_idle)?;
        self.ends().filter(|(stream, _)| !stream.is_lost()).try_for_each(|(_, event)| event.wait())
    }

    /// An event for each stream that has not finished its part. If the driver gives none, this waits.
    pub(crate) fn pending_events(&self, queries: Queries) -> Vec<(Stream, Event)> {
        let mut pending = Vec::new();
        let is_idle = |stream: &Stream| with_queries(queries, || outside_capture(|| stream.is_idle()));
        for stream in self.streams().filter(|stream| is_idle(stream) != Ok(true)) {
            match stream.record_new(EventOptions::default()) {
                Ok(event) => pending.push((stream.without_owner(), event)),
                // A kernel's fault is for the next sync to report.
                Err(_) => _ = outside_capture(|| stream.wait_until_idle()),
            }
        }
        let ends = self.ends().filter(|(_, event)| !has_passed(event, queries));
        pending.extend(ends.map(|(stream, event)| (stream.clone(), event.clone())));
        pending
    }

    /// Runs `destroy` as a [release], once none of the streams is capturing: an event recorded there, or a
    /// free, would become part of the graph.
    #[inline]
    pub(crate) fn release(
        mut self,
        what: &'static str,
        destroy: impl FnOnce(Self) -> Result<()> + Send + 'static,
    ) {
        release(what, move || {
            // A failure before the release is reported after it, so that nothing leaks.
            let mut earlier = Ok(());
            let capturing = self.streams().find(|stream| {
                stream.is_capturing().unwrap_or_else(|error| {
                    earlier = Err(error);
                    false
                })
            });
            if let Some(stream) = capturing.cloned() {
                stream
                    .state()?
                    .clone()
                    .run_after_capture(stream, Box::new(move || self.release(what, destroy)));
                return Ok(());
            }
            if (earlier.is_err() || self.ends().next().is_some()) && self.forget_lost_streams()? {
                earlier = Ok(());
            }
            destroy(self).and(earlier)
        });
    }

    /// A reset has ended their work. A free goes to the device's new default stream. Returns whether any was lost.
    #[cold]
    fn forget_lost_streams(&mut self) -> Result<bool> {
        let mut is_any = self.others.extract_if(.., |used| used.stream.is_lost()).count() > 0;
        if let Some(lost) = self.free_on.take_if(|stream| stream.is_lost()) {
            (self.free_on, is_any) = (Some(Stream::legacy_default().bind_to(lost.device()?)?), true);
        }
        Ok(is_any)
    }

    /// Drops `owner` once all of this has finished, without waiting for it.
    pub(crate) fn retire(self, owner: SharedOwner) {
        if self.free_on.is_none() && !self.has_other_uses() {
            return;
        }
        self.release("what finished work has used", move |work| {
            for (stream, event) in work.pending_events(Queries::OnlyAwaited) {
                stream.state()?.hold_until(event, vec![PendingOwner { owner: owner.clone(), range: (0, 0) }]);
            }
            Ok(())
        });
    }
}

impl Uses {
    #[inline]
    pub(crate) fn new(free_on: Option<Stream>, allocated: Allocated) -> Self {
        let identity = free_on.as_ref().map_or(0, Stream::identity);
        Self {
            known: [identity, 0, 0, 0].map(AtomicUsize::new),
            // Memory that is not stream-ordered may come with work of its own.
            used_at: AtomicU64::new(if allocated.time == 0 { ANY_TIME } else { allocated.time }),
            work: Mutex::new(Work { free_on, allocated, others: Vec::new(), used_at: None }),
            may_be_unseen: AtomicBool::new(false),
            gone: OnceLock::new(),
            annotation: OnceLock::new(),
        }
    }

    /// Call this after the work is enqueued, with a time that was read after that.
    #[inline(always)]
    pub(super) fn note_time(&self, time: u64) {
        if self.used_at.load(Ordering::Relaxed) < time {
            self.used_at.fetch_max(time, Ordering::SeqCst);
        }
    }

    /// From now on, all the work of its streams counts as a use.
    pub(crate) fn note_export(&self) {
        self.note_time(ANY_TIME);
    }

    /// Returns whether that is news.
    pub(crate) fn note_gone(&self, how: Gone) -> bool {
        let is_news = self.gone.set(how).is_ok();
        self.known.iter().for_each(|known| known.store(0, Ordering::SeqCst));
        is_news
    }

    #[inline]
    pub(crate) fn gone(&self) -> Option<Gone> {
        self.gone.get().copied()
    }

    pub(crate) fn annotation(&self) -> Annotation {
        self.annotation.get_or_init(Annotation::default).clone()
    }

    pub(crate) fn allow_unseen(&self) {
        self.may_be_unseen.store(true, Ordering::Relaxed);
        self.note_export();
    }

    pub(crate) fn may_be_unseen(&self) -> bool {
        self.may_be_unseen.load(Ordering::Relaxed)
    }

    /// The commonest case of [`knows`](Self::knows).
    #[inline(always)]
    pub(crate) fn is_freed_on(&self, identity: usize) -> bool {
        self.known[0].load(Ordering::SeqCst) == identity
    }

    /// Whether a use on that stream needs no noting. Ask after the work is enqueued, or pruning could miss it.
    #[inline(always)]
    pub(crate) fn knows(&self, identity: usize) -> bool {
        self.known.iter().any(|known| known.load(Ordering::SeqCst) == identity)
    }

    /// The stream and the place of an allocation that is not known to have run.
    fn pending_allocation(&self) -> Option<(Stream, Allocated)> {
        let work = self.work.lock();
        let is_pending =
            |stream: &&Stream| stream.state().is_ok_and(|state| !state.has_passed(work.allocated.time));
        Some((work.free_on.as_ref().filter(is_pending)?.clone(), work.allocated.clone()))
    }

    pub(super) fn order_after_allocation(&self, stream: &Stream) -> Result<()> {
        self.pending_allocation()
            .map_or(Ok(()), |(origin, allocated)| stream.wait_for_allocation(&origin, &allocated))
    }

    /// Has the work now on `stream` count as part of the allocation, so that each stream's next use waits for it.
    pub(crate) fn precede_later_uses(&self, stream: &Stream) -> Result<()> {
        let Some(free_on) = self.snapshot().free_on else { return Ok(()) };
        if stream.is_capturing()? || free_on.is_capturing()? {
            return Ok(());
        }
        if !free_on.is_same_stream(stream) {
            free_on.wait(stream)?;
        }
        let allocated = free_on.note_allocation(false);
        let _former = std::mem::replace(&mut self.work.lock().allocated, allocated);
        self.known[1..].iter().for_each(|known| known.store(0, Ordering::SeqCst));
        Ok(())
    }

    /// Notes a use by work that has just been enqueued on `stream`, and that `end` follows if it is another
    /// library's.
    #[inline(never)]
    pub(super) fn note(&self, stream: &Stream, end: Option<&(Event, u64)>) {
        let identity = stream.identity();
        let mut work = self.work.lock();
        let count = work.others.len();
        let mut finished = Vec::new();
        let position = work.others.iter().position(|used| used.stream.identity() == identity);
        let mut used = Use { stream: stream.without_owner(), end: end.cloned() };
        match position.map(|position| &mut work.others[position].end) {
            // Of two threads' events, the one with the later time follows the work of both.
            Some(noted) if noted.as_ref().map(|noted| noted.1) < end.map(|end| end.1) => {
                std::mem::swap(noted, &mut used.end);
            }
            Some(_) => {}
            None => {
                if count >= PRUNE_AT && count.is_power_of_two() {
                    finished = self.take_finished(&mut work, 1);
                }
                work.others.push(used.clone());
            }
        }
        if end.is_none() {
            self.known[1 + position.unwrap_or(count) % 3].store(identity, Ordering::SeqCst);
        }
        // A release may warn, which must not happen under the lock.
        drop(work);
        drop((finished, used));
    }

    fn take_finished(&self, work: &mut Work, first: usize) -> Vec<Use> {
        // From here on a use waits for the lock, so each is either seen by a query or noted afresh.
        self.known[1..].iter().for_each(|known| known.store(0, Ordering::SeqCst));
        work.others.extract_if(first.., |used| used.is_finished()).collect()
    }

    /// Forgets the work that has finished.
    pub(super) fn prune(&self) {
        let finished = self.take_finished(&mut self.work.lock(), 0);
        drop(finished);
    }

    /// Changes the stream of the free, which will still wait for the former one.
    pub(crate) fn set_free_stream(&self, stream: Stream) -> Result<()> {
        if self.gone().is_some() {
            return Ok(());
        }
        let Work { free_on: former, mut allocated, .. } = self.snapshot();
        let former = former.filter(|former| former.identity() != stream.identity() && !former.is_lost());
        if let Some(former) = &former {
            self.note_export();
            allocated = Allocated::default();
            if self.pending_allocation().is_some() && !stream.is_capturing()? {
                self.order_after_allocation(&stream)?;
                allocated = stream.note_allocation(false);
            }
            let has_end = former.state()?.is_foreign() && !former.is_capturing()?;
            let end = has_end.then(|| former.end_of_work()).transpose()?;
            let needs_owner = former.state()?.is_foreign() && !has_end;
            let stream = if needs_owner { former.clone() } else { former.without_owner() };
            let mut work = self.work.lock();
            let repeats: Vec<_> =
                work.others.extract_if(.., |used| used.stream.identity() == former.identity()).collect();
            // The first place is spared by pruning, since a launch that found this stream to be the free's may
            // still be on its way.
            work.others.insert(0, Use { stream, end });
            self.known[1..].iter().for_each(|known| known.store(0, Ordering::SeqCst));
            drop(work);
            drop(repeats);
        }
        let mut work = self.work.lock();
        std::mem::swap(&mut work.allocated, &mut allocated);
        self.known[0].store(stream.identity(), Ordering::SeqCst);
        let replaced = work.free_on.replace(stream);
        drop(work);
        drop(replaced);
        Ok(())
    }

    /// The stream of the free, if no other has a use.
    #[inline]
    pub(crate) fn sole_stream(&mut self) -> Option<&Stream> {
        Some(self.work.get_mut()).filter(|work| !work.has_other_uses())?.free_on.as_ref()
    }

    pub(crate) fn snapshot(&self) -> Work {
        Work { used_at: Some(self.used_at.load(Ordering::SeqCst)), ..self.work.lock().clone() }
    }

    /// Shows `look` the work so far, unless another thread is changing it.
    pub(super) fn peek<T>(&self, look: impl FnOnce(&Work) -> T) -> Option<T> {
        self.work.try_lock().map(|work| look(&work))
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Work {
        let mut work = std::mem::take(self.work.get_mut());
        work.used_at = Some(*self.used_at.get_mut());
        work
    }
}
