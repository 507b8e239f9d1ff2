//! Runs PTX kernels.
