//! Loaded code.

pub mod image;
pub mod module;
pub mod remembered;
