//! The modules of `cupria.bindings`: one marshaller, driven by generated tables.
//!
//! No class or function exists until it is first used, and the tables of functions and structs are text that
//! is read then. So an import costs the same however large they are.

#[macro_use]
mod tables;
mod enums;
mod errors;
mod function;
#[rustfmt::skip]
mod generated;
mod handle;
mod irregular;
mod keep_alive;
mod kernel_arguments;
mod keyed;
mod module;
mod record;
mod sequence;
mod struct_class;
mod structure;
mod to_c;
mod to_python;
mod types;
mod utils;

pub use enums::{enum_class, enum_member};
pub use errors::{HAS_GIVEN_FAULT, note_status};
pub use function::EnterPython;
pub use generated::HandleKind;
pub use handle::{handle, handle_value};
pub use module::export;
pub use sequence::of_iterable;
pub use tables::answer_as_cuda;
pub use to_c::{located, small_int, truncated};
