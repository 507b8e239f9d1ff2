//! The driver writes to a link's options and logs until the link is destroyed, so they outlive `cuLinkCreate`.

use parking_lot::Mutex;

use crate::keep_alive::KeepAlive;

pub(super) const CREATE: &str = "cuLinkCreate";
pub(super) const DESTROY: &str = "cuLinkDestroy";

static OPEN: Mutex<Vec<(u64, KeepAlive)>> = Mutex::new(Vec::new());

pub(super) fn keep(link: u64, keep_alive: KeepAlive) {
    OPEN.lock().push((link, keep_alive));
}

/// Call it before destroying the link: afterwards, another thread's may have the same handle.
pub(super) fn take(link: u64) -> Vec<KeepAlive> {
    let mut open = OPEN.lock();
    open.extract_if(.., |(handle, _)| *handle == link).map(|(_, keep_alive)| keep_alive).collect()
}
