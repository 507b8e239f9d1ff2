//! Libraries that stay loaded because a kernel's handle was read. A later load of the same bytes takes one
//! over, so that a loop which loads code and reads a handle does not fill the device.

use std::collections::BTreeMap;

use cupria_sys::driver::{self, CUlibrary};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::CodeKind;
use super::library::SharedLog;

/// Stands for code that has no variables, so that a used library of it is as good as a new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key([u8; 32]);

static UNUSED: Mutex<BTreeMap<Key, Vec<(CUlibrary, SharedLog)>>> = Mutex::new(BTreeMap::new());

impl Key {
    /// `None` for code that has variables, and for a fatbin, of whose entries the driver chooses one.
    pub(super) fn of(code: &[u8], variables: Option<&[String]>) -> Option<Self> {
        let has_no_state = variables?.is_empty() && CodeKind::of(code)? != CodeKind::Fatbin;
        has_no_state.then(|| Self(Sha256::digest(code).into()))
    }

    /// Keeps a library that nothing in this crate uses any more.
    pub(super) fn offer(self, raw: CUlibrary, log: SharedLog) {
        // Another thread may have held the lock at the fork.
        if !driver::forked() {
            UNUSED.lock().entry(self).or_default().push((raw, log));
        }
    }

    pub(super) fn take(self) -> Option<(CUlibrary, SharedLog)> {
        if driver::forked() { None } else { UNUSED.lock().get_mut(&self)?.pop() }
    }
}
