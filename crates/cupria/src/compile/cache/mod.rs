//! Keeps compiled code, so that a program is compiled again only when its result could differ.
//!
//! 1. A `Recipe` gathers what decides a compile's result, such as the source, the options and the compiler's build.
//! 2. Its key adds the digest of every header that the source could reach, as the headers are now. `scan` finds them
//!    without preprocessing, and errs on the side of too many.
//! 3. `Recipe::get_or_compile` asks a `ProgramCache` for that key. On a miss it compiles, and stores a `CacheEntry`.
//!
//! A cache may lose any entry at any time. A damaged entry is a miss, and a failure to store one is reported but does
//! not fail the compile. `memory` lasts for the process; `disk` says how processes share a folder.

mod disk;
mod entry;
mod headers;
mod memory;
mod recipe;
mod scan;

use std::io;

pub use self::disk::{DiskCache, StoredEntry};
pub use self::entry::CacheEntry;
pub(super) use self::headers::Search;
pub use self::memory::MemoryCache;
pub(super) use self::recipe::Fields;
pub use self::recipe::Recipe;
pub(super) use self::scan::{Directives, Target};
use crate::{Error, Result};

/// How many bytes a cache keeps if it is given no limit.
pub const DEFAULT_CACHE_SIZE: u64 = 4 << 30;

/// A store of compiled code, by any key. It may lose any entry at any time.
///
/// ```
/// use cupria::CodeKind;
/// use cupria::compile::{MemoryCache, Program, ProgramCache, ProgramOptions};
///
/// let cache = MemoryCache::new(None)?;
/// let mut program = Program::new("__global__ void k() {}", ProgramOptions::new().arch("sm_80"))?;
/// let compiled = program.compile_cached(CodeKind::Cubin, &["k"], &cache)?;
/// let found = program.compile_cached(CodeKind::Cubin, &["k"], &cache)?;
/// assert_eq!((found.bytes()?, found.symbols(), cache.count()?), (compiled.bytes()?, compiled.symbols(), 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait ProgramCache: Send + Sync {
    /// The entry, unless it is missing, damaged or unreadable.
    fn get(&self, key: &[u8]) -> Option<CacheEntry>;

    /// Adds or replaces an entry. Those that were used longest ago make room for it.
    fn insert(&self, key: &[u8], entry: CacheEntry) -> io::Result<()>;

    /// Removes an entry, and says whether there was one.
    fn remove(&self, key: &[u8]) -> io::Result<bool>;

    /// The number of entries.
    fn count(&self) -> io::Result<usize>;

    /// Removes every entry.
    fn clear(&self) -> io::Result<()>;

    /// Called when a compile could not store its result, which is no reason for it to fail.
    fn report(&self, failure: &io::Error) {
        crate::warn(&format!("compiled code could not be cached: {failure}"));
    }
}

fn size_limit(max_size: Option<u64>) -> Result<u64> {
    match max_size {
        Some(0) => Err(Error::invalid("a cache's max_size_bytes must be positive")),
        _ => Ok(max_size.unwrap_or(DEFAULT_CACHE_SIZE)),
    }
}
