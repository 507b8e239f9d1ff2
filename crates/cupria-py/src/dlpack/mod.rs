//! DLPack: its C structures, a buffer's export, and reading other libraries' arrays.

mod abi;
mod export;
mod import;

pub use self::abi::ExchangeApi;
pub use self::export::{device_of, export};
pub use self::import::{CurrentStream, from_capsule};
