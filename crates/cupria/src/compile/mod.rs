//! Compiles CUDA C++, NVVM IR and PTX at run time.
//!
//! A [`Program`] is source text with its [`ProgramOptions`], and compiles to an
//! [`ObjectCode`](crate::ObjectCode). With an [`arch`](ProgramOptions::arch), that needs no driver or GPU.
//! A [`Linker`] joins several pieces of object code into one.

mod advice;
mod cache;
mod cxx;
mod debug_source;
mod declarations;
mod jit;
mod job;
mod linker;
mod nvrtc;
mod nvvm;
mod options;
mod output;
mod parts;
mod probe;
mod program;
mod ptx;
mod repair;
mod restrict;
mod standard_headers;
mod user_headers;
mod worker;

pub use cache::{CacheEntry, DEFAULT_CACHE_SIZE, DiskCache, MemoryCache, ProgramCache};
#[doc(hidden)]
pub use cache::{Recipe, StoredEntry};
#[doc(hidden)]
pub use jit::LazyKernel;
pub(crate) use jit::default_cache;
pub use jit::{Jit, JitKernel};
pub use linker::{Linker, LinkerBackend, LinkerHandle};
pub use nvrtc::{PchStatus, nvrtc_version};
pub use options::{LinkerOptions, OptionValue, ProgramOptions};
pub use program::{Language, Program, ProgramHandle};
