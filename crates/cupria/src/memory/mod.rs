//! Memory: untyped buffers, the resources that they come from, and typed views for Rust programs.
//!
//! 1. A `MemoryResource` hands out addresses. `Buffer::allocate` asks it for one, unless the stream has a small block
//!    of the same pool to reuse.
//! 2. One `Allocation` owns that address, its resource, and the record of the streams that have used it. A `Buffer` is
//!    a range of it, so clones, slices and views share it. Typed buffers wrap a `Buffer`.
//! 3. All work on a buffer goes through a `Submission`, which notes its stream in that record.
//! 4. The last reference frees it, in the way that its `Source` says. A stream-ordered resource frees on the
//!    allocation's stream, after events from the other streams. Any other free is postponed until a device sync.
//!    Another library's memory is not freed: its owner is dropped once the work has run.
//!
//! A drop does not wait for the device. `Buffer::close` may, for memory that is not stream-ordered.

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
