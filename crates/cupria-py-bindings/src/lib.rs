//! The modules of `cupria.bindings`, driven by generated tables.
//!
//! No class exists until it is first used, so an import costs the same however large the tables are.

#[macro_use]
mod tables;
mod enums;
#[rustfmt::skip]
mod generated;
mod handle;
mod module;

pub use enums::{enum_class, enum_member};
pub use generated::HandleKind;
pub use handle::{handle, handle_value};
pub use module::export;
