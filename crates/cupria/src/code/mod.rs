//! Object code and the kernels in it.

mod image;
