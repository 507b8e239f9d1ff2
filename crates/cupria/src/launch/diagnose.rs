//! Finds the limit that a refused launch broke, which the driver does not name.

use cupria_sys::driver::CUresult;

use super::{Dim3, LaunchConfig};
use crate::{Device, Error, Kernel, Result, Stream};

#[cold]
pub(super) fn explain(error: Error, stream: &Stream, kernel: &Kernel, config: &LaunchConfig) -> Error {
    match error.status() {
        Some(CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) => {
            match resident_blocks(stream, kernel, config) {
                Ok(limit) => Error::invalid(format!(
                    "the grid {} exceeds the limit ({limit} blocks) for a cooperative launch of kernel {kernel}",
                    config.grid
                )),
                Err(_) => error,
            }
        }
        _ => match stream.device().and_then(|device| broken_limit(device, kernel, config)) {
            Ok(Some(limit)) => error.explained(format_args!("could not launch kernel {kernel}: {limit}")),
            _ => error.explained(format_args!("could not launch kernel {kernel}")),
        },
    }
}

fn resident_blocks(stream: &Stream, kernel: &Kernel, config: &LaunchConfig) -> Result<u64> {
    let context = stream.context()?;
    let threads = u32::try_from(config.block.count()).unwrap_or(u32::MAX);
    let each =
        kernel.occupancy(&context).max_active_blocks_per_multiprocessor(threads, config.shared_memory)?;
    Ok(u64::from(each) * context.device().properties().multiprocessor_count()? as u64)
}

/// Refuses a launch that breaks a limit, without the driver.
pub(crate) fn check_limits(device: Device, kernel: &Kernel, config: &LaunchConfig) -> Result<()> {
    let refusal = |limit| Error::refused(format_args!("could not launch kernel {kernel}: {limit}"));
    broken_limit(device, kernel, config)?.map(refusal).map_or(Ok(()), Err)
}

fn broken_limit(device: Device, kernel: &Kernel, config: &LaunchConfig) -> Result<Option<String>> {
    let limits = device.properties();
    let outside = |what: &str, Dim3(extents): Dim3, limits: [i32; 3]| {
        let axis = (0..3).find(|&axis| !(1..=limits[axis] as u32).contains(&extents[axis]))?;
        let (letter, extent, limit) = (["x", "y", "z"][axis], extents[axis], limits[axis]);
        Some(format!(
            "{what}.{letter} is {extent}, outside the limits of 1 to {limit} (max_{what}_dim_{letter})"
        ))
    };
    let threads = config.block.count();
    let too_many = |whose: &str, limit: i32| {
        (threads > limit as u128).then(|| {
            format!(
                "a block of {threads} threads exceeds the {whose}'s limit of {limit} (max_threads_per_block)"
            )
        })
    };
    let lacks = |is_wanted: bool, is_offered: bool, what: &str| {
        (is_wanted && !is_offered).then(|| format!("the device does not support {what}"))
    };
    let block_limits = [limits.max_block_dim_x()?, limits.max_block_dim_y()?, limits.max_block_dim_z()?];
    let grid_limits = [limits.max_grid_dim_x()?, limits.max_grid_dim_y()?, limits.max_grid_dim_z()?];
    Ok(too_many("device", limits.max_threads_per_block()?)
        .or(outside("block", config.block, block_limits))
        .or(outside("grid", config.blocks()?, grid_limits))
        .or(too_many("kernel", kernel.attributes(device).max_threads_per_block()?))
        .or(lacks(config.cluster.is_some(), limits.cluster_launch()?, "clusters"))
        .or(lacks(config.cooperative, limits.cooperative_launch()?, "cooperative launches")))
}
