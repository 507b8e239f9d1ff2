//! Finds the process's one CPU device, and tells it what CUDA's own calls cannot.
//!
//! Other code in the process may reach the device through its `libcuda` or `libcudart`, so a library that the loader
//! finds comes first. Then comes that of the Python package, and last the copy that is linked in.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use cupria_sys::cpu_device::Queries;
use cupria_sys::cpu_device::{Bytes, HostArray, Interface, LIBRARY, REVISION, SYMBOL};
use cupria_sys::nvrtc;

use crate::{ForeignArray, backend};

type Found = Result<&'static Interface, String>;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();
static ON_LIBRARY_PATH: LazyLock<Option<Found>> = LazyLock::new(|| open(Path::new("")).ok());

/// Names the folder that has the CPU device as a library.
pub fn set_cpu_library(folder: &Path) {
    let _ = FOLDER.set(folder.to_owned());
}

/// The outer error is the loader's.
fn open(folder: &Path) -> Result<Found, libloading::Error> {
    let path = folder.join(libloading::library_filename(LIBRARY));
    // SAFETY: the library is ours, has no constructors, and is never unloaded. Every revision of its interface starts
    // with the revision's number.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path)?));
        let interface = *library.get::<*const Interface>(SYMBOL)?;
        Ok(match interface.cast::<u32>().read() {
            REVISION => Ok(&*interface),
            _ => Err(format!(
                "{} is of another release of cupria than this program; use one release for both",
                path.display()
            )),
        })
    }
}

pub(crate) fn is_on_library_path() -> bool {
    ON_LIBRARY_PATH.is_some()
}

fn find() -> Found {
    match (ON_LIBRARY_PATH.clone(), FOLDER.get()) {
        (Some(found), _) => found,
        (None, Some(folder)) => open(folder)
            .map_err(|error| format!("cannot load the CPU device from {}: {error}", folder.display()))?,
        #[cfg(feature = "cpu")]
        (None, None) => Ok(&cupria_cpu::DEVICE),
        #[cfg(not(feature = "cpu"))]
        (None, None) => Err("the CPU device needs the crate's feature \"cpu\"".to_owned()),
    }
}

pub(crate) fn get() -> Found {
    extern "C" fn warn(message: Bytes<'_>) {
        crate::warn(message.text());
    }
    extern "C" fn is_interrupted(nanoseconds: u64) -> bool {
        let now = Instant::now();
        crate::hooks::hooks()
            .is_interrupted(now.checked_sub(Duration::from_nanos(nanoseconds)).unwrap_or(now))
    }
    static DEVICE: LazyLock<Found> = LazyLock::new(|| {
        find().inspect(|device| {
            (device.set_warning_handler)(warn);
            (device.set_interrupt_check)(is_interrupted);
        })
    });
    DEVICE.clone()
}

/// The device, if it is the backend.
pub(crate) fn in_use() -> Option<&'static Interface> {
    backend::is_cpu().then(get)?.ok()
}

/// Lets this thread's next launch reach arrays in ordinary host memory, within their bounds.
///
/// # Safety
/// The arrays must stay valid until that launch has finished.
pub(crate) unsafe fn lend_to_next_launch(arrays: &[ForeignArray]) {
    let Some(device) = in_use() else { return };
    let bounds = |array: &ForeignArray| {
        let start = array.address.saturating_sub(array.bytes_before as u64);
        HostArray {
            start,
            end: start.saturating_add(array.size.unwrap_or(0) as u64),
            is_writable: !array.is_read_only,
        }
    };
    let arrays: Vec<_> = arrays.iter().map(bounds).collect();
    // SAFETY: the list has that length, and the contract covers the arrays.
    unsafe { (device.lend_to_next_launch)(arrays.as_ptr(), arrays.len()) }
}

fn with_setting<S, T>(set: Option<extern "C" fn(S) -> S>, setting: S, work: impl FnOnce() -> T) -> T {
    let outer = set.map(|set| set(setting));
    let result = work();
    set.zip(outer).map(|(set, outer)| set(outer));
    result
}

/// Reports nothing of what `work` submits, for our own copies of arrays that may not be initialised.
pub(crate) fn unreported<T>(work: impl FnOnce() -> T) -> T {
    with_setting(in_use().map(|device| device.set_unreported), true, work)
}

/// Runs queries of our own. If they ordered work as the program's do, a race would be found or not by when we
/// happen to ask. `Unordered` is right only if no memory that the device checks is let go of on their word.
pub(crate) fn with_queries<T>(queries: Queries, ask: impl FnOnce() -> T) -> T {
    with_setting(in_use().map(|device| device.set_queries), queries, ask)
}

/// Whether the CPU device is in use, and this is an address of ordinary host memory.
pub(crate) fn is_pageable(address: u64) -> bool {
    in_use().is_some_and(|device| address != 0 && !(device.is_allocated)(address))
}

/// Lets the CPU device run the cubin of a program that was compiled with NVRTC's own calls, through its PTX.
///
/// # Safety
/// `program` must be alive.
pub unsafe fn remember_cubin(program: nvrtc::nvrtcProgram) {
    type Size = unsafe fn(nvrtc::nvrtcProgram, *mut usize) -> Result<(), nvrtc::Error>;
    type Read = unsafe fn(nvrtc::nvrtcProgram, *mut std::ffi::c_char) -> Result<(), nvrtc::Error>;
    // SAFETY: the program is alive, and each output gets the room that NVRTC has asked for.
    let output = |size_of: Size, read: Read| unsafe {
        let mut size = 0;
        size_of(program, &mut size).ok().filter(|()| size > 1)?;
        let mut bytes = vec![0u8; size];
        read(program, bytes.as_mut_ptr().cast()).ok().map(|()| bytes)
    };
    if let Some(Ok(device)) = backend::expects_cpu().then(get)
        && let Some(cubin) = output(nvrtc::nvrtcGetCUBINSize, nvrtc::nvrtcGetCUBIN)
        && let Some(ptx) = output(nvrtc::nvrtcGetPTXSize, nvrtc::nvrtcGetPTX)
    {
        (device.remember_ptx)(Bytes::of(&cubin), Bytes::of(ptx.strip_suffix(&[0]).unwrap_or(&ptx)));
    }
}
