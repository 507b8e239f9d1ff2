//! Which streams have used an allocation, so that its free can wait for them.
//!
//! Recording an event at every use would add a third to the cost of a launch. Instead a use only notes
//! its stream, which for a known stream is one comparison, and events are recorded at the free.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::context::outside_capture;
use crate::lifetime::{self, lock};
use crate::{Result, Stream};

/// A long-lived buffer must not keep every stream that it ever met; past this many, idle ones are let go.
const PRUNE_AT: usize = 16;

pub(super) struct Uses {
    /// Identities of streams that need no noting: the first is the free's, the rest were noted lately.
    known: [AtomicUsize; 4],
    streams: Mutex<Streams>,
}

/// All of these are bound, in the sense of [`Stream::bind`].
#[derive(Clone, Default)]
pub(super) struct Streams {
    /// The stream that the allocation is freed on.
    pub(super) free_on: Option<Stream>,
    pub(super) others: Vec<Stream>,
}

impl Streams {
    pub(super) fn all(&self) -> impl Iterator<Item = &Stream> {
        self.free_on.iter().chain(&self.others)
    }
}

impl Uses {
    #[inline]
    pub(super) fn new(free_on: Option<Stream>) -> Self {
        let identity = free_on.as_ref().and_then(Stream::identity).unwrap_or(0);
        Self {
            known: [identity, 0, 0, 0].map(AtomicUsize::new),
            streams: Mutex::new(Streams { free_on, others: Vec::new() }),
        }
    }

    /// Notes a use on a bound stream. Call it after the work is enqueued, or pruning could miss the work.
    #[inline(always)]
    pub(super) fn note(&self, stream: &Stream) {
        if let Some(identity) = stream.identity()
            && !self.known.iter().any(|known| known.load(Ordering::SeqCst) == identity)
        {
            self.note_new(stream, identity);
        }
    }

    #[cold]
    fn note_new(&self, stream: &Stream, identity: usize) {
        let mut streams = lock(&self.streams);
        let known_at = streams.others.iter().position(|other| other.identity() == Some(identity));
        let position = known_at.unwrap_or_else(|| {
            streams.others.push(stream.clone());
            streams.others.len() - 1
        });
        self.known[1 + position % 3].store(identity, Ordering::SeqCst);
        let is_crowded = known_at.is_none() && streams.others.len().is_multiple_of(PRUNE_AT);
        drop(streams);
        if is_crowded {
            lifetime::blocking(|| self.forget_idle());
        }
    }

    fn forget_idle(&self) {
        let is_idle = |stream: &Stream| -> Result<bool> {
            Ok(!stream.is_capturing()? && outside_capture(|| stream.is_idle())?)
        };
        let mut streams = lock(&self.streams);
        // From here on a use waits for the lock, so each is either seen by a query or noted afresh.
        self.known[1..].iter().for_each(|known| known.store(0, Ordering::SeqCst));
        let idle: Vec<_> = streams.others.extract_if(.., |stream| is_idle(stream) == Ok(true)).collect();
        // Dropping a stream can run its owner's code, which must not happen under the lock.
        drop(streams);
        drop(idle);
    }

    /// Changes the stream of the free, which will still wait for the former one.
    pub(super) fn set_free_stream(&self, stream: Stream) {
        let former = {
            let mut streams = lock(&self.streams);
            self.known[0].store(stream.identity().unwrap_or(0), Ordering::SeqCst);
            streams.free_on.replace(stream)
        };
        if let Some(former) = former {
            self.note(&former);
        }
    }

    pub(super) fn snapshot(&self) -> Streams {
        lock(&self.streams).clone()
    }

    #[inline]
    pub(super) fn take(&mut self) -> Streams {
        self.streams.get_mut().map(std::mem::take).unwrap_or_default()
    }
}
