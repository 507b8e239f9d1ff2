//! How many blocks of a kernel fit on the device.

use cupria_sys::driver::{CUfunction, CUlaunchConfig, CUoccupancyB2DSize};

use super::code::function;
use crate::driver::call::{In, Out, Result, ensure, entry_points, fail};
use crate::driver::code::module::Function;
use crate::driver::device::attributes::shared_per_multiprocessor;
use crate::driver::device::context::Context;
use crate::driver::work::kernel_call::Shape;

/// The one flag is about a cache that the CPU device lacks.
fn check_flags(flags: u32) -> Result {
    ensure!(flags <= 1, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags for occupancy");
    Ok(())
}

fn active_blocks(handle: CUfunction, threads: i32, shared: usize) -> Result<i32> {
    ensure!(threads > 0, CUDA_ERROR_INVALID_VALUE, "a block needs a thread");
    Ok(function(handle)?.resident_blocks(threads as u32, shared) as i32)
}

/// How many the current context has, which may be a green one.
fn multiprocessors(function: &Function) -> u32 {
    Context::current()
        .map_or(function.module.context.share, |current| current.share)
        .multiprocessors
        .count_ones()
}

fn best_shape(
    grid: Out<i32>,
    block: Out<i32>,
    handle: CUfunction,
    shared_for: CUoccupancyB2DSize,
    shared: usize,
    limit: i32,
) -> Result {
    ensure!(limit >= 0, CUDA_ERROR_INVALID_VALUE, "the limit is negative");
    let function = function(handle)?;
    let largest = function.kernel.max_threads().min(if limit == 0 { u32::MAX } else { limit as u32 });
    // SAFETY: the caller gave the function for this purpose.
    let shared = |threads: u32| shared_for.map_or(shared, |shared_for| unsafe { shared_for(threads as i32) });
    let shapes = (32..largest)
        .step_by(32)
        .chain([largest])
        .map(|threads| (function.resident_blocks(threads, shared(threads)), threads));
    let (blocks, threads) = shapes
        .filter(|&(blocks, _)| blocks > 0)
        .max_by_key(|(blocks, threads)| blocks * threads)
        .unwrap_or((0, 0));
    grid.set((blocks * multiprocessors(&function)) as i32)?;
    block.set(threads as i32)
}

/// How many blocks of a launch the device holds at once.
fn resident_blocks(function: &Function, shape: &Shape) -> u32 {
    function.resident_blocks(shape.block.into_iter().fold(1, u32::saturating_mul), shape.shared as usize)
        * multiprocessors(function)
}

entry_points! {
    Work fn cuOccupancyMaxPotentialClusterSize(size: Out<i32>, handle: CUfunction, config: In<CUlaunchConfig>) {
        let function = function(handle)?;
        // SAFETY: the caller gives the attributes, each with the value that its id names.
        let shape = unsafe { Shape::of(config.get()?) }?;
        size.set(function.kernel.max_cluster_blocks(function.device()).min(resident_blocks(&function, &shape)) as i32)
    }

    Work fn cuOccupancyMaxActiveClusters(count: Out<i32>, handle: CUfunction, config: In<CUlaunchConfig>) {
        let function = function(handle)?;
        // SAFETY: the caller gives the attributes, each with the value that its id names.
        let shape = unsafe { Shape::of(config.get()?) }?;
        let cluster = shape.cluster_for(&function)?.ok_or_else(|| fail!(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the launch has no clusters"))?;
        count.set((resident_blocks(&function, &shape) / cluster.iter().product::<u32>()) as i32)
    }

    Work fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<i32>, handle: CUfunction, threads: i32, shared: usize) {
        blocks.set(active_blocks(handle, threads, shared)?)
    }

    Work fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks: Out<i32>, handle: CUfunction, threads: i32, shared: usize, flags: u32) {
        check_flags(flags)?;
        blocks.set(active_blocks(handle, threads, shared)?)
    }

    Work fn cuOccupancyMaxPotentialBlockSize(
        grid: Out<i32>, block: Out<i32>, handle: CUfunction, shared_for: CUoccupancyB2DSize, shared: usize, limit: i32,
    ) {
        best_shape(grid, block, handle, shared_for, shared, limit)
    }

    Work fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<i32>, block: Out<i32>, handle: CUfunction, shared_for: CUoccupancyB2DSize, shared: usize, limit: i32,
        flags: u32,
    ) {
        check_flags(flags)?;
        best_shape(grid, block, handle, shared_for, shared, limit)
    }

    Work fn cuOccupancyAvailableDynamicSMemPerBlock(shared: Out<usize>, handle: CUfunction, blocks: i32, threads: i32) {
        let function = function(handle)?;
        let fits = blocks > 0 && threads > 0 && blocks as u32 <= function.resident_blocks(threads as u32, 0);
        ensure!(fits, CUDA_ERROR_INVALID_VALUE, "{blocks} blocks of {threads} threads do not fit in a multiprocessor");
        let share = (shared_per_multiprocessor() / blocks as usize).saturating_sub(function.kernel.info().static_shared);
        shared.set(share.min(function.kernel.max_dynamic_shared(function.device())))
    }
}
