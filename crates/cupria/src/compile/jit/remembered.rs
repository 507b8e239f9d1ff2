//! The sources that this process has seen, so that each is compiled and loaded once.

use std::hash::Hash;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::Origin;
use super::source::Source;
use crate::Result;

/// Past this many, the sources that were asked for longest ago are let go, unless they are in use or have variables.
const MOST_SOURCES: usize = 512;

#[derive(Default)]
struct Sources {
    /// Each with the time at which it was last asked for.
    by_key: FxHashMap<u128, (Arc<Source>, u64)>,
    clock: u64,
    prune_at: usize,
}

static SOURCES: LazyLock<Mutex<Sources>> = LazyLock::new(Mutex::default);

impl Sources {
    fn find(&mut self, key: u128) -> Option<Arc<Source>> {
        let (source, time) = self.by_key.get_mut(&key)?;
        self.clock += 1;
        *time = self.clock;
        Some(source.clone())
    }

    /// Returns what it lets go, which must be dropped after the lock.
    fn prune(&mut self) -> Vec<(Arc<Source>, u64)> {
        if self.by_key.len() < self.prune_at.max(MOST_SOURCES) {
            return Vec::new();
        }
        let mut times: Vec<_> = self.by_key.values().map(|(_, time)| *time).collect();
        let middle = times.len() / 2;
        let median = *times.select_nth_unstable(middle).1;
        let is_idle = |source: &Arc<Source>| Arc::strong_count(source) == 1 && !source.has_variables();
        let old = self.by_key.extract_if(|_, (source, time)| *time < median && is_idle(source));
        let old = old.map(|(_, entry)| entry).collect();
        self.prune_at = 2 * self.by_key.len();
        old
    }
}

fn digest(parts: impl Hash) -> u128 {
    let mut digest = Xxh3Default::new();
    parts.hash(&mut digest);
    digest.digest128()
}

/// The one source that stands for `origin`, as its headers are now.
pub(super) fn source_of(origin: Origin) -> Result<Arc<Source>> {
    let Origin { text, file, line, options, uses_disk, apart } = &origin;
    let own_file = line.is_none().then_some(file);
    let anywhere =
        digest((xxh3_128(text), own_file, options, uses_disk, apart.as_ref().map(|apart| apart.0)));
    let known = SOURCES.lock().find(anywhere);
    if let Some(source) = known.as_ref().filter(|source| source.is_current()) {
        return Ok(source.clone());
    }
    let in_folder = digest((
        anywhere,
        std::path::absolute(file).ok().as_deref().and_then(Path::parent),
        options.clone().with_absolute_paths(),
    ));
    let known = known.or_else(|| SOURCES.lock().find(in_folder));
    if let Some(source) = known.as_ref().filter(|source| source.is_current()) {
        return Ok(source.clone());
    }
    let source = Arc::new(Source::new(origin)?);
    let key = if source.depends_on_folder() { in_folder } else { anywhere };
    let mut sources = SOURCES.lock();
    let is_another_threads =
        |found: &Arc<Source>| !known.as_ref().is_some_and(|known| Arc::ptr_eq(known, found));
    if let Some(found) = sources.find(key).filter(is_another_threads) {
        drop(sources);
        return Ok(found);
    }
    let old = sources.prune();
    let now = sources.clock + 1;
    sources.clock = now;
    let replaced = sources.by_key.insert(key, (source.clone(), now));
    drop(sources);
    drop((old, replaced));
    Ok(source)
}
