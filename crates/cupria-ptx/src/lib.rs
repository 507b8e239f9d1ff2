//! Reads PTX, NVIDIA's virtual instruction set.
