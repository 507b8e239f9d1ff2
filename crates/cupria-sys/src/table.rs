//! A library's functions, and the slots that hold their addresses.

use std::ffi::{CStr, c_void};
use std::fmt::Debug;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::error::{Error, ErrorKind};
use crate::resolver::Choice;

/// What identifies a function to its library.
#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// The name in this crate, such as `cuCtxCreate_v2`.
    pub name: &'static str,
    /// The name that the resolver is asked for, such as `cuCtxCreate`.
    pub symbol: &'static CStr,
    /// The CUDA version that introduced the signature, such as 12030 for 12.3.
    pub version: i32,
    /// An older entry point with the same signature, which is asked for when this one is missing.
    pub fallback_version: Option<i32>,
}

/// A library's status type, which also stands for the library in [`Error`] and [`Entry`].
pub trait Status: Copy + Debug + Eq + Library + 'static {
    /// The status of a call that worked.
    const SUCCESS: Self;
}

/// Ties a status type to its table. Other crates cannot name this trait, which seals [`Status`].
pub trait Library: Debug + Sized {
    fn table() -> &'static Table;

    /// Apart from the table, so that an inlined call knows its slot's address.
    fn slots() -> &'static [Slot];

    /// The status in a message. An enum's debug form is its C name.
    fn describe(self) -> String {
        format!("{self:?}")
    }

    /// Runs before the address of `function` is first handed out.
    fn on_resolved(_function: &Function) {}
}

pub struct Slot {
    address: AtomicPtr<c_void>,
    is_missing: AtomicBool,
}

impl Slot {
    pub(crate) const fn new() -> Self {
        Self { address: AtomicPtr::new(ptr::null_mut()), is_missing: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Ordering::Acquire))
    }
}

pub struct Table {
    /// How messages refer to the library.
    pub(crate) title: &'static str,
    pub(crate) functions: &'static [Function],
    pub(crate) resolver: Choice,
    /// The loader's latest message, leaked so that errors need not own it.
    load_failure: AtomicPtr<String>,
    is_forked: AtomicBool,
}

impl Table {
    pub(crate) const fn new(title: &'static str, functions: &'static [Function], resolver: Choice) -> Self {
        let load_failure = AtomicPtr::new(ptr::null_mut());
        let is_forked = AtomicBool::new(false);
        Self { title, functions, resolver, load_failure, is_forked }
    }

    pub(crate) fn load_failure(&self) -> &'static str {
        // SAFETY: the pointer is null or a box that is never freed or changed.
        unsafe { self.load_failure.load(Ordering::Acquire).as_ref() }.map_or("", String::as_str)
    }

    fn note_load_failure(&self, message: String) {
        if message != self.load_failure() {
            self.load_failure.store(Box::into_raw(Box::new(message)), Ordering::Release);
        }
    }

    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        self.is_forked.load(Ordering::Relaxed)
    }
}

/// Sends every later call down the slow path, which refuses it. It is async-signal-safe.
#[cfg_attr(not(all(unix, feature = "driver")), allow(dead_code, reason = "only the driver minds a fork"))]
pub(crate) fn mark_forked<S: Status>() {
    S::table().is_forked.store(true, Ordering::Relaxed);
    S::slots().iter().for_each(|slot| slot.address.store(ptr::null_mut(), Ordering::Relaxed));
}

#[cold]
#[inline(never)]
pub(crate) fn resolve<S: Status>(index: u16) -> Result<NonNull<c_void>, Error<S>> {
    let table = S::table();
    let function = &table.functions[usize::from(index)];
    let slot = &S::slots()[usize::from(index)];
    if table.is_forked() {
        return Err(Error::new(index, ErrorKind::Forked));
    }
    if !slot.is_missing.load(Ordering::Relaxed) {
        for version in [function.version].into_iter().chain(function.fallback_version) {
            let found = table.resolver.ask(|resolver| resolver.resolve(function.symbol, version)).map_err(
                |message| {
                    table.note_load_failure(message);
                    Error::new(index, ErrorKind::NoLibrary)
                },
            )?;
            if let Some(address) = found {
                S::on_resolved(function);
                slot.address.store(address.as_ptr(), Ordering::Release);
                return Ok(address);
            }
        }
        slot.is_missing.store(true, Ordering::Relaxed);
    }
    Err(Error::new(index, ErrorKind::MissingFunction))
}

/// One function of a library, whose C type is the function pointer `F`.
#[derive(Clone, Copy, Debug)]
pub struct Entry<S, F> {
    index: u16,
    types: PhantomData<(S, F)>,
}

impl<S: Status, F: Copy> Entry<S, F> {
    /// # Safety
    /// `F` must be the function pointer type of the function at `index`.
    pub(crate) const unsafe fn new(index: u16) -> Self {
        Self { index, types: PhantomData }
    }

    /// The function's names and version.
    pub fn function(self) -> &'static Function {
        &S::table().functions[usize::from(self.index)]
    }

    /// The function's address, looked up on first use. This also tells whether the library has it.
    #[inline(always)]
    pub fn get(self) -> Result<F, Error<S>> {
        let address = match S::slots()[usize::from(self.index)].address() {
            Some(address) => address,
            None => resolve(self.index)?,
        };
        // SAFETY: by the contract of `new`, `F` is the type that a `Resolver` promises for the address.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    /// Turns a status from this function into a result.
    #[inline]
    pub fn check(self, status: S) -> Result<(), Error<S>> {
        if status == S::SUCCESS { Ok(()) } else { Err(Error::new(self.index, ErrorKind::Status(status))) }
    }

    /// For resolvers: the address of `implementation`, if `name` and `version` ask for this function.
    pub fn provide(self, name: &CStr, version: i32, implementation: F) -> Option<NonNull<c_void>> {
        let function = self.function();
        // SAFETY: `F` is a function pointer, which has a pointer's size and is never null.
        let address = unsafe { std::mem::transmute_copy(&implementation) };
        (function.symbol == name && function.version == version).then_some(address)
    }
}
