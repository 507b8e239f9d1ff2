//! Object code and the kernels in it.

mod image;
mod kernel;
mod library;
mod object;
mod signature;

pub use self::kernel::{Kernel, KernelAttributes};
pub use self::object::{CodeKind, ObjectCode, ObjectCodeBuilder};
pub use self::signature::{Parameter, ParameterKind};
