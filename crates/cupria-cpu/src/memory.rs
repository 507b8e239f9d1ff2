//! Global memory as a kernel sees it. A device address is the host address of the same byte.

use std::sync::Arc;

use crate::checks::Shadow;
use crate::texture::{Image, Texture};

/// One allocation.
#[derive(Clone, Debug)]
pub struct Region {
    /// The address of the first byte.
    pub start: u64,
    /// The address after the last byte.
    pub end: u64,
    /// False for a read-only host array.
    pub is_writable: bool,
    /// Present while races and uninitialised reads are being sought. It covers the whole region.
    pub shadow: Option<Arc<Shadow>>,
}

/// The memory that one launch may touch.
///
/// # Safety
/// The bytes of a region that `find` returns must stay mapped until the launch ends.
pub unsafe trait GlobalMemory: Sync {
    /// The live allocation that holds `address`, if the launch can reach it. This takes a lock, so keep
    /// the answer.
    fn find(&self, address: u64) -> Option<Region>;

    /// A count that changes whenever a region may have been freed, and kept answers must be dropped.
    fn frees(&self) -> u64 {
        0
    }

    /// Sets a condition of the graph that the launch is in, and says whether it has that one.
    fn set_condition(&self, _handle: u64, _value: u32) -> bool {
        false
    }

    /// The live texture object with this handle.
    fn texture(&self, _handle: u64) -> Option<Arc<Texture>> {
        None
    }

    /// The array of the live surface object with this handle.
    fn surface(&self, _handle: u64) -> Option<Image> {
        None
    }

    /// Places an address for an error message, such as "offset 1024 of an allocation of 1024 bytes".
    fn describe(&self, address: u64) -> String;
}
