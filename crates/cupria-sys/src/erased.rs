//! Functions whose signatures the caller knows only as data, as a language binding does.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::table::{Slot, resolve};
use crate::{ErrorKind, Status};

/// Calls the function at an address with one word for each argument, and stores its result.
pub(crate) type Thunk = unsafe fn(NonNull<c_void>, *const u64, *mut u8);

/// A type of function pointer.
pub(crate) trait Callable {
    /// The [`Thunk`] of this type.
    ///
    /// # Safety
    /// As for [`Erased::call`].
    unsafe fn call(function: NonNull<c_void>, words: *const u64, result: *mut u8);
}

const _: () = assert!(cfg!(target_endian = "little"), "a narrow argument is the start of its word");

/// # Safety
/// `word` must hold a `T` or, if that is larger, the address of one.
#[inline(always)]
unsafe fn argument<T>(word: *const u64) -> T {
    // SAFETY: the contract gives a `T` in the word, or at the address in it.
    unsafe { (if size_of::<T>() <= 8 { word.cast::<T>() } else { *word as *const T }).read_unaligned() }
}

macro_rules! callable {
    ($($done:ident $place:literal)* ; $($next:ident $next_place:literal $($rest:tt)*)?) => {
        impl<R, $($done),*> Callable for unsafe extern "C" fn($($done),*) -> R {
            unsafe fn call(function: NonNull<c_void>, _words: *const u64, result: *mut u8) {
                // SAFETY: the contract gives a function of this type, its arguments and room for the result.
                unsafe {
                    let function: Self = std::mem::transmute_copy(&function);
                    result.cast::<R>().write_unaligned(function($(argument::<$done>(_words.add($place))),*));
                }
            }
        }
        callable!(@more [$($done $place)*] $($next $next_place $($rest)*)?);
    };
    (@more [$($done:tt)*]) => {};
    (@more [$($done:tt)*] $next:ident $place:literal $($rest:tt)*) => {
        callable!($($done)* $next $place ; $($rest)*);
    };
}

callable!(; A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);

/// The most parameters that any function has.
pub const MOST_PARAMETERS: usize = 16;

/// Why a function cannot be called, and the message that says so.
pub type Unavailable = (ErrorKind<()>, String);

/// One function of some library.
#[derive(Clone, Copy)]
pub struct Erased {
    slot: &'static Slot,
    thunk: Thunk,
    index: u16,
    look_up: fn(u16, bool) -> Result<NonNull<c_void>, Unavailable>,
}

fn look_up<S: Status>(index: u16, is_per_thread: bool) -> Result<NonNull<c_void>, Unavailable> {
    let plain = resolve::<S>(index).map_err(|error| {
        let kind = match error.kind() {
            ErrorKind::NoLibrary => ErrorKind::NoLibrary,
            ErrorKind::Forked => ErrorKind::Forked,
            _ => ErrorKind::MissingFunction,
        };
        (kind, error.to_string())
    })?;
    let table = S::table();
    let mut variant = None;
    let function = &table.functions[usize::from(index)];
    for version in [function.version].into_iter().chain(function.fallback_version).filter(|_| is_per_thread) {
        // The driver dates these variants from CUDA 7.0, and has none for an earlier version.
        let found =
            table.resolver.ask(|resolver| resolver.resolve_per_thread(function.symbol, version.max(7000)));
        variant = variant.or(found.map_err(|message| (ErrorKind::NoLibrary, message))?);
    }
    Ok(variant.unwrap_or(plain))
}

impl Erased {
    pub(crate) fn find<S: Status>(name: &str, thunks: &[Thunk]) -> Option<Self> {
        let index = S::table().functions.iter().position(|function| function.name == name)?;
        Some(Self {
            slot: &S::slots()[index],
            thunk: thunks[index],
            index: index as u16,
            look_up: look_up::<S>,
        })
    }

    /// The function's address, looked up on first use.
    #[inline(always)]
    pub fn address(&self) -> Result<NonNull<c_void>, Unavailable> {
        self.slot.address().map_or_else(|| (self.look_up)(self.index, false), Ok)
    }

    /// The function's address, if it has been looked up, and may still be called.
    #[inline(always)]
    pub fn known_address(&self) -> Option<NonNull<c_void>> {
        self.slot.address()
    }

    /// The address of the variant for the per-thread default stream, looked up each time.
    pub fn per_thread_address(&self) -> Result<NonNull<c_void>, Unavailable> {
        (self.look_up)(self.index, true)
    }

    /// Calls the function.
    ///
    /// # Safety
    /// `address` must be one of this function's. There must be a word for each parameter, which holds the
    /// argument or, if that is larger, its address. `result` must have room for the C result. The arguments
    /// must meet the C function's requirements.
    #[inline(always)]
    pub unsafe fn call(&self, address: NonNull<c_void>, words: *const u64, result: *mut u8) {
        // SAFETY: the thunk is of this function's type, and the contract is the thunk's.
        unsafe { (self.thunk)(address, words, result) }
    }
}
