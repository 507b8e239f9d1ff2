//! Objects of the user's, which are destroyed once no user, graph or launch refers to them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use crate::checks::progress::{self, Progress};
use crate::driver::call::{Result, fail};
use crate::driver::handles;
use crate::driver::work::host_call::HostCall;
use crate::driver::work::queue::Queue;

static LIVE: AtomicUsize = AtomicUsize::new(0);
/// The references that no graph has.
pub static USERS: Mutex<References> = Mutex::new(References(BTreeMap::new()));

pub struct UserObject {
    destructor: HostCall,
    /// The launches that have held it, which come before its destructor.
    launches: Mutex<Progress>,
}

impl UserObject {
    /// Notes the end of a launch on this thread.
    pub fn note_launch(&self) {
        self.launches.lock().join(&progress::current());
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        // The last reference may go under any lock, so the destructor runs elsewhere.
        static DESTRUCTORS: LazyLock<Arc<Queue>> = LazyLock::new(Arc::default);
        let destructor = self.destructor;
        let launches = self.launches.lock().clone();
        LIVE.fetch_sub(1, Ordering::Relaxed);
        let _ = DESTRUCTORS.submit(
            Vec::new(),
            false,
            Box::new(move || drop(progress::after(launches, || destructor.run()))),
        );
    }
}

pub fn count() -> usize {
    LIVE.load(Ordering::Relaxed)
}

/// One holder's objects by their handles, each with its number of references.
#[derive(Clone, Default)]
pub struct References(BTreeMap<usize, (Arc<UserObject>, u64)>);

impl References {
    pub fn create(&mut self, destructor: HostCall, count: u32) -> usize {
        let handle = handles::fresh();
        LIVE.fetch_add(1, Ordering::Relaxed);
        self.add(handle, Arc::new(UserObject { destructor, launches: Mutex::default() }), count);
        handle
    }

    pub fn add(&mut self, handle: usize, object: Arc<UserObject>, count: u32) {
        self.0.entry(handle).or_insert((object, 0)).1 += u64::from(count);
    }

    /// Gives up `count` references, which may be 0, and returns the object.
    pub fn take(&mut self, handle: usize, count: u32) -> Result<Arc<UserObject>> {
        let entry = self.0.get_mut(&handle).filter(|(_, held)| *held >= count.into());
        let (object, held) = entry.ok_or_else(|| {
            fail!(CUDA_ERROR_INVALID_VALUE, "too few references to user object {handle:#x} are held")
        })?;
        let object = object.clone();
        *held -= u64::from(count);
        if *held == 0 {
            self.0.remove(&handle);
        }
        Ok(object)
    }

    pub fn objects(&self) -> impl Iterator<Item = Arc<UserObject>> {
        self.0.values().map(|(object, _)| object.clone())
    }
}
