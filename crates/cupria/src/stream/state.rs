//! The one record of each stream, whichever library created it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use cupria_sys::driver::{self, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUresult, CUstream};

use super::is_capturing;
use crate::context::ContextLifetime;
use crate::error::fetch;
use crate::launch::{Batching, Replays, find_open};
use crate::track::{self, Progress, Timeline};
use crate::{Context, Result};

/// What each launch reads comes first.
#[repr(C)]
pub(crate) struct StreamState {
    pub(crate) lifetime: ContextLifetime,
    pub(crate) context_id: u64,
    /// The ordinal of the context's device.
    pub(crate) device: usize,
    pub(crate) batching: Batching,
    pub(crate) replays: Replays,
    pub(crate) context: Context,
    pub(crate) raw: CUstream,
    pub(crate) kind: StreamKind,
    /// The driver does not tell while the stream is capturing.
    pub(super) is_nonblocking: OnceLock<bool>,
    /// Set from the first cached block that is kept until all are returned, so that an idle sync takes no lock.
    pub(crate) may_have_cached_blocks: AtomicBool,
    pub(crate) progress: Progress,
    pub(crate) timeline: Timeline,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamKind {
    Created,
    Foreign,
    Legacy,
    PerThread(ThreadId),
}

impl StreamState {
    pub(super) fn new(raw: CUstream, kind: StreamKind, context: Context) -> Result<Self> {
        let lifetime = context.lifetime()?;
        let device = context.device().ordinal();
        let context_id = if context.is_primary() { lifetime.id } else { context.unique_id()? };
        let (batching, replays, may_have_cached_blocks, timeline) = Default::default();
        Ok(Self {
            lifetime,
            context_id,
            device,
            batching,
            replays,
            context,
            raw,
            kind,
            is_nonblocking: OnceLock::new(),
            may_have_cached_blocks,
            progress: Progress::new(kind),
            timeline,
        })
    }

    pub(super) fn find_own(raw: CUstream) -> Option<Arc<Self>> {
        find_open(raw).or_else(|| track::find_own_stream(raw)).filter(|own| !own.lifetime.has_ended())
    }

    /// The record of a stream that arrived as a handle, which may be one of this crate's.
    ///
    /// # Safety
    /// The stream must be alive whenever the result is used for work.
    #[cold]
    pub(super) unsafe fn find(raw: CUstream) -> Result<Arc<Self>> {
        crate::device::initialise()?;
        if let Some(own) = Self::find_own(raw) {
            return Ok(own);
        }
        let make = || {
            // SAFETY: the contract keeps the stream alive, and so its context.
            let context = unsafe { Context::from_raw(context_of(raw)?) }?;
            Self::new(raw, StreamKind::Foreign, context).map(Arc::new)
        };
        // The driver reuses handles, and refuses to give the id of a stream that is capturing. A second record of
        // such a stream only costs a needless wait.
        // SAFETY: the contract gives a live stream.
        if unsafe { is_capturing(raw) }? {
            return make();
        }
        // SAFETY: as above, and `fetch` passes a valid pointer.
        let id: u64 = fetch(|id| unsafe { driver::cuStreamGetId(raw, id) })?;
        track::find_or_add_stream(raw, id, make)
    }

    /// The handle that reaches this stream's work from the calling thread. Another thread's default
    /// stream has none, but the legacy stream waits for it.
    #[inline(always)]
    pub(crate) fn reachable(&self) -> CUstream {
        if self.raw == CU_STREAM_PER_THREAD && self.is_another_threads() {
            CU_STREAM_LEGACY
        } else {
            self.raw
        }
    }

    #[inline(never)]
    fn is_another_threads(&self) -> bool {
        self.kind != StreamKind::PerThread(thread::current().id())
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.kind == StreamKind::Foreign
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        if self.kind != StreamKind::Created || self.raw.is_null() {
            return;
        }
        let raw = self.raw;
        let lifetime = self.lifetime;
        let context = self.context.clone();
        let identity = self.may_have_cached_blocks.get_mut().then_some(std::ptr::from_ref(self).addr());
        track::release("a stream", move || {
            // SAFETY: the handle is destroyed only below.
            let freed = identity
                .map_or(Ok(()), |identity| unsafe { context.free_blocks_of_cache(identity, raw, lifetime) });
            if !lifetime.has_ended() {
                // SAFETY: this is the last reference, and the driver lets queued work finish.
                context.releasing(|| Ok(unsafe { driver::cuStreamDestroy(raw) }?))?;
            }
            freed
        });
    }
}

/// # Safety
/// The stream must be alive.
unsafe fn context_of(raw: CUstream) -> Result<CUcontext> {
    // SAFETY: a stream keeps its green context alive, and the places are valid.
    unsafe {
        match fetch(|context| driver::cuStreamGetCtx(raw, context)) {
            // Before CUDA 13, that call refuses a green context's stream.
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_NOT_SUPPORTED) => {
                let green = fetch(|green| driver::cuStreamGetGreenCtx(raw, green))?;
                fetch(|context| driver::cuCtxFromGreenCtx(context, green))
            }
            context => context,
        }
    }
}
