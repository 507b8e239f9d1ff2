//! Linux.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{env, fs, io, mem, ptr};

use parking_lot::Mutex;

fn is_in_nvrtc(handler: usize) -> bool {
    // SAFETY: the structure is plain data, `dladdr` takes any address, and the name that it gives ends in a NUL.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        libc::dladdr(handler as _, &mut found) != 0
            && !found.dli_fname.is_null()
            && path_from_bytes(CStr::from_ptr(found.dli_fname).to_bytes())
                .file_name()
                .is_some_and(|name| name.as_bytes().starts_with(b"libnvrtc"))
    }
}

/// For part of a compile, NVRTC 13.0 and earlier handle SIGINT and SIGTERM by ending the process in silence. This
/// puts back the handlers that the last call found, if NVRTC has replaced them.
pub(crate) fn keep_signal_handlers() {
    static KNOWN: Mutex<[Option<libc::sigaction>; 2]> = Mutex::new([None; 2]);
    // Another compile's wait is doing the same, or was when this process was forked.
    let Some(mut known) = KNOWN.try_lock() else { return };
    for (signal, known) in [libc::SIGINT, libc::SIGTERM].into_iter().zip(known.iter_mut()) {
        // SAFETY: the structure is plain data, and any that is installed is one that the process had installed.
        unsafe {
            let mut now: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut now);
            if known.is_some_and(|known| known.sa_sigaction == now.sa_sigaction)
                || !is_in_nvrtc(now.sa_sigaction)
            {
                *known = Some(now);
            } else if let Some(own) = known {
                libc::sigaction(signal, own, ptr::null_mut());
            }
        }
    }
}

/// The host's physical memory, in bytes.
pub(crate) fn host_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

/// This crate's folder among the user's caches.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("cupria"))
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Creates a folder and its missing parents, for this user alone.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options to write a file for this user alone, and never through a link that another may have planted.
pub(crate) fn private_file() -> fs::OpenOptions {
    fs::OpenOptions::new().write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).clone()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct User(libc::uid_t);

impl User {
    pub(crate) fn current() -> Self {
        Self(rustix::process::geteuid().as_raw())
    }

    /// Whether only this user and root can have written the file.
    pub(crate) fn trusts(self, file: &fs::Metadata) -> bool {
        [self.0, 0].contains(&file.uid()) && file.mode() & 0o022 == 0
    }
}

/// The same for every path to one file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn of(_: &Path, file: &fs::Metadata) -> Self {
        Self(file.dev(), file.ino())
    }
}

/// Changes when a file does, even if its modification time is set back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileStamp {
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl FileStamp {
    pub(crate) fn of(file: &fs::Metadata) -> Self {
        Self {
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    /// Whether the next change must give another stamp. File systems count time in steps of up to 2 seconds.
    pub(crate) fn is_settled(self) -> bool {
        UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() as i64 > self.changed.0.saturating_add(2))
    }
}

/// The file descriptors through which processes share memory.
pub mod fd {
    pub use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

    /// # Safety
    /// The descriptor must be open, and have no other owner.
    pub unsafe fn adopt(number: RawFd) -> crate::Result<OwnedFd> {
        // SAFETY: the contract gives an open descriptor with no other owner.
        Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(number) })
    }
}

pub(crate) fn has_debugger() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|tracer| tracer.trim() != "0")
}
