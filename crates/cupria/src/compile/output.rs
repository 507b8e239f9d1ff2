//! The pair of calls by which NVRTC, NVVM and nvJitLink each give a log or a result.

use crate::{Error, Result};

/// Asks for the size, and then for the bytes.
///
/// # Safety
/// The handle must be live, and `fetch` must write what `measure` counts.
pub(super) unsafe fn read<Handle: Copy, Byte, Failure>(
    handle: Handle,
    measure: unsafe fn(Handle, *mut usize) -> Result<(), Failure>,
    fetch: unsafe fn(Handle, *mut Byte) -> Result<(), Failure>,
) -> Result<Vec<u8>>
where
    Error: From<Failure>,
{
    let mut size = 0;
    // SAFETY: the contract gives a live handle, and `size` is a live integer.
    unsafe { measure(handle, &raw mut size) }?;
    // The spare byte is for a release that does not count the NUL of a text.
    let mut bytes = vec![0u8; size + 1];
    if size > 0 {
        // SAFETY: the buffer has the size that was just given.
        unsafe { fetch(handle, bytes.as_mut_ptr().cast()) }?;
    }
    bytes.truncate(size);
    Ok(bytes)
}
