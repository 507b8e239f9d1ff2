//! How what went wrong reaches the user when no call has returned it.
//!
//! Under `cupria run --cpu`, each process adds its faults and findings to a file, which that command prints when the
//! program has ended. Otherwise the process prints, at its exit, those that it has not been told of.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use cupria_ptx::symbol::demangle_all;
use cupria_sys::cpu_device::REPORTS_VARIABLE;
use parking_lot::Mutex;

use super::findings;
use crate::driver::device::context::Context;
use crate::driver::{handles, system};
use crate::output;

/// How long work may still run at the process's exit, for the sake of its findings. It may never end.
const EXIT_WAIT: Duration = Duration::from_millis(500);
/// The same under `cupria run --cpu`, which fails if work is left unchecked.
const CHECKED_EXIT_WAIT: Duration = Duration::from_secs(10);

/// Whether a call has failed with a fault, since the device last recovered.
pub static HAS_GIVEN_FAULT: AtomicBool = AtomicBool::new(false);

/// Why a launch with `<<<>>>`, a copy, a fill or a free failed, until the program asks about an error.
pub static UNCHECKED_CALL: Mutex<Option<String>> = Mutex::new(None);

static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::var_os(REPORTS_VARIABLE).filter(|folder| !folder.is_empty())?;
    Some(PathBuf::from(folder).join(format!("{:x}", system::unique_number())))
});

/// Whether the command has taken the message.
pub fn record(message: &str) -> bool {
    let Some(path) = &*FILE else { return false };
    let file = std::fs::File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{}\0", demangle_all(message)).as_bytes())).is_ok()
}

/// Takes back what has been recorded, for a test that has made a fault on purpose.
pub fn withdraw() {
    HAS_GIVEN_FAULT.store(false, Ordering::Relaxed);
    let _ = FILE.as_ref().map(std::fs::remove_file);
}

pub fn say_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().insert(message.to_owned()) {
        let _ = writeln!(std::io::stderr(), "cupria: {}", demangle_all(message));
    }
}

pub fn record_or_say(message: &str) {
    if !record(message) {
        say_once(message);
    }
}

pub fn report_at_exit() {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn report() {
        // A forked child has none of the threads that may hold the locks.
        if PROCESS.get() != Some(&std::process::id()) {
            return;
        }
        let contexts = handles::all::<Context>();
        let wait = if FILE.is_some() { CHECKED_EXIT_WAIT } else { EXIT_WAIT };
        let deadline = Instant::now() + wait;
        let mut ends = contexts.iter().flat_map(|context| context.ends());
        if !ends.all(|end| end.wait_at_most(deadline.saturating_duration_since(Instant::now()))) {
            record(&format!(
                "work was still running {} seconds after the program ended, so it was not checked; call \
                 cudaDeviceSynchronize before the end",
                wait.as_secs()
            ));
        }
        output::flush();
        let fault = contexts.iter().find_map(|context| context.check().err());
        let fault = fault.filter(|_| !HAS_GIVEN_FAULT.load(Ordering::Relaxed)).map(|fault| fault.detail);
        let call = UNCHECKED_CALL.lock().take();
        for message in findings::reporter().take_warnings().into_iter().chain(fault).chain(call) {
            record_or_say(&message);
        }
    }
    if PROCESS.set(std::process::id()).is_ok() {
        // SAFETY: the function lasts as long as the library, whose unloading runs it.
        unsafe { libc::atexit(report) };
    }
}
