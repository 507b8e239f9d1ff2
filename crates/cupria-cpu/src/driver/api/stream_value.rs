//! Streams that write a word of memory, or wait for one.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use cupria_sys::driver::{CUdeviceptr, CUmemAccess_flags, CUstream, CUstreamWaitValue_flags as Until};

use crate::checks::AccessKind;
use crate::driver::call::{Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::memory::location::Rights;
use crate::driver::work::findings::{self, Watch};
use crate::driver::work::transfer::Side;

const POLL_PERIOD: Duration = Duration::from_micros(100);

/// 4 or 8 aligned bytes that the device reaches.
struct Word {
    side: Side,
    size: usize,
}

impl Word {
    fn new(address: u64, size: usize, access: CUmemAccess_flags, context: &Context) -> Result<Self> {
        let side = Side::new(address, size, access)?;
        let is_reached =
            side.allocation.as_ref().is_some_and(|found| found.access_from(context).0 >= access.0);
        ensure!(
            is_reached,
            CUDA_ERROR_INVALID_VALUE,
            "{address:#x} is in no allocation that the device reaches"
        );
        let is_refused =
            side.allocation.as_ref().is_some_and(|found| found.is_managed() || found.kind.pool().is_some());
        ensure!(
            !is_refused,
            CUDA_ERROR_INVALID_VALUE,
            "a stream cannot write or wait for a value in managed memory, or in a pool's"
        );
        ensure!(
            address.is_multiple_of(size as u64),
            CUDA_ERROR_INVALID_VALUE,
            "{address:#x} is not aligned for the value"
        );
        Ok(Self { side, size })
    }

    /// `None` after a fault.
    fn load(&self, context: &Context) -> Option<u64> {
        let address = self.side.address;
        // SAFETY: the word was just checked, and is aligned.
        self.side.is_still_there(self.size, context).then(|| unsafe {
            match self.size {
                4 => AtomicU32::from_ptr(address as _).load(Ordering::Acquire).into(),
                _ => AtomicU64::from_ptr(address as _).load(Ordering::Acquire),
            }
        })
    }

    fn store(&self, value: u64, context: &Context) {
        let address = self.side.address;
        if self.side.is_still_there(self.size, context) {
            let mut watch = Watch::begin(findings::STREAM_VALUE);
            self.side.note(&mut watch, AccessKind::Post, self.size);
            watch.end().unwrap_or_else(|race| context.set_fault(race));
            // SAFETY: the word was just checked, and is aligned.
            unsafe {
                match self.size {
                    4 => AtomicU32::from_ptr(address as _).store(value as u32, Ordering::Release),
                    _ => AtomicU64::from_ptr(address as _).store(value, Ordering::Release),
                }
            }
        }
    }
}

fn write<T: Into<u64>>(stream: CUstream, address: u64, value: T, flags: u32) -> Result {
    ensure!(flags <= 1, CUDA_ERROR_INVALID_VALUE, "the flags can only waive the barrier");
    let stream = Stream::uncaptured(stream)?;
    let value = value.into();
    let word = Word::new(address, size_of::<T>(), Rights::FULL, &stream.context)?;
    stream.run(move |context| word.store(value, context)).map(drop)
}

fn wait<T: Into<u64>>(stream: CUstream, address: u64, value: T, flags: u32) -> Result {
    let flushes = flags & Until::CU_STREAM_WAIT_VALUE_FLUSH.0 != 0;
    ensure!(!flushes, CUDA_ERROR_NOT_SUPPORTED, "the CPU device cannot flush remote writes");
    // Both numbers are moved to the top of 64 bits, where a difference wraps as it does at their own width.
    let is_met: fn(u64, u64, usize) -> bool = match Until(flags) {
        Until::CU_STREAM_WAIT_VALUE_GEQ => {
            |found, value, shift| (found.wrapping_sub(value) << shift) as i64 >= 0
        }
        Until::CU_STREAM_WAIT_VALUE_EQ => |found, value, _| found == value,
        Until::CU_STREAM_WAIT_VALUE_AND => |found, value, _| found & value != 0,
        Until::CU_STREAM_WAIT_VALUE_NOR => |found, value, shift| !(found | value) << shift != 0,
        _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{flags:#x} is not a condition to wait for")),
    };
    let stream = Stream::uncaptured(stream)?;
    let value = value.into();
    let word = Word::new(address, size_of::<T>(), Rights::READ, &stream.context)?;
    let stop = stream.context.stop_flag();
    let poll = move |context: &Context| {
        while word.load(context).is_some_and(|found| !is_met(found, value, 64 - 8 * word.size)) {
            if stop.load(Ordering::Acquire) {
                return context
                    .set_fault(fail!(CUDA_ERROR_LAUNCH_TIMEOUT, "a wait for a value was interrupted"));
            }
            std::thread::sleep(POLL_PERIOD);
        }
        word.side.follow_setters();
    };
    stream.run(poll).map(drop)
}

entry_points! {
    Work fn cuStreamWriteValue32(stream: CUstream, address: CUdeviceptr, value: u32, flags: u32) {
        write(stream, address, value, flags)
    }

    Work fn cuStreamWriteValue64(stream: CUstream, address: CUdeviceptr, value: u64, flags: u32) {
        write(stream, address, value, flags)
    }

    Work fn cuStreamWaitValue32(stream: CUstream, address: CUdeviceptr, value: u32, flags: u32) {
        wait(stream, address, value, flags)
    }

    Work fn cuStreamWaitValue64(stream: CUstream, address: CUdeviceptr, value: u64, flags: u32) {
        wait(stream, address, value, flags)
    }
}
