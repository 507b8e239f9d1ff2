//! The driver: its state in the modules here, and its C entry points in [`api`].

mod api;
mod call;
mod code;
mod device;
mod graph;
mod handles;
mod memory;
mod system;
pub mod testing;
mod ticket;
mod work;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use cupria_sys::Resolver;

use self::device::settings;
pub use self::work::findings::{set_warning_handler, unreported, when_tidying};
pub use self::work::kernel_call::lend_to_next_launch;
pub use self::work::queue::set_interrupt_check;
use crate::lock;

/// The CPU device's entry points, for [`cupria_sys::driver::set_resolver`].
#[derive(Clone, Copy, Debug)]
pub struct CpuDriver;

// SAFETY: every entry point is a static function whose type `Entry::provide` has checked.
unsafe impl Resolver for CpuDriver {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Ok(if version <= settings::load()?.driver_version { api::resolve(name, version) } else { None })
    }
}
