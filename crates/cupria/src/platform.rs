//! What differs between operating systems.

/// The host's physical memory, in bytes.
pub(crate) fn host_memory() -> u64 {
    // SAFETY: `sysconf` only reads the system's configuration.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
    ask(libc::_SC_PHYS_PAGES) * ask(libc::_SC_PAGESIZE)
}
