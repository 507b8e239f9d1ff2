//! A device: its settings and limits, and its contexts with their streams.

pub mod attributes;
pub mod context;
pub mod preferences;
pub mod settings;
pub mod share;
