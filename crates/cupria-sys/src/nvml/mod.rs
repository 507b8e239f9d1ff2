//! NVML, which monitors and manages GPUs. It comes with the driver, and needs no CUDA context.

#[rustfmt::skip]
mod generated;

pub use generated::*;

use crate::resolver::Catalogued;

c_library!("NVML", nvmlReturn_t::NVML_SUCCESS, Catalogued("nvml"));

/// The `version` field of `T`, a struct whose name ends in `_v<revision>_t`.
pub const fn struct_version<T>(revision: u32) -> u32 {
    size_of::<T>() as u32 | revision << 24
}
