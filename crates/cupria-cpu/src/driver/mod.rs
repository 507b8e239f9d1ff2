//! The driver: its state in the modules here, and its C entry points in [`api`].
//!
//! A thread takes locks in this order, within a step too, and holds at most one of a kind.
//!
//! 1. Those that make whole calls take turns: the counts of primary contexts and then their flags, imports of
//!    pools, waits of a context, a link, a physical allocation's references, and an executable graph's latest launch.
//! 2. Graphs: an executable's plan, the captures, the definitions, and the user objects.
//! 3. Order: an event, a context's list of queues, its gate, and a queue. Instant work runs under the last three.
//! 4. A page of a shadow.
//! 5. Addresses: the reservations, and the address space.
//! 6. Accounts: those of an allocation or of a graph's block, and a pool's.
//! 7. All the rest, such as the handles, the budget and a context's fault. Nothing is locked under these.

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
