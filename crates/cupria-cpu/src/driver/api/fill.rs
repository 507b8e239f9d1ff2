//! Fills.

use cupria_sys::driver::{CUdeviceptr, CUstream};

use super::copy::finish_unless_on_device;
use crate::driver::call::{Result, entry_points};
use crate::driver::device::context::{DEFAULT_STREAM, Stream};
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::work::transfer::{Fill, Rows};

pub fn fill<T: Into<u32>>(
    address: u64,
    value: T,
    [width, height, pitch]: [usize; 3],
    given: Option<CUstream>,
) -> Result {
    let stream = Stream::usable(given.unwrap_or(DEFAULT_STREAM))?;
    if width == 0 || height == 0 {
        return Ok(());
    }
    let rows = Rows { address, value: value.into(), element: size_of::<T>(), width, height, pitch };
    let fill = Fill::new(rows, &stream.context)?;
    if capture::add(&stream, || Ok(Action::Fill(fill.clone())))? {
        return Ok(());
    }
    stream.run(move |context| fill.run(context))?;
    if given.is_some() { Ok(()) } else { finish_unless_on_device(&[address]) }
}

entry_points! {
    Work fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream) {
        fill(to, value, [count, 1, 0], Some(stream))
    }

    Work fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream) {
        fill(to, value, [count, 1, 0], Some(stream))
    }

    Work fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream) {
        fill(to, value, [count, 1, 0], Some(stream))
    }

    Work fn cuMemsetD8(to: CUdeviceptr, value: u8, count: usize) {
        fill(to, value, [count, 1, 0], None)
    }

    Work fn cuMemsetD16(to: CUdeviceptr, value: u16, count: usize) {
        fill(to, value, [count, 1, 0], None)
    }

    Work fn cuMemsetD32(to: CUdeviceptr, value: u32, count: usize) {
        fill(to, value, [count, 1, 0], None)
    }

    Work fn cuMemsetD2D8Async(to: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize, stream: CUstream) {
        fill(to, value, [width, height, pitch], Some(stream))
    }

    Work fn cuMemsetD2D16Async(to: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize, stream: CUstream) {
        fill(to, value, [width, height, pitch], Some(stream))
    }

    Work fn cuMemsetD2D32Async(to: CUdeviceptr, pitch: usize, value: u32, width: usize, height: usize, stream: CUstream) {
        fill(to, value, [width, height, pitch], Some(stream))
    }

    Work fn cuMemsetD2D8(to: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize) {
        fill(to, value, [width, height, pitch], None)
    }

    Work fn cuMemsetD2D16(to: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize) {
        fill(to, value, [width, height, pitch], None)
    }

    Work fn cuMemsetD2D32(to: CUdeviceptr, pitch: usize, value: u32, width: usize, height: usize) {
        fill(to, value, [width, height, pitch], None)
    }
}
