//! The CUDA driver API, with its OpenGL, EGL, VDPAU and profiler parts.
//!
//! A plain name has the signature of the CUDA 13.5 header. Where a function has had several, each also has a
//! numbered name: [`cuCtxCreate`] is [`cuCtxCreate_v4`] and needs CUDA 12.5, while [`cuCtxCreate_v2`] works
//! everywhere. The null stream is the legacy default stream.

#[rustfmt::skip]
mod generated;
mod fork;
mod system;

pub use generated::*;
pub use system::SystemDriver;

use crate::resolver::Choice;
use crate::table::{Library, Slot, Table};
pub use crate::{Resolver, ResolverInUse};

/// A failed driver call.
pub type Error = crate::Error<CUresult>;

/// The cause of an [`Error`].
pub type ErrorKind = crate::ErrorKind<CUresult>;

static TABLE: Table = Table::new("the CUDA driver", &FUNCTIONS, Choice::new(&SystemDriver));

/// Takes the driver's functions from `resolver` in place of [`SystemDriver`].
///
/// This works until a resolver has answered; calls that found no library do not count.
pub fn set_resolver(resolver: &'static dyn Resolver) -> Result<(), ResolverInUse> {
    TABLE.resolver.replace(resolver)
}

/// Whether this process was forked from one that had called [`cuInit`]. Every driver call then fails.
#[inline]
pub fn forked() -> bool {
    TABLE.is_forked()
}

impl crate::Status for CUresult {
    const SUCCESS: Self = Self::CUDA_SUCCESS;
}

impl Library for CUresult {
    fn table() -> &'static Table {
        &TABLE
    }

    #[inline]
    fn slots() -> &'static [Slot] {
        &SLOTS
    }

    fn on_resolved(function: &crate::Function) {
        if function.symbol == c"cuInit" {
            fork::watch();
        }
    }
}
