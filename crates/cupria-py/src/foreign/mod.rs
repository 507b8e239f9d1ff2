//! Readers of other libraries' arrays, scalars and streams, which launches and views share.
//!
//! 1. `classes` recognises an object's class once, and remembers its `Shortcut`. The table is only ever added to and
//!    holds its classes, so it is read with no lock and no other class takes one's address.
//! 2. NumPy's arrays and scalars are read in place.
//! 3. A `Library` is PyTorch, CuPy or any other with DLPack's C exchange API. It describes an array with no capsule,
//!    and names its current stream, which `CurrentStream` remembers for the arrays of one launch.
//! 4. An array with no shortcut is read through `interface`, or through `crate::dlpack`.
//!
//! Each unsafe reader requires an object of the class that its shortcut was found for. The caller keeps the array
//! alive, and the core orders the streams.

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
