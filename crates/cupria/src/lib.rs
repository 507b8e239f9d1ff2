//! Safe CUDA for Rust, at nearly the cost of C.
//!
//! ```
//! use cupria::prelude::*;
//!
//! const SOURCE: &str = r#"
//! extern "C" __global__ void scale(float by, float *data, int n) {
//!     int i = blockIdx.x * blockDim.x + threadIdx.x;
//!     if (i < n) data[i] *= by;
//! }"#;
//!
//! let stream = Device::new(0)?.create_stream()?;
//! let kernel = Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel("scale")?;
//! let mut data = stream.upload(&[1.0f32, 2.0, 3.0])?;
//! let n = data.len();
//! // SAFETY: the kernel stays within the `n` elements of `data`.
//! unsafe { stream.launch(&kernel, LaunchConfig::for_elements(n), (2.0, &mut data, n)) }?;
//! assert_eq!(stream.download(&data)?, [2.0, 4.0, 6.0]);
//! # Ok::<(), cupria::Error>(())
//! ```
//!
//! # Design choices
//!
//! - **The launch is the only `unsafe` call of an ordinary program**, because Rust cannot see into a kernel.
//!   Its arguments are still checked against the kernel's signature; see [`Argument`].
//! - **Nothing is linked.** The driver and NVRTC are found and loaded on first use, so a program builds
//!   with no toolkit, and one binary serves CUDA 12 and 13.
//! - **No GPU is needed to test.** With `CUPRIA_DEVICE=cpu` the same program runs on a [`Backend`] of
//!   this crate's own, which also catches bad memory accesses.
//! - **There is no current context to manage.** Each stream, event and buffer knows its own, enters it when
//!   the driver needs that, and restores the caller's. All of them are `Send` and `Sync`.
//! - **Drop anything at any time.** Each handle keeps alive what it needs, and a free waits for the
//!   buffer's uses on other streams, at no cost to a launch. A `Drop` never waits for the device, and a failure
//!   in one goes to [`Hooks::warn`].
//! - **Streams are not ordered behind your back.** Work on two streams runs in any order until one of
//!   them [waits](Stream::wait) for the other. Only a buffer's allocation and its free are ordered for you.

mod backend;
pub mod checkpoint;
mod code;
pub mod compile;
mod completion;
mod context;
mod cpu_device;
mod device;
mod envelope;
mod error;
mod event;
#[cfg(test)]
mod fuzz;
pub mod graph;
mod hooks;
mod launch;
mod memory;
pub mod nvtx;
#[cfg_attr(unix, path = "platform/linux.rs")]
#[cfg_attr(windows, path = "platform/windows.rs")]
mod platform;
mod stream;
pub mod system;
mod tensor_map;
pub mod testing;
mod text;
pub mod texture;
mod timing;
mod track;
mod try_lock;
#[doc(hidden)]
pub mod tuning;
mod waiting;

pub use {bytemuck, cupria_sys as sys, half, uuid};

pub use self::backend::{Backend, backend};
pub use self::code::{
    CodeKind, Kernel, KernelAttributes, KernelSignature, ObjectCode, ObjectCodeBuilder, Parameter,
    ParameterKind,
};
pub use self::completion::Completion;
pub use self::context::{Context, Scope};
pub use self::device::{
    ComputeCapability, Device, Group, Multiprocessors, Properties, Property, Resource, Resources, WorkQueues,
    driver_version,
};
pub use self::error::{Error, ErrorKind, Result};
pub use self::event::{Event, EventDescriptor, EventOptions};
pub use self::hooks::{Hooks, set_hooks, warn};
pub use self::launch::printing::flush_printf;
pub use self::launch::{
    Argument, Arguments, Batch, BlockSuggestion, ByValue, ClusterPolicy, Dim3, LaunchConfig, Occupancy,
    Packer, PreparedLaunch, SharedMemoryNeed, Value,
};
pub use self::memory::*;
pub use self::stream::{Stream, StreamOptions};
pub use self::tensor_map::{
    Interleave, L2Promotion, Swizzle, TensorBox, TensorMap, TensorMapOptions, TensorMapType,
};
pub use self::timing::{Timer, Timing};
pub use self::track::{Annotation, Owner, SharedOwner, Submission};

// What the Python package is built on. It is no part of this crate's API, and any release may change it.
#[doc(hidden)]
pub use self::{
    backend::install as install_backend,
    cpu_device::{remember_cubin, set_cpu_library},
    memory::array::{Elements, ForeignArray},
    memory::host_copy::HostCopy,
    platform::fd,
    track::{ArrayLibrary, AskArray, Borrowed, Producer, Trace, Tracer},
    track::{as_host_function, drop_later, may_be_building_graph, run_deferred},
    waiting::finish_before_exit,
};

/// What an ordinary program needs.
pub mod prelude {
    pub use crate::compile::{Jit, Program, ProgramOptions};
    pub use crate::{
        ByValue, CodeKind, Device, DeviceBuffer, Kernel, LaunchConfig, PinnedBuffer, Readable, Stream,
        Writable,
    };
}

/// Makes doctests of the manual's Rust.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/reference/compiling.md")]
    mod compiling {}
    #[doc = include_str!("../../../docs/guides/from-cudarc.md")]
    mod from_cudarc {}
    #[doc = include_str!("../../../docs/reference/launching.md")]
    mod launching {}
    #[doc = include_str!("../tests/misuse.md")]
    mod misuse {}
    #[doc = include_str!("../../../docs/getting-started/tutorial-rust.md")]
    mod tutorial {}
}
