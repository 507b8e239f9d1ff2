//! What a program, or a language runtime that embeds this crate, may change.

use std::io::Write;
use std::sync::OnceLock;
use std::time::Instant;

/// What a program, or a language runtime that embeds this crate, may change about releases.
pub trait Hooks: Sync {
    /// Reports a failure that no caller can be told of. The default prints it to standard error.
    fn warn(&self, message: &str) {
        let _ = writeln!(std::io::stderr(), "cupria: {message}");
    }

    /// Runs `work`, which may wait for the device. An interpreter releases its global lock here.
    fn blocking(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    /// Whether the user has asked to end the calling thread's wait, which began at `since`. The wait then fails
    /// with `CUDA_ERROR_LAUNCH_TIMEOUT`. The CPU device asks in every wait, and stops all its kernels. On a GPU,
    /// [`Stream::wait_interruptibly`](crate::Stream::wait_interruptibly) and its siblings ask.
    fn is_interrupted(&self, _since: Instant) -> bool {
        false
    }

    /// Whether the calling thread's waits for a GPU should poll, so that they can be interrupted.
    fn may_be_interrupted(&self) -> bool {
        false
    }

    /// Tells of a release that waits for [`run_deferred`](crate::run_deferred). It may come from any thread.
    fn deferred(&self) {}

    /// Whether the process is ending, in which case resources are left to the operating system.
    fn is_exiting(&self) -> bool {
        false
    }

    /// The file and line, in another language, from which this thread has called the crate.
    fn caller(&self) -> Option<String> {
        None
    }
}

struct DefaultHooks;

impl Hooks for DefaultHooks {}

static HOOKS: OnceLock<&'static dyn Hooks> = OnceLock::new();

/// Installs the process's hooks. Returns `false`, and changes nothing, if it has some already.
pub fn set_hooks(hooks: &'static dyn Hooks) -> bool {
    HOOKS.set(hooks).is_ok()
}

pub(crate) fn hooks() -> &'static dyn Hooks {
    HOOKS.get().copied().unwrap_or(&DefaultHooks)
}

/// Reports a problem through [`Hooks::warn`].
pub fn warn(message: &str) {
    hooks().warn(message);
}

pub(crate) fn caller() -> Option<String> {
    hooks().caller()
}
