//! Turns what a caller loads into a program.

use std::ffi::{CStr, c_void};

use cupria_ptx::Module;

use super::call::{Result, ensure, fail};
use crate::interpreter::Program;

const ELF: &[u8] = b"\x7fELF";
const ARCHIVE: &[u8] = b"!<arch>\n";
const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// # Safety
/// `image` must be null, a binary or terminated text.
pub unsafe fn load(image: *const c_void) -> Result<Program> {
    ensure!(!image.is_null(), CUDA_ERROR_INVALID_VALUE, "the image is null");
    // SAFETY: the caller vouches for it, and both binary formats have a NUL in their header.
    let bytes = unsafe { CStr::from_ptr(image.cast()) }.to_bytes();
    let mut modules = parse(bytes)?;
    let module = if modules.len() == 1 { modules.remove(0) } else { link(modules)? };
    Program::new(module).map_err(|error| fail!(CUDA_ERROR_INVALID_PTX, "{error}"))
}

/// The modules of a text: one, or those of linked code one after the other.
pub fn parse(bytes: &[u8]) -> Result<Vec<Module>> {
    ensure!(
        ![ELF, FATBIN, ARCHIVE].iter().any(|magic| bytes.starts_with(magic)),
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
