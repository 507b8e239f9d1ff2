//! The memory of a pool that processes share.
//!
//! It is one sparse file. A header comes first, and then each allocation behind a record of its own.
//! Offsets are never used again, so a ticket for a freed allocation finds no record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cupria_sys::driver::CUmemLocationType;
use parking_lot::Mutex;

use super::location::Location;
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::driver::system::{self, GRANULE, SharedFile, SharedPages};
use crate::driver::ticket::{self, Ticket};

const POOL: u64 = u64::from_le_bytes(*b"cupPool1");
const POINTER: u64 = u64::from_le_bytes(*b"cupPtr_1");

pub fn exhausted(error: io::Error) -> Failure {
    fail!(CUDA_ERROR_OUT_OF_MEMORY, "the system gave no shared memory or file descriptor: {error}")
}

/// A new file of shared memory, which says what it is for, where its memory is, and two more things.
pub fn create_file(subject: u64, location: Location, [first, second]: [u64; 2]) -> Result<SharedFile> {
    let (type_, id) = location.to_raw();
    SharedFile::create(&[subject, type_.0.into(), id as u64, first, second]).map_err(exhausted)
}

/// Reads what [`create_file`] wrote.
pub fn open_file(subject: u64, descriptor: i32, what: &str) -> Result<(SharedFile, Location, [u64; 2])> {
    let opened = SharedFile::open(descriptor).and_then(|file| Ok((file.read(0)?, file)));
    match opened {
        Ok(([found, type_, id, first, second], file)) if found == subject => {
            Ok((file, Location::new(CUmemLocationType(type_ as u32), id as i32)?, [first, second]))
        }
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(exhausted(error)),
        _ => Err(fail!(CUDA_ERROR_UNKNOWN, "file descriptor {descriptor} is not an exported {what}")),
    }
}

pub struct PoolFile {
    pub file: SharedFile,
    pub is_imported: bool,
    pub is_exported: AtomicBool,
    id: u64,
    end: Mutex<u64>,
}

impl PoolFile {
    pub fn create(location: Location, max_size: u64) -> Result<Self> {
        let id = system::unique_number();
        let file = create_file(POOL, location, [id, max_size])?;
        Ok(Self { file, is_imported: false, is_exported: false.into(), id, end: Mutex::new(GRANULE) })
    }

    /// Also the pool's location and `max_size`.
    pub fn open(descriptor: i32) -> Result<(Self, Location, u64)> {
        let (file, location, [id, max_size]) = open_file(POOL, descriptor, "memory pool")?;
        Ok((
            Self { file, is_imported: true, is_exported: false.into(), id, end: Mutex::default() },
            location,
            max_size,
        ))
    }
}

/// One allocation in the file. Its memory stays until every process that holds it has let go.
pub struct Block {
    pool: Arc<PoolFile>,
    offset: u64,
    pub size: u64,
    pages: SharedPages,
}

fn span(size: u64) -> u64 {
    GRANULE + size.next_multiple_of(GRANULE)
}

impl Block {
    /// The record's words: the size, until the maker frees it, and how many blocks stand for it.
    const LIVE_SIZE: usize = 0;
    const HOLDERS: usize = 1;

    fn record(&self, word: usize) -> &AtomicU64 {
        &self.pages.words()[word]
    }

    pub fn create(pool: &Arc<PoolFile>, size: u64) -> Result<Self> {
        let mut end = pool.end.lock();
        let offset = *end;
        pool.file.grow_to(offset + span(size)).map_err(exhausted)?;
        *end += span(size);
        let pages = pool.file.map(offset, span(size)).map_err(exhausted)?;
        let block = Self { pool: pool.clone(), offset, size, pages };
        block.record(Self::HOLDERS).store(1, Ordering::SeqCst);
        block.record(Self::LIVE_SIZE).store(size, Ordering::SeqCst);
        Ok(block)
    }

    pub fn open(pool: &Arc<PoolFile>, ticket: &Ticket) -> Result<Self> {
        let [id, offset, size] = ticket::read(POINTER, ticket)
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the export data is damaged"))?;
        ensure!(id == pool.id, CUDA_ERROR_INVALID_VALUE, "the export data is of another pool");
        let freed = || fail!(CUDA_ERROR_INVALID_VALUE, "the exporter has freed the allocation");
        if pool.file.read(offset).ok() != Some([size]) {
            return Err(freed());
        }
        let pages = pool.file.map(offset, span(size)).map_err(exhausted)?;
        let join = |holders: u64| (holders > 0).then(|| holders.wrapping_add(1));
        pages.words()[Self::HOLDERS]
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, join)
            .map_err(|_| freed())?;
        Ok(Self { pool: pool.clone(), offset, size, pages })
    }

    /// Its ticket, if this process has exported the pool.
    pub fn export(&self) -> Option<Ticket> {
        self.pool.is_exported.load(Ordering::Relaxed).then(|| self.ticket())
    }

    fn ticket(&self) -> Ticket {
        ticket::write(POINTER, [self.pool.id, self.offset, self.size])
    }

    pub fn is_import_of(&self, pool: &Arc<PoolFile>, ticket: &Ticket) -> bool {
        Arc::ptr_eq(&self.pool, pool) && self.ticket() == *ticket
    }

    /// # Safety
    /// The address space must have set room for the block aside at `address`.
    pub unsafe fn show_at(&self, address: u64) -> Result {
        // SAFETY: the data follows the record, and the contract gives room for it at `address`.
        unsafe { self.pages.show_at(GRANULE, span(self.size) - GRANULE, address) }.map_err(exhausted)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.pool.is_imported {
            self.record(Self::LIVE_SIZE).store(0, Ordering::SeqCst);
        }
        if self.record(Self::HOLDERS).fetch_sub(1, Ordering::SeqCst) == 1 {
            self.pool.file.punch(self.offset, span(self.size));
        }
    }
}
