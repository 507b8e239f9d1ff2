//! CUDA's C types and functions, loaded at run time.
