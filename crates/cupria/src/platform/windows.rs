//! Windows.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetPhysicallyInstalledSystemMemory(kibibytes: &mut u64) -> i32;
}

/// The compilers are known to replace signal handlers only on Linux.
pub(crate) fn keep_signal_handlers() {}

/// The host's physical memory, in bytes.
pub(crate) fn host_memory() -> u64 {
    let mut kibibytes = 0;
    GetPhysicallyInstalledSystemMemory(&mut kibibytes);
    kibibytes << 10
}

/// This crate's folder among the user's caches.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    Some(PathBuf::from(env::var_os("LOCALAPPDATA")?).join("cupria"))
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Creates a folder and its missing parents. They inherit the access list of the folder above them.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// Options to write a file, which inherits its folder's access list.
pub(crate) fn private_file() -> fs::OpenOptions {
    fs::OpenOptions::new().write(true).clone()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct User;

impl User {
    pub(crate) fn current() -> Self {
        Self
    }

    /// Access lists are not read, so only a link is distrusted.
    pub(crate) fn trusts(self, file: &fs::Metadata) -> bool {
        !file.is_symlink()
    }
}

/// The same for every path to one file, hard links aside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(u128);

impl FileId {
    pub(crate) fn of(path: &Path, _: &fs::Metadata) -> Self {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        Self(xxhash_rust::xxh3::xxh3_128(path.as_os_str().as_encoded_bytes()))
    }
}

/// Metadata here has no time that a program cannot set back, so a stamp never proves a file unchanged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileStamp;

impl FileStamp {
    pub(crate) fn of(_: &fs::Metadata) -> Self {
        Self
    }

    pub(crate) fn is_settled(self) -> bool {
        false
    }
}

/// The part of `std::os::fd` that sharing memory uses. The driver has no file descriptors on Windows, so these
/// types have no values.
#[expect(missing_docs, reason = "they stand for the standard library's")]
pub mod fd {
    use std::convert::Infallible;
    use std::io;

    pub type RawFd = std::ffi::c_int;

    #[derive(Debug)]
    pub struct OwnedFd(Infallible);

    #[derive(Clone, Copy, Debug)]
    pub struct BorrowedFd<'a>(&'a OwnedFd);

    pub trait AsFd {
        fn as_fd(&self) -> BorrowedFd<'_>;
    }

    pub trait AsRawFd {
        fn as_raw_fd(&self) -> RawFd;
    }

    impl OwnedFd {
        pub fn try_clone(&self) -> io::Result<Self> {
            match self.0 {}
        }
    }

    impl BorrowedFd<'_> {
        pub fn try_clone_to_owned(&self) -> io::Result<OwnedFd> {
            self.0.try_clone()
        }
    }

    impl AsFd for OwnedFd {
        fn as_fd(&self) -> BorrowedFd<'_> {
            BorrowedFd(self)
        }
    }

    impl AsRawFd for OwnedFd {
        fn as_raw_fd(&self) -> RawFd {
            match self.0 {}
        }
    }

    impl AsRawFd for BorrowedFd<'_> {
        fn as_raw_fd(&self) -> RawFd {
            self.0.as_raw_fd()
        }
    }

    /// # Safety
    /// As on Linux, where it succeeds.
    pub unsafe fn adopt(_: RawFd) -> crate::Result<OwnedFd> {
        Err(crate::Error::state("sharing memory through a file descriptor needs Linux"))
    }
}

pub(crate) fn has_debugger() -> bool {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn IsDebuggerPresent() -> i32;
    }
    IsDebuggerPresent() != 0
}
