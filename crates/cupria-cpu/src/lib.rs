//! A CUDA driver and runtime that run PTX on the CPU.

mod arithmetic;
pub mod checks;
mod driver;
mod interface;
pub mod interpreter;
pub mod memory;
mod missing;
mod output;
mod runtime;
mod tensor_map;
pub mod texture;

pub use self::driver::testing;
pub use self::interface::DEVICE;
