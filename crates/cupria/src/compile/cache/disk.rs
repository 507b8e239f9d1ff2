//! A cache in a folder, which any number of processes may share.
//!
//! Readers take no lock: an entry appears whole, by a rename, and has a checksum in case the machine stopped
//! before it reached the disk. Writers take turns, through a lock that ends with its process.
//!
//! A suspended writer would keep that lock, so one that has waited long replaces the lock's file. The turns only keep
//! the total size right: two writers at once can exceed the limit by an entry, until the next eviction counts again.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};

use super::{CacheEntry, ProgramCache, size_limit};
use crate::{Error, Result, platform};

/// Holds a file for each entry, named by its key's SHA-256, whose modification time is that of its last use.
const ENTRIES: &str = "cupria-programs";
/// The writers' lock. It holds the entries' total size, or more, so that a write need not list them.
const LEDGER: &str = "cupria-programs.size";
/// Holds the entry that is being written. Each writer first removes what a killed or suspended one left.
const INCOMING: &str = "cupria-programs.incoming";

/// How long a writer waits for its turn before it takes the one ahead to be suspended.
const PATIENCE: Duration = Duration::from_secs(1);

/// A [`ProgramCache`] on disk. Its files are private to their user, and another user's are never read.
#[derive(Debug)]
pub struct DiskCache {
    folder: PathBuf,
    entries: PathBuf,
    max_size: u64,
    user: platform::User,
    has_warned: AtomicBool,
}

/// The file of one entry of a [`DiskCache`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredEntry {
    /// Where it is.
    pub path: PathBuf,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last written or found by its key.
    pub last_used: SystemTime,
}

impl StoredEntry {
    /// What it holds, unless it is damaged or unreadable. This does not count as a use.
    pub fn read(&self) -> Option<CacheEntry> {
        CacheEntry::unseal(fs::read(&self.path).ok()?)
    }
}

struct FolderLock(File);

impl FolderLock {
    fn size(&mut self) -> Option<u64> {
        io::read_to_string(&self.0).ok()?.trim().parse().ok()
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(format!("{size:20}\n").as_bytes())
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing would not do: a child that was forked meanwhile has the file open too.
        let _ = self.0.unlock();
    }
}

/// Whether there was such a file.
fn remove_if_there(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The entries' files. Whatever else was put among them is not the cache's to count or remove.
fn list(entries: &Path) -> io::Result<impl Iterator<Item = fs::DirEntry>> {
    let listing = match fs::read_dir(entries) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        listing => Some(listing?),
    };
    Ok(listing.into_iter().flatten().flatten().filter(|file| {
        let name = file.file_name();
        name.len() == 64
            && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
            && file.file_type().is_ok_and(|kind| !kind.is_dir())
    }))
}

impl DiskCache {
    /// `CUPRIA_CACHE_DIR` if it is set, or else `cupria` in the user's cache folder.
    pub fn default_folder() -> Result<PathBuf> {
        let chosen =
            std::env::var_os("CUPRIA_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        chosen
            .or_else(platform::cache_folder)
            .ok_or_else(|| Error::state("there is no folder for a cache: set CUPRIA_CACHE_DIR or HOME"))
    }

    /// A cache of at most `max_size` bytes, or [`DEFAULT_CACHE_SIZE`](super::DEFAULT_CACHE_SIZE). A folder that
    /// cannot be written is no error here, since it may still be read.
    pub fn open(folder: impl AsRef<Path>, max_size: Option<u64>) -> Result<Self> {
        let folder = folder.as_ref();
        let max_size = size_limit(max_size)?;
        let refuse = |problem: &dyn std::fmt::Display| {
            Error::invalid(format!("{folder:?} cannot hold a cache: {problem}"))
        };
        if folder.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(refuse(&"its path holds a NUL character"));
        }
        if folder.exists() && !folder.is_dir() {
            return Err(refuse(&"it is not a folder"));
        }
        let folder = std::path::absolute(folder).map_err(|error| refuse(&error))?;
        let entries = folder.join(ENTRIES);
        let user = platform::User::current();
        let _ = platform::create_private_folder(&entries);
        Ok(Self { folder, entries, max_size, user, has_warned: AtomicBool::new(false) })
    }

    /// The entries of the cache in `folder`, the most recently used first. It creates and changes nothing.
    #[doc(hidden)]
    pub fn entries_in(folder: impl AsRef<Path>) -> io::Result<Vec<StoredEntry>> {
        let describe = |file: fs::DirEntry| {
            let facts = file.metadata().ok()?;
            Some(StoredEntry { path: file.path(), size: facts.len(), last_used: facts.modified().ok()? })
        };
        let mut entries: Vec<_> = list(&folder.as_ref().join(ENTRIES))?.filter_map(describe).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        Ok(entries)
    }

    /// The folder that was given to [`open`](Self::open), as an absolute path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path_of(&self, key: &[u8]) -> PathBuf {
        let [high, low] =
            bytemuck::cast::<[u8; 32], [[u8; 16]; 2]>(Sha256::digest(key).into()).map(u128::from_be_bytes);
        self.entries.join(format!("{high:032x}{low:032x}"))
    }

    fn check_trust(&self, facts: &fs::Metadata) -> io::Result<()> {
        if self.user.trusts(facts) {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::PermissionDenied, "other users can write to the cache"))
    }

    fn lock_folder(&self) -> io::Result<FolderLock> {
        let ledger = self.folder.join(LEDGER);
        let incoming = self.folder.join(INCOMING);
        for folder in [&self.entries, &incoming] {
            platform::create_private_folder(folder)?;
            self.check_trust(&fs::symlink_metadata(folder)?)?;
        }
        let mut since = Instant::now();
        let folder_lock = loop {
            let file = platform::private_file().read(true).create(true).open(&ledger)?;
            self.check_trust(&file.metadata()?)?;
            match file.try_lock() {
                Ok(()) => break FolderLock(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if since.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(TryLockError::WouldBlock) => since = remove_if_there(&ledger).map(|_| Instant::now())?,
            }
        };
        fs::read_dir(incoming)?.try_for_each(|file| remove_if_there(&file?.path()).map(drop))?;
        Ok(folder_lock)
    }

    /// Removes the entries used longest ago until they take at most `room`, and returns what they take.
    fn evict(&self, room: u64) -> io::Result<u64> {
        let describe = |entry: StoredEntry| (entry.size.saturating_sub(CacheEntry::OVERHEAD), entry.path);
        let entries: Vec<_> = Self::entries_in(&self.folder)?.into_iter().rev().map(describe).collect();
        let mut size: u64 = entries.iter().map(|(size, _)| size).sum();
        // Making a little more room than is needed spares the next writes this listing.
        let at_least = if size > room { entries.len() / 16 } else { 0 };
        for (index, (freed, path)) in entries.iter().enumerate() {
            if size <= room && index >= at_least {
                break;
            }
            remove_if_there(path)?;
            size -= freed;
        }
        Ok(size)
    }

    /// `size` is what the `sealed` entry counts for.
    fn write(&self, path: &Path, sealed: &[u8], size: u64) -> io::Result<()> {
        let mut folder_lock = self.lock_folder()?;
        let Some(room) = self.max_size.checked_sub(size) else {
            return remove_if_there(path).map(drop);
        };
        let others = match folder_lock.size() {
            Some(size) if size <= room => size,
            _ => remove_if_there(path).and_then(|_| self.evict(room))?,
        };
        // First, so that a writer that is killed leaves the total too high, which the next listing corrects.
        folder_lock.set_size(others + size)?;
        let mut file = tempfile::NamedTempFile::new_in(self.folder.join(INCOMING))?;
        file.as_file_mut().write_all(sealed)?;
        // The file system's own clock is too coarse to tell which of two entries is older.
        file.as_file().set_modified(SystemTime::now())?;
        Ok(file.persist(path).map(drop)?)
    }
}

impl ProgramCache for DiskCache {
    fn get(&self, key: &[u8]) -> Option<CacheEntry> {
        let mut file = File::open(self.path_of(key)).ok()?;
        let size = file.metadata().ok().filter(|facts| self.user.trusts(facts))?.len();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size.try_into().ok()?).ok()?;
        (&mut file).take(size).read_to_end(&mut bytes).ok()?;
        let entry = CacheEntry::unseal(bytes)?;
        let _ = file.set_modified(SystemTime::now());
        Some(entry)
    }

    fn insert(&self, key: &[u8], entry: CacheEntry) -> io::Result<()> {
        let path = self.path_of(key);
        let size = entry.size();
        let sealed = entry.seal();
        self.write(&path, &sealed, size).or_else(|error| match error.kind() {
            // This writer lost its turn, and the next one removed its file.
            ErrorKind::NotFound => self.write(&path, &sealed, size),
            _ => Err(error),
        })
    }

    fn remove(&self, key: &[u8]) -> io::Result<bool> {
        remove_if_there(&self.path_of(key))
    }

    fn count(&self) -> io::Result<usize> {
        Ok(list(&self.entries)?.count())
    }

    fn clear(&self) -> io::Result<()> {
        let mut folder_lock = self.lock_folder()?;
        list(&self.entries)?.try_for_each(|file| remove_if_there(&file.path()).map(drop))?;
        folder_lock.set_size(0)
    }

    fn report(&self, failure: &io::Error) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            crate::warn(&format!(
                "compiled code could not be cached in {}: {failure}",
                self.folder.display()
            ));
        }
    }
}
