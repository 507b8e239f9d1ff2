//! Copies and fills.

use std::ffi::c_void;

use cupria_sys::driver::{
    CU_STREAM_LEGACY, CUcontext, CUdeviceptr, CUmemcpyAttributes, CUmemcpySrcAccessOrder as Order, CUstream,
};

use super::batch;
use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::queue::Point;
use crate::driver::transfer::{Fill, Rows, Side, Transfer};

/// The driver does not keep pageable memory: it reads that before the call returns, and has written it by then.
fn copy(destination: u64, source: u64, size: usize, stream: CUstream) -> Result {
    let stream = Stream::usable(stream)?;
    if size == 0 {
        return Ok(());
    }
    let mut transfer = Transfer::new(destination, source, size)?;
    if capture::add(&stream, || Ok(Action::Copy(transfer.clone())))? {
        return Ok(());
    }
    capture::refuse(&stream, "this copy")?;
    let Transfer { destination, source, .. } = &transfer;
    if destination.allocation.is_none() {
        stream.before_next().iter().try_for_each(Point::wait)?;
        stream.context.check()?;
        source.check_is_there(size)?;
        // SAFETY: the source is checked or is the caller's, as the destination is.
        unsafe { std::ptr::copy(source.address as *const u8, destination.address as *mut u8, size) };
        return Ok(());
    }
    let mut staged = Vec::new();
    if source.allocation.is_none() {
        if stream.before_next().iter().all(Point::is_reached) {
            destination.check_is_there(size)?;
            destination.mark(size, None);
            // SAFETY: the destination is checked, and the caller vouches for the source.
            unsafe { std::ptr::copy(source.address as *const u8, destination.address as *mut u8, size) };
            return Ok(());
        }
        staged.try_reserve_exact(size).map_err(|error| fail!(CUDA_ERROR_OUT_OF_MEMORY, "{error}"))?;
        // SAFETY: the caller vouches for the source.
        staged.extend_from_slice(unsafe { std::slice::from_raw_parts(source.address as *const u8, size) });
        transfer.source.address = staged.as_ptr() as u64;
    }
    let work = move |context: &Context| {
        transfer.run(context);
        drop(staged);
    };
    stream.run(work).map(drop)
}

fn copy_and_wait(destination: u64, source: u64, size: usize) -> Result {
    copy(destination, source, size, CU_STREAM_LEGACY)?;
    Stream::find(CU_STREAM_LEGACY)?.sync()
}

/// Checks every copy before it starts any.
///
/// # Safety
/// `destinations`, `sources` and `sizes` must be null or hold `count` elements, and the other two `attribute_count`.
unsafe fn copy_batch(
    [destinations, sources]: [*mut CUdeviceptr; 2],
    sizes: *mut usize,
    count: usize,
    (attributes, firsts, attribute_count): (*mut CUmemcpyAttributes, *mut usize, usize),
    raw_stream: CUstream,
    failed: &mut usize,
) -> Result {
    let stream = Stream::usable_for_batch(raw_stream)?;
    // SAFETY: the caller vouches for the arrays.
    let (destinations, sources, sizes, attributes) = unsafe {
        let attributes = batch::spread(attributes, firsts, attribute_count, count)?;
        (
            call::array(destinations, count)?,
            call::array(sources, count)?,
            call::array(sizes, count)?,
            attributes,
        )
    };
    let mut must_finish = false;
    for (index, &size) in sizes.iter().enumerate() {
        *failed = index;
        let order = attributes[index].srcAccessOrder;
        let orders = Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM.0..=Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY.0;
        ensure!(orders.contains(&order.0), CUDA_ERROR_INVALID_VALUE, "{order:?} is not an order of access");
        ensure!(attributes[index].flags <= 1, CUDA_ERROR_INVALID_VALUE, "copy {index} has unknown flags");
        ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "copy {index} is empty");
        Side::destination(destinations[index], size)?;
        // `copy` reads pageable memory during the call, and all other memory in stream order.
        let is_pageable = Side::source(sources[index], size)?.allocation.is_none();
        must_finish |= !is_pageable && order == Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
    }
    *failed = usize::MAX;
    for (index, &size) in sizes.iter().enumerate() {
        let is_ordered = attributes[index].srcAccessOrder == Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
        if is_ordered && Side::source(sources[index], size)?.allocation.is_none() {
            stream.before_next().iter().try_for_each(Point::wait)?;
        }
        copy(destinations[index], sources[index], size, raw_stream)?;
    }
    if must_finish { stream.sync() } else { Ok(()) }
}

fn fill<T: Into<u32>>(address: u64, value: T, width: usize, stream: CUstream) -> Result {
    let stream = Stream::usable(stream)?;
    if width == 0 {
        return Ok(());
    }
    let rows = Rows { address, value: value.into(), element: size_of::<T>(), width, height: 1, pitch: 0 };
    let fill = Fill::new(rows, &stream.context)?;
    if capture::add(&stream, || Ok(Action::Fill(fill.clone())))? {
        return Ok(());
    }
    stream.run(move |context| fill.run(context)).map(drop)
}

entry_points! {
    Work fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, size: usize, stream: CUstream) {
        copy(to, from, size, stream)
    }

    Work fn cuMemcpyDtoDAsync(to: CUdeviceptr, from: CUdeviceptr, size: usize, stream: CUstream) {
        copy(to, from, size, stream)
    }

    Work fn cuMemcpyHtoDAsync(to: CUdeviceptr, from: *const c_void, size: usize, stream: CUstream) {
        copy(to, from as u64, size, stream)
    }

    Work fn cuMemcpyDtoHAsync(to: *mut c_void, from: CUdeviceptr, size: usize, stream: CUstream) {
        copy(to as u64, from, size, stream)
    }

    Work fn cuMemcpyPeerAsync(to: CUdeviceptr, _there: CUcontext, from: CUdeviceptr, _here: CUcontext, size: usize, stream: CUstream) {
        copy(to, from, size, stream)
    }

    Work fn cuMemcpyBatchAsync_v1(
        to: *mut CUdeviceptr, from: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, firsts: *mut usize, attribute_count: usize,
        failed_index: Out<usize>,
        stream: CUstream,
    ) {
        let mut failed = usize::MAX;
        // SAFETY: the caller gives the arrays.
        let outcome = unsafe { copy_batch([to, from], sizes, count, (attributes, firsts, attribute_count), stream, &mut failed) };
        failed_index.set_if_wanted(failed);
        outcome
    }

    Work fn cuMemcpyBatchAsync(
        to: *mut CUdeviceptr, from: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, firsts: *mut usize, attribute_count: usize,
        stream: CUstream,
    ) {
        // SAFETY: the caller gives the arrays.
        unsafe { copy_batch([to, from], sizes, count, (attributes, firsts, attribute_count), stream, &mut 0) }
    }

    Work fn cuMemcpyWithAttributesAsync(to: CUdeviceptr, from: CUdeviceptr, size: usize, attributes: *mut CUmemcpyAttributes, stream: CUstream) {
        let (mut to, mut from, mut size) = (to, from, size);
        // SAFETY: each array has one element, and the caller gives the attributes.
        unsafe { copy_batch([&mut to, &mut from], &mut size, 1, (attributes, &mut 0, 1), stream, &mut 0) }
    }

    Work fn cuMemcpy(to: CUdeviceptr, from: CUdeviceptr, size: usize) {
        copy_and_wait(to, from, size)
    }

    Work fn cuMemcpyDtoD(to: CUdeviceptr, from: CUdeviceptr, size: usize) {
        copy(to, from, size, CU_STREAM_LEGACY)
    }

    Work fn cuMemcpyHtoD(to: CUdeviceptr, from: *const c_void, size: usize) {
        copy_and_wait(to, from as u64, size)
    }

    Work fn cuMemcpyDtoH(to: *mut c_void, from: CUdeviceptr, size: usize) {
        copy_and_wait(to as u64, from, size)
    }

    Work fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream) {
        fill(to, value, count, stream)
    }

    Work fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream) {
        fill(to, value, count, stream)
    }

    Work fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream) {
        fill(to, value, count, stream)
    }

    Work fn cuMemsetD8(to: CUdeviceptr, value: u8, count: usize) {
        fill(to, value, count, CU_STREAM_LEGACY)
    }

    Work fn cuMemsetD16(to: CUdeviceptr, value: u16, count: usize) {
        fill(to, value, count, CU_STREAM_LEGACY)
    }

    Work fn cuMemsetD32(to: CUdeviceptr, value: u32, count: usize) {
        fill(to, value, count, CU_STREAM_LEGACY)
    }
}
