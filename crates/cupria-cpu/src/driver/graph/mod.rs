//! Graphs: their definitions, capture, and the executables that run their nodes.
//!
//! 1. `definition` holds every graph and node under one lock. What a node does is its `Action`.
//! 2. A stream that is capturing adds a node in place of enqueuing work, and a wait for a captured event brings another
//!    stream into the capture. A call that CUDA forbids there invalidates the capture.
//! 3. Instantiating copies a graph and those inside it into a `Plan`. Launches share the plan, so an update while one
//!    is pending makes a copy.
//! 4. A launch waits for the executable's previous one, accounts for all of its allocations or none, and enqueues its
//!    steps on the stream. `run` takes them one at a time, but for the checks each follows only the nodes that it
//!    depends on, so a missing edge is reported as a race.
//! 5. The launch itself records the events of its nodes, at points that are reached when those nodes run.
//!
//! The header of `driver/mod.rs` gives the order of the locks.

pub mod action;
pub mod capture;
pub mod definition;
pub mod dot;
pub mod executable;
pub mod memory;
mod plan;
mod run;
pub mod user_object;
