//! What the driver needs of the operating system: all that differs by platform.

use std::hash::{BuildHasher, RandomState};

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod native;

pub use self::native::{
    Placeholder, Segment, SharedFile, SharedPages, calling_file, discard, flush_c_stdout, has_ended,
    is_loaded, on_fork, path_from_bytes, reserve,
};

/// A multiple of the page size on every supported system.
pub const GRANULE: u64 = 64 << 10;

/// A number that no other call, in any process, is likely to return.
pub fn unique_number() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
