//! Runs PTX kernels, a warp at a time.
//!
//! [`Program::new`] decodes each function once: it orders the blocks so that running the lowest program
//! counter first reconverges a warp, and packs the registers into a few rows of 32 lanes. [`run`] then
//! gives clusters to host threads, which take turns among their warps. A launch without clusters has one block in each.
//!
//! Every shared variable and call frame has its own stretch of addresses, with a gap on either side, so
//! that an overrun is a fault and not a write to a neighbour.

mod address;
mod block;
mod checks;
mod cluster;
mod code;
mod decode;
mod execute;
mod fault;
mod grid;
mod heap;
mod placement;
mod printf;
mod program;
mod registers;
mod vector;
mod warp;
mod worker;

use std::sync::atomic::AtomicBool;

pub use fault::{Fault, FaultKind};
pub use grid::run;
pub use heap::Heap;
pub use program::{Instance, KernelInfo, LoadError, Program, Variable};

use crate::checks::Reporter;
use crate::memory::GlobalMemory;

/// Calls that a thread may have in progress.
pub const MAX_CALL_DEPTH: usize = 1024;
/// Bytes of local memory for all of a thread's calls, as on a GPU.
pub const MAX_STACK_BYTES: u32 = 512 << 10;
/// Bytes of registers and local memory for all of a launch's resident threads.
pub const MAX_THREAD_STATE_BYTES: usize = 1 << 30;
/// Shared variables in one module.
pub const MAX_SHARED_VARIABLES: usize = 8000;
/// Blocks in a cluster.
pub const MAX_CLUSTER_BLOCKS: u32 = 16;
/// Bytes that a context's kernels may hold from `malloc`: the default on a GPU.
pub const HEAP_BYTES: usize = 8 << 20;
/// The multiprocessors whose blocks may wait for each other, with 2048 threads or 32 blocks on each.
pub const MULTIPROCESSORS: u32 = 16;
/// One bit for each of them.
pub const ALL_MULTIPROCESSORS: u32 = (1 << MULTIPROCESSORS) - 1;

/// One launch of a kernel.
pub struct Launch<'a> {
    /// The module that holds the kernel.
    pub instance: &'a Instance,
    /// An index into [`Program::kernels`].
    pub kernel: usize,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Blocks in a cluster, if the launch has clusters. They divide the grid.
    pub cluster: Option<[u32; 3]>,
    /// Bytes of dynamic shared memory for each block.
    pub dynamic_shared: usize,
    /// The parameters, laid out as [`KernelInfo::params`] says.
    pub params: &'a [u8],
    /// Whether all blocks must be resident at once.
    pub cooperative: bool,
    /// One bit for each multiprocessor that the blocks may run on.
    pub multiprocessors: u32,
    /// The global memory that the kernel may use.
    pub memory: &'a dyn GlobalMemory,
    /// Ends the launch once it is set.
    pub cancel: &'a AtomicBool,
    /// Who is told of races and uninitialised values. With none, they are not sought.
    pub reporter: Option<&'a Reporter>,
    /// The most host threads to use.
    pub threads: usize,
}
