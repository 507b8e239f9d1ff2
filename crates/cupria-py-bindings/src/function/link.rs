//! The driver writes to a link's options and logs until the link is destroyed, so they outlive `cuLinkCreate`.

use parking_lot::Mutex;

use crate::holds::Holds;

pub(super) const CREATE: &str = "cuLinkCreate";
pub(super) const DESTROY: &str = "cuLinkDestroy";

static OPEN: Mutex<Vec<(u64, Holds)>> = Mutex::new(Vec::new());

pub(super) fn keep(link: u64, holds: Holds) {
    OPEN.lock().push((link, holds));
}

/// Call it before destroying the link: afterwards, another thread's may have the same handle.
pub(super) fn take(link: u64) -> Vec<Holds> {
    let mut open = OPEN.lock();
    open.extract_if(.., |(handle, _)| *handle == link).map(|(_, holds)| holds).collect()
}
