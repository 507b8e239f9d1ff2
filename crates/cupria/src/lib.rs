//! Safe CUDA for Rust, at nearly the cost of C.

mod code;
pub mod compile;
mod context;
mod device;
mod error;
mod event;
mod launch;
mod lifetime;
mod memory;
mod stream;

pub use {bytemuck, cupria_sys as sys, half};

pub use self::code::{
    CodeKind, Kernel, KernelAttributes, ObjectCode, ObjectCodeBuilder, Parameter, ParameterKind,
};
pub use self::context::{Context, Scope};
pub use self::device::{ComputeCapability, Device, Properties, Property, driver_version};
pub use self::error::{Error, ErrorKind, Result};
pub use self::event::{Event, EventOptions};
pub use self::launch::{
    Argument, Arguments, BlockSuggestion, ByValue, ClusterPolicy, Dim3, LaunchConfig, Occupancy, Packer,
    SharedMemoryNeed, Value,
};
pub use self::lifetime::{Hooks, Owner, drop_later, run_deferred, set_hooks, warn};
pub use self::memory::{
    Buffer, DeviceBuffer, DeviceSlice, DeviceSliceMut, FillValue, ForeignArray, LegacyPinnedMemory,
    MemoryPool, MemoryResource, PinnedBuffer, Placement, Readable, SynchronousDeviceMemory, Writable,
};
pub use self::stream::{Stream, StreamOptions};

/// What an ordinary program needs.
pub mod prelude {
    pub use crate::compile::{Program, ProgramOptions};
    pub use crate::{
        ByValue, CodeKind, Device, DeviceBuffer, Kernel, LaunchConfig, PinnedBuffer, Readable, Stream,
        Writable,
    };
}
