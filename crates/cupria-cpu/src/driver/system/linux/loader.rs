//! The C library's side of the process.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;

use super::path_from_bytes;

/// The start and the file of the program or library that holds an address.
fn object_at(address: *const c_void) -> Option<(*mut c_void, PathBuf)> {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` reads nothing at the address, and when it succeeds it fills the structure, with a C string.
    unsafe {
        (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| {
            let found = found.assume_init();
            (found.dli_fbase, path_from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
        })
    }
}

/// The program or library whose code has called this one.
pub fn calling_file() -> Option<PathBuf> {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: it writes at most that many frames, and asking for the program's headers has no conditions.
    let (count, program_headers) =
        unsafe { (libc::backtrace(frames.as_mut_ptr(), frames.len() as _), libc::getauxval(libc::AT_PHDR)) };
    let (own, _) = object_at(calling_file as _)?;
    let mut objects = frames.iter().take(count as usize).filter_map(|&frame| object_at(frame));
    let (start, file) = objects.find(|(start, _)| *start != own)?;
    // The loader knows the program only by the name that it was started with.
    if start == object_at(program_headers as _)?.0 { std::env::current_exe().ok() } else { Some(file) }
}

pub fn is_loaded(library: &CStr) -> bool {
    // SAFETY: the name is a C string, the flag keeps the library's code from running, and the handle is closed once.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

/// Writes out what the program has printed with C's or C++'s functions.
pub fn flush_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the stream lasts as long as the process, and has a lock of its own.
    unsafe { libc::fflush(stdout) };
}

/// Has a forked child run `handler`, which may only store to atomics.
pub fn on_fork(handler: extern "C" fn()) {
    // SAFETY: the function is static, and safe to call.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}
