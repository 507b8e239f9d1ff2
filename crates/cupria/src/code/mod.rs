//! Object code and the kernels in it.

pub(crate) mod architecture;
mod attributes;
mod compact;
mod companion;
mod cxx_type;
pub(crate) mod image;
mod kernel;
mod left_loaded;
mod library;
mod listing;
mod object;
mod signature;
mod variable;

pub use self::attributes::KernelAttributes;
pub(crate) use self::compact::{CompactSignature, Place};
pub(crate) use self::companion::Companion;
pub(crate) use self::cxx_type::{CxxType, Element, plain_name};
pub use self::kernel::Kernel;
pub use self::listing::KernelSignature;
pub use self::object::{CodeKind, ObjectCode, ObjectCodeBuilder};
pub use self::signature::{Parameter, ParameterKind};
