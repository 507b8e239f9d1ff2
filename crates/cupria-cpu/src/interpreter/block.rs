//! A block's indices and barriers.

use super::checks::{Agent, Order, View};
use super::code::block_rows;
use super::fault::Site;
use super::grid::{Grid, index_in};
use super::registers::{ALL_LANES, Bank, Banks, LANES, Reg, Row, Storage, each};

/// Those that a kernel can name. Each warpgroup has one more.
pub(super) const BARRIERS: usize = 16;
pub(super) const WARPS_IN_A_GROUP: usize = 4;
const ALL_BARRIERS: usize = BARRIERS + LANES / WARPS_IN_A_GROUP;

/// The predicates that threads brought to a barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub threads: u32,
    pub ayes: u32,
}

/// As on a GPU, a barrier counts whole warps.
#[derive(Clone, Copy, Default)]
pub(super) struct Barrier {
    pub arrivals: u32,
    /// The arrivals that complete it, unless it is for the whole block.
    pub expected: Option<u32>,
    pub arrived: u32,
    /// The warps that arrived and did not pass on.
    pub waiting: u32,
    pub tally: Tally,
    /// A thread that waits there, the op of the kernel that it is in, and the barrier's own op.
    pub witness: Option<(usize, [Site; 2])>,
}

/// Kept for the next block once its warps exit.
pub(super) struct Block {
    pub index: [u32; 3],
    /// Its index as one number.
    pub number: u32,
    pub rank: usize,
    pub bank: Storage,
    /// The warps that have not exited, one bit for each.
    pub live: u32,
    all_warps: u32,
    /// The warps that wait at a barrier.
    pub waiting: u32,
    /// The warps whose barrier completed since their last turn, and what it counted for each.
    pub released: u32,
    pub tallies: Row<Tally>,
    pub barriers: [Barrier; ALL_BARRIERS],
    /// The barriers that some warp has reached.
    open: u32,
    /// What the warps that arrived at each barrier and passed on had done.
    passed: [View; ALL_BARRIERS],
    /// The last effects of threads that have exited since a barrier last completed, each with one such thread.
    pub departures: Vec<(u32, usize)>,
    /// Those that the latest barrier completed without.
    pub absentees: Vec<(u32, usize)>,
}

impl Block {
    pub fn new(grid: &Grid<'_>, rank: usize) -> Self {
        Self {
            index: [0; 3],
            number: 0,
            rank,
            bank: Storage::zeroed(grid.entry.prologues[1].rows.size()),
            live: 0,
            all_warps: ALL_LANES >> (LANES - grid.warps),
            waiting: 0,
            released: 0,
            tallies: Row::default(),
            barriers: Default::default(),
            open: 0,
            passed: Default::default(),
            departures: Vec::new(),
            absentees: Vec::new(),
        }
    }

    pub fn start(&mut self, grid: &Grid<'_>, cluster: u64) {
        let outer = index_in(grid.extent, cluster);
        let inner = index_in(grid.cluster, self.rank as u64);
        let mut fill =
            |row: usize, value: u32| self.bank.fill(Reg::narrow(Bank::Block, row), |_| value.into());
        for axis in 0..3 {
            let position = outer[axis] * grid.cluster[axis] + inner[axis];
            if std::mem::replace(&mut self.index[axis], position) != position {
                fill(block_rows::INDEX + axis, position);
            }
            if grid.entry.reads_cluster {
                fill(block_rows::CLUSTER_INDEX + axis, outer[axis]);
                fill(block_rows::INDEX_IN_CLUSTER + axis, inner[axis]);
                fill(block_rows::RANK, self.rank as u32);
            }
        }
        let turn = cluster as usize * grid.ranks + self.rank;
        fill(block_rows::MULTIPROCESSOR, grid.multiprocessors[turn % grid.multiprocessors.len()]);
        let ([x, y, z], [width, height, _]) = (self.index, grid.launch.grid);
        self.number = z.wrapping_mul(height).wrapping_add(y).wrapping_mul(width).wrapping_add(x);
        let mut starts = grid.bank_starts();
        starts[Bank::Block as usize] = self.bank.as_mut_ptr();
        // SAFETY: the prologue reads the launch's banks, and writes the block's own, which was sized for it.
        grid.entry.prologues[1].run(&unsafe { Banks::new(starts) });
        (self.live, self.waiting, self.released) = (self.all_warps, 0, 0);
        each(std::mem::take(&mut self.open))
            .for_each(|id| (self.barriers[id], self.passed[id]) = Default::default());
        self.departures.clear();
        self.absentees.clear();
    }

    #[inline]
    pub fn arrive(
        &mut self,
        id: usize,
        warp: usize,
        expected: Option<u32>,
        tally: Tally,
        waits: bool,
        mut order: Option<&mut Order>,
    ) {
        if let Some(order) = order.as_mut().filter(|_| !waits) {
            self.passed[id].join(&order.snapshot(Agent::whole(self.rank, warp)));
        }
        let barrier = &mut self.barriers[id];
        barrier.arrivals += 1;
        barrier.expected = expected;
        barrier.arrived |= 1 << warp;
        barrier.waiting |= u32::from(waits) << warp;
        barrier.tally.threads += tally.threads;
        barrier.tally.ayes += tally.ayes;
        self.waiting |= barrier.waiting;
        self.open |= 1 << id;
        self.try_to_complete(id, order);
    }

    #[inline]
    pub fn exit(&mut self, warp: usize, mut order: Option<&mut Order>) {
        self.live &= !(1 << warp);
        each(self.open).for_each(|id| self.try_to_complete(id, order.as_deref_mut()));
    }

    #[inline]
    fn try_to_complete(&mut self, id: usize, order: Option<&mut Order>) {
        let barrier = &self.barriers[id];
        let exited = self.all_warps & !self.live & !barrier.arrived;
        let only_exited_are_missing = self.live & !barrier.arrived == 0;
        let stand_ins = if only_exited_are_missing { exited } else { 0 };
        let expected = barrier.expected.unwrap_or(self.all_warps.count_ones());
        if barrier.arrivals + stand_ins.count_ones() < expected {
            return;
        }
        let barrier = std::mem::take(&mut self.barriers[id]);
        self.open &= !(1 << id);
        self.waiting &= !barrier.waiting;
        self.released |= barrier.waiting;
        each(barrier.waiting).for_each(|warp| self.tallies[warp] = barrier.tally);
        let Some(order) = order else { return };
        let mut view = std::mem::take(&mut self.passed[id]);
        self.absentees.clear();
        if barrier.waiting | stand_ins == self.all_warps {
            std::mem::swap(&mut self.absentees, &mut self.departures);
            return order.sync_block(self.rank);
        }
        each(barrier.waiting | stand_ins)
            .for_each(|warp| view.join(&order.snapshot(Agent::whole(self.rank, warp))));
        each(barrier.waiting).for_each(|warp| order.learn(Agent::whole(self.rank, warp), &view));
    }
}
