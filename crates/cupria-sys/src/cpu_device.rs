//! How cupria reaches the CPU device, which is either linked in or a library of its own.
//!
//! The two sides may have been built apart, so all that passes between them has C's layout.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::driver::CUresult;
use crate::resolver::Resolver;

/// The library's name, without its prefix and extension.
pub const LIBRARY: &str = "cupria_cpu";
/// The symbol at which the library has its [`Interface`].
pub const SYMBOL: &CStr = c"cupria_cpu_interface";
/// Rises with every change to this module.
pub const REVISION: u32 = 2;
/// The variable that names a folder, in which each process leaves a file of what the device has reported.
pub const REPORTS_VARIABLE: &str = "CUPRIA_CPU_REPORTS";

/// Whose function is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Api {
    /// The driver's. The version chooses among a function's signatures.
    Driver = 0,
    /// The runtime's. The version chooses between CUDA 12 and 13.
    Runtime = 1,
}

/// What a query of a stream or an event means to the checks for races.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Queries {
    /// Later work follows what the query found finished, as a program may expect.
    Ordering = 0,
    /// The query orders nothing.
    Unordered = 1,
    /// The query finds work finished only if later work already follows it, so it has nothing to order.
    OnlyAwaited = 2,
}

/// A function of the device.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EntryPoint {
    /// If the device lacks the function, this names it on stderr once, and returns "not supported".
    pub address: NonNull<c_void>,
    /// Whether the device has the function.
    pub is_implemented: bool,
}

/// A range of ordinary host memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HostArray {
    /// The first byte's address.
    pub start: u64,
    /// The address after the last byte.
    pub end: u64,
    /// Whether a kernel may write to it.
    pub is_writable: bool,
}

/// Borrowed bytes, which are UTF-8 unless they are an image.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bytes<'a> {
    start: *const u8,
    length: usize,
    lifetime: PhantomData<&'a [u8]>,
}

impl<'a> Bytes<'a> {
    /// Borrows `bytes`.
    pub fn of(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        Self { start: bytes.as_ptr(), length: bytes.len(), lifetime: PhantomData }
    }

    /// The bytes again.
    pub fn get(self) -> &'a [u8] {
        // SAFETY: the fields are those of a slice that is borrowed for `'a`.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }

    /// The bytes as text.
    pub fn text(self) -> &'a str {
        str::from_utf8(self.get()).unwrap_or_default()
    }
}

/// What the device offers beside CUDA's functions.
#[repr(C)]
pub struct Interface {
    /// The [`REVISION`] that the device was built with. No other field may be read unless it is ours.
    pub revision: u32,
    /// Finds a function, whatever version of CUDA the device poses as. The flag asks for the variant in which a
    /// null stream is the thread's own.
    pub entry_point: extern "C" fn(Api, name: Bytes<'_>, version: i32, is_per_thread: bool) -> EntryPoint,
    /// The version of CUDA that the device poses as. If a setting is wrong, that is 0, and `problem` says why.
    pub driver_version: extern "C" fn(problem: &mut Bytes<'static>) -> i32,
    /// Gives the function that is told of each warning, at the end of a call that waited for the device.
    pub set_warning_handler: extern "C" fn(extern "C" fn(Bytes<'_>)),
    /// Gives the function that a thread asks, 20 times a second, whether the user has interrupted its wait. That
    /// gets the nanoseconds that the wait has taken.
    pub set_interrupt_check: extern "C" fn(extern "C" fn(u64) -> bool),
    /// Lets the next kernel that this thread launches, or gives to a graph, reach these arrays. Each must stay valid
    /// until that kernel has run for the last time.
    pub lend_to_next_launch: unsafe extern "C" fn(arrays: *const HostArray, count: usize),
    /// Lets a cubin run through the PTX that it was made from.
    pub remember_ptx: extern "C" fn(cubin: Bytes<'_>, ptx: Bytes<'_>),
    /// Whether an address is in one of the device's allocations.
    pub is_allocated: extern "C" fn(address: u64) -> bool,
    /// Sets whether findings in the work that this thread submits are dropped, and returns the former setting.
    pub set_unreported: extern "C" fn(bool) -> bool,
    /// Sets the meaning of this thread's queries, and returns the former setting.
    pub set_queries: extern "C" fn(Queries) -> Queries,
    /// Adds one pattern to those whose findings are dropped, or takes it away.
    pub set_allowed: extern "C" fn(pattern: Bytes<'_>, is_allowed: bool),
    /// Stops every kernel, and lets the contexts work again after a fault.
    pub clear_fault: extern "C" fn(),
    /// How many calls this thread has made.
    pub call_count: extern "C" fn() -> u64,
    /// Makes this thread's `n`-th call from now fail.
    pub fail_call: extern "C" fn(n: u64, CUresult),
    /// The name of the function that was made to fail, or nothing.
    pub failed_call: extern "C" fn() -> Bytes<'static>,
    /// How many releases the device has refused.
    pub refused_release_count: extern "C" fn() -> u64,
    /// Writes as many kinds of object as there is room for, each with how many are alive, and returns their number.
    pub live_handles: extern "C" fn(&mut [LiveCount; 32]) -> usize,
}

/// How many objects of one kind are alive.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LiveCount {
    /// The kind's name.
    pub kind: Bytes<'static>,
    /// How many there are.
    pub count: usize,
}

impl Interface {
    fn version(&self) -> Result<i32, String> {
        let mut problem = Bytes::of("");
        Some((self.driver_version)(&mut problem))
            .filter(|&version| version > 0)
            .ok_or_else(|| problem.text().into())
    }

    /// A function of the driver, if the device has it in the version of CUDA that it poses as.
    pub fn driver_function(
        &self,
        name: &CStr,
        version: i32,
        is_per_thread: bool,
    ) -> Result<Option<NonNull<c_void>>, String> {
        let found = (self.entry_point)(Api::Driver, Bytes::of(name.to_bytes()), version, is_per_thread);
        Ok((version <= self.version()? && found.is_implemented).then_some(found.address))
    }

    /// A function of the runtime, with its signature in CUDA 13. One that the device lacks says so when it is called.
    pub fn runtime_function(&self, name: &CStr, is_per_thread: bool) -> Result<NonNull<c_void>, String> {
        self.version()?;
        Ok((self.entry_point)(Api::Runtime, Bytes::of(name.to_bytes()), 13000, is_per_thread).address)
    }
}

// SAFETY: the device is never unloaded, and `Entry::provide` has checked the type of each of its functions.
unsafe impl Resolver for Interface {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        self.driver_function(name, version, false)
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        self.driver_function(name, version, true)
    }

    fn why_missing(&self, name: &CStr, version: i32) -> Option<&'static str> {
        let found = (self.entry_point)(Api::Driver, Bytes::of(name.to_bytes()), version, false);
        (!found.is_implemented).then_some("the CPU device does not implement it")
    }
}
