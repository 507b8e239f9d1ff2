//! What runs on a stream, and the order that it runs in.

pub mod event;
pub mod findings;
pub mod host_call;
pub mod kernel_call;
pub mod queue;
pub mod reports;
pub mod shared_event;
pub mod transfer;
