//! Copies of one range, or of a batch of them.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{
    CUcontext, CUctx_flags, CUdeviceptr, CUmemcpyAttributes, CUmemcpySrcAccessOrder as Order, CUstream,
};

use super::batch;
use crate::driver::call::{self, Out, Result, ensure, entry_points};
use crate::driver::device::context::{Context, DEFAULT_STREAM, Stream};
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::memory::address_space;
use crate::driver::work::queue::Point;
use crate::driver::work::transfer::{Side, Transfer};

fn copy(destination: u64, source: u64, size: usize, stream: CUstream) -> Result {
    copy_as(false, destination, source, size, stream)
}

fn copy_as(is_unified: bool, destination: u64, source: u64, size: usize, stream: CUstream) -> Result {
    let stream = Stream::usable(stream)?;
    if size == 0 {
        return Ok(());
    }
    let mut transfer = Transfer::new(destination, source, size)?;
    (transfer.destination.is_unified, transfer.source.is_unified) = (is_unified, is_unified);
    enqueue(transfer, &stream)
}

/// The driver does not keep pageable memory: it reads that before the call returns, and has written it by then.
pub fn enqueue(mut transfer: Transfer, stream: &Stream) -> Result {
    if capture::add(stream, || Ok(Action::Copy(transfer.clone())))? {
        return Ok(());
    }
    capture::refuse(stream, "this copy")?;
    if transfer.destination.allocation.is_none() {
        stream.before_next().iter().try_for_each(Point::wait)?;
        stream.context.check()?;
        return transfer.run_ahead_of(stream);
    }
    let mut staged = Vec::new();
    if transfer.source.allocation.is_none() {
        if stream.before_next().iter().all(Point::is_reached) {
            return transfer.run_ahead_of(stream);
        }
        staged = transfer.stage()?;
    }
    let work = move |context: &Context| {
        transfer.run(context);
        drop(staged);
    };
    stream.run(work).map(drop)
}

/// Ends a copy or a fill that took no stream. It is waited for if it touches the host's memory, or if the
/// memory or the context has been set to ask for that.
pub fn finish_unless_on_device(addresses: &[u64]) -> Result {
    let stream = Stream::find(DEFAULT_STREAM)?;
    let must_finish = |&address: &u64| {
        address_space::find(address)
            .is_none_or(|found| found.is_on_host() || found.syncs_transfers.load(Ordering::Relaxed))
    };
    let is_asked = stream.context.preferences.lock().flags & CUctx_flags::CU_CTX_SYNC_MEMOPS.0 != 0;
    if is_asked || addresses.iter().any(must_finish) { stream.sync() } else { Ok(()) }
}

fn copy_on_device(destination: u64, source: u64, size: usize) -> Result {
    copy(destination, source, size, DEFAULT_STREAM)?;
    if size == 0 { Ok(()) } else { finish_unless_on_device(&[destination, source]) }
}

fn copy_and_wait(destination: u64, source: u64, size: usize) -> Result {
    copy(destination, source, size, DEFAULT_STREAM)?;
    Stream::find(DEFAULT_STREAM)?.sync()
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
    // SAFETY: the contract gives arrays that are null or of those lengths.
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

/// Runs a copy that takes no stream after the earlier work of two contexts, and before their later work.
pub fn among_peers(contexts: [CUcontext; 2], copy: impl FnOnce() -> Result) -> Result {
    contexts.iter().try_for_each(|context| Context::find(context.0)?.sync())?;
    copy()?;
    Stream::find(DEFAULT_STREAM)?.sync()
}

entry_points! {
    Work fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, size: usize, stream: CUstream) {
        copy_as(true, to, from, size, stream)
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
        copy_on_device(to, from, size)
    }

    Work fn cuMemcpyPeer(to: CUdeviceptr, there: CUcontext, from: CUdeviceptr, here: CUcontext, size: usize) {
        among_peers([there, here], || copy(to, from, size, DEFAULT_STREAM))
    }

    Work fn cuMemcpyHtoD(to: CUdeviceptr, from: *const c_void, size: usize) {
        copy_and_wait(to, from as u64, size)
    }

    Work fn cuMemcpyDtoH(to: *mut c_void, from: CUdeviceptr, size: usize) {
        copy_and_wait(to as u64, from, size)
    }
}
