//! Reads PTX, NVIDIA's virtual instruction set.
//!
//! [`read_signatures`] finds the kernels' parameters and skips the rest. [`parse`] decodes a whole module,
//! and [`link`] joins modules and checks that all they use is defined. [`fatbin`] takes PTX out of the files that
//! nvcc packs it in.
//!
//! ```
//! use cupria_ptx::{ParamKind, read_signatures};
//!
//! let kernels = read_signatures(".visible .entry scale(.param .f32 by, .param .u64 data) { ret; }")?;
//! assert_eq!(kernels[0].name, "scale");
//! assert_eq!(kernels[0].params[0].kind, ParamKind::Float);
//! assert_eq!(kernels[0].params[1].offset, 8);
//! # Ok::<(), cupria_ptx::Error>(())
//! ```

#![forbid(unsafe_code)]

mod bulk;
mod computation;
mod constant;
pub mod cubin;
mod decoder;
pub mod fatbin;
mod indirect;
mod instruction;
mod lexer;
mod limits;
mod linker;
mod matrix;
mod module;
mod outline;
mod parser;
mod signature;
pub mod symbol;

pub use bulk::*;
pub use computation::*;
pub use indirect::{Definition, make_indirect, pointer_to, read_variable_definitions};
pub use instruction::*;
pub use limits::*;
pub use linker::{check_agreement, link, visit_symbols};
pub use matrix::*;
pub use module::*;
pub use outline::{JOINED_MARK, read_definitions, read_variables, split_modules};
pub use parser::parse;
pub use signature::{Param, ParamKind, Signature, read_signatures};

/// Text that is not valid PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub message: String,
}

impl Error {
    pub(crate) fn new(line: u32, message: impl Into<String>) -> Self {
        Self { line: line as usize, message: message.into() }
    }
}
