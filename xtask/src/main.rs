//! Generates cupria-sys from NVIDIA's headers.

fn main() {}
