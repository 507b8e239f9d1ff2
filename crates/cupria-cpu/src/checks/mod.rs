//! What the checks of kernels and those of copies share.
//!
//! Each kernel, copy, fill and free is a task, and knows which tasks come before it. Each allocation has a
//! [`Shadow`], which remembers the accesses that a later one could race with, and which bytes have been written.
//! Two accesses race if nothing orders them, whichever the device happened to run first.

mod line;
mod origin;
pub(crate) mod progress;
mod report;
mod shadow;
mod task;
mod visit;

pub(crate) use line::{LINE_BYTES, Line, bytes_from};
pub(crate) use origin::{StreamName, TaskOrigin};
pub use report::Reporter;
pub(crate) use report::{Accessor, Finding};
pub(crate) use shadow::{PAGE_BYTES, Page};
pub use shadow::{Shadow, Writers};
pub(crate) use task::{Describe, Operation, Task, describe, describe_origins};
pub(crate) use visit::{AccessKind, AccessRecord};
