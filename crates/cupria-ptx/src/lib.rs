//! Reads PTX, NVIDIA's virtual instruction set.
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

mod computation;
mod instruction;
mod lexer;
mod limits;
mod module;
mod signature;

pub use computation::*;
pub use instruction::*;
pub use limits::*;
pub use module::*;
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
