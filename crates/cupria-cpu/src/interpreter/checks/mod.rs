//! The state of the checks inside one launch, which exists if it has a [reporter](super::Launch::reporter).
//!
//! 1. `LaunchChecks` makes the launch a task of `crate::checks`, which orders it with other kernels and with copies.
//!    All of the launch's host threads share it.
//! 2. A running cluster has `ClusterChecks` to itself: the `Order` among its threads, and a `Line` for each 128 bytes
//!    of its shared memory. The lines of global memory are in each allocation's shadow.
//! 3. The executor tells the order of each synchronisation, and records each access in its line. An earlier access that
//!    conflicts with it, and that nothing orders before it, is a `Race`.
//! 4. `undefined` follows uninitialised values through a warp's registers and local memory. Such a value is reported
//!    only once it decides something or is output.

mod clock;
mod order;
mod undefined;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use cupria_ptx::symbol::{brief, plain_name};

pub(super) use order::{Agent, Flags, Order, Phases, View};
pub(super) use undefined::{Cause, Detour, Origin, Origins, RowKey, Stored, Undefined};

use super::fault::{FaultKind, Site, trace};
use super::grid::{Grid, index_in};
use super::registers::{LANES, each};
use super::{Launch, Program};
use crate::checks::progress::TaskId;
use crate::checks::{AccessRecord, Accessor, Describe, LINE_BYTES, Line, Reporter, Task};

/// What a report needs of a launch, also after it has ended.
struct Description {
    program: Weak<Program>,
    kernel: usize,
    grid: [u32; 3],
    block: [u32; 3],
}

impl Describe for Description {
    fn party(&self, visit: &AccessRecord, lane: usize) -> Option<Accessor> {
        let program = self.program.upgrade()?;
        let name = plain_name(&program.kernels()[self.kernel].name);
        let site = program.places.get(visit.place as usize)?.site;
        let source = trace(&program.routines, &program.files, [site].into_iter());
        let thread = index_in(self.block, (usize::from(visit.warp) * LANES + lane) as u64);
        let [block, thread] =
            [index_in(self.grid, visit.block.into()), thread].map(|[x, y, z]| format!("({x}, {y}, {z})"));
        Some(Accessor {
            edition: program.routines[program.entries[self.kernel].function as usize].ops.len(),
            text: format!("kernel `{}`, block {block}, thread {thread}, at {source}", brief(&name)),
            name,
            source,
        })
    }
}

pub(super) struct LaunchChecks<'a> {
    pub reporter: &'a Reporter,
    pub task: Task,
    pub flags: Flags,
}

impl<'a> LaunchChecks<'a> {
    pub fn begin(launch: &Launch<'a>) -> Option<Self> {
        let reporter = launch.reporter?;
        let program = Arc::downgrade(launch.instance.program());
        let task = Task::begin(Description {
            program,
            kernel: launch.kernel,
            grid: launch.grid,
            block: launch.block,
        });
        Some(Self { reporter, task, flags: Flags::default() })
    }
}

/// An access that races with the one being made, cut to the bytes that they share, and a lane of each.
pub(super) struct Race {
    pub earlier: AccessRecord,
    pub lanes: (usize, usize),
}

/// What has been judged already: a kind of finding, the places of both parties, and the other's task.
pub(super) type Case = (FaultKind, u32, u32, TaskId);

pub(super) struct ClusterChecks {
    pub order: Order,
    /// For the cluster's shared memory.
    pub lines: Vec<Line>,
    pub stored: Stored,
    pub barrier: Phases,
    /// By their host addresses.
    pub mbarriers: HashMap<u64, Phases>,
    /// Those of the latest access.
    pub races: Vec<Race>,
    pub judged: HashSet<Case>,
    /// For a barrier and another op of the kernel, whether that lies beyond it.
    pub is_past: HashMap<(u32, u32), bool>,
    /// For a branch, where its sides meet if they only compute.
    pub joins: HashMap<Site, Option<u32>>,
}

/// A line of global memory, or the number of one of shared memory.
pub(super) enum Target<'a> {
    Global(&'a mut Line),
    Shared(usize),
}

impl ClusterChecks {
    pub fn new(grid: &Grid<'_>) -> Self {
        let (stored, barrier, mbarriers, races, judged, is_past, joins) = Default::default();
        let lines = vec![Line::default(); grid.ranks * grid.shared_bytes / LINE_BYTES];
        Self {
            order: Order::new(grid.ranks, grid.warps),
            lines,
            stored,
            barrier,
            mbarriers,
            races,
            judged,
            is_past,
            joins,
        }
    }

    pub fn start(&mut self, block_numbers: impl Iterator<Item = u32>) {
        self.order.start(block_numbers);
        self.lines.iter_mut().for_each(Line::clear);
        self.stored.clear();
        self.barrier = Phases::default();
        self.mbarriers.clear();
    }

    /// Records an access and collects its races. Of its bytes, those in `defined` become initialised. Returns the
    /// bytes of the line that were.
    #[inline(always)]
    pub fn record(
        &mut self,
        target: Target<'_>,
        launch: &LaunchChecks<'_>,
        rank: usize,
        visit: &AccessRecord,
        defined: u128,
    ) -> u128 {
        let Self { order, lines, races, judged, .. } = self;
        let line = match target {
            Target::Global(line) => line,
            Target::Shared(number) => &mut lines[number],
        };
        let is_ordered = |earlier: &AccessRecord| match earlier.task == visit.task {
            true => order.is_plainly_ordered(rank, earlier, visit),
            false => launch.task.follows(earlier.task),
        };
        line.record(visit, order.are_blocks_apart(&launch.flags), is_ordered, |earlier| {
            if !is_ordered(earlier) {
                find_race(order, judged, rank, earlier, visit, races);
            }
        });
        let written = line.written;
        line.written |= defined & visit.bytes;
        written
    }
}

#[inline(never)]
fn find_race(
    order: &Order,
    judged: &HashSet<Case>,
    rank: usize,
    earlier: &AccessRecord,
    visit: &AccessRecord,
    races: &mut Vec<Race>,
) {
    let is_judged = judged.contains(&(FaultKind::Race, visit.place, earlier.place, earlier.task));
    if is_judged || !visit.conflicts_with(earlier, || order.has_block(earlier.block)) {
        return;
    }
    let bytes = earlier.bytes & visit.bytes;
    let first_lane = |visit: &AccessRecord| {
        each(visit.lanes).find(|&lane| visit.bytes_of(lane) >> bytes.trailing_zeros() & 1 != 0)
    };
    let lanes = match earlier.task == visit.task {
        true => order.unordered_lanes(rank, earlier, visit),
        false => first_lane(earlier).zip(first_lane(visit)),
    };
    races.extend(lanes.map(|lanes| Race { earlier: AccessRecord { bytes, ..*earlier }, lanes }));
}
