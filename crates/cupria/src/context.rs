//! Contexts, and the scopes that enter one without disturbing the caller's.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use cupria_sys::driver::{self, CUcontext, CUresult, CUstreamCaptureMode};
use parking_lot::Mutex;

use crate::error::fetch;
use crate::track::{Capture, ReuseCache};
use crate::{Device, Error, Resource, Result, track};

/// An address space on a device, with the streams, events and code that live in it.
///
/// Nearly every program uses only [`Device::primary_context`].
#[derive(Clone)]
pub struct Context(Arc<ContextState>);

struct ContextState {
    raw: CUcontext,
    device: Device,
    origin: Origin,
    /// When the latest sync began, by the tracker's clock.
    synced_at: AtomicU64,
}

enum Origin {
    Primary(ReuseCache),
    /// A share of the primary context, which is never released.
    Green(driver::CUgreenCtx, ContextLifetime),
    /// Another library created it, and keeps it alive.
    Borrowed,
}

impl Drop for ContextState {
    fn drop(&mut self) {
        let raw = self.raw;
        let device = self.device.raw();
        match self.origin {
            Origin::Primary(_) => track::release("a context", move || {
                // SAFETY: balances the retain that made this state.
                Ok(unsafe { driver::cuDevicePrimaryCtxRelease(device) }?)
            }),
            Origin::Green(green, lifetime) => lifetime.release("a green context", move || {
                let left = if current_raw() == Ok(raw) { Context::clear_current() } else { Ok(()) };
                // SAFETY: this is the last reference, and each stream and event had one.
                outside_capture(|| Ok(unsafe { driver::cuGreenCtxDestroy(green) }?))?;
                left
            }),
            Origin::Borrowed => {}
        }
    }
}

/// So that a green context that is met as the current one is held, not borrowed.
static GREEN: Mutex<Vec<(CUcontext, Weak<ContextState>)>> = Mutex::new(Vec::new());

impl Device {
    /// A context whose work runs on the given share of the device. Needs CUDA 12.4.
    pub fn create_green_context(self, resources: &[Resource]) -> Result<Context> {
        if resources.is_empty() {
            return Err(Error::invalid("a green context needs at least one resource"));
        }
        let mut raw: Vec<_> =
            resources.iter().map(|resource| resource.raw_on(self)).collect::<Result<_>>()?;
        let lifetime = self.primary_context()?.lifetime()?;
        let flags = driver::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        // SAFETY: the array has that length, and `fetch` passes valid pointers.
        let green = unsafe {
            let description = fetch(|description| {
                driver::cuDevResourceGenerateDesc(description, raw.as_mut_ptr(), raw.len() as u32)
            })?;
            fetch(|green| driver::cuGreenCtxCreate(green, description, self.raw(), flags))?
        };
        let mut state = ContextState {
            raw: CUcontext(std::ptr::dangling_mut()),
            device: self,
            origin: Origin::Green(green, lifetime),
            synced_at: 0.into(),
        };
        // SAFETY: the green context is alive, and `fetch` passes a valid pointer.
        state.raw = fetch(|raw| unsafe { driver::cuCtxFromGreenCtx(raw, green) })?;
        let context = Arc::new(state);
        let mut known = GREEN.lock();
        known.retain(|(_, context)| context.strong_count() > 0);
        known.push((context.raw, Arc::downgrade(&context)));
        Ok(Context(context))
    }
}

#[inline(always)]
fn current_raw() -> Result<CUcontext> {
    // SAFETY: `fetch` passes a valid pointer.
    fetch(|raw| unsafe { driver::cuCtxGetCurrent(raw) })
}

impl Context {
    fn assemble(raw: CUcontext, device: Device, origin: Origin) -> Self {
        Self(Arc::new(ContextState { raw, device, origin, synced_at: 0.into() }))
    }

    pub(crate) fn retain_primary(device: Device) -> Result<Self> {
        // SAFETY: `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuDevicePrimaryCtxRetain(raw, device.raw()) })?;
        Ok(Self::assemble(raw, device, Origin::Primary(ReuseCache::default())))
    }

    /// This thread's current context, whoever made it current.
    pub fn current() -> Result<Option<Self>> {
        crate::device::initialise()?;
        let raw = current_raw()?;
        // SAFETY: the driver reports it as current, and its creator keeps a context alive while in use.
        (!raw.is_null()).then(|| unsafe { Self::from_raw(raw) }).transpose()
    }

    /// The current context, or device 0's primary one on a thread that has none.
    #[doc(hidden)]
    pub fn current_or_first() -> Result<Self> {
        Self::current()?.map_or_else(|| Device::new(0)?.primary_context().cloned(), Ok)
    }

    pub(crate) fn require_current() -> Result<Self> {
        Self::current()?.ok_or_else(|| {
            Error::driver(
                CUresult::CUDA_ERROR_INVALID_CONTEXT,
                "no context is current on this thread; call set_current() on a Device first",
            )
        })
    }

    /// Wraps a context that another library made. A primary context is recognised, and retained.
    ///
    /// # Safety
    /// `raw` must be a live context, and stay so while the result or anything made from it is in use.
    pub unsafe fn from_raw(raw: CUcontext) -> Result<Self> {
        let mut retained = Device::all()?.filter_map(Device::primary_context_if_created);
        if let Some(primary) = retained.find(|primary| primary.raw() == raw) {
            return Ok(primary.clone());
        }
        if let Some(green) =
            GREEN.lock().iter().filter(|(known, _)| *known == raw).find_map(|(_, green)| green.upgrade())
        {
            return Ok(Self(green));
        }
        let device = {
            // SAFETY: the contract gives a live context.
            let _scope = unsafe { Scope::enter(raw) }?;
            Device::current_or_first()?
        };
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: both pointers are valid.
        unsafe { driver::cuDevicePrimaryCtxGetState(device.raw(), &mut flags, &mut is_active) }?;
        if is_active != 0 && device.primary_context()?.raw() == raw {
            return device.primary_context().cloned();
        }
        Ok(Self::assemble(raw, device, Origin::Borrowed))
    }

    /// The driver's handle.
    #[inline]
    pub fn raw(&self) -> CUcontext {
        self.0.raw
    }

    /// The driver's handle, if this is a green context of this crate's.
    pub fn raw_green(&self) -> Option<driver::CUgreenCtx> {
        if let Origin::Green(green, _) = self.0.origin { Some(green) } else { None }
    }

    /// Only a primary context has any, since it is never destroyed.
    #[inline]
    pub(crate) fn reuse_cache(&self) -> Option<&ReuseCache> {
        if let Origin::Primary(reuse_cache) = &self.0.origin { Some(reuse_cache) } else { None }
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.reuse_cache().is_some()
    }

    pub(crate) fn is_same_object(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether a sync of this context waits for the work in `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_primary() && other.raw_green().is_some() && self.device() == other.device())
    }

    /// The device that the context is on.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether this is the calling thread's current context.
    pub fn is_current(&self) -> Result<bool> {
        Ok(current_raw()? == self.raw())
    }

    /// Makes this the calling thread's current context, in place of any other.
    #[inline]
    pub fn set_current(&self) -> Result<()> {
        self.lifetime()?;
        // SAFETY: `self` keeps the context alive.
        Ok(unsafe { driver::cuCtxSetCurrent(self.raw()) }?)
    }

    /// Leaves the calling thread without the context that is current, as it was before any was set.
    pub fn clear_current() -> Result<()> {
        crate::device::initialise()?;
        // SAFETY: a null context unbinds the current one.
        Ok(unsafe { driver::cuCtxSetCurrent(CUcontext::default()) }?)
    }

    /// Makes this context current until the returned scope is dropped.
    #[inline(always)]
    pub fn enter(&self) -> Result<Scope<'_>> {
        self.lifetime()?;
        self.enter_unchecked()
    }

    /// For a caller that has just checked the context's [`ContextLifetime`].
    #[inline(always)]
    pub(crate) fn enter_unchecked(&self) -> Result<Scope<'_>> {
        // SAFETY: the scope borrows `self`, which keeps the context alive.
        unsafe { Scope::enter(self.raw()) }
    }

    /// Launches on one of this context's own streams, not a default one. The driver takes the context from
    /// the stream, but does not promise to, so a refusal outside the context gets a second try inside it.
    #[inline(always)]
    pub(crate) fn entering_if_refused(
        &self,
        enqueue: impl Fn() -> Result<(), driver::Error> + Copy,
    ) -> Result<()> {
        match enqueue() {
            Ok(()) => Ok(()),
            Err(refusal) => self.try_again_inside(refusal, enqueue),
        }
    }

    #[cold]
    #[inline(never)]
    fn try_again_inside(
        &self,
        refusal: driver::Error,
        enqueue: impl Fn() -> Result<(), driver::Error>,
    ) -> Result<()> {
        let may_be_the_cause = matches!(
            refusal.status(),
            Some(
                CUresult::CUDA_ERROR_INVALID_CONTEXT
                    | CUresult::CUDA_ERROR_INVALID_HANDLE
                    | CUresult::CUDA_ERROR_INVALID_VALUE
                    | CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED
            )
        );
        match may_be_the_cause.then(|| self.enter_unchecked()) {
            Some(Ok(scope)) if scope.pushed => Ok(enqueue()?),
            _ => Err(refusal.into()),
        }
    }

    /// Releases something inside this context. If that cannot be entered it still tries, rather than leak.
    #[inline(always)]
    pub(crate) fn releasing(&self, release: impl FnOnce() -> Result<()>) -> Result<()> {
        let scope = self.enter_unchecked();
        release().and(scope.map(drop))
    }

    /// Waits for all work in this context, and then releases what waited for the device to be idle.
    pub fn sync(&self) -> Result<()> {
        // What this lets go of may enqueue frees, which the wait should cover.
        track::run_deferred();
        let returned = track::free_all_cached_blocks(None);
        self.wait_until_idle()?;
        if track::has_delayed_frees() {
            track::run_deferred();
            self.wait_until_idle()?;
        }
        track::run_deferred();
        track::release_idle();
        returned.map(drop)
    }

    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        track::check_may_wait()?;
        let _scope = self.enter()?;
        let _visit = crate::launch::hold_all_batches();
        Capture::check_none_open_in(self)?;
        let time = track::tick();
        // SAFETY: takes no arguments.
        unsafe { driver::cuCtxSynchronize() }?;
        self.0.synced_at.fetch_max(time, Ordering::SeqCst);
        Ok(())
    }

    /// Waits for all work in this context without the sync that would invalidate a capture. `cuMemFree` does that
    /// waiting, since it cannot know which work uses the memory. With no memory left to free, this does sync.
    pub(crate) fn wait_beside_captures(&self) -> Result<()> {
        track::check_may_wait()?;
        let _scope = self.enter()?;
        let _visit = crate::launch::hold_all_batches();
        // SAFETY: `fetch` passes a valid pointer, and nothing else has the allocation.
        outside_capture(|| unsafe {
            Ok(driver::cuMemFree(fetch(|address| driver::cuMemAlloc(address, 1))?)?)
        })
        .or_else(|_| self.wait_until_idle())
    }

    /// All work that was enqueued up to this time has finished.
    #[inline(always)]
    pub(crate) fn synced_at(&self) -> u64 {
        let primary = self.raw_green().and_then(|_| self.device().primary_context_if_created());
        let time = |context: &Self| context.0.synced_at.load(Ordering::SeqCst);
        time(self).max(primary.map_or(0, time))
    }

    /// A number that no other context of this process has had. Handles are reused, and a primary
    /// context keeps its handle across a reset, so caches use this.
    pub(crate) fn unique_id(&self) -> Result<u64> {
        match self.lifetime()? {
            lifetime if self.is_primary() => Ok(lifetime.id),
            _ => id_of(self),
        }
    }

    /// The lifetime of what is made in this context now. A primary context is started anew after a reset.
    #[inline(always)]
    pub(crate) fn lifetime(&self) -> Result<ContextLifetime> {
        match self.0.origin {
            Origin::Primary(_) => {
                let id = id_of(self).or_else(|error| self.restart(error))?;
                Ok(ContextLifetime { primary: self.raw(), id })
            }
            Origin::Green(_, lifetime) => lifetime.check("the green context").map(|()| lifetime),
            Origin::Borrowed => Ok(ContextLifetime::NONE),
        }
    }

    /// The lifetime of a primary context, if that takes no call that may wait.
    #[inline(always)]
    pub(crate) fn lifetime_if_running(&self) -> Option<ContextLifetime> {
        Some(ContextLifetime { primary: self.raw(), id: id_of(self).ok()? })
    }

    #[cold]
    fn restart(&self, error: Error) -> Result<u64> {
        if error.status() != Some(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED) {
            return Err(error);
        }
        // SAFETY: `fetch` passes a valid pointer.
        fetch(|raw| unsafe { driver::cuDevicePrimaryCtxRetain(raw, self.device().raw()) })?;
        id_of(self)
    }
}

#[inline(always)]
fn id_of(context: &Context) -> Result<u64> {
    // SAFETY: `context` keeps its handle valid, and `fetch` passes a valid pointer.
    fetch(|id| unsafe { driver::cuCtxGetId(context.raw(), id) })
}

/// The time between two resets of a device. Any library can reset it, which destroys what was made in its
/// primary context and leaves those handles dangling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ContextLifetime {
    primary: CUcontext,
    pub(crate) id: u64,
}

impl ContextLifetime {
    /// That of what no reset destroys.
    pub(crate) const NONE: Self = Self { primary: CUcontext(std::ptr::null_mut()), id: 0 };

    #[inline(always)]
    pub(crate) fn has_ended(self) -> bool {
        let mut id = self.id;
        // SAFETY: a primary context's handle stays valid, and `id` is a valid place.
        let asked = (!self.primary.is_null()).then(|| unsafe { driver::cuCtxGetId(self.primary, &mut id) });
        match asked {
            Some(Err(error)) => error.status() == Some(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED),
            _ => id != self.id,
        }
    }

    /// Refuses the use of `what`, which was made in this lifetime, after its end.
    #[inline(always)]
    pub(crate) fn check(self, what: &str) -> Result<()> {
        #[cold]
        fn refusal(what: &str) -> Error {
            let problem = format_args!("{what} was made before the device was reset; make a new one");
            Error::driver(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED, problem)
        }
        if self.has_ended() { Err(refusal(what)) } else { Ok(()) }
    }

    /// [Releases](track::release) a handle, unless a reset has.
    #[inline]
    pub(crate) fn release(self, what: &'static str, destroy: impl FnOnce() -> Result<()> + Send + 'static) {
        track::release(what, move || if self.has_ended() { Ok(()) } else { destroy() });
    }
}

/// Keeps a context current on this thread, and restores the one before it when dropped.
#[must_use = "the context is left again as soon as the scope is dropped"]
pub struct Scope<'a> {
    pushed: bool,
    context: PhantomData<(&'a Context, *mut ())>,
}

impl Scope<'_> {
    /// # Safety
    /// The context must stay alive for as long as the scope.
    #[inline(always)]
    unsafe fn enter(raw: CUcontext) -> Result<Self> {
        let pushed = current_raw()? != raw;
        if pushed {
            // SAFETY: the contract keeps the context alive until the scope pops it.
            unsafe { driver::cuCtxPushCurrent(raw) }?;
        }
        Ok(Self { pushed, context: PhantomData })
    }

    #[cold]
    fn leave() {
        // SAFETY: `fetch` passes a valid pointer.
        if let Err(error) = fetch(|popped| unsafe { driver::cuCtxPopCurrent(popped) }) {
            crate::warn(&format!("could not restore the caller's context: {error}"));
        }
    }
}

impl Drop for Scope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.pushed {
            Self::leave();
        }
    }
}

/// Runs housekeeping that has nothing to do with any graph capture in progress. Outside the relaxed
/// mode the driver would refuse it, and invalidate the capture.
#[inline]
pub(crate) fn outside_capture<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // If the mode cannot be changed, the work is still worth trying: it is usually a release.
    // SAFETY: `mode` is a valid place.
    let mut exchange = || _ = unsafe { driver::cuThreadExchangeStreamCaptureMode(&mut mode) };
    exchange();
    let outcome = work();
    exchange();
    outcome
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Context({:p} on {:?})", self.raw().0, self.device())
    }
}
