//! Memory that processes share through a file descriptor. It has no name, so nothing is left behind.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, MremapFlags};

use super::pages::{Placeholder, READ_WRITE};

/// A file that cannot shrink, so that no access through a mapping of it raises a signal.
pub struct SharedFile(File);

impl SharedFile {
    /// A file that starts with these words.
    pub fn create(header: &[u64]) -> io::Result<Self> {
        let file = File::from(fs::memfd_create("cupria", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        file.write_all_at(&header.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), 0)?;
        Ok(Self(file))
    }

    /// Another descriptor for the file behind the caller's, which may be any number.
    pub fn open(descriptor: i32) -> io::Result<Self> {
        if descriptor < 0 {
            return Err(rustix::io::Errno::BADF.into());
        }
        // SAFETY: it is only duplicated, which for a number that is not open is an error.
        let copy = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
        if !fs::fcntl_get_seals(&copy)?.contains(SealFlags::SHRINK) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self(copy.into()))
    }

    /// A descriptor that the caller owns. Like those from NVIDIA's driver, it stays open across `exec`.
    pub fn export(&self) -> io::Result<i32> {
        Ok(rustix::io::dup(&self.0)?.into_raw_fd())
    }

    pub fn read<const N: usize>(&self, offset: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.0.read_exact_at(words.as_flattened_mut(), offset)?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn grow_to(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    /// Gives the range's memory back. It then reads as zero.
    pub fn punch(&self, offset: u64, size: u64) {
        let _ = fs::fallocate(&self.0, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, size);
    }

    pub fn map(&self, offset: u64, size: u64) -> io::Result<SharedPages> {
        let length = self.0.metadata()?.len();
        if offset.checked_add(size).is_none_or(|end| end > length) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the range is the system's choice.
        let start = unsafe {
            mm::mmap(std::ptr::null_mut(), size as usize, READ_WRITE, MapFlags::SHARED, &self.0, offset)
        }?;
        Ok(SharedPages(Placeholder(start as u64, size)))
    }
}

/// Part of a shared file, which stays without the file's descriptor.
pub struct SharedPages(Placeholder);

impl SharedPages {
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are mapped while `self` lives, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.0.0 as _, self.0.1 as usize / 8) }
    }

    /// Makes `size` bytes from `offset` appear at `address` too, until they are discarded there.
    ///
    /// # Safety
    /// The bytes must be among these pages. The range at `address` must lie within one from
    /// [`reserve`](super::reserve), and hold nothing that is still needed.
    pub unsafe fn show_at(&self, offset: u64, size: u64, address: u64) -> io::Result<()> {
        let source = (self.0.0 + offset) as _;
        // SAFETY: the contract covers both ranges. An old size of 0 leaves the old mapping in place.
        let shown = unsafe { mm::mremap_fixed(source, 0, size as usize, MremapFlags::MAYMOVE, address as _) };
        // SAFETY: as above. A failure may have left a hole, where the system would put something else.
        Ok(shown.map(drop).inspect_err(|_| unsafe { super::discard(address, size) })?)
    }
}
