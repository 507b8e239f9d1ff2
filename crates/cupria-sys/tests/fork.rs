//! The driver in forked children. This is the only test of its process, so no other thread holds a lock.
#![cfg(unix)]

use std::ffi::{CStr, c_uint, c_void};
use std::ptr::NonNull;

use cupria_sys::driver::*;
use cupria_sys::nvrtc;

struct Mock;

// SAFETY: `provide` checks each function's type.
unsafe impl Resolver for Mock {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        extern "C" fn init(_: c_uint) -> CUresult {
            CUresult::CUDA_SUCCESS
        }
        extern "C" fn synchronize() -> CUresult {
            CUresult::CUDA_SUCCESS
        }
        Ok(entry::cuInit.provide(name, version, init).or(entry::cuCtxSynchronize.provide(
            name,
            version,
            synchronize,
        )))
    }
}

fn init() -> Result<(), Error> {
    // SAFETY: the call takes no pointer.
    unsafe { cuInit(0) }
}

fn synchronize() -> Result<(), Error> {
    // SAFETY: the call takes no argument.
    unsafe { cuCtxSynchronize() }
}

fn holds_in_child(condition: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child leaves through `_exit`, and the status has a valid place.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit((!condition()).into());
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn a_child_forked_after_initialisation_cannot_call_the_driver() {
    set_resolver(&Mock).unwrap();
    synchronize().unwrap();
    assert!(holds_in_child(|| !forked() && init().is_ok() && synchronize().is_ok()), "an earlier fork works");

    init().unwrap();
    let is_refused = |result: Result<(), Error>| {
        result.is_err_and(|error| {
            let message = error.to_string();
            error.kind() == ErrorKind::Forked && message.contains("fork") && message.contains("spawn")
        })
    };
    assert!(holds_in_child(|| forked() && is_refused(synchronize()) && is_refused(init())));
    assert!(
        holds_in_child(|| is_refused(entry::cuMemAlloc.get().map(drop))),
        "so is a function not yet resolved"
    );

    let compiler = || nvrtc::entry::nvrtcVersion.get().map(drop);
    let in_parent = compiler();
    assert!(holds_in_child(|| compiler() == in_parent), "NVRTC is unaffected");
    assert!(!forked() && synchronize().is_ok(), "the parent is unaffected");
}
