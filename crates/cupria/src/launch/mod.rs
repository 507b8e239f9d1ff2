//! Launching kernels and host functions. Every kernel launch, from either language, follows these steps.
//!
//! 1. A `Packer` checks each argument against the kernel's signature, stores its bytes, and adds the memory behind
//!    it to a `Submission`. It only borrows the arguments, and a refused argument enqueues nothing.
//! 2. `Packer::launch` checks that the stream's device can reach that memory. A prepared launch or a graph's node keeps
//!    a copy of the packer's contents instead, with references of its own to the memory.
//! 3. `submit` offers the launch to the stream's batch, if one is open. Otherwise the submission orders the stream, as
//!    `track` describes, and the kernel's `CUfunction` is found for the stream's context.
//! 4. `replay` launches a graph in its place if it has one. Otherwise, and always in a capture, it goes to
//!    `cuLaunchKernelEx`, and `diagnose` explains a refusal.
//! 5. The submission notes the stream as a user of the memory, so that no free overtakes the kernel.

mod argument;
mod array_check;
mod call;
mod config;
mod debug;
mod diagnose;
mod host;
mod minifloat;
mod occupancy;
mod packer;
mod prepared;
pub(crate) mod printing;
mod recent;
mod replay;
mod span;
mod staging;
mod store;
mod submit;
mod value;

pub use self::argument::{Argument, Arguments, ByValue};
pub use self::call::KernelCall;
pub use self::config::{ClusterPolicy, Dim3, LaunchConfig};
pub(crate) use self::diagnose::check_limits;
pub use self::occupancy::{BlockSuggestion, Occupancy, SharedMemoryNeed};
pub use self::packer::Packer;
pub use self::prepared::PreparedLaunch;
pub(crate) use self::recent::{Record, Traits, describe_fault, note_graph_launch};
pub use self::replay::Batch;
pub(crate) use self::replay::{Batching, CallGuard, Replays, find_open, hold_all_batches, reserve_room};
pub use self::value::Value;
use crate::{Kernel, Result, Stream};

impl Stream {
    /// Enqueues a kernel. The arguments are checked against its signature first: a wrong count, a buffer of
    /// another type, a shared reference for a pointer that is not `const`, a float for an integer or a number that does
    /// not fit is an error, and nothing is launched.
    ///
    /// The [crate's first example](crate) shows a whole program.
    ///
    /// # Safety
    /// Rust cannot see into the kernel. It must stay within the memory that it is given, write only to
    /// what was passed by `&mut`, and not race with work on other streams.
    #[inline]
    #[track_caller]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        arguments: impl Arguments,
    ) -> Result<()> {
        let stream = self.bind()?;
        let mut packer = Packer::new(&stream, kernel);
        arguments.pack(&mut packer)?;
        // SAFETY: the caller's contract is that of this call.
        unsafe { packer.launch(&config) }
    }
}
