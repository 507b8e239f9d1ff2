//! A CUDA driver that runs PTX on the CPU.

mod arithmetic;
pub mod interpreter;
pub mod memory;
