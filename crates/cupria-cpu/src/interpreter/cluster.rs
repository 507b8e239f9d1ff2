//! What the blocks of a cluster share: their memory, one barrier, and the state of the checks.

use std::time::Instant;

use super::checks::{ClusterChecks, Order};
use super::grid::Grid;
use super::registers::Storage;

/// Kept for the next cluster once its blocks exit. Shared memory is not cleared.
pub(super) struct Cluster {
    /// Each block's, one after another.
    pub shared: Storage,
    /// One bit for each rank.
    pub live_blocks: u32,
    live_threads: u32,
    /// Those that the barrier's current phase is waiting for.
    pub missing_threads: u32,
    pub phase: u32,
    /// Since when its warps have done nothing but poll its barriers, and how often.
    pub stall: Option<(Instant, u32)>,
    /// Whether any of those has changed in this round.
    pub has_advanced: bool,
    pub checks: Option<Box<ClusterChecks>>,
}

impl Cluster {
    pub fn new(grid: &Grid<'_>) -> Self {
        let (live_blocks, live_threads, missing_threads, phase, stall, has_advanced) = Default::default();
        let shared = Storage::zeroed(grid.ranks * grid.shared_bytes);
        let checks = grid.checks.as_ref().map(|_| Box::new(ClusterChecks::new(grid)));
        Self { shared, live_blocks, live_threads, missing_threads, phase, stall, has_advanced, checks }
    }

    pub fn start(&mut self, grid: &Grid<'_>, block_numbers: impl Iterator<Item = u32>) {
        self.live_blocks = (1 << grid.ranks) - 1;
        self.live_threads = grid.launch.block.iter().product::<u32>() * grid.ranks as u32;
        (self.missing_threads, self.phase, self.stall) = (self.live_threads, 0, None);
        if let Some(checks) = &mut self.checks {
            checks.start(block_numbers);
        }
    }

    pub fn shared_of(&mut self, grid: &Grid<'_>, rank: usize) -> *mut u8 {
        self.shared.as_mut_ptr().wrapping_add(rank * grid.shared_bytes)
    }

    #[inline]
    pub fn order(&mut self) -> Option<&mut Order> {
        self.checks.as_mut().map(|checks| &mut checks.order)
    }

    pub fn note_advance(&mut self) {
        (self.stall, self.has_advanced) = (None, true);
    }

    /// Counts threads as arrived at the barrier, and others, or the same, as gone for good.
    #[inline]
    pub fn arrive(&mut self, arrived: u32, exited: u32) {
        self.live_threads -= exited;
        self.missing_threads -= arrived;
        if self.missing_threads == 0 && self.live_threads != 0 {
            (self.missing_threads, self.phase) = (self.live_threads, self.phase.wrapping_add(1));
            self.checks.iter_mut().for_each(|checks| checks.barrier.complete());
        }
    }
}
