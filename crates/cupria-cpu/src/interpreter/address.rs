//! Where the spaces lie among generic addresses.
//!
//! Global and constant addresses are the host's. The other spaces are 4 GiB windows above any host address.

use cupria_ptx::Space;

use super::MAX_CLUSTER_BLOCKS;
use crate::checks::Shadow;

pub(super) const SHARED_WINDOW: u64 = 0x0100_0001 << 32;
/// Holds the call frames and the kernel's parameters.
pub(super) const LOCAL_WINDOW: u64 = 0x0100_0003 << 32;
const CODE_WINDOW: u64 = 0x0100_0005 << 32;
pub(super) const WINDOW_MASK: u64 = !0 << 32;

const SHARED_SLOT_BITS: u32 = 19;
const LOCAL_SLOT_BITS: u32 = 20;
/// Where in its slot a frame starts, so that an underrun stays in the slot.
const ORIGIN: u32 = 1 << 17;

/// More than any GPU gives a block, and half of a slot. A `wgmma` descriptor keeps an address modulo this.
pub(super) const MAX_SHARED_BYTES: u32 = 256 << 10;
/// The shared memory that cooperative groups use without declaring it.
pub(super) const RESERVED_BYTES: u32 = 1024;
pub(super) const RESERVED_ADDRESS: u32 = shared_address(1, RESERVED_BYTES);
pub(super) const DYNAMIC_ADDRESS: u32 = shared_address(2, 0);
pub(super) const FIRST_STATIC_SLOT: u32 = 3;
/// Each block of a cluster has a slot, in which the others see all its variables.
const FIRST_REMOTE_SLOT: u32 = (1 << (32 - SHARED_SLOT_BITS)) - MAX_CLUSTER_BLOCKS;

/// The kernel's parameters take the place of a frame deeper than any call.
pub(super) const PARAM_DEPTH: usize = 2000;
pub(super) const PARAM_ADDRESS: u32 = frame_address(PARAM_DEPTH);

/// `depth` bytes below the middle of a slot.
pub(super) const fn shared_address(slot: u32, depth: u32) -> u32 {
    (slot << SHARED_SLOT_BITS) + MAX_SHARED_BYTES - depth
}

pub(super) const fn remote_address(address: u32, rank: usize) -> u32 {
    ((FIRST_REMOTE_SLOT + rank as u32) << SHARED_SLOT_BITS) + address % (1 << SHARED_SLOT_BITS)
}

/// The block that a shared address is in, unless it is that of the thread which holds it.
pub(super) fn remote_rank(address: u64) -> Option<usize> {
    shared_slot(address).checked_sub(FIRST_REMOTE_SLOT).map(|rank| rank as usize)
}

pub(super) const fn shared_slot(address: u64) -> u32 {
    address as u32 >> SHARED_SLOT_BITS
}

pub(super) const fn frame_address(depth: usize) -> u32 {
    ((depth as u32 + 1) << LOCAL_SLOT_BITS) + ORIGIN
}

pub(super) const fn frame_depth(address: u64) -> usize {
    ((address as u32 >> LOCAL_SLOT_BITS) as usize).wrapping_sub(1)
}

pub(super) const fn function_address(function: u32) -> u64 {
    CODE_WINDOW + function as u64 * 16
}

pub(super) fn function_at(address: u64) -> Option<u32> {
    (address & WINDOW_MASK == CODE_WINDOW && address.is_multiple_of(16)).then_some(address as u32 / 16)
}

/// What makes an address in `space` generic.
pub(super) const fn window(space: Space) -> u64 {
    match space {
        Space::Shared => SHARED_WINDOW,
        Space::Local | Space::Param => LOCAL_WINDOW,
        Space::Generic | Space::Global | Space::Const => 0,
    }
}

/// A stretch of generic addresses, and the host memory behind it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: u64,
    pub size: u64,
    /// Lane 0's first byte.
    pub host: *mut u8,
    /// From one lane's bytes to the next's: 0 unless the memory is local.
    pub lane_stride: usize,
    pub is_writable: bool,
    /// Null unless it is global memory that is being checked.
    pub shadow: *const Shadow,
}

impl Span {
    pub const EMPTY: Self = Self::of_host(0, 0, false);

    pub const fn of_host(start: u64, size: u64, is_writable: bool) -> Self {
        Self { start, size, host: start as *mut u8, lane_stride: 0, is_writable, shadow: std::ptr::null() }
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.size && size <= self.size - offset
    }

    pub fn host_address(&self, address: u64, lane: usize) -> *mut u8 {
        self.host
            .wrapping_add(lane * self.lane_stride)
            .wrapping_add(address.wrapping_sub(self.start) as usize)
    }
}
