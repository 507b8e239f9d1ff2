//! How much of a device a launch would fill.

use cupria_sys::driver::{self, CUfunction, CUlaunchConfig};

use super::config::{Attributes, LaunchConfig};
use crate::error::fetch;
use crate::{Context, Error, Kernel, Result, Stream};

/// Answers questions about launching one kernel in one context.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy<'a> {
    kernel: &'a Kernel,
    context: &'a Context,
}

/// The dynamic shared memory that a block needs.
#[derive(Clone, Copy, Debug)]
pub enum SharedMemoryNeed {
    /// This many bytes, whatever the block's size.
    Fixed(u32),
    /// A function from the block's size to bytes.
    ByBlockSize(extern "C" fn(i32) -> usize),
}

/// A launch shape that fills the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSuggestion {
    /// The fewest blocks that reach full occupancy.
    pub min_grid_size: u32,
    /// The largest block that does.
    pub max_block_size: u32,
}

fn signed(value: u32) -> Result<i32> {
    i32::try_from(value).map_err(|_| Error::invalid(format!("{value} is past any device's limit")))
}

impl Kernel {
    /// Occupancy figures for launches in `context`.
    pub fn occupancy<'a>(&'a self, context: &'a Context) -> Occupancy<'a> {
        Occupancy { kernel: self, context }
    }

    /// The largest cluster that a launch of this shape could have. The config's own cluster is ignored.
    pub fn max_potential_cluster_size(&self, config: &LaunchConfig, stream: &Stream) -> Result<u32> {
        // SAFETY: `ask_about` passes a live function and config, and a valid pointer.
        self.ask_about(config, stream, |size, function, config| unsafe {
            driver::cuOccupancyMaxPotentialClusterSize(size, function, config)
        })
    }

    /// How many of the config's clusters can run at once.
    pub fn max_active_clusters(&self, config: &LaunchConfig, stream: &Stream) -> Result<u32> {
        // SAFETY: `ask_about` passes a live function and config, and a valid pointer.
        self.ask_about(config, stream, |count, function, config| unsafe {
            driver::cuOccupancyMaxActiveClusters(count, function, config)
        })
    }

    fn ask_about(
        &self,
        config: &LaunchConfig,
        stream: &Stream,
        ask: impl FnOnce(*mut i32, CUfunction, &CUlaunchConfig) -> Result<(), driver::Error>,
    ) -> Result<u32> {
        let mut attributes = Attributes::new();
        let raw = config.as_raw(stream.raw_for_call(), &mut attributes)?;
        self.occupancy(&stream.context()?)
            .with_function(config.shared_memory, |function| fetch(|answer| ask(answer, function, &raw)))
            .map(|answer| answer as u32)
    }
}

impl Occupancy<'_> {
    /// A launch would opt the kernel in to the shared memory, so a question about one does too. If the
    /// device has not that much, the driver's answer is that nothing fits.
    fn with_function<T>(&self, shared_memory: u32, ask: impl FnOnce(CUfunction) -> Result<T>) -> Result<T> {
        let _scope = self.context.enter()?;
        let function = self.kernel.function(self.context.unique_id()?)?;
        let _ = self.kernel.allow_shared_memory(function, self.context.device(), shared_memory);
        ask(function.raw)
    }

    /// How many blocks of this shape one multiprocessor can run at once.
    pub fn max_active_blocks_per_multiprocessor(&self, block_size: u32, shared_memory: u32) -> Result<u32> {
        let threads = signed(block_size)?;
        let ask = |function| {
            // SAFETY: the function is alive, and `fetch` passes a valid pointer.
            fetch(|blocks| unsafe {
                driver::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    blocks,
                    function,
                    threads,
                    shared_memory as usize,
                )
            })
        };
        Ok(self.with_function(shared_memory, ask)? as u32)
    }

    /// The launch shape with the best occupancy. A `block_size_limit` of 0 means no limit.
    pub fn max_potential_block_size(
        &self,
        need: SharedMemoryNeed,
        block_size_limit: u32,
    ) -> Result<BlockSuggestion> {
        let (callback, fixed) = match need {
            SharedMemoryNeed::Fixed(bytes) => (None, bytes),
            SharedMemoryNeed::ByBlockSize(callback) => (Some(callback as _), 0),
        };
        let limit = signed(block_size_limit)?;
        let mut grid = 0;
        let mut block = 0;
        self.with_function(fixed, |function| {
            // SAFETY: the function is alive, both pointers are valid, and the callback is a safe function.
            Ok(unsafe {
                driver::cuOccupancyMaxPotentialBlockSize(
                    &mut grid,
                    &mut block,
                    function,
                    callback,
                    fixed as usize,
                    limit,
                )
            }?)
        })?;
        Ok(BlockSuggestion { min_grid_size: grid as u32, max_block_size: block as u32 })
    }

    /// The dynamic shared memory that each block can have, if `blocks` are to share a multiprocessor.
    pub fn available_shared_memory_per_block(&self, blocks: u32, block_size: u32) -> Result<usize> {
        let blocks = signed(blocks)?;
        let threads = signed(block_size)?;
        self.with_function(0, |function| {
            // SAFETY: the function is alive, and `fetch` passes a valid pointer.
            fetch(|bytes| unsafe {
                driver::cuOccupancyAvailableDynamicSMemPerBlock(bytes, function, blocks, threads)
            })
        })
    }
}
