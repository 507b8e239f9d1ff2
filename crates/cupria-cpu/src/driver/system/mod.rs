//! What the driver needs of the operating system: all that differs by platform.

mod file;
mod pages;
mod process;

pub use self::file::{SharedFile, SharedPages};
pub use self::pages::{GRANULE, Placeholder, discard, reserve};
pub use self::process::{Segment, has_ended, unique_number};
