//! CUDA's C types and functions, loaded at run time.
//!
//! Each library is a module behind a cargo feature of the same name, with the names that C uses.
//! The code is generated from the CUDA 13.5 headers and committed, so a build needs no toolkit, and
//! one binary serves CUDA 12 and 13.
//!
//! - A function is looked up when it is first called. From then on a call costs one load and two branches more
//!   than from C. A missing library or function is an [`Error`], as is a status other than success.
//! - Enums are integer newtypes, because a newer library returns values that these headers lack.
//! - Structs and unions default to all zeros. A field named after a Rust keyword gains an underscore
//!   (`type_`), and an anonymous union is the field `anon`.
//!
//! ```
//! use cupria_sys::driver::{ErrorKind, cuDriverGetVersion};
//!
//! let mut version = 0;
//! // SAFETY: `version` is a valid place for the result.
//! match unsafe { cuDriverGetVersion(&mut version) } {
//!     Ok(()) => println!("CUDA {}", version / 1000),
//!     Err(error) if error.kind() == ErrorKind::NoLibrary => println!("no driver: {error}"),
//!     Err(error) => println!("{error}"),
//! }
//! ```

#![cfg_attr(not(all(feature = "driver", feature = "nvrtc")), allow(dead_code, unused_macros))]

#[macro_use]
mod macros;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod cpu_device;
#[cfg(feature = "erased")]
pub mod erased;
mod error;
mod resolver;
mod table;

#[cfg(feature = "cudla")]
pub mod cudla;
#[cfg(all(feature = "cufile", target_os = "linux"))]
pub mod cufile;
#[cfg(feature = "driver")]
pub mod driver;
#[cfg(feature = "nvfatbin")]
pub mod nvfatbin;
#[cfg(feature = "nvjitlink")]
pub mod nvjitlink;
#[cfg(feature = "nvml")]
pub mod nvml;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
#[cfg(feature = "nvvm")]
pub mod nvvm;
#[cfg(feature = "runtime")]
pub mod runtime;

pub use error::{Error, ErrorKind};
pub use resolver::{Resolver, ResolverInUse};
pub use table::{Entry, Function, Status};
