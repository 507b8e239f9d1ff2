//! What handles stand for. A handle is a number that is never used again, so a stale or made-up one is
//! an error and not a crash.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::call::{Result, fail};
use crate::driver::memory::pool::Properties;

pub type Handle = *mut c_void;

pub trait Object: Any + Send + Sync {
    const NAME: &'static str;
    /// What [`live_counts`] counts it as, if users create and destroy such objects.
    const COUNTED_AS: Option<&'static str> = None;
}

struct Entry {
    object: Arc<dyn Any + Send + Sync>,
    counted_as: Option<&'static str>,
    /// The handles whose end is this one's too.
    parents: [usize; 2],
}

struct Table {
    entries: BTreeMap<usize, Entry>,
    /// Objects that are looked up and not created, by their parent and a key.
    members: BTreeMap<(usize, Key), usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Kernel(usize),
    Context(u64),
    Pool(Properties),
}

static TABLE: Mutex<Table> = Mutex::new(Table { entries: BTreeMap::new(), members: BTreeMap::new() });

pub fn fresh() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0xc0de_0000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

pub fn insert_at<T: Object>(handle: usize, object: Arc<T>, parent: usize) -> Handle {
    TABLE.lock().entries.insert(handle, Entry { object, counted_as: T::COUNTED_AS, parents: [parent, 0] });
    handle as Handle
}

/// For an object that its parent made, and will end.
pub fn insert_uncounted_at<T: Object>(handle: usize, object: Arc<T>, parent: usize) {
    TABLE.lock().entries.insert(handle, Entry { object, counted_as: None, parents: [parent, 0] });
}

pub fn insert<T: Object>(object: Arc<T>, parent: usize) -> Handle {
    insert_at(fresh(), object, parent)
}

pub fn find_member(parent: usize, key: Key) -> Option<Handle> {
    TABLE.lock().members.get(&(parent, key)).map(|&handle| handle as Handle)
}

/// The handle of `parents[0]`'s member with this key, which `make` makes the first time.
pub fn member<T: Object>(parents: [usize; 2], key: Key, make: impl FnOnce() -> Result<T>) -> Result<Handle> {
    if let Some(handle) = find_member(parents[0], key) {
        return Ok(handle);
    }
    let entry = Entry { object: Arc::new(make()?), counted_as: None, parents };
    let mut table = TABLE.lock();
    let handle = *table.members.entry((parents[0], key)).or_insert_with(fresh);
    table.entries.entry(handle).or_insert(entry);
    Ok(handle as Handle)
}

pub fn get<T: Object>(handle: Handle) -> Result<Arc<T>> {
    let object =
        TABLE.lock().entries.get(&handle.addr()).and_then(|entry| entry.object.clone().downcast().ok());
    object.ok_or_else(|| fail!(CUDA_ERROR_INVALID_HANDLE, "{handle:p} is not a live {}", T::NAME))
}

pub fn all<T: Object>() -> Vec<Arc<T>> {
    TABLE.lock().entries.values().filter_map(|entry| entry.object.clone().downcast().ok()).collect()
}

/// Ends a handle that has no children.
pub fn remove<T: Object>(handle: Handle) -> Result<Arc<T>> {
    let object = get(handle)?;
    TABLE.lock().entries.remove(&handle.addr());
    Ok(object)
}

/// Ends a handle and all that descend from it.
pub fn remove_with_members<T: Object>(handle: Handle) -> Result<Arc<T>> {
    let object = remove(handle)?;
    let mut ended = vec![handle.addr()];
    let mut removed = Vec::new();
    let Table { entries, members } = &mut *TABLE.lock();
    while let Some(parent) = ended.pop() {
        let children: Vec<_> = entries
            .iter()
            .filter(|(_, entry)| entry.parents.contains(&parent))
            .map(|(&child, _)| child)
            .collect();
        removed.extend(children.iter().filter_map(|child| entries.remove(child)));
        ended.extend(children);
    }
    members.retain(|_, member| entries.contains_key(member));
    Ok(object)
}

pub fn live_counts() -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::from(
        [
            "contexts",
            "streams",
            "events",
            "pools",
            "libraries",
            "modules",
            "physical_allocations",
            "executable_graphs",
            "arrays",
            "mipmapped_arrays",
            "textures",
            "surfaces",
            "green_contexts",
        ]
        .map(|kind| (kind, 0)),
    );
    for kind in TABLE.lock().entries.values().filter_map(|entry| entry.counted_as) {
        *counts.entry(kind).or_default() += 1;
    }
    counts
}
