//! The driver: its state in the modules here, and its C entry points in [`api`].

mod address_space;
mod advice;
mod allocation;
mod api;
mod array;
mod attributes;
mod budget;
mod call;
mod context;
mod event;
mod frees;
mod graph;
mod handles;
mod host_call;
mod image;
mod kernel_call;
mod location;
mod module;
mod physical;
mod pool;
mod preferences;
mod queue;
mod reservations;
mod settings;
mod share;
mod shared_event;
mod shared_pool;
mod system;
pub mod testing;
mod texture_object;
mod ticket;
mod transfer;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cupria_sys::Resolver;

pub use self::kernel_call::lend_to_next_launch;
pub use self::queue::set_interrupt_check;

/// The CPU device's entry points, for [`cupria_sys::driver::set_resolver`].
#[derive(Clone, Copy, Debug)]
pub struct CpuDriver;

// SAFETY: every entry point is a static function whose type `Entry::provide` has checked.
unsafe impl Resolver for CpuDriver {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Ok(if version <= settings::load()?.driver_version { api::resolve(name, version) } else { None })
    }
}

/// Locks data that is valid after every statement, so that poisoning means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
