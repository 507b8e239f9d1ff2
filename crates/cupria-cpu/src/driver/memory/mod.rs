//! Allocations of every kind, and the addresses that they take.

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
