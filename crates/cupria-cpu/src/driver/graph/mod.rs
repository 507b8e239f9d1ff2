//! Graphs: their definitions, capture, and the executables that run one node after another.

pub mod action;
pub mod capture;
pub mod definition;
pub mod dot;
pub mod executable;
pub mod memory;
mod plan;
pub mod user_object;
