//! Readers of other libraries' arrays and scalars, which launches and views share.

pub mod classes;
mod cupy;
pub mod interface;
pub mod numpy;
pub mod scalars;
pub mod torch;
