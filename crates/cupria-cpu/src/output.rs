//! What kernels print. As on a GPU, it appears when the host waits, after all that the host has printed until then.

use std::io::Write;

use parking_lot::Mutex;

/// More than this is written out at once, where a GPU would lose some.
const MOST_PENDING: usize = 1 << 20;

static PENDING: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub fn print(text: &[u8]) {
    let mut pending = PENDING.lock();
    pending.extend_from_slice(text);
    if pending.len() > MOST_PENDING {
        write(&mut pending);
    }
}

pub fn flush() {
    let mut pending = PENDING.lock();
    if !pending.is_empty() {
        write(&mut pending);
    }
}

fn write(pending: &mut Vec<u8>) {
    crate::driver::system::flush_c_stdout();
    let mut stdout = std::io::stdout().lock();
    // A closed stdout is no fault of the kernel.
    let _ = stdout.write_all(&std::mem::take(pending)).and_then(|()| stdout.flush());
}
