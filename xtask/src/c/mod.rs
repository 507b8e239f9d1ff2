//! Reads C headers: the system's preprocessor, then a parser for the declarations that CUDA uses.

mod compiler;
mod expression;
mod parser;
mod token;

pub use compiler::{Compiler, run};
pub use parser::{Declarations, Prototype, parse};
