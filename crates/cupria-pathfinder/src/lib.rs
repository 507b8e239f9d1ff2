//! Finds NVIDIA's libraries and headers.
