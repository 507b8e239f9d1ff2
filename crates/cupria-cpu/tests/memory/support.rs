//! A context for each test, short forms of the driver's calls, and a kernel.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cupria_cpu::testing;
pub use cupria_sys::driver::{self as cu, CUmemAccess_flags as Access, CUmemLocationType as Place};

pub const MIB: usize = 1 << 20;
pub const DEVICE: Place = Place::CU_MEM_LOCATION_TYPE_DEVICE;
pub const HOST: Place = Place::CU_MEM_LOCATION_TYPE_HOST;
pub const NUMA: Place = Place::CU_MEM_LOCATION_TYPE_HOST_NUMA;
pub const PINNED: cu::CUmemAllocationType = cu::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
pub const MANAGED: cu::CUmemAllocationType = cu::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_MANAGED;
pub const FD: cu::CUmemAllocationHandleType =
    cu::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
pub const READ: Access = Access::CU_MEM_ACCESS_FLAGS_PROT_READ;
pub const FULL: Access = Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

/// A driver call's result. `out` stands for a first parameter that the call fills, and that is returned.
macro_rules! call {
    ($name:ident(out $(, $argument:expr)*)) => {{
        let mut made = Default::default();
        call!($name(&raw mut made $(, $argument)*)).map(|()| made)
    }};
    ($name:ident($($argument:expr),*)) => { call!(@name $name [] $($argument),*) };
    // The arguments are evaluated outside the unsafe block.
    (@name $name:ident [$($named:ident)*] $first:expr $(, $rest:expr)*) => {
        match $first { argument => call!(@name $name [$($named)* argument] $($rest),*) }
    };
    (@name $name:ident [$($named:ident)*]) => {
        // SAFETY: the tests pass valid pointers, and the driver checks handles and addresses.
        unsafe { cu::$name($($named),*) }
    };
}

macro_rules! ok {
    ($($call:tt)*) => { call!($($call)*).unwrap() };
}

macro_rules! refused {
    ($status:ident, $($call:tt)*) => {
        assert_eq!(call!($($call)*).err().and_then(|error| error.status()), Some(cu::CUresult::$status))
    };
}

const PTX: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from) {
    .reg .u64 %to, %from, %offset; .reg .u32 %word;
    ld.param.u64 %to, [to]; ld.param.u64 %from, [from];
    mov.u32 %word, %tid.x; mul.wide.u32 %offset, %word, 4;
    add.u64 %to, %to, %offset; add.u64 %from, %from, %offset;
    ld.global.u32 %word, [%from]; st.global.u32 [%to], %word;
    ret;
}";

/// A test's turn with the driver. At its end, nothing may have leaked.
pub struct Session {
    pub stream: cu::CUstream,
    context: cu::CUcontext,
    copy: cu::CUfunction,
    before: (BTreeMap<&'static str, usize>, usize),
    _turn: MutexGuard<'static, ()>,
}

/// The live handles, and how many descriptors and mappings of shared memory the process has.
fn holdings() -> (BTreeMap<&'static str, usize>, usize) {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    let mut names: String = links.map(|link| link.display().to_string()).collect();
    names += &std::fs::read_to_string("/proc/self/maps").unwrap();
    (testing::live_handles(), names.matches("memfd:cupria").count() + names.matches("/SYSV").count())
}

impl Session {
    pub fn start() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = cu::set_resolver(&cupria_cpu::DEVICE);
        ok!(cuInit(0));
        let before = holdings();
        let context = ok!(cuCtxCreate_v2(out, 0, 0));
        let module = ok!(cuModuleLoadData(out, PTX.as_ptr().cast()));
        let copy = ok!(cuModuleGetFunction(out, module, c"copy".as_ptr()));
        Self { stream: ok!(cuStreamCreate(out, 1)), context, copy, before, _turn }
    }

    /// Copies words with a kernel, and returns what its fault says, if it has one.
    pub fn kernel_copy(&self, mut to: u64, mut from: u64, words: u32) -> Result<(), String> {
        let mut arguments = [(&raw mut to).cast::<c_void>(), (&raw mut from).cast()];
        ok!(cuLaunchKernel(
            self.copy,
            1,
            1,
            1,
            words,
            1,
            1,
            0,
            self.stream,
            arguments.as_mut_ptr(),
            null_mut()
        ));
        let outcome = call!(cuStreamSynchronize(self.stream)).map_err(|error| {
            assert_eq!(error.status(), Some(cu::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
            let mut text = std::ptr::null();
            ok!(cuGetErrorString(cu::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, &raw mut text));
            // SAFETY: the driver's texts are terminated, and last for ever.
            unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
        });
        testing::clear_fault();
        outcome
    }

    #[track_caller]
    pub fn assert_faults(&self, to: u64, from: u64, words: u32, text: &str) {
        let message = self.kernel_copy(to, from, words).unwrap_err();
        assert!(message.contains(text), "{message}");
    }

    pub fn fill(&self, address: u64, value: u32, words: usize) {
        ok!(cuMemsetD32Async(address, value, words, self.stream));
        self.sync();
    }

    pub fn read<const N: usize>(&self, address: u64) -> [u32; N] {
        let mut words = [0; N];
        ok!(cuMemcpyDtoHAsync(words.as_mut_ptr().cast(), address, 4 * N, self.stream));
        words
    }

    pub fn allocate(&self, size: usize, pool: cu::CUmemoryPool) -> u64 {
        ok!(cuMemAllocFromPoolAsync(out, size, pool, self.stream))
    }

    pub fn free(&self, address: u64) {
        ok!(cuMemFreeAsync(address, self.stream));
        self.sync();
    }

    pub fn sync(&self) {
        ok!(cuStreamSynchronize(self.stream));
    }

    /// Holds the stream's later work back until the result is dropped.
    pub fn hold(&self) -> Sender<()> {
        unsafe extern "C" fn wait(receiver: *mut c_void) {
            // SAFETY: it is the box that was made for this one call.
            let _ = unsafe { Box::from_raw(receiver.cast::<Receiver<()>>()) }.recv();
        }
        let (sender, receiver) = channel();
        let function: cu::CUhostFn = Some(wait);
        ok!(cuLaunchHostFunc(self.stream, function, Box::into_raw(Box::new(receiver)).cast()));
        sender
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        ok!(cuCtxDestroy(self.context));
        if !std::thread::panicking() {
            assert_eq!(holdings(), self.before);
        }
    }
}

pub fn location(type_: Place) -> cu::CUmemLocation {
    cu::CUmemLocation { type_, ..Default::default() }
}

pub fn access(type_: Place, flags: Access) -> cu::CUmemAccessDesc {
    cu::CUmemAccessDesc { location: location(type_), flags }
}

pub fn pool_properties(place: Place, max_size: usize) -> cu::CUmemPoolProps {
    cu::CUmemPoolProps {
        allocType: PINNED,
        location: location(place),
        maxSize: max_size,
        ..Default::default()
    }
}

pub fn pointer_attribute(address: u64, attribute: cu::CUpointer_attribute) -> u64 {
    let mut value = 0u64;
    ok!(cuPointerGetAttribute((&raw mut value).cast(), attribute, address));
    value
}

pub fn close(descriptor: i32) {
    // SAFETY: the tests close only descriptors that the driver gave them.
    assert_eq!(unsafe { libc::close(descriptor) }, 0);
}
