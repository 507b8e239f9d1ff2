//! The driver's memory and graphs, through its C entry points.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

#[macro_use]
mod support;

mod copies;
mod graphs;
mod managed;
mod peer;
mod pools;
mod shared_events;
mod shared_pools;
mod virtual_memory;
