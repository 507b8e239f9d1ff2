//! What a buffer and its slices share, and how that is freed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cupria_sys::driver::CUmemoryPool;

use super::pool::Import;
use super::{MemoryPool, MemoryResource};
use crate::context::{ContextLifetime, outside_capture};
use crate::cpu_device::Queries;
use crate::track::{self, Capture, Gone, Postponed, Uses, Work};
use crate::{Result, SharedOwner, Stream};

/// What each launch reads comes first.
#[repr(C)]
pub(super) struct Allocation {
    /// A bit for each device that is known to reach it.
    pub(super) reached_by: AtomicU64,
    pub(super) uses: Uses,
    pub(super) address: u64,
    pub(super) size: usize,
    pub(super) lifetime: ContextLifetime,
    pub(super) source: Source,
}

pub(super) enum Source {
    Resource(Arc<dyn MemoryResource>),
    /// From this pool, and fit to be one of its stream's cached blocks.
    Reusable(Arc<dyn MemoryResource>, CUmemoryPool),
    /// A graph's own memory, and the capture that allocated it.
    Graph(Arc<dyn MemoryResource>, Option<u64>),
    /// No bytes were asked of the resource, so none go back to it.
    Empty(Arc<dyn MemoryResource>),
    Imported(Arc<Import>),
    Foreign(Option<SharedOwner>),
}

impl Source {
    #[inline]
    pub(super) fn of(resource: Arc<dyn MemoryResource>, stream: Option<&Stream>) -> Self {
        if !resource.is_part_of_graph() {
            return Self::Resource(resource);
        }
        Self::Graph(resource, stream.and_then(|stream| stream.capture_id().ok()?))
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        if let Source::Reusable(_, pool) = self.source
            && let Some(stream) = self.uses.sole_stream().and_then(Stream::known_state)
            // SAFETY: the last reference to the block is gone, and no other stream has used it.
            && unsafe { stream.cache_block(pool, self.address, self.size) }
        {
            return;
        }
        self.free(false);
    }
}

impl Allocation {
    /// See [`Buffer::free_before_drop`](super::Buffer::free_before_drop).
    ///
    /// # Safety
    /// As for that.
    pub(super) unsafe fn free_before_drop(&self) {
        if let Source::Resource(resource) = &self.source
            && resource.is_stream_ordered()
            && self.uses.note_gone(Gone::WithACycle)
        {
            let block = Block { resource: resource.clone(), address: self.address, size: self.size };
            // SAFETY: that is all the work that has used the allocation, and later work is refused.
            self.uses.snapshot().release(WHAT, move |work| unsafe { block.free_in_stream(work) });
        }
    }

    /// Leaves nothing for a later call to free.
    pub(super) fn free(&mut self, may_wait: bool) {
        let address = self.address;
        let size = self.size;
        let lifetime = self.lifetime;
        let work = self.uses.take();
        let block = |resource| Block { resource, address, size };
        match std::mem::replace(&mut self.source, Source::Foreign(None)) {
            Source::Resource(_) if self.uses.gone().is_some() => {}
            Source::Resource(resource) if !resource.is_stream_ordered() => {
                let block = block(resource);
                // SAFETY: `work` is all that has used the allocation.
                work.release(WHAT, move |work| unsafe { block.free_when_idle(&work, lifetime, may_wait) });
            }
            Source::Resource(resource) | Source::Reusable(resource, _) => {
                let block = block(resource);
                // SAFETY: as above.
                work.release(WHAT, move |work| unsafe { block.free_in_stream(work) });
            }
            Source::Graph(resource, capture) => {
                let block = block(resource);
                // SAFETY: as above.
                lifetime.release(WHAT, move || unsafe { block.free_graph_memory(work, capture, may_wait) });
            }
            Source::Imported(import) => work.retire(import),
            Source::Foreign(Some(owner)) => work.retire(owner),
            Source::Foreign(None) | Source::Empty(_) => {}
        }
    }
}

const WHAT: &str = "a buffer";

/// An allocation whose last reference is gone.
struct Block {
    resource: Arc<dyn MemoryResource>,
    address: u64,
    size: usize,
}

/// Frees a block when dropped, which is after its uses have finished.
struct FreeOnDrop(Option<Block>);

impl Drop for FreeOnDrop {
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            // SAFETY: this is dropped only once the block's uses have finished.
            track::release(WHAT, move || unsafe { block.deallocate(None) });
        }
    }
}

impl Block {
    /// # Safety
    /// Its uses must have finished, or come before the present end of `stream`.
    #[inline]
    unsafe fn deallocate(self, stream: Option<&Stream>) -> Result<()> {
        // SAFETY: the allocation is the resource's, and `self` is consumed, so it is freed once.
        unsafe { self.resource.deallocate(self.address, self.size, stream) }
    }

    /// Other resources may count on a prompt call, and other libraries may destroy a stream that has no owner here.
    fn may_be_freed_later_on(&self, stream: &Stream) -> bool {
        self.resource.as_pool().is_some()
            && self.size <= track::MOST_DELAYED_BYTES
            && stream.is_kept_alive() == Ok(true)
    }

    /// # Safety
    /// `work` must have all the block's uses, and come from [`Work::release`].
    #[inline]
    unsafe fn free_in_stream(self, mut work: Work) -> Result<()> {
        work.forget_ordered_uses();
        // A failure before the free is reported after it, so that nothing leaks.
        let earlier = match &work.free_on {
            _ if !work.has_other_uses() => Ok(()),
            Some(stream) if work.may_spin() && self.may_be_freed_later_on(stream) => {
                let pool = Arc::as_ptr(&self.resource).addr();
                // SAFETY: its uses on other streams come before the free's stream when this is called.
                return track::delay_free(work, pool, self.size, |stream| unsafe { self.deallocate(stream) });
            }
            // If no event can be had, waiting on the host gives the same order.
            Some(stream) => work.precede(stream).or_else(|_| outside_capture(|| work.sync())),
            None => {
                work.retire(Arc::new(FreeOnDrop(Some(self))));
                return Ok(());
            }
        };
        let is_plain = self.resource.as_pool().is_some_and(MemoryPool::has_plain_blocks);
        // SAFETY: its uses on other streams come before the free's stream now, which the release has checked.
        let freed = unsafe {
            match &work.free_on {
                Some(stream) if is_plain => MemoryPool::free_unchecked(self.address, stream),
                stream => self.deallocate(stream.as_ref()),
            }
        };
        freed.and(earlier)
    }

    /// # Safety
    /// As for [`free_in_stream`](Self::free_in_stream).
    unsafe fn free_when_idle(self, work: &Work, lifetime: ContextLifetime, may_wait: bool) -> Result<()> {
        let events = work.pending_events(Queries::OnlyAwaited);
        let bytes = self.size;
        let context = work.free_on.as_ref().and_then(|stream| stream.context().ok());
        let free = move || {
            if lifetime.has_ended() {
                return Ok(());
            }
            // A kernel's fault is for the program's own sync to report.
            events.iter().for_each(|(_, event)| _ = outside_capture(|| event.wait()));
            let _scope = context.as_ref().and_then(|context| context.enter().ok());
            // SAFETY: its uses have just been waited for.
            unsafe { self.deallocate(None) }
        };
        if may_wait {
            return free();
        }
        Postponed::new(WHAT, bytes, free).enqueue();
        Ok(())
    }

    /// # Safety
    /// As for [`free_in_stream`](Self::free_in_stream).
    unsafe fn free_graph_memory(self, work: Work, capture: Option<u64>, may_wait: bool) -> Result<()> {
        let Some(origin) = &work.free_on else { return Ok(()) };
        if let Some(id) = capture.filter(|&id| origin.capture_id() == Ok(Some(id))) {
            let stream = origin.successor_in(id);
            let ordered = work.join_captured(&stream, id);
            // SAFETY: its uses are all in this capture, and come before the free's node.
            return unsafe { self.deallocate(Some(&stream)) }.and(ordered);
        }
        let context = origin.context()?;
        let lifetime = origin.lifetime();
        let bytes = self.size;
        let contexts = vec![context.clone()];
        let free = move || {
            if lifetime.has_ended() {
                return Ok(());
            }
            let _scope = context.enter()?;
            // SAFETY: outside a capture the resource waits for the device.
            unsafe { self.deallocate(Some(&Stream::legacy_default())) }
        };
        if may_wait && !Capture::is_any_open() {
            return free();
        }
        Postponed::new(WHAT, bytes, free).after_sync_of(contexts).enqueue();
        Ok(())
    }
}
