//! How much of each device's memory, and of the pinned memory, is taken.

use parking_lot::Mutex;

use super::location::Location;
use crate::driver::call::{Result, ensure};
use crate::driver::device::settings::{self, MAX_DEVICES};

static USED: Mutex<[usize; MAX_DEVICES + 1]> = Mutex::new([0; MAX_DEVICES + 1]);

/// Bytes that count against a limit until this is dropped.
pub struct Charge {
    location: Location,
    size: usize,
}

impl Charge {
    pub fn new(location: Location, size: usize) -> Result<Self> {
        let limit = settings::get()?.memory;
        let used = &mut USED.lock()[location.index()];
        let left = limit - *used;
        ensure!(
            size <= left,
            CUDA_ERROR_OUT_OF_MEMORY,
            "the CPU device has {left} of {limit} bytes left; CUPRIA_CPU_MEMORY_MB sets its size"
        );
        *used += size;
        Ok(Self { location, size })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        USED.lock()[self.location.index()] -= self.size;
    }
}

pub fn used(device: usize) -> usize {
    USED.lock()[device]
}
