//! Object code and the kernels in it.
//!
//! 1. An `ObjectCode` is bytes, with what the compiler knew of them: names, PTX and the parameters' C++ types. It needs
//!    no driver, and `listing` finds its kernels from the bytes alone.
//! 2. Asking for a kernel or a handle loads it as one `Library`, which serves every context. Machine code that no
//!    device runs is replaced by its PTX, if it has any.
//! 3. A `Kernel` holds its library, and reads its signature once. It finds its `CUfunction` once for each context, and
//!    keeps those in a list that only grows, so that a launch reads them with no lock.
//! 4. Unloading waits for the whole device, so the last reference postpones it until a device sync. A library whose
//!    handle may outlive it is never unloaded, and a later load of the same code may take it over (`left_loaded`).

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
mod variable_uses;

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
pub(crate) use self::variable_uses::{bodies, words};
