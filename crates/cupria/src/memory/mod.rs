//! Memory: untyped buffers, the resources that they come from, and typed views for Rust programs.

mod allocation;
pub(crate) mod array;
mod batch;
mod buffer;
mod host;
pub(crate) mod host_copy;
mod location;
mod managed;
mod placement;
mod pool;
mod resource;
mod typed;
mod view;
mod virtual_memory;

pub use self::batch::{CopyOptions, SourceOrder, Transfer};
pub use self::buffer::{Buffer, FillValue};
pub(crate) use self::buffer::{check_apart, with_room};
pub use self::host::PinnedBuffer;
pub use self::location::Location;
pub use self::managed::{Advice, ManagedMemory};
pub use self::placement::Placement;
pub use self::pool::{
    BufferDescriptor, MemoryPool, PoolAttribute, PoolHandle, PoolKind, PoolOptions, PoolUsage,
};
pub use self::resource::{LegacyPinnedMemory, MemoryResource, SynchronousDeviceMemory};
pub(crate) use self::typed::sealed::HasSpan;
pub use self::typed::{DeviceBuffer, DeviceSlice, DeviceSliceMut, Readable, Writable};
pub use self::view::{AxisSlice, DataType, StridedLayout, StridedView, dlpack};
pub use self::virtual_memory::{
    ChunkHandle, ChunkLayout, HandleType, VirtualAccess, VirtualDescriptor, VirtualMemory, VirtualOptions,
};
