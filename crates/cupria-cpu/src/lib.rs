//! A CUDA driver that runs PTX on the CPU.

mod arithmetic;
pub mod checks;
mod driver;
pub mod interpreter;
pub mod memory;
mod tensor_map;
pub mod texture;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::driver::{
    CpuDriver, lend_to_next_launch, set_interrupt_check, set_warning_handler, testing, unreported,
    when_tidying,
};

/// Locks data that is valid after every statement, so that poisoning means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
