//! Disables the driver in forked children, where its threads are gone and its state is the parent's.

/// Racing first calls may each register the handler, which is harmless; a `Once` could be inherited locked.
#[cfg(unix)]
pub(super) fn watch() {
    extern "C" fn in_child() {
        crate::table::mark_forked::<super::CUresult>();
    }
    // SAFETY: the handler only stores to atomics, which a forked child may do.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
pub(super) fn watch() {}
