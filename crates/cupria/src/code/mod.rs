//! Object code and the kernels in it.

pub(crate) mod architecture;
mod attributes;
mod compact;
mod cxx_type;
pub(crate) mod image;
mod kernel;
mod left_loaded;
mod library;
mod listing;
mod object;
mod signature;
mod span_type;
mod stored_ptx;
mod variable;

pub(crate) use cupria_ptx::symbol::plain_name;

pub use self::attributes::KernelAttributes;
pub(crate) use self::compact::{CompactSignature, Place};
pub(crate) use self::cxx_type::{CxxType, Element, Pointee};
pub use self::kernel::Kernel;
pub use self::listing::KernelSignature;
pub use self::object::{CodeKind, ObjectCode, ObjectCodeBuilder};
pub use self::signature::{Parameter, ParameterKind};
pub(crate) use self::span_type::{Order, Shape};
pub(crate) use self::stored_ptx::StoredPtx;
pub(crate) use self::variable::is_state;
