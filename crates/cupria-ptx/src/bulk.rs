//! Bulk copies, and the layout of the tensor maps that describe TMA's side of one.

use crate::{Address, AtomicOp, Operand, Space, Type};

/// One side of a bulk copy.
#[derive(Clone, Debug, PartialEq)]
pub enum BulkSide {
    /// Bytes in global or shared memory.
    Bytes(Space, Address),
    /// A box of a tensor.
    Tensor {
        /// The generic address of the tensor map.
        map: Operand,
        /// Where the box starts, the innermost axis first.
        coordinates: Vec<Operand>,
    },
}

/// `cp.async.bulk` and `cp.reduce.async.bulk`, with or without `.tensor`.
#[derive(Clone, Debug, PartialEq)]
pub struct BulkCopy {
    /// The destination.
    pub to: BulkSide,
    /// The source.
    pub from: BulkSide,
    /// The bytes to copy, unless a side is a tensor.
    pub size: Option<Operand>,
    /// How to combine with the destination. A tensor's type is in its map.
    pub reduction: Option<(AtomicOp, Option<Type>)>,
    /// The `mbarrier` that counts the bytes. With none, the copy joins the thread's next group.
    pub barrier: Option<Address>,
    /// One bit for each block of the cluster that gets the bytes.
    pub multicast: Option<Operand>,
}

/// The offsets of a tensor map's fields. PTX leaves them opaque, but lets `tensormap.replace` write each.
pub mod tensor_map {
    /// The bytes of a map.
    pub const SIZE: usize = 128;
    /// 64 bits.
    pub const ADDRESS: usize = 0;
    /// 32 bits for each of five axes. 0 stands for 2^32.
    pub const EXTENTS: usize = 8;
    /// 32 bits for each axis.
    pub const BOX: usize = 28;
    /// 32 bits for each axis: the elements from one that is copied to the next.
    pub const STEPS: usize = 48;
    /// One byte: the number of axes, less one.
    pub const RANK: usize = 68;
    /// One byte, numbered as `tensormap.replace` does.
    pub const TYPE: usize = 69;
    /// One byte.
    pub const INTERLEAVE: usize = 70;
    /// One byte: rows are swizzled in spans of `16 << n` bytes.
    pub const SWIZZLE: usize = 71;
    /// One byte: 1 if what lies outside the tensor reads as NaN.
    pub const FILL: usize = 72;
    /// 64 bits for each axis but the first, in bytes.
    pub const STRIDES: usize = 80;
}
