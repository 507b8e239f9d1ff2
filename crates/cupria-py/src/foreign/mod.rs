//! Readers of other libraries' arrays, scalars and streams, which launches and views share.

pub mod classes;
mod cupy;
pub mod interface;
mod library;
pub mod numpy;
pub mod scalars;
pub mod streams;
pub mod torch;

pub use self::library::{CurrentStream, Library};
pub use self::streams::owner_of_stream;
