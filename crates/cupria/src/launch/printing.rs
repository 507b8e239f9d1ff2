//! What kernels print, which the driver writes at a sync, and C's library then holds back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Device, Result};

static MAY_PRINT: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_loaded(ptx: &str) {
    if ptx.contains("vprintf") {
        MAY_PRINT.store(true, Relaxed);
    }
}

/// Waits for the current device, and writes out all that its kernels have printed. If no code that has been loaded with
/// its PTX calls `printf`, this returns `false` at once.
pub fn flush_printf() -> Result<bool> {
    if !MAY_PRINT.load(Relaxed) {
        return Ok(false);
    }
    let synced = Device::current_or_first()?.sync();
    // SAFETY: a null pointer stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    synced.map(|()| true)
}
