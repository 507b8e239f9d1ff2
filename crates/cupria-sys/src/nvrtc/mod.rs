//! NVRTC, the compiler from CUDA C++ to PTX and cubins. It needs no driver, and works in a forked child.

#[rustfmt::skip]
mod generated;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub use generated::*;

use crate::resolver::{Choice, Resolver};
use crate::table::{Library, Slot, Table};

/// A failed NVRTC call.
pub type Error = crate::Error<nvrtcResult>;

/// The cause of an [`Error`].
pub type ErrorKind = crate::ErrorKind<nvrtcResult>;

static TABLE: Table = Table::new("NVRTC", &FUNCTIONS, Choice::new(&SystemNvrtc));

struct SystemNvrtc;

// SAFETY: the library is never unloaded, and NVRTC's symbols have the same signatures in CUDA 12 and 13.
unsafe impl Resolver for SystemNvrtc {
    fn resolve(&self, name: &CStr, _version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Ok(cupria_pathfinder::load_library("nvrtc").map_err(|error| error.to_string())?.symbol(name))
    }
}

impl crate::Status for nvrtcResult {
    const SUCCESS: Self = Self::NVRTC_SUCCESS;
}

impl Library for nvrtcResult {
    fn table() -> &'static Table {
        &TABLE
    }

    #[inline]
    fn slots() -> &'static [Slot] {
        &SLOTS
    }
}
