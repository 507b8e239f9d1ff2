//! The default streams, and their binding to a context.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock};
use std::thread;

use cupria_sys::driver::{self, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUstream};

use super::{Stream, StreamKind, StreamState};
use crate::{Context, Device, Result, track};

/// Whether the handle means a stream of whichever context is current.
#[inline(always)]
pub(crate) fn is_default(raw: CUstream) -> bool {
    raw.is_null() || raw == CU_STREAM_LEGACY || raw == CU_STREAM_PER_THREAD
}

impl Stream {
    /// The default stream that every blocking stream of the current context waits for.
    pub fn legacy_default() -> Self {
        Self::of_handle(CU_STREAM_LEGACY)
    }

    /// The calling thread's own default stream in the current context.
    pub fn per_thread_default() -> Self {
        Self::of_handle(CU_STREAM_PER_THREAD)
    }

    /// The legacy default stream, or the per-thread one if `CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM`
    /// is set to anything but 0.
    pub fn default_stream() -> &'static Self {
        static CHOSEN: LazyLock<Stream> = LazyLock::new(|| {
            match std::env::var("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM").unwrap_or_default().trim() {
                "" | "0" => Stream::legacy_default(),
                _ => Stream::per_thread_default(),
            }
        });
        &CHOSEN
    }

    /// This stream in a form that can be stored: a default stream is tied to the current context.
    #[inline(always)]
    #[doc(hidden)]
    pub fn bind(&self) -> Result<Cow<'_, Self>> {
        if self.known_state().is_none() {
            if self.is_default() {
                return bind_default(self.raw).map(Cow::Owned);
            }
            self.state()?;
        }
        Ok(Cow::Borrowed(self))
    }

    /// Like [`bind`](Self::bind), but a default stream is that of `device`: in the current context if that is on
    /// `device`, and else in its primary one.
    #[doc(hidden)]
    pub fn bind_to(&self, device: Device) -> Result<Self> {
        if self.known_state().is_some() || !self.is_default() {
            return self.bind().map(Cow::into_owned);
        }
        let is_on_device =
            |stream: &Self| stream.known_state().is_some_and(|state| state.device == device.ordinal());
        if let Some(current) = latest_default(self.raw, true).filter(is_on_device) {
            return Ok(current);
        }
        let is_current = Device::current().is_ok_and(|current| current == Some(device));
        let _scope = if is_current { None } else { Some(device.primary_context()?.enter()?) };
        bind_default(self.raw)
    }

    /// The legacy stream of the current context or, on a thread that has none, of device 0.
    pub(crate) fn of_current_or_first_context() -> Result<Self> {
        bind_default(CU_STREAM_LEGACY)
            .or_else(|_| Self::legacy_default().bind_to(Device::current_or_first()?))
    }

    /// Unlike [`bind`](Self::bind), this asks nothing about another library's stream.
    #[inline(always)]
    pub(super) fn with_default_bound<T>(&self, call: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let bound = self.is_default().then(|| self.bind()).transpose()?;
        call(bound.as_deref().unwrap_or(self))
    }
}

thread_local! {
    /// By handle. Each thread reuses its latest, so that launches on a default stream allocate nothing.
    static LATEST_DEFAULTS: RefCell<[Option<Stream>; 3]> = const { RefCell::new([None, None, None]) };
}

/// The current context's default stream, if this thread has just used it. With no current context, that of a primary
/// one will do if `takes_primary`.
#[inline]
fn latest_default(raw: CUstream, takes_primary: bool) -> Option<Stream> {
    let latest = LATEST_DEFAULTS.try_with(|latest| latest.borrow()[raw.0.addr()].clone()).ok()??;
    let mut context_id = 0;
    // SAFETY: a null context means the current one, and `context_id` is a valid place.
    let has_context = unsafe { driver::cuCtxGetId(CUcontext::default(), &mut context_id) }.is_ok();
    let state = latest.known_state()?;
    let is_right = if has_context {
        state.context_id == context_id
    } else {
        takes_primary && state.context.is_primary() && !latest.is_lost()
    };
    is_right.then_some(latest)
}

/// The current context's default stream.
fn bind_default(raw: CUstream) -> Result<Stream> {
    if let Some(latest) = latest_default(raw, false) {
        return Ok(latest);
    }
    let context = Context::require_current()?;
    let make = |raw, kind| StreamState::new(raw, kind, context.clone()).map(Arc::new);
    let state = if raw == CU_STREAM_PER_THREAD {
        make(raw, StreamKind::PerThread(thread::current().id()))?
    } else {
        track::find_or_add_stream(CU_STREAM_LEGACY, context.unique_id()?, || {
            make(CU_STREAM_LEGACY, StreamKind::Legacy)
        })?
    };
    let bound = Stream { raw, ..Stream::of_state(state) };
    drop(LATEST_DEFAULTS.try_with(|latest| latest.borrow_mut()[raw.0.addr()].replace(bound.clone())));
    Ok(bound)
}
