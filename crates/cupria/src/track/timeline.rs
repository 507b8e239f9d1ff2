//! For each stream, a queue of events and what each lets go of. Only its head is polled.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::SharedOwner;
use super::delayed::Ticket;
use super::release::{Task, Waiting, blocking};
use crate::context::outside_capture;
use crate::cpu_device::{Queries, is_pageable, with_queries};
use crate::stream::StreamState;
use crate::{Event, Result, Stream};

/// Past this many bytes of other libraries' arrays, more work on a stream waits for its oldest.
const MOST_BYTES: usize = 512 << 20;

/// The CPU device keeps what the program has not waited for during this many polls, and no longer, so that a
/// program that never waits still gets its memory back.
const MOST_POLLS: u32 = 1024;

/// The streams whose timelines are not empty, in the order in which they are polled.
static LISTED: Mutex<VecDeque<Arc<StreamState>>> = Mutex::new(VecDeque::new());

/// An owner, and the address and the size of the array that it keeps alive, if that is known.
#[derive(Clone)]
pub(super) struct PendingOwner {
    pub(super) owner: SharedOwner,
    pub(super) range: (u64, usize),
}

#[derive(Default)]
pub(crate) struct Timeline(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    entries: VecDeque<(Event, Vec<PendingOwner>)>,
    /// How often each array is held, so that one that every launch uses counts once.
    ranges: FxHashMap<(u64, usize), usize>,
    bytes: usize,
    /// A capturing stream takes no event and no free. Each task has the stream in the form that keeps it alive.
    after_capture: Vec<(Stream, Task)>,
    is_listed: bool,
    /// Those since it was last empty, or last had a poll that ordered work.
    polls: u32,
}

impl Queue {
    fn push(&mut self, event: Event, holds: Vec<PendingOwner>) {
        for PendingOwner { range, .. } in &holds {
            let count = self.ranges.entry(*range).or_default();
            *count += 1;
            self.bytes = self.bytes.wrapping_add(if *count == 1 { range.1 } else { 0 });
        }
        self.entries.push_back((event, holds));
    }

    fn pop(&mut self, head: &Event) -> Option<(Event, Vec<PendingOwner>)> {
        self.entries.front().filter(|(event, _)| event.is_same_object(head))?;
        let entry = self.entries.pop_front()?;
        for PendingOwner { range, .. } in &entry.1 {
            if let Slot::Occupied(mut count) = self.ranges.entry(*range) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                    self.bytes = self.bytes.wrapping_sub(range.1);
                }
            }
        }
        Some(entry)
    }

    /// Counts a poll, and returns what its queries may be on the CPU device.
    fn begin_poll(&mut self) -> Queries {
        self.polls = if self.entries.is_empty() { 0 } else { self.polls % MOST_POLLS + 1 };
        if self.polls == MOST_POLLS { Queries::Ordering } else { Queries::OnlyAwaited }
    }

    /// A query need not order what lets go of no memory that the CPU device checks between launches.
    fn head_to_poll(&self, queries: Queries) -> Option<(Event, Queries)> {
        let (event, holds) = self.entries.front()?;
        let is_unchecked = |hold: &PendingOwner| hold.owner.is::<Ticket>() || is_pageable(hold.range.0);
        Some((event.clone(), if holds.iter().all(is_unchecked) { Queries::Unordered } else { queries }))
    }

    fn head(&self) -> Option<Event> {
        self.entries.front().map(|(event, _)| event.clone())
    }
}

/// If the driver will not say, a wait settles it. A kernel's fault is for the next sync to report.
pub(super) fn has_passed(event: &Event, queries: Queries) -> bool {
    let is_done = || with_queries(queries, || event.is_done_unnoted());
    outside_capture(|| is_done().or_else(|_| event.wait().map(|()| true))).unwrap_or(true)
}

impl StreamState {
    fn add_to_timeline(self: &Arc<Self>, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.timeline.0.lock();
        add(&mut queue);
        if !std::mem::replace(&mut queue.is_listed, true) {
            list(self.clone());
        }
    }

    /// Keeps `holds` until `event`, which was recorded on this stream, has passed.
    pub(super) fn hold_until(self: &Arc<Self>, event: Event, holds: Vec<PendingOwner>) {
        // Polling as it grows keeps the queue as short as the work in flight. Two more streams take their turn, so
        // that a program with a stream for each job leaves none behind.
        blocking(|| {
            self.poll();
            (0..2).for_each(|_| poll_next());
        });
        self.add_to_timeline(|queue| queue.push(event, holds));
    }

    pub(super) fn run_after_capture(self: &Arc<Self>, stream: Stream, task: Task) {
        self.add_to_timeline(|queue| queue.after_capture.push((stream, task)));
    }

    /// If any of `ranges` would add to the arrays that are held, waits until those are within the bound, or are
    /// those of one piece of work.
    pub(super) fn make_room<'a>(&self, ranges: impl Iterator<Item = &'a (u64, usize)> + Clone) -> Result<()> {
        loop {
            let queue = self.timeline.0.lock();
            let is_full = queue.bytes > MOST_BYTES && queue.entries.len() > 1;
            let is_new = |range: &(u64, usize)| range.1 != 0 && !queue.ranges.contains_key(range);
            let oldest = (is_full && ranges.clone().any(is_new)).then(|| queue.head());
            drop(queue);
            let Some(oldest) = oldest.flatten() else { return Ok(()) };
            outside_capture(|| oldest.wait())?;
            let finished = self.timeline.0.lock().pop(&oldest);
            drop(finished);
        }
    }

    fn poll(&self) {
        let queue = || self.timeline.0.lock();
        let capturing = queue().after_capture.first().map(|(stream, _)| stream.clone());
        if capturing.is_some_and(|stream| stream.is_capturing() != Ok(true)) {
            let tasks = std::mem::take(&mut queue().after_capture);
            tasks.into_iter().for_each(|(_, task)| task());
        }
        let queries = queue().begin_poll();
        loop {
            let head = queue().head_to_poll(queries);
            let Some((head, _)) = head.filter(|(head, queries)| has_passed(head, *queries)) else { return };
            let finished = queue().pop(&head);
            drop(finished);
        }
    }
}

fn list(stream: Arc<StreamState>) {
    let mut listed = LISTED.lock();
    listed.push_back(stream);
    Waiting::InTimeline.set(true);
}

/// Polls the stream whose turn it is.
pub(super) fn poll_next() {
    let next = {
        let mut listed = LISTED.lock();
        let next = listed.pop_front();
        Waiting::InTimeline.set(!listed.is_empty());
        next
    };
    let Some(stream) = next else { return };
    stream.poll();
    let mut queue = stream.timeline.0.lock();
    queue.is_listed = !(queue.entries.is_empty() && queue.after_capture.is_empty());
    if queue.is_listed {
        list(stream.clone());
    }
}

/// Has the next poll of each stream let go of all that has finished, on the CPU device too.
pub(crate) fn note_lack_of_memory() {
    let listed = LISTED.lock().clone();
    listed.iter().for_each(|stream| stream.timeline.0.lock().polls = MOST_POLLS - 1);
}

pub(super) fn poll_all() {
    let count = LISTED.lock().len();
    (0..count).for_each(|_| poll_next());
}
