//! cuFile (GPUDirect Storage), which moves data between files and device memory.
//!
//! A function that returns `ssize_t` reports a failure as a negative count, inside `Ok`.

#[rustfmt::skip]
mod generated;
mod resolver;

pub use generated::*;

c_library!("cuFile", CUfileError_t::SUCCESS, resolver::CuFile, describe);

fn describe(status: CUfileError_t) -> String {
    match status.err {
        CUfileOpError::CU_FILE_CUDA_DRIVER_ERROR => format!("{:?} ({:?})", status.err, status.cu_err),
        other => format!("{other:?}"),
    }
}

impl CUfileError_t {
    /// The status of a call that worked.
    pub const SUCCESS: Self = Self { err: CUfileOpError::CU_FILE_SUCCESS, cu_err: CUresult::CUDA_SUCCESS };
}

/// `cu_err` counts only where `err` blames the driver, since cuFile need not set it otherwise.
impl PartialEq for CUfileError_t {
    fn eq(&self, other: &Self) -> bool {
        self.err == other.err
            && (self.err != CUfileOpError::CU_FILE_CUDA_DRIVER_ERROR || self.cu_err == other.cu_err)
    }
}

impl Eq for CUfileError_t {}
