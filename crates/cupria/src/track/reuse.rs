//! Small blocks and events that were dropped, kept for the next ones.
//!
//! The driver would hand out the same block again, but takes 800 ns to free and allocate it. Stream order makes
//! the reuse safe, and the blocks go back before anything in this crate could show that they are out. Making and
//! destroying an event takes the driver 200 ns, and Python two releases of its lock.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use cupria_sys::driver::{self, CU_STREAM_LEGACY, CUmemoryPool, CUstream};
use parking_lot::Mutex;

use crate::context::{ContextLifetime, outside_capture};
use crate::device::cached;
use crate::event::EventState;
use crate::stream::{StreamKind, StreamState};
use crate::try_lock::TryLock;
use crate::{Backend, Context, Device, Error, Result, Stream};

/// Work on larger blocks takes long enough to hide the driver's time.
const LARGEST_BLOCK: usize = 1 << 20;
const MOST_BLOCKS_PER_STREAM: usize = 16;
const MOST_BLOCKS: usize = 64;
/// A pool gives memory back in chunks of this size, so the smallest block pins a whole one.
const CHUNK: u64 = 32 << 20;
/// The blocks of a device lie in so many aligned ranges of that size. Each may overlap two of the pool's chunks,
/// which makes 256 MiB.
const MOST_RANGES: usize = 4;
const MOST_EVENTS: usize = 64;

/// Those of one primary context. Taking or keeping one never waits for a lock.
#[derive(Default)]
pub(crate) struct ReuseCache {
    blocks: Mutex<Vec<Block>>,
    events: TryLock<Events>,
}

struct Block {
    stream: Weak<StreamState>,
    pool: CUmemoryPool,
    address: u64,
    size: usize,
}

#[derive(Default)]
struct Events {
    /// A reset destroys a context's events, and gives it a new id.
    context_id: u64,
    /// Those that were never used, and those that only a new record makes as good as new.
    lists: [Vec<Arc<EventState>>; 2],
}

static IS_ENABLED: OnceLock<bool> = OnceLock::new();

/// Like [`is_reuse_on`], but false until that has been asked.
#[inline]
pub(crate) fn is_reuse_known_on() -> bool {
    IS_ENABLED.get() == Some(&true)
}

/// The CPU device reports a use after a free, so by default it is told of each free at once.
#[inline]
pub(crate) fn is_reuse_on() -> Result<bool> {
    let read = || match std::env::var_os("CUPRIA_REUSE_BUFFERS").unwrap_or_default().to_string_lossy().trim()
    {
        "" => Ok(crate::backend()? == Backend::Gpu),
        "0" => Ok(false),
        "1" => Ok(true),
        other => Err(Error::invalid(format!("CUPRIA_REUSE_BUFFERS must be 0 or 1, not {other:?}"))),
    };
    cached(&IS_ENABLED, read).copied()
}

impl ReuseCache {
    #[inline]
    pub(crate) fn take_event(&self, context_id: u64, may_be_used: bool) -> Option<Arc<EventState>> {
        let mut events = self.events.try_lock()?;
        if events.context_id != context_id {
            let former = std::mem::replace(&mut *events, Events { context_id, ..Events::default() });
            drop(events);
            drop(former);
            return None;
        }
        let [unused, used] = &mut events.lists;
        may_be_used.then(|| used.pop()).flatten().or_else(|| unused.pop())
    }

    /// Takes over the last reference to an event, and drops it if there is no room.
    #[inline]
    pub(crate) fn keep_event(&self, context_id: u64, event: Arc<EventState>, is_used: bool) {
        if let Some(mut events) = self.events.try_lock()
            && events.context_id == context_id
            && events.lists[usize::from(is_used)].len() < MOST_EVENTS
        {
            events.lists[usize::from(is_used)].push(event);
        }
    }
}

impl Context {
    /// Frees the blocks that the stream with this identity holds.
    ///
    /// # Safety
    /// `stream` must be its handle, and be alive unless `lifetime` has ended.
    pub(crate) unsafe fn free_blocks_of_cache(
        &self,
        identity: usize,
        stream: CUstream,
        lifetime: ContextLifetime,
    ) -> Result<()> {
        let Some(reuse_cache) = self.reuse_cache() else { return Ok(()) };
        let blocks: Vec<_> = reuse_cache
            .blocks
            .lock()
            .extract_if(.., |block| block.stream.as_ptr().addr() == identity)
            .collect();
        // Memory from a pool outlives a reset, which its stream does not.
        let scope = lifetime.has_ended().then(|| self.enter()).transpose()?;
        let stream = if scope.is_some() { CU_STREAM_LEGACY } else { stream };
        // SAFETY: no buffer has these blocks any more, and their last uses were on this stream.
        let free = |block: &Block| unsafe { driver::cuMemFreeAsync(block.address, stream) };
        outside_capture(|| Ok(blocks.iter().map(free).fold(Ok(()), std::result::Result::and)?))
    }
}

fn has_room(blocks: &[Block], new: &Block) -> bool {
    let range = new.address / CHUNK;
    let has_few_ranges = || {
        let mut ranges: smallvec::SmallVec<[_; MOST_BLOCKS]> =
            blocks.iter().map(|block| block.address / CHUNK).collect();
        ranges.sort_unstable();
        ranges.dedup();
        ranges.len() < MOST_RANGES
    };
    let is_among_few = blocks.len() < MOST_RANGES
        || (blocks.len() < MOST_BLOCKS
            && blocks.iter().filter(|block| block.stream.ptr_eq(&new.stream)).count()
                < MOST_BLOCKS_PER_STREAM
            && (blocks.iter().any(|block| block.address / CHUNK == range) || has_few_ranges()));
    is_among_few && (new.address + new.size as u64 - 1) / CHUNK == range
}

impl StreamState {
    /// Other libraries' streams can end without notice.
    #[inline]
    fn reuse_cache(&self) -> Option<&ReuseCache> {
        self.context.reuse_cache().filter(|_| self.kind == StreamKind::Created)
    }

    #[inline]
    pub(crate) fn caches_blocks_of(&self, size: usize) -> Result<bool> {
        Ok(size <= LARGEST_BLOCK && self.reuse_cache().is_some() && is_reuse_on()?)
    }

    #[inline]
    pub(crate) fn take_cached_block(&self, pool: CUmemoryPool, size: usize) -> Option<u64> {
        let mut blocks = self.reuse_cache()?.blocks.try_lock()?;
        let suits = |block: &Block| block.size == size && block.pool == pool && block.stream.as_ptr() == self;
        let index = blocks.iter().rposition(suits)?;
        Some(blocks.swap_remove(index).address)
    }

    /// Takes over the freeing of a block, unless it returns `false`.
    ///
    /// # Safety
    /// The block must be from `pool`, have no other owner, and have been used on this stream alone.
    #[inline]
    pub(crate) unsafe fn cache_block(
        self: &Arc<Self>,
        pool: CUmemoryPool,
        address: u64,
        size: usize,
    ) -> bool {
        let Some(mut blocks) = self.reuse_cache().and_then(|reuse_cache| reuse_cache.blocks.try_lock())
        else {
            return false;
        };
        let block = Block { stream: Arc::downgrade(self), pool, address, size };
        let has_room = has_room(&blocks, &block);
        if has_room {
            blocks.push(block);
            self.may_have_cached_blocks.store(true, Ordering::Relaxed);
        }
        has_room
    }

    /// Frees the blocks that this stream holds, unless that would put the frees in a graph.
    #[inline(always)]
    pub(crate) fn free_cached_blocks(self: &Arc<Self>) -> Result<()> {
        if self.may_have_cached_blocks.load(Ordering::Relaxed) {
            self.free_cached_blocks_now().map(drop)
        } else {
            Ok(())
        }
    }

    /// Returns whether they are freed.
    #[inline(never)]
    fn free_cached_blocks_now(self: &Arc<Self>) -> Result<bool> {
        let stream = Stream::of_state(self.clone());
        let _visit = self.visit();
        if !stream.is_lost() && stream.is_capturing()? {
            return Ok(false);
        }
        self.may_have_cached_blocks.store(false, Ordering::Relaxed);
        // SAFETY: `self` keeps the stream alive.
        unsafe { self.context.free_blocks_of_cache(stream.identity(), self.raw, stream.lifetime()) }
            .map(|()| true)
    }
}

/// Frees the blocks of `pool`, or of every pool, that any stream holds. Returns a stream that still has some
/// because it is capturing, if there is one.
pub(crate) fn free_all_cached_blocks(pool: Option<CUmemoryPool>) -> Result<Option<Stream>> {
    if driver::forked() {
        return Ok(None);
    }
    let mut holders = Vec::<Weak<StreamState>>::new();
    for reuse_cache in Device::all()?.filter_map(|device| device.primary_context_if_created()?.reuse_cache())
    {
        for block in
            reuse_cache.blocks.lock().iter().filter(|block| pool.is_none_or(|pool| pool == block.pool))
        {
            if !holders.iter().any(|holder| holder.ptr_eq(&block.stream)) {
                holders.push(block.stream.clone());
            }
        }
    }
    holders.iter().filter_map(Weak::upgrade).try_fold(None, |capturing, holder| {
        Ok(if holder.free_cached_blocks_now()? { capturing } else { Some(Stream::of_state(holder)) })
    })
}
