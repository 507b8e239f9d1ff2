//! All that depends on the operating system: its loader, and where it keeps things. This is Linux's.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::{fs, ptr};

use libloading::os::unix;

use crate::catalog::{Library, LibraryFiles};

pub(crate) const LIBRARY_PATH_VARIABLE: &str = "LD_LIBRARY_PATH";
pub(crate) const NVCC: &str = "nvcc";
pub(crate) const RUNTIME_PREFIX: &str = "libcudart.so";

pub(crate) fn files(library: &Library) -> &LibraryFiles {
    &library.linux
}

/// The roots that NVIDIA's and distributions' installers use, the default one first.
pub(crate) fn usual_toolkit_roots() -> Vec<PathBuf> {
    let mut versioned = children(Path::new("/usr/local"), "cuda-");
    versioned.reverse();
    [vec!["/usr/local/cuda".into()], versioned, vec!["/opt/cuda".into()]].concat()
}

/// The `site-packages` folders of a virtual or conda environment.
pub(crate) fn site_packages_under(prefix: &Path) -> Vec<PathBuf> {
    children(&prefix.join("lib"), "python").iter().rev().map(|dir| dir.join("site-packages")).collect()
}

/// The part of a toolkit or conda environment that serves this machine. Conda keeps headers only there.
pub(crate) fn target_roots(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let targets: &[&str] =
        if cfg!(target_arch = "aarch64") { &["sbsa-linux", "aarch64-linux"] } else { &["x86_64-linux"] };
    let base = root.join("targets");
    targets.iter().map(move |target| base.join(target))
}

/// The entries of `dir` whose names start with `prefix`, ordered by the version numbers in their names.
pub(crate) fn children(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(prefix))
        .collect();
    names.sort_by_cached_key(|name| {
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        (numbers.collect::<Vec<u32>>(), name.clone())
    });
    names.iter().map(|name| dir.join(name)).collect()
}

/// An open library. Nothing ever closes it, since its function pointers are kept everywhere.
#[derive(Debug)]
pub(crate) struct Handle(NonNull<c_void>);

// SAFETY: the loader's handles belong to the process, and its functions are thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    /// Loads a file, or has the loader search for a bare name. Libraries loaded later see its symbols.
    pub(crate) fn open(file: &Path) -> Result<Self, String> {
        Self::open_with(file, libc::RTLD_NOW | libc::RTLD_GLOBAL)
    }

    /// Loads a file only so that a later request for its bare name succeeds.
    pub(crate) fn preload(file: &Path) -> Result<Self, String> {
        Self::open_with(file, libc::RTLD_LAZY | libc::RTLD_LOCAL)
    }

    pub(crate) fn already_loaded(name: &str) -> Option<Self> {
        Self::open_with(Path::new(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn open_with(file: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: loading runs the library's initialisers. Only the catalog's libraries come here, and
        // NVIDIA's set no conditions on who loads them. `into_raw` keeps finalisers from running.
        let library = unsafe { unix::Library::open(Some(file), flags) }
            .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
        NonNull::new(library.into_raw()).map(Self).ok_or_else(|| "the loader gave no handle".to_owned())
    }

    pub(crate) fn as_ptr(&self) -> NonNull<c_void> {
        self.0
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open for good, and the name ends in a NUL.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// The file that the loader chose.
    pub(crate) fn path(&self) -> Option<PathBuf> {
        /// The first fields of `struct link_map`, which `<link.h>` makes public.
        #[repr(C)]
        struct LinkMap {
            load_address: usize,
            file: *const c_char,
        }
        let mut map: *const LinkMap = ptr::null();
        // SAFETY: the handle is open, and this request writes one pointer.
        let status = unsafe { libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        // SAFETY: the pointer is null or the loader's record, which lives as long as the library.
        let map = unsafe { map.as_ref() }.filter(|map| status == 0 && !map.file.is_null())?;
        // SAFETY: the record's file name is a C string that lives as long as the record.
        let file = unsafe { CStr::from_ptr(map.file) };
        std::path::absolute(OsStr::from_bytes(file.to_bytes())).ok()
    }
}
