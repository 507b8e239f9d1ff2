//! Turns what a caller loads into a program.

use std::ffi::{CStr, c_void};

use cupria_ptx::{Module, fatbin};

use super::call::{self, Result, ensure, fail};
use crate::interpreter::Program;

const ELF: &[u8] = b"\x7fELF";
const ARCHIVE: &[u8] = b"!<arch>\n";

/// # Safety
/// `image` must be null, a binary or terminated text.
pub unsafe fn load(image: *const c_void) -> Result<Program> {
    ensure!(!image.is_null(), CUDA_ERROR_INVALID_VALUE, "the image is null");
    // SAFETY: the caller vouches for it. Both binary formats have a NUL in their header, and a fatbin's 16 bytes
    // of header give its size.
    let bytes = unsafe {
        let mut bytes = CStr::from_ptr(image.cast()).to_bytes();
        if bytes.starts_with(&fatbin::MAGIC) {
            let header = call::array(image.cast(), fatbin::COMMON_HEADER_SIZE)?;
            let size = fatbin::size(header).filter(|&size| isize::try_from(size).is_ok());
            bytes = call::array(image.cast(), size.unwrap_or(header.len()))?;
        }
        bytes
    };
    from_bytes(bytes)
}

pub fn from_bytes(bytes: &[u8]) -> Result<Program> {
    let mut modules = match fatbin::ptx(bytes) {
        Some(ptx) => parse(ptx.as_bytes()),
        None => parse(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)),
    }?;
    let module = if modules.len() == 1 { modules.remove(0) } else { link(modules)? };
    Program::new(module).map_err(|error| fail!(CUDA_ERROR_INVALID_PTX, "{error}"))
}

/// The modules of a text: one, or those of linked code one after the other.
pub fn parse(bytes: &[u8]) -> Result<Vec<Module>> {
    ensure!(
        ![ELF, &fatbin::MAGIC, ARCHIVE].iter().any(|magic| bytes.starts_with(magic)),
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        "the CPU device runs PTX, and this machine code came with none; use the object code that Program.compile \
         returned, load PTX, or build the cubin with -lineinfo, which embeds it"
    );
    let text = String::from_utf8_lossy(bytes);
    ensure!(text.contains(".version"), CUDA_ERROR_INVALID_IMAGE, "this is neither PTX nor a cubin");
    let modules = cupria_ptx::split_modules(&text).into_iter().map(cupria_ptx::parse);
    modules.collect::<Result<_, _>>().map_err(|error| fail!(CUDA_ERROR_INVALID_PTX, "{error}"))
}

pub fn link(modules: Vec<Module>) -> Result<Module> {
    cupria_ptx::link(modules).map_err(|error| {
        fail!(CUDA_ERROR_INVALID_PTX, "{error} (the CPU device links only the inputs that came with PTX)")
    })
}
