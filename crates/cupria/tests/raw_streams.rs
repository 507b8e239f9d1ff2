//! Work that other code enqueues through a stream's handle.

#![allow(clippy::undocumented_unsafe_blocks, reason = "this is a test")]

mod common;

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use cupria::sys::driver::{CUstream, cuLaunchHostFunc};
use cupria::{Stream, Submission};

unsafe extern "C" fn wait_for_message(gate: *mut c_void) {
    let gate = unsafe { Box::from_raw(gate.cast::<Receiver<()>>()) };
    let _ = gate.recv_timeout(Duration::from_secs(20));
}

#[test]
fn a_first_use_does_not_wait_for_later_work_through_the_handle() -> cupria::Result<()> {
    // Otherwise the CPU device gives every allocation an event.
    unsafe { std::env::set_var("CUPRIA_REUSE_BUFFERS", "1") };
    check_first_uses(|stream| Ok(stream.raw()))?;
    check_first_uses(|stream| Submission::new(stream).submit(Ok))
}

fn check_first_uses(handle_of: fn(&Stream) -> cupria::Result<CUstream>) -> cupria::Result<()> {
    let (first, second) = (common::stream()?, common::stream()?);
    let before = first.alloc::<u8>(64)?.into_bytes();
    let raw = handle_of(&first)?;
    let after = first.alloc::<u8>(64)?.into_bytes();
    let (open, gate) = channel();
    unsafe { cuLaunchHostFunc(raw, Some(wait_for_message), Box::into_raw(Box::new(gate)).cast()) }?;
    common::use_on(&before, &second)?;
    common::use_on(&after, &second)?;
    second.sync()?;
    assert!(open.send(()).is_ok(), "the second stream waited for the host function");
    first.sync()
}
