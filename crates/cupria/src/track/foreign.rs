//! Other libraries' streams: one record for each, however it arrived, and the stream that an array belongs to.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use cupria_sys::driver::CUstream;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::SharedOwner;
use crate::stream::{StreamState, is_default};
use crate::{Device, Result, Stream};

/// So many records are kept with no holder, since a program may wrap its library's stream anew for each call.
const MOST_RECENT: usize = 16;

/// A handle, and what tells apart the streams that have had it: the stream's id or, for a default stream, its
/// context's. A stream that this crate created needs none.
type Key = (usize, Option<u64>);

#[derive(Default)]
struct Registry {
    streams: FxHashMap<Key, Weak<StreamState>>,
    prune_at: usize,
    recent: VecDeque<Arc<StreamState>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Registry {
    fn add(&mut self, key: Key, state: &Arc<StreamState>) {
        if self.streams.len() >= self.prune_at {
            self.streams.retain(|_, state| state.strong_count() > 0);
            self.prune_at = 2 * self.streams.len() + MOST_RECENT;
        }
        self.streams.insert(key, Arc::downgrade(state));
    }
}

/// Lets a stream of this crate's be recognised when its handle comes back from another library.
pub(crate) fn register_stream(state: &Arc<StreamState>) {
    REGISTRY.lock().add((state.raw.0.addr(), None), state);
}

fn find(key: Key) -> Option<Arc<StreamState>> {
    REGISTRY.lock().streams.get(&key).and_then(Weak::upgrade)
}

pub(crate) fn find_own_stream(raw: CUstream) -> Option<Arc<StreamState>> {
    find((raw.0.addr(), None))
}

pub(crate) fn own_streams() -> Vec<Arc<StreamState>> {
    let registry = REGISTRY.lock();
    registry
        .streams
        .iter()
        .filter(|((_, id), _)| id.is_none())
        .filter_map(|(_, state)| state.upgrade())
        .collect()
}

/// The record of the stream with this handle and id, which `make` gives the first time.
pub(crate) fn find_or_add_stream(
    raw: CUstream,
    id: u64,
    make: impl FnOnce() -> Result<Arc<StreamState>>,
) -> Result<Arc<StreamState>> {
    let key = (raw.0.addr(), Some(id));
    if let Some(found) = find(key) {
        return Ok(found);
    }
    let state = make()?;
    let mut registry = REGISTRY.lock();
    registry.add(key, &state);
    // A record would keep any other context from being destroyed.
    if state.context.is_primary() {
        registry.recent.push_back(state.clone());
    }
    let oldest = (registry.recent.len() > MOST_RECENT).then(|| registry.recent.pop_front());
    drop(registry);
    drop(oldest);
    Ok(state)
}

/// A library of arrays that has a current stream, as PyTorch and CuPy have.
///
/// # Safety
/// `current_stream` must give a default stream or one that lives until this thread next calls the library.
/// `is_stream_ordered` may be true only if the library reuses a freed array's memory in that stream's order.
pub unsafe trait ArrayLibrary: Sync {
    /// The stream on which the calling thread's work with the library goes to this device.
    fn current_stream(&self, device: usize) -> Result<CUstream>;

    /// Whether its allocator is stream-ordered, so that work which its stream waits for need not hold an array.
    fn is_stream_ordered(&self) -> bool;
}

/// Asks an array, given what keeps it alive, for the stream that it belongs to now. `None` if it does not say.
pub type AskArray = fn(&SharedOwner) -> Result<Option<CUstream>>;

/// The stream that another library's array belongs to. Work on the array is ordered with it in both directions.
#[derive(Clone, Copy)]
pub struct Producer {
    stream: CUstream,
    device: Option<usize>,
    source: Source,
}

/// Where work that is repeated learns the stream each time.
#[derive(Clone, Copy)]
enum Source {
    Fixed,
    Library(&'static dyn ArrayLibrary),
    /// The work has no array of the library's, so only a capture on its stream matters.
    CapturesOf(&'static dyn ArrayLibrary),
    /// The array at this address.
    Array(u64, AskArray),
}

impl Producer {
    /// A stream that stays the array's own. A default one is that of `device`, or else of the work's device.
    #[inline]
    pub fn new(stream: CUstream, device: Option<usize>) -> Self {
        Self { stream, device, source: Source::Fixed }
    }

    /// The current stream of `library`, which work that is repeated asks again each time.
    #[inline]
    pub fn of_library(library: &'static dyn ArrayLibrary, stream: CUstream, device: usize) -> Self {
        Self { stream, device: Some(device), source: Source::Library(library) }
    }

    /// Has work that is repeated ask the array at `address` for its stream each time.
    pub fn asking(self, address: u64, ask: AskArray) -> Self {
        Self { source: Source::Array(address, ask), ..self }
    }

    /// Orders the work with the library's stream only while that is capturing, so that it is captured too.
    pub fn only_for_captures(self) -> Self {
        let Source::Library(library) = self.source else { return self };
        Self { source: Source::CapturesOf(library), ..self }
    }

    /// The stream's handle.
    #[inline(always)]
    pub fn stream(&self) -> CUstream {
        self.stream
    }

    /// The ordinal of the array's device, if that is known.
    #[inline(always)]
    pub fn device(&self) -> Option<usize> {
        self.device
    }

    /// Whether both stand for one stream, now and whenever they are asked again.
    #[inline(always)]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.device == other.device
            && match (self.source, other.source) {
                (Source::Library(own), Source::Library(other))
                | (Source::CapturesOf(own), Source::CapturesOf(other)) => std::ptr::addr_eq(own, other),
                (Source::Fixed, Source::Fixed) => self.stream == other.stream,
                (Source::Array(own, _), Source::Array(its, _)) => own == its && self.stream == other.stream,
                _ => false,
            }
    }

    #[inline(always)]
    pub(super) fn is_stream_ordered(&self) -> bool {
        matches!(self.source, Source::Library(library) if library.is_stream_ordered())
    }

    pub(crate) fn needs_its_array(&self) -> bool {
        matches!(self.source, Source::Array(..))
    }

    pub(super) fn is_only_for_captures(&self) -> bool {
        matches!(self.source, Source::CapturesOf(_))
    }

    /// The same producer, with the stream that it has now.
    pub(super) fn refreshed(self, array: Option<&SharedOwner>) -> Result<Self> {
        let stream = match (self.source, self.device, array) {
            (Source::Library(library) | Source::CapturesOf(library), Some(device), _) => {
                library.current_stream(device)?
            }
            (Source::Array(_, ask), _, Some(array)) => ask(array)?.unwrap_or(self.stream),
            _ => self.stream,
        };
        Ok(Self { stream, ..self })
    }

    /// Whether this is known to be `stream`, which is bound.
    #[inline(always)]
    pub(super) fn is(&self, stream: &Stream) -> bool {
        let is_on = |ordinal| stream.known_state().is_some_and(|state| state.device == ordinal);
        stream.has_handle(self.stream)
            && stream.reachable() == stream.raw_for_call()
            && (!is_default(self.stream) || self.device.is_none_or(is_on))
    }

    /// The stream itself. `device` is that of the work.
    ///
    /// # Safety
    /// It must be a default stream, or live for as long as the result is in use.
    pub(crate) unsafe fn bind(&self, device: Device) -> Result<Stream> {
        // SAFETY: the contract keeps the stream alive while the result is in use.
        unsafe { Stream::from_raw(self.stream, None) }.bind_to(self.device.map_or(Ok(device), Device::new)?)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Producer({:p} on {:?})", self.stream.0, self.device)
    }
}
