//! A cache that lasts as long as its process.

use std::collections::{BTreeMap, HashMap};
use std::io;

use parking_lot::Mutex;

use super::{CacheEntry, ProgramCache, size_limit};
use crate::Result;

/// A [`ProgramCache`] in memory, which threads may share.
#[derive(Debug)]
pub struct MemoryCache {
    max_size: u64,
    contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    /// Each with the time of its last use.
    entries: HashMap<Vec<u8>, (CacheEntry, u64)>,
    keys_by_time: BTreeMap<u64, Vec<u8>>,
    time: u64,
    size: u64,
}

impl Contents {
    fn take(&mut self, key: &[u8]) -> Option<CacheEntry> {
        let (entry, time) = self.entries.remove(key)?;
        self.keys_by_time.remove(&time);
        self.size -= entry.size();
        Some(entry)
    }

    fn put(&mut self, key: &[u8], entry: CacheEntry) {
        self.time += 1;
        self.size += entry.size();
        self.keys_by_time.insert(self.time, key.to_vec());
        self.entries.insert(key.to_vec(), (entry, self.time));
    }
}

impl MemoryCache {
    /// An empty cache of at most `max_size` bytes, or [`DEFAULT_CACHE_SIZE`](super::DEFAULT_CACHE_SIZE).
    pub fn new(max_size: Option<u64>) -> Result<Self> {
        Ok(Self { max_size: size_limit(max_size)?, contents: Mutex::default() })
    }
}

impl ProgramCache for MemoryCache {
    fn get(&self, key: &[u8]) -> Option<CacheEntry> {
        let mut contents = self.contents.lock();
        let entry = contents.take(key)?;
        contents.put(key, entry.clone());
        Some(entry)
    }

    fn insert(&self, key: &[u8], entry: CacheEntry) -> io::Result<()> {
        let mut contents = self.contents.lock();
        contents.take(key);
        if entry.size() <= self.max_size {
            contents.put(key, entry);
        }
        while contents.size > self.max_size
            && let Some((_, oldest)) = contents.keys_by_time.pop_first()
        {
            contents.take(&oldest);
        }
        Ok(())
    }

    fn remove(&self, key: &[u8]) -> io::Result<bool> {
        Ok(self.contents.lock().take(key).is_some())
    }

    fn count(&self) -> io::Result<usize> {
        Ok(self.contents.lock().entries.len())
    }

    fn clear(&self) -> io::Result<()> {
        *self.contents.lock() = Contents::default();
        Ok(())
    }
}
