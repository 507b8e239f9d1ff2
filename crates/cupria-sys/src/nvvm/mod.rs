//! NVVM, the compiler from NVVM IR to PTX and LTO IR. It needs no driver, and works in a forked child.

#[rustfmt::skip]
mod generated;

pub use generated::*;

use crate::resolver::Catalogued;

c_library!("NVVM", nvvmResult::NVVM_SUCCESS, Catalogued("nvvm"));
