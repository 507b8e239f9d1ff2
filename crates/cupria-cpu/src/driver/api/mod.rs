//! The C entry points, by subject. A function that is not here is reported as missing.

mod code;
mod context;
mod copy;
mod device;
mod launch;
mod memory;
mod pool;
mod stream;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub use self::launch::{lend_to_next_launch, take_lent};

pub fn resolve(name: &CStr, version: i32) -> Option<NonNull<c_void>> {
    let subjects = [
        code::resolve,
        context::resolve,
        copy::resolve,
        device::resolve,
        device::resolve_error_texts,
        launch::resolve,
        memory::resolve,
        pool::resolve,
        stream::resolve,
    ];
    subjects.iter().find_map(|resolve| resolve(name, version))
}
