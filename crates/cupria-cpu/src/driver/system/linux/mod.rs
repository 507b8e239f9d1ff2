//! Linux.

mod file;
mod loader;
mod pages;
mod process;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use self::file::{SharedFile, SharedPages};
pub use self::loader::{calling_file, flush_c_stdout, is_loaded, on_fork};
pub use self::pages::{Placeholder, discard, reserve};
pub use self::process::{Segment, has_ended};

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
