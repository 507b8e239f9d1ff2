//! One host thread of a launch. It runs one cluster at a time, and takes on more while that one waits.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::block::Block;
use super::cluster::Cluster;
use super::execute::{Executor, Regions, Turn};
use super::fault::Outcome;
use super::grid::Grid;
use super::warp::Warp;

/// A launch that ends sooner is not worth starting threads for.
const RECRUIT_AFTER: Duration = Duration::from_micros(200);
/// How long blocks spin before they are taken to wait for one that has not started.
const ADMIT_AFTER: Duration = Duration::from_millis(1);
/// The same, when another block would take more memory than is comfortable.
const OVERCOMMIT_AFTER: Duration = Duration::from_millis(500);
/// How long blocks spin before their thread sleeps between tries, and for how long it then does each.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);

/// Boxed, since they are large and move between lists.
type Warps = Vec<Box<Warp>>;

struct Resident {
    cluster: Cluster,
    members: Vec<Member>,
}

struct Member {
    block: Block,
    /// Those that have started and not exited.
    warps: Warps,
    started: usize,
}

/// What a round of turns came to.
#[derive(Default)]
struct Round {
    has_worked: bool,
    has_spun: bool,
}

pub(super) struct Worker<'a> {
    grid: &'a Grid<'a>,
    claimed: Range<u64>,
    /// The first `active` hold clusters, and the rest are spare.
    residents: Vec<Resident>,
    active: usize,
    spare_warps: Warps,
    regions: Regions,
    /// When a warp first spun, since a cluster last finished.
    stalled_since: Option<Instant>,
    /// When its blocks began to do nothing but spin, and when it last gave up the core.
    idle: Option<(Instant, Instant)>,
}

impl<'a> Worker<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Self {
        let (residents, spare_warps) = Default::default();
        Self {
            grid,
            claimed: 0..0,
            residents,
            active: 0,
            spare_warps,
            regions: Regions::new(),
            stalled_since: None,
            idle: None,
        }
    }

    /// Runs clusters until none is left. `recruit` starts the other workers.
    pub fn run(&mut self, mut recruit: Option<&mut dyn FnMut()>) -> Outcome {
        let start = Instant::now();
        while self.active > 0 || self.admit() {
            self.grid.check_not_stopped()?;
            self.regions.refresh(self.grid.launch.memory.frees());
            let mut round = Round::default();
            let mut index = 0;
            while index < self.active {
                self.run_cluster(index, &mut round)?;
                if self.residents[index].cluster.live_blocks == 0 {
                    self.retire(index);
                    (self.stalled_since, round.has_worked) = (None, true);
                } else {
                    index += 1;
                }
            }
            if let Some(recruit) = recruit.take_if(|_| start.elapsed() > RECRUIT_AFTER)
                && self.grid.has_unclaimed_clusters()
            {
                recruit();
            }
            if round.has_spun && self.admit_if_stalled() || round.has_worked {
                self.idle = None;
            } else if round.has_spun {
                self.rest();
            }
        }
        Ok(())
    }

    fn admit(&mut self) -> bool {
        if self.claimed.is_empty() {
            self.claimed = self.grid.claim();
        }
        let Some(number) = self.claimed.next() else { return false };
        if self.active == self.residents.len() {
            let member = |rank| Member { block: Block::new(self.grid, rank), warps: Vec::new(), started: 0 };
            self.residents.push(Resident {
                cluster: Cluster::new(self.grid),
                members: (0..self.grid.ranks).map(member).collect(),
            });
        }
        let Resident { cluster, members } = &mut self.residents[self.active];
        for member in members.iter_mut() {
            member.block.start(self.grid, number);
            member.started = 0;
        }
        cluster.start(self.grid, members.iter().map(|member| member.block.number));
        if self.active > 0 {
            self.grid.extra_clusters.fetch_add(1, Ordering::Relaxed);
        }
        self.active += 1;
        true
    }

    fn retire(&mut self, index: usize) {
        self.active -= 1;
        if self.active > 0 {
            self.residents.swap(index, self.active);
            self.grid.extra_clusters.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Starts another cluster, in case those that spin are waiting for it.
    fn admit_if_stalled(&mut self) -> bool {
        let grid = self.grid;
        let stalled = self.stalled_since.get_or_insert_with(Instant::now).elapsed();
        let resident = grid.extra_clusters.load(Ordering::Relaxed) + 1;
        let patience = if resident < grid.comfortable_clusters() { ADMIT_AFTER } else { OVERCOMMIT_AFTER };
        (grid.launch.cooperative || resident < grid.resident_clusters() && stalled > patience) && self.admit()
    }

    /// Lets the host's other threads run, in case its blocks are waiting for one of them.
    fn rest(&mut self) {
        let now = Instant::now();
        let (since, last_rest) = *self.idle.get_or_insert((now, now));
        if now - last_rest < NAP {
            return;
        }
        if now - since > SLEEP_AFTER {
            std::thread::sleep(NAP);
        } else {
            std::thread::yield_now();
        }
        self.idle = Some((since, Instant::now()));
    }

    /// Gives each of a cluster's warps a turn.
    fn run_cluster(&mut self, index: usize, round: &mut Round) -> Outcome {
        let Self { grid, residents, spare_warps, regions, .. } = self;
        let Resident { cluster, members } = &mut residents[index];
        for Member { block, warps, started } in members.iter_mut().filter(|member| member.block.live != 0) {
            regions.enter(cluster.shared_of(grid, block.rank));
            let mut can_continue = false;
            let mut has_exited = |turn: Turn, warp: &Warp, cluster: &mut Cluster| {
                let waits_for_others = turn == Turn::Spinning && !warp.only_awaits_cluster();
                round.has_worked |= turn == Turn::Busy;
                round.has_spun |= waits_for_others;
                can_continue |= matches!(turn, Turn::Busy | Turn::Spinning);
                if waits_for_others || matches!(turn, Turn::Busy | Turn::Exited) {
                    cluster.stall = None;
                }
                turn == Turn::Exited
            };
            let mut next = 0;
            while let Some(warp) = warps.get_mut(next) {
                let is_waiting = block.waiting >> warp.index & 1 != 0;
                if !is_waiting
                    && has_exited(Executor::new(grid, cluster, block, warp, regions).resume()?, warp, cluster)
                {
                    spare_warps.push(warps.remove(next));
                } else {
                    next += 1;
                }
            }
            // A warp that exits in its first turn leaves its registers, still in the cache, to the next.
            while *started < grid.warps {
                let mut warp = spare_warps.pop().unwrap_or_default();
                warp.index = *started;
                *started += 1;
                let turn = Executor::new(grid, cluster, block, &mut warp, regions).start()?;
                if has_exited(turn, &warp, cluster) { spare_warps.push(warp) } else { warps.push(warp) }
            }
            if let Some(warp) = warps.first_mut().filter(|_| !can_continue && block.released == 0) {
                return Err(Executor::new(grid, cluster, block, warp, regions).deadlock());
            }
        }
        round.has_worked |= std::mem::take(&mut cluster.has_advanced);
        Ok(())
    }
}
