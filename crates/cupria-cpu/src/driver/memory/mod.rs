//! Allocations of every kind, and the addresses that they take.
//!
//! 1. Each is an `Allocation`, whose `Kind` says what backs it. Device memory and pinned memory count against a
//!    `budget`.
//! 2. `address_space` holds them all by address, and places new ones far apart. Registered host memory, and mappings in
//!    the caller's `reservations`, keep the addresses that they have.
//! 3. A copy looks its range up there, and a kernel its regions. Both go by what their context may access.
//! 4. A stream-ordered free returns the bytes to the budget at once, and removes the allocation at its turn in the
//!    stream. Its pool counts it until a sync has seen that free (`frees`).
//!
//! Pools never reuse memory, and an address comes round again only after all the others, so a stale pointer hits
//! nothing. The header of `driver/mod.rs` gives the order of the locks.

pub mod address_space;
pub mod advice;
pub mod allocation;
pub mod array;
pub mod budget;
pub mod frees;
pub mod location;
pub mod physical;
pub mod pool;
pub mod reservations;
pub mod shared_pool;
pub mod texture_object;
