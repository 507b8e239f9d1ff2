//! Other systems, where the device has no memory: it relies on Linux's way of backing pages only once they are
//! touched. Every constructor fails, so the other functions are never called.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "the CPU device needs Linux"))
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn reserve(_size: u64) -> io::Result<u64> {
    refuse()
}

pub unsafe fn discard(_start: u64, _size: u64) {}

pub fn has_ended(_process: u32) -> bool {
    false
}

pub struct Placeholder;

impl Placeholder {
    pub fn new(_size: u64) -> io::Result<Self> {
        refuse()
    }
}

pub struct Segment {
    pub id: i32,
    never: Infallible,
}

impl Segment {
    pub fn create(_size: usize) -> io::Result<Self> {
        refuse()
    }

    pub fn attach(_id: i32, _size: usize) -> io::Result<Self> {
        refuse()
    }

    pub fn words(&self) -> &[AtomicU64] {
        match self.never {}
    }
}

pub struct SharedFile(Infallible);

impl SharedFile {
    pub fn create(_header: &[u64]) -> io::Result<Self> {
        refuse()
    }

    pub fn open(_descriptor: i32) -> io::Result<Self> {
        refuse()
    }

    pub fn export(&self) -> io::Result<i32> {
        match self.0 {}
    }

    pub fn read<const N: usize>(&self, _offset: u64) -> io::Result<[u64; N]> {
        match self.0 {}
    }

    pub fn grow_to(&self, _size: u64) -> io::Result<()> {
        match self.0 {}
    }

    pub fn punch(&self, _offset: u64, _size: u64) {
        match self.0 {}
    }

    pub fn map(&self, _offset: u64, _size: u64) -> io::Result<SharedPages> {
        match self.0 {}
    }
}

pub struct SharedPages(Infallible);

impl SharedPages {
    pub fn words(&self) -> &[AtomicU64] {
        match self.0 {}
    }

    pub unsafe fn show_at(&self, _offset: u64, _size: u64, _address: u64) -> io::Result<()> {
        match self.0 {}
    }
}

pub fn calling_file() -> Option<PathBuf> {
    None
}

pub fn is_loaded(_library: &std::ffi::CStr) -> bool {
    false
}

pub fn flush_c_stdout() {}

pub fn on_fork(_handler: extern "C" fn()) {}
