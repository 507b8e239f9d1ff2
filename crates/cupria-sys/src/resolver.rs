//! Where a library's functions come from.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

/// Finds the entry points of a library.
///
/// # Safety
///
/// An address that it returns must stay callable for the rest of the process, with the signature
/// that the symbol had in that version of CUDA. [`Entry::provide`](crate::Entry::provide) checks the type.
pub unsafe trait Resolver: Sync {
    /// Returns the function `name`, which has no `_v2` suffix, as CUDA `version` (12030 for 12.3) declared it.
    ///
    /// `Ok(None)` means that there is no such function, and is remembered. An error means that there is no
    /// library: its text becomes the caller's message, and the next call asks again.
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String>;

    /// Like [`resolve`](Self::resolve), for the variant in which a null stream is the thread's own default stream.
    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        self.resolve(name, version)
    }

    /// Why a function is missing, if that is not because the library is too old.
    fn why_missing(&self, _name: &CStr, _version: i32) -> Option<&'static str> {
        None
    }
}

/// The resolver cannot change, because it has already answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the resolver cannot be replaced after its first use")]
pub struct ResolverInUse;

/// A resolver that can be replaced until it first answers, so that no table mixes two libraries.
///
/// It takes no lock, since a fork could leave one held.
pub(crate) struct Choice {
    default: &'static dyn Resolver,
    /// Null for the default, or a leaked box; either may carry [`SETTLED`].
    state: AtomicPtr<&'static dyn Resolver>,
}

const SETTLED: usize = 1;

impl Choice {
    pub(crate) const fn new(default: &'static dyn Resolver) -> Self {
        Self { default, state: AtomicPtr::new(ptr::null_mut()) }
    }

    pub(crate) fn replace(&self, resolver: &'static dyn Resolver) -> Result<(), ResolverInUse> {
        let mut boxed = None;
        let unless_settled = |state: *mut &'static dyn Resolver| {
            (state.addr() & SETTLED == 0)
                .then(|| *boxed.get_or_insert_with(|| Box::into_raw(Box::new(resolver))))
        };
        let previous = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, unless_settled);
        previous.map(drop).map_err(|_| ResolverInUse)
    }

    pub(crate) fn ask<T>(&self, question: impl Fn(&dyn Resolver) -> Result<T, String>) -> Result<T, String> {
        loop {
            let state = self.state.load(Ordering::Acquire);
            // SAFETY: without its flag, the state is null or a box that is never freed.
            let chosen = unsafe { state.map_addr(|address| address & !SETTLED).as_ref() };
            let answer = question(*chosen.unwrap_or(&self.default))?;
            let settled = state.map_addr(|address| address | SETTLED);
            let exchange = self.state.compare_exchange(state, settled, Ordering::AcqRel, Ordering::Acquire);
            if exchange.is_ok() || exchange == Err(settled) {
                return Ok(answer);
            }
        }
    }
}

/// The symbols of a library in the pathfinder's catalog, by their plain names.
pub(crate) struct Catalogued(pub(crate) &'static str);

// SAFETY: the library is never unloaded, and those that are named here have the same signatures in CUDA 12 and 13.
unsafe impl Resolver for Catalogued {
    fn resolve(&self, name: &CStr, _version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Ok(cupria_pathfinder::load_library(self.0).map_err(|error| error.to_string())?.symbol(name))
    }
}
