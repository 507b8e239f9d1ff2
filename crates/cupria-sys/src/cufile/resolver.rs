//! cuFile never returns from opening its driver on a machine with no GPU. There, each function that would open
//! it is replaced by one that fails.

use std::ffi::{CStr, c_uint, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use super::{CUfileError_t, CUfileOpError, CUresult, entry, ssize_t};
use crate::Resolver;
use crate::resolver::Catalogued;

pub(super) struct CuFile;

const NO_GPU: CUfileError_t =
    CUfileError_t { err: CUfileOpError::CU_FILE_CUDA_DRIVER_ERROR, cu_err: CUresult::CUDA_ERROR_NO_DEVICE };
const NO_BYTES: ssize_t = -(NO_GPU.err.0 as ssize_t);

/// The first of these functions that has the name, as one that ignores its arguments and gives a failure.
macro_rules! refusals {
    ($name:ident, $version:ident: $($function:ident($($parameter:ident),*) -> $result:ty = $failure:expr;)*) => {
        None$(.or_else(|| {
            extern "C" fn refuse<$($parameter),*>($(_: $parameter),*) -> $result {
                $failure
            }
            entry::$function.provide($name, $version, refuse)
        }))*
    };
}

fn refusal(name: &CStr, version: i32) -> Option<NonNull<c_void>> {
    refusals! { name, version:
        cuFileDriverOpen() -> CUfileError_t = NO_GPU;
        cuFileHandleRegister(A, B) -> CUfileError_t = NO_GPU;
        cuFileBufRegister(A, B, C) -> CUfileError_t = NO_GPU;
        cuFileBatchIOSetUp(A, B) -> CUfileError_t = NO_GPU;
        cuFileRead(A, B, C, D, E) -> ssize_t = NO_BYTES;
        cuFileWrite(A, B, C, D, E) -> ssize_t = NO_BYTES;
        cuFileReadv(A, B, C, D, E) -> ssize_t = NO_BYTES;
        cuFileWritev(A, B, C, D, E) -> ssize_t = NO_BYTES;
        cuFileReadAsync(A, B, C, D, E, F, G) -> CUfileError_t = NO_GPU;
        cuFileWriteAsync(A, B, C, D, E, F, G) -> CUfileError_t = NO_GPU;
    }
}

/// It asks NVIDIA's driver, which is the one that cuFile uses, whichever serves this crate.
fn has_gpu() -> bool {
    let init = cupria_pathfinder::load_library("cuda").ok().and_then(|driver| driver.symbol(c"cuInit"));
    // SAFETY: this is the signature of the symbol, and 0 is the only valid flag.
    init.is_some_and(
        |init| unsafe { transmute::<NonNull<c_void>, extern "C" fn(c_uint) -> c_uint>(init) }(0) == 0,
    )
}

// SAFETY: `Catalogued` is a `Resolver` too, and `provide` checks the type of each replacement.
unsafe impl Resolver for CuFile {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let found = Catalogued("cufile").resolve(name, version)?;
        Ok(found.map(|found| refusal(name, version).filter(|_| !has_gpu()).unwrap_or(found)))
    }
}
