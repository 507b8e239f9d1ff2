//! Safe CUDA for Rust, at nearly the cost of C.

mod code;
