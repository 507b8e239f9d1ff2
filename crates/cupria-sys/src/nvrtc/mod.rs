//! NVRTC, the compiler from CUDA C++ to PTX and cubins. It needs no driver, and works in a forked child.

#[rustfmt::skip]
mod generated;

pub use generated::*;

use crate::resolver::Catalogued;

c_library!("NVRTC", nvrtcResult::NVRTC_SUCCESS, Catalogued("nvrtc"));
