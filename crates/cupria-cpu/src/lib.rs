//! A CUDA driver and runtime that run PTX on the CPU.

mod arithmetic;
pub mod checks;
mod driver;
mod interface;
pub mod interpreter;
pub mod memory;
mod missing;
mod output;
mod runtime;
mod tensor_map;
pub mod texture;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::driver::testing;
pub use self::interface::DEVICE;

/// Locks data that is valid after every statement, so that poisoning means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
