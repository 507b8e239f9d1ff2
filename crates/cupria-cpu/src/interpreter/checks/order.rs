//! Happens-before among the threads of a launch, by PTX's memory model.
//!
//! A cluster has one clock, which ticks at each synchronisation. The barriers of a whole block or warp only raise
//! a floor, below which all their accesses are ordered. Anything else that a lane learns is in its [`View`].

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_ptx::{Engine, Scope};
use parking_lot::Mutex;

use super::clock::Clock;
use crate::checks::{AccessKind, AccessRecord};
use crate::interpreter::registers::{ALL_LANES, LANES, each, first};

/// Stands for all the lanes of a warp in a key.
const WHOLE_WARP: usize = LANES;

/// Which of a thread's accesses a clock's key is for.
#[derive(Clone, Copy)]
enum Track {
    All,
    Reads,
    By(Engine),
}

fn key(block: u32, warp: usize, track: Track, lane: usize) -> u64 {
    let track = match track {
        Track::All => 0,
        Track::Reads => 1,
        Track::By(engine) => 2 + engine as u64,
    };
    u64::from(block) << 16 | (warp as u64) << 9 | track << 6 | lane as u64
}

fn block_key(block: u32) -> u64 {
    u64::from(block) << 16 | 1 << 15
}

/// What a thread knows of others' accesses.
#[derive(Clone, Default)]
pub(in crate::interpreter) struct View {
    /// Those that come before its own.
    seen: Clock,
    /// Those that will, after its next fence.
    polled: Clock,
    /// Those that a flag of its passes on to its cluster, and to the whole device, because a fence has covered them.
    near: Clock,
    far: Clock,
}

impl View {
    fn clocks(&self) -> [&Clock; 4] {
        [&self.seen, &self.polled, &self.near, &self.far]
    }

    fn is_empty(&self) -> bool {
        self.clocks().into_iter().all(Clock::is_empty)
    }

    fn is(&self, other: &Self) -> bool {
        self.clocks().into_iter().zip(other.clocks()).all(|(own, other)| own.is(other))
    }

    pub fn join(&mut self, other: &Self) {
        let own = [&mut self.seen, &mut self.polled, &mut self.near, &mut self.far];
        own.into_iter().zip(other.clocks()).for_each(|(own, other)| own.join(other));
    }

    /// Whether a flag that passes this on shows the other clusters some of the launch's accesses.
    pub fn reaches_far(&self) -> bool {
        !self.far.is_empty()
    }

    fn fence(&mut self, scope: Scope) {
        self.seen.join(&std::mem::take(&mut self.polled));
        self.near = self.seen.clone();
        if scope == Scope::Device {
            self.far = self.seen.clone();
        }
    }

    fn covers(&self, visit: &AccessRecord, lane: usize) -> bool {
        let block = visit.block;
        let warp = visit.warp.into();
        let is_past = |key| self.seen.get(key) > visit.time;
        match visit.engine {
            Some(engine) => is_past(key(block, warp, Track::By(engine), lane)),
            None if lane != WHOLE_WARP => is_past(key(block, warp, Track::All, lane)),
            None => {
                is_past(block_key(block))
                    || is_past(key(block, warp, Track::All, lane))
                    || !visit.access_kind.writes() && is_past(key(block, warp, Track::Reads, lane))
            }
        }
    }
}

/// What the flags in global memory pass on between clusters, by their addresses.
#[derive(Default)]
pub(in crate::interpreter) struct Flags {
    is_used: AtomicBool,
    shards: [Mutex<HashMap<u64, Clock>>; 16],
}

impl Flags {
    fn shard(&self, address: u64) -> &Mutex<HashMap<u64, Clock>> {
        &self.shards[address as usize / 8 % self.shards.len()]
    }
}

#[derive(Clone, Default)]
struct WarpOrder {
    floor: u32,
    /// A shuffle or a vote waits for the values that lanes have read, but not for their writes.
    read_floor: u32,
    /// Each for some lanes. Those that are in none know nothing.
    views: Vec<(u32, View)>,
    /// The groups of asynchronous work that have not been waited for: whose, and up to when.
    groups: Vec<(Engine, u32, u32)>,
}

impl WarpOrder {
    fn view(&self, lanes: u32) -> View {
        let mut joined = View::default();
        self.views.iter().filter(|(group, _)| group & lanes != 0).for_each(|(_, view)| joined.join(view));
        joined
    }

    fn learn(&mut self, lanes: u32, news: &View) {
        if news.is_empty() {
            return;
        }
        let mut left = lanes;
        let mut changed = Vec::new();
        for (group, view) in self.views.iter_mut().filter(|(group, _)| group & lanes != 0) {
            let mut view = view.clone();
            view.join(news);
            changed.push((*group & lanes, view));
            (left, *group) = (left & !*group, *group & !lanes);
        }
        self.views.retain(|(group, _)| *group != 0);
        for (lanes, view) in changed.into_iter().chain((left != 0).then(|| (left, news.clone()))) {
            match self.views.iter_mut().find(|(_, other)| other.is(&view)) {
                Some((group, _)) => *group |= lanes,
                None => self.views.push((lanes, view)),
            }
        }
    }

    /// `view` must hold all that the lanes knew.
    fn replace(&mut self, lanes: u32, view: View) {
        self.views.retain_mut(|(group, _)| {
            *group &= !lanes;
            *group != 0
        });
        self.views.extend((!view.is_empty()).then_some((lanes, view)));
    }
}

#[derive(Clone, Default)]
struct BlockOrder {
    number: u32,
    floor: u32,
    warps: Vec<WarpOrder>,
}

/// Some lanes of one warp of a cluster.
#[derive(Clone, Copy)]
pub(in crate::interpreter) struct Agent {
    pub rank: usize,
    pub warp: usize,
    pub lanes: u32,
    /// Whether no other lane of the warp is live.
    pub is_whole: bool,
}

impl Agent {
    pub fn whole(rank: usize, warp: usize) -> Self {
        Self { rank, warp, lanes: ALL_LANES, is_whole: true }
    }

    fn keyed_lanes(self) -> impl Iterator<Item = usize> {
        each(if self.is_whole { 0 } else { self.lanes }).chain(self.is_whole.then_some(WHOLE_WARP))
    }
}

pub(in crate::interpreter) struct Order {
    pub now: u32,
    blocks: Vec<BlockOrder>,
    /// What flags pass on within the cluster, by their host addresses.
    flags: HashMap<u64, View>,
}

impl Order {
    pub fn new(blocks: usize, warps: usize) -> Self {
        let block = BlockOrder { warps: vec![WarpOrder::default(); warps], ..BlockOrder::default() };
        Self { now: 0, blocks: vec![block; blocks], flags: HashMap::new() }
    }

    pub fn start(&mut self, numbers: impl Iterator<Item = u32>) {
        self.blocks.iter_mut().zip(numbers).for_each(|(block, number)| block.number = number);
        if std::mem::take(&mut self.now) == 0 && self.flags.is_empty() && self.knows_nothing() {
            return;
        }
        self.flags.clear();
        for block in &mut self.blocks {
            block.floor = 0;
            for warp in &mut block.warps {
                (warp.floor, warp.read_floor) = (0, 0);
                warp.views.clear();
                warp.groups.clear();
            }
        }
    }

    fn knows_nothing(&self) -> bool {
        self.blocks.iter().flat_map(|block| &block.warps).all(|warp| warp.views.is_empty())
    }

    /// Whether no block of the launch can have come after another yet.
    #[inline]
    pub fn are_blocks_apart(&self, flags: &Flags) -> bool {
        self.blocks.len() == 1 && !flags.is_used.load(Ordering::Relaxed)
    }

    pub fn has_block(&self, number: u32) -> bool {
        self.blocks.iter().any(|block| block.number == number)
    }

    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    fn warp(&mut self, agent: Agent) -> &mut WarpOrder {
        &mut self.blocks[agent.rank].warps[agent.warp]
    }

    /// Whether a floor, or the order of a thread's own code, puts `earlier` before `visit`, in the same launch.
    #[inline(always)]
    pub fn is_plainly_ordered(&self, rank: usize, earlier: &AccessRecord, visit: &AccessRecord) -> bool {
        let block = &self.blocks[rank];
        earlier.block == visit.block
            && earlier.engine.is_none()
            && (earlier.time < block.floor
                || earlier.warp == visit.warp && {
                    let warp = &block.warps[usize::from(visit.warp)];
                    earlier.is_lane_for_lane(visit)
                        || earlier.time
                            < if earlier.access_kind.writes() { warp.floor } else { warp.read_floor }
                })
    }

    /// A lane of each that share a byte and are not ordered, for accesses that are not plainly so.
    pub fn unordered_lanes(
        &self,
        rank: usize,
        earlier: &AccessRecord,
        visit: &AccessRecord,
    ) -> Option<(usize, usize)> {
        // A clock that has run out orders everything.
        if self.now == u32::MAX {
            return None;
        }
        let views = &self.blocks[rank].warps[usize::from(visit.warp)].views;
        let nothing = View::default();
        let ignorant = views.iter().fold(ALL_LANES, |lanes, (group, _)| lanes & !group);
        let is_own = earlier.is_by_warp_of(visit) && earlier.engine.is_none();
        let groups = views.iter().map(|(group, view)| (*group, view)).chain([(ignorant, &nothing)]);
        let mut groups =
            groups.filter(|(group, view)| group & visit.lanes != 0 && !view.covers(earlier, WHOLE_WARP));
        groups.find_map(|(group, view)| {
            each(group & visit.lanes).find_map(|lane| {
                let bytes = visit.bytes_of(lane) & earlier.bytes;
                let is_known = |other: usize| is_own && other == lane || view.covers(earlier, other);
                let mut others = each(if bytes == 0 { 0 } else { earlier.lanes });
                // Lanes that wrote one place together wrote one value, so it is enough to follow any.
                if earlier.step == 0 && earlier.access_kind == AccessKind::Write {
                    return (bytes != 0 && !others.any(is_known)).then_some((first(earlier.lanes), lane));
                }
                others
                    .find(|&other| earlier.bytes_of(other) & bytes != 0 && !is_known(other))
                    .map(|other| (other, lane))
            })
        })
    }

    /// All that the lanes know and have done, apart from their asynchronous work.
    pub fn snapshot(&mut self, agent: Agent) -> View {
        let now = self.tick();
        let block = &self.blocks[agent.rank];
        let warp = &block.warps[agent.warp];
        let mut view = warp.view(agent.lanes);
        let mut own = Clock::default();
        own.raise(block_key(block.number), block.floor);
        agent.keyed_lanes().for_each(|lane| own.raise(key(block.number, agent.warp, Track::All, lane), now));
        if !agent.is_whole {
            own.raise(key(block.number, agent.warp, Track::All, WHOLE_WARP), warp.floor);
            own.raise(key(block.number, agent.warp, Track::Reads, WHOLE_WARP), warp.read_floor);
        }
        view.seen.join(&own);
        view
    }

    /// The work that the lanes gave an engine before `time`.
    fn work(&self, agent: Agent, engine: Engine, time: u32) -> View {
        let mut view = View::default();
        let block = self.blocks[agent.rank].number;
        agent
            .keyed_lanes()
            .for_each(|lane| view.seen.raise(key(block, agent.warp, Track::By(engine), lane), time));
        view
    }

    /// A snapshot, and all the work that the lanes have given an engine.
    pub fn snapshot_after(&mut self, agent: Agent, engine: Engine) -> View {
        let mut view = self.snapshot(agent);
        view.join(&self.work(agent, engine, self.now));
        view
    }

    pub fn learn(&mut self, agent: Agent, news: &View) {
        self.warp(agent).learn(agent.lanes, news);
    }

    /// `__syncwarp`, or with `orders_writes` false any other collective.
    #[inline]
    pub fn sync_warp(&mut self, agent: Agent, orders_writes: bool) {
        let now = self.tick();
        let warp = self.warp(agent);
        warp.read_floor = now;
        if orders_writes && !agent.is_whole {
            let view = self.snapshot(agent);
            return self.warp(agent).replace(agent.lanes, view);
        }
        if orders_writes {
            warp.floor = now;
        }
        if warp.views.first().is_some_and(|(group, _)| agent.lanes & !group != 0) {
            warp.replace(agent.lanes, warp.view(agent.lanes));
        }
    }

    /// A barrier at which all of a block's warps have waited or exited.
    #[inline]
    pub fn sync_block(&mut self, rank: usize) {
        let now = self.tick();
        let mut joined = View::default();
        let block = &mut self.blocks[rank];
        block.floor = now;
        block.warps.iter().flat_map(|warp| &warp.views).for_each(|(_, view)| joined.join(view));
        if !joined.is_empty() {
            block.warps.iter_mut().for_each(|warp| warp.replace(ALL_LANES, joined.clone()));
        }
    }

    pub fn fence(&mut self, agent: Agent, scope: Scope) {
        let mut view = self.snapshot(agent);
        view.fence(scope);
        self.warp(agent).replace(agent.lanes, view);
    }

    /// What the lanes' atomic or volatile write passes on, if anything. One that releases has a fence of its own.
    pub fn message(&mut self, agent: Agent, fence: Option<Scope>) -> Option<View> {
        let mut view =
            if fence.is_some() { self.snapshot(agent) } else { self.warp(agent).view(agent.lanes) };
        fence.into_iter().for_each(|scope| view.fence(scope));
        (!view.near.is_empty()).then(|| View { seen: view.near.clone(), polled: Clock::default(), ..view })
    }

    /// Leaves a message at a flag, for the cluster and for those with the same `flags`.
    pub fn post(&mut self, address: u64, message: &View, flags: Option<&Flags>) {
        self.flags.entry(address).or_default().join(message);
        if let Some(flags) = flags.filter(|_| message.reaches_far()) {
            flags.is_used.store(true, Ordering::Release);
            flags.shard(address).lock().entry(address).or_default().join(&message.far);
        }
    }

    pub fn may_have_messages(&self, flags: &Flags) -> bool {
        !self.flags.is_empty() || flags.is_used.load(Ordering::Acquire)
    }

    /// Reads the messages at a flag. Unless the read `acquires`, they count only after a fence.
    pub fn collect(&mut self, agent: Agent, address: u64, flags: Option<&Flags>, acquires: bool) {
        let mut news = self.flags.get(&address).cloned().unwrap_or_default();
        if let Some(far) = flags.and_then(|flags| flags.shard(address).lock().get(&address).cloned()) {
            news.join(&View { seen: far.clone(), polled: Clock::default(), near: far.clone(), far });
        }
        self.learn(agent, &if acquires { news } else { View { polled: news.seen, ..View::default() } });
    }

    /// Whether a block has a group of bulk stores that it has not waited for.
    pub fn is_storing(&self, rank: usize) -> bool {
        self.blocks[rank]
            .warps
            .iter()
            .flat_map(|warp| &warp.groups)
            .any(|(engine, ..)| *engine == Engine::BulkStore)
    }

    pub fn commit(&mut self, agent: Agent, engine: Engine) {
        let now = self.tick();
        self.warp(agent).groups.push((engine, agent.lanes, now));
    }

    /// Waits for all of each lane's groups but the latest `pending`.
    pub fn wait_for_groups(&mut self, agent: Agent, engine: Engine, pending: u32) {
        let mut groups = std::mem::take(&mut self.warp(agent).groups);
        let mut later = [0; LANES];
        let mut served = 0;
        for (_, lanes, time) in groups.iter_mut().rev().filter(|(other, ..)| *other == engine) {
            let mut done = 0;
            for lane in each(*lanes & agent.lanes) {
                done |= u32::from(later[lane] >= pending) << lane;
                later[lane] += 1;
            }
            if done & !served != 0 {
                let waiter = Agent { lanes: done, is_whole: agent.is_whole && done == agent.lanes, ..agent };
                self.learn(waiter, &self.work(waiter, engine, *time));
            }
            (*lanes, served) = (*lanes & !done, served | done);
        }
        groups.retain(|(_, lanes, _)| *lanes != 0);
        self.warp(agent).groups = groups;
    }
}

/// What a barrier that works in phases passes on.
#[derive(Default)]
pub(in crate::interpreter) struct Phases {
    pub arriving: View,
    pub completed: View,
}

impl Phases {
    pub fn complete(&mut self) {
        self.completed = self.arriving.clone();
    }
}
