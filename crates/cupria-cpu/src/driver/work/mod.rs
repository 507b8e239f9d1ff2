//! What runs on a stream, and the order that it runs in.
//!
//! 1. An entry point checks its arguments and makes the work: a `kernel_call`, a `transfer` or a `host_call`.
//! 2. The work joins its stream's `Queue`, with the `Point`s of other queues that it must follow. A point is reached
//!    once all work before it has finished, and an event's record is such a point.
//! 3. Each busy queue has a thread, which waits for those points and runs the work with no lock of the queue held.
//!    Bookkeeping that takes no time runs on the caller's thread if nothing is in its way.
//! 4. Work knows which tasks come before it, through its queue, its points and the host's earlier waits. The checks go
//!    by that order, and not by the one in which things happened to run.
//! 5. After a fault, a context's kernels, copies and host functions are skipped. `findings` and `reports` bring what
//!    went wrong to the user.

pub mod conditions;
pub mod event;
pub mod findings;
pub mod host_call;
pub mod kernel_call;
pub mod queue;
pub mod reports;
pub mod shared_event;
pub mod transfer;
