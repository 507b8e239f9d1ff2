//! The CUDA runtime API, with the signatures and layouts of CUDA 13.5 whether libcudart 12 or 13 is loaded.
//!
//! Handles that C shares with the driver API, such as [`cudaStream_t`], are the driver's types.

#[rustfmt::skip]
mod generated;
#[doc(hidden)]
#[rustfmt::skip]
#[path = "generated/cuda12.rs"]
pub mod cuda12;
mod resolver;

pub use generated::*;
pub use resolver::SystemRuntime;

c_library!("the CUDA runtime", cudaError_t::cudaSuccess, SystemRuntime);

/// Takes the runtime's functions from `resolver` in place of [`SystemRuntime`]. This works until a resolver has answered.
pub fn set_resolver(resolver: &'static dyn crate::Resolver) -> Result<(), crate::ResolverInUse> {
    TABLE.resolver.replace(resolver)
}
