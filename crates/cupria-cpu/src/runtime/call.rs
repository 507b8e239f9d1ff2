//! What every function of the runtime does around its work, and the last error.
//!
//! The runtime's statuses have the numbers of the driver's, and add some of their own. So both use one `Failure`.

use std::cell::Cell;
use std::ffi::c_char;

use cupria_ptx::symbol::demangle_all;
use cupria_sys::driver::CUresult;
use cupria_sys::runtime::{cudaError_t, pfn};

use super::{context, registry};
use crate::driver::call::{self, Result};
use crate::driver::work::reports;

/// A failure with one of the runtime's statuses.
macro_rules! refuse {
    ($status:ident, $($detail:tt)*) => {
        $crate::driver::call::Failure {
            status: cupria_sys::driver::CUresult(cupria_sys::runtime::cudaError_t::$status.0),
            detail: format!($($detail)*),
        }
    };
}
pub(super) use refuse;

/// What a function needs before it starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Driver,
    /// A current context, which is the current device's primary one unless the program has chosen another.
    Context,
    /// The same, for a function that releases something. It does so after a fault too, and then returns the fault.
    Release,
}

thread_local! {
    static LAST_ERROR: Cell<cudaError_t> = const { Cell::new(cudaError_t::cudaSuccess) };
}

/// Turns an outcome into a status, and notes a failure as the thread's last error.
pub fn conclude(name: &str, work: impl FnOnce() -> Result) -> cudaError_t {
    let status = cudaError_t(call::conclude(name, work).0);
    if !matches!(status, cudaError_t::cudaSuccess | cudaError_t::cudaErrorNotReady) {
        LAST_ERROR.set(status);
        note_unchecked(name, status);
    }
    status
}

/// C++ lets a program drop the status of a copy, a fill or a free, which then does nothing in silence.
#[cold]
fn note_unchecked(name: &str, status: cudaError_t) {
    use cudaError_t as E;
    if ["cudaMemcpy", "cudaMemset", "cudaFree"].iter().any(|family| name.starts_with(family))
        && matches!(
            status,
            E::cudaErrorInvalidValue | E::cudaErrorInvalidMemcpyDirection | E::cudaErrorInvalidPitchValue
        )
        && registry::is_in_use()
    {
        let detail = call::detail_of(CUresult(status.0)).unwrap_or_default();
        reports::UNCHECKED_CALL
            .lock()
            .get_or_insert(format!("{name} failed, and the program never asked about the error: {detail}"));
    }
}

fn note_asked(status: cudaError_t) {
    if status != cudaError_t::cudaSuccess && !call::is_forked() {
        reports::UNCHECKED_CALL.lock().take();
    }
}

pub fn enter(needs: Needs, name: &str, work: impl FnOnce() -> Result) -> cudaError_t {
    conclude(name, || {
        call::initialise()?;
        let context = (needs != Needs::Driver).then(context::current).transpose()?;
        work()?;
        context.filter(|_| needs == Needs::Release).map_or(Ok(()), |context| context.check())
    })
}

/// A function, with its variant for the per-thread default stream.
pub struct Function {
    pub name: &'static str,
    pub plain: *const (),
    pub per_thread: *const (),
}

impl Function {
    /// One that takes no stream.
    pub const fn alone(name: &'static str, address: *const ()) -> Self {
        Self { name, plain: address, per_thread: address }
    }
}

/// Defines functions, and a table of them. With `declared`, each must have its signature in CUDA 13's headers.
macro_rules! functions {
    (
        $table:ident: $check:ident;
        $($needs:ident fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        $(
            pub unsafe extern "C" fn $name(
                $($parameter: <$type as $crate::driver::call::Parameter>::Raw),*
            ) -> cupria_sys::runtime::cudaError_t {
                // SAFETY: the runtime's API requires its callers to pass pointers that are null or valid.
                $(let $parameter = unsafe { <$type as $crate::driver::call::Parameter>::from_raw($parameter) };)*
                $crate::runtime::call::enter($crate::runtime::call::Needs::$needs, stringify!($name), move || $body)
            }
            $crate::runtime::call::functions!(@$check $name);
        )*

        pub const $table: &[$crate::runtime::call::Function] = &[$({
            unsafe extern "C" fn per_thread(
                $($parameter: <$type as $crate::driver::call::Parameter>::Raw),*
            ) -> cupria_sys::runtime::cudaError_t {
                // SAFETY: both variants require the same of their callers.
                $crate::driver::call::per_thread(|| unsafe { $name($($parameter),*) })
            }
            $crate::runtime::call::Function { name: stringify!($name), plain: $name as _, per_thread: per_thread as _ }
        }),*];
    };
    (@declared $name:ident) => { const _: cupria_sys::runtime::pfn::$name = $name; };
    (@undeclared $name:ident) => {};
}
pub(super) use functions;

/// A value of the runtime's as the driver's type for the same thing.
///
/// # Safety
/// Every `From` must be a valid `To`.
pub unsafe fn recast<From: Copy, To>(value: From) -> To {
    const { assert!(size_of::<From>() == size_of::<To>()) };
    // SAFETY: the sizes are equal, and the contract covers the rest.
    unsafe { std::mem::transmute_copy(&value) }
}

/// Defines a table of functions that are each one call of the driver, whose types have the same layouts. Each
/// parameter's type is the one in the runtime's headers.
macro_rules! forwarded {
    ($($needs:ident $name:ident($($parameter:ident),*) => $subject:ident::$driver:ident($($argument:expr),*);)*) => {
        pub const FORWARDED: &[$crate::runtime::call::Function] = &[$({
            #[allow(non_camel_case_types, reason = "each type is named after its parameter")]
            unsafe extern "C" fn forward<const IS_PER_THREAD: bool, $($parameter: Copy),*>(
                $($parameter: $parameter),*
            ) -> cupria_sys::runtime::cudaError_t {
                // SAFETY: both functions require the same of their callers, and all that is recast is an integer, a
                // handle, a callback, or a pointer to data of one layout.
                let call = || unsafe { $crate::driver::api::$subject::$driver($($crate::runtime::call::recast($argument)),*) };
                $crate::runtime::call::enter($crate::runtime::call::Needs::$needs, stringify!($name), || {
                    $crate::driver::call::checked(if IS_PER_THREAD { $crate::driver::call::per_thread(call) } else { call() })
                })
            }
            let plain: cupria_sys::runtime::pfn::$name = forward::<false, $($crate::runtime::call::forwarded!(@infer $parameter)),*>;
            let per_thread: cupria_sys::runtime::pfn::$name = forward::<true, $($crate::runtime::call::forwarded!(@infer $parameter)),*>;
            $crate::runtime::call::Function { name: stringify!($name), plain: plain as _, per_thread: per_thread as _ }
        }),*];
    };
    (@infer $parameter:ident) => { _ };
}
pub(super) use forwarded;

extern "C" fn cudaPeekAtLastError() -> cudaError_t {
    let status = LAST_ERROR.get();
    note_asked(status);
    status
}

extern "C" fn cudaGetLastError() -> cudaError_t {
    let status = cudaPeekAtLastError();
    LAST_ERROR.set(cudaError_t::cudaSuccess);
    status
}

const UNKNOWN: &str = "unknown error code";

extern "C" fn cudaGetErrorName(status: cudaError_t) -> *const c_char {
    note_asked(status);
    call::lasting(status.name().unwrap_or(UNKNOWN)).as_ptr()
}

/// The details of this thread's latest failure, if that had this status, or else the status's name in words.
extern "C" fn cudaGetErrorString(status: cudaError_t) -> *const c_char {
    note_asked(status);
    let in_words = |name: &str| {
        // Programs look for these two texts.
        let letters = match status {
            cudaError_t::cudaSuccess => "NoError".chars(),
            cudaError_t::cudaErrorMemoryAllocation => "OutOfMemory".chars(),
            _ => name.trim_start_matches("cudaError").chars(),
        };
        let spaced = letters
            .flat_map(|letter| letter.is_uppercase().then_some(' ').into_iter().chain(letter.to_lowercase()));
        spaced.skip(1).collect()
    };
    let detail = call::detail_of(CUresult(status.0)).map(|detail| demangle_all(&detail).to_string());
    call::lasting(&detail.or_else(|| status.name().map(in_words)).unwrap_or_else(|| UNKNOWN.into())).as_ptr()
}

pub const ERRORS: &[Function] = &[
    Function::alone("cudaGetErrorName", cudaGetErrorName as pfn::cudaGetErrorName as _),
    Function::alone("cudaGetErrorString", cudaGetErrorString as pfn::cudaGetErrorString as _),
    Function::alone("cudaGetLastError", cudaGetLastError as pfn::cudaGetLastError as _),
    Function::alone("cudaPeekAtLastError", cudaPeekAtLastError as pfn::cudaPeekAtLastError as _),
];
