//! A warp: its registers and stacks, and the paths that its lanes have split into.

use std::time::Instant;

use super::checks::Undefined;
use super::fault::Site;
use super::registers::{LANES, Storage};

/// A call in progress.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Frame {
    /// The op that runs next; in a caller, the call.
    pub site: Site,
    /// Where its predicate, narrow and wide rows start.
    pub windows: [u32; 3],
    /// Where its local memory starts in each lane's stack.
    pub start: u32,
    /// The bytes of that memory, which `alloca` adds to.
    pub size: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Ready,
    /// It seems to spin, so the warp's other paths run first.
    Yielded,
    /// It waits for other lanes to reach a warp-wide instruction.
    AtCollective,
    AtBarrier,
}

/// Lanes that are at the same op of the same calls.
#[derive(Clone, Debug, Default)]
pub(super) struct Path {
    pub lanes: u32,
    pub state: State,
    pub frame: Frame,
    pub callers: Vec<Frame>,
}

impl Path {
    pub fn is_runnable(&self) -> bool {
        matches!(self.state, State::Ready | State::Yielded)
    }

    /// The outermost first. Compared as a sequence, the lesser is the one further behind.
    pub fn sites(&self) -> impl DoubleEndedIterator<Item = Site> {
        self.callers.iter().chain([&self.frame]).map(|frame| frame.site)
    }

    pub fn frame_at(&self, depth: usize) -> Option<&Frame> {
        if depth == self.callers.len() { Some(&self.frame) } else { self.callers.get(depth) }
    }

    fn can_join(&self, other: &Self) -> bool {
        let layout = |frame: &Frame| (frame.site, frame.size);
        self.frame.site == other.frame.site
            && (self.state == other.state || self.is_runnable() && other.is_runnable())
            && self.callers.iter().map(layout).eq(other.callers.iter().map(layout))
    }

    /// Moves `lanes` into a path of their own.
    pub fn split_off(&mut self, lanes: u32) -> Self {
        self.lanes &= !lanes;
        Self { lanes, ..self.clone() }
    }
}

/// Tells a loop that waits for another thread from one that works.
#[derive(Default)]
pub(super) struct SpinWatch {
    /// A hash of what this iteration has polled, or 0.
    seen: u64,
    seen_before: u64,
    repeats: u32,
    has_polled: bool,
    iterations: u32,
}

pub(super) enum Verdict {
    Continue,
    /// Let other warps run.
    EndTurn,
    /// Let this warp's other paths run too, although that gives up reconvergence.
    Yield,
}

impl SpinWatch {
    const TURN: u32 = 1 << 10;
    /// Even a loop of plain loads may be waiting for another lane.
    const LONG_RUN: u32 = 1 << 20;

    pub fn poll(&mut self, address: u64, value: u64) {
        self.seen = (self.seen.rotate_left(23) ^ address ^ value.rotate_left(32))
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            | 1;
    }

    #[inline]
    pub fn end_iteration(&mut self) -> Verdict {
        self.iterations = self.iterations.wrapping_add(1);
        if self.seen != 0 {
            self.repeats = if self.seen == self.seen_before { self.repeats.saturating_add(1) } else { 0 };
            self.seen_before = std::mem::take(&mut self.seen);
            self.has_polled = true;
            if self.repeats >= 2 {
                return Verdict::Yield;
            }
        }
        if !self.iterations.is_multiple_of(Self::TURN) {
            Verdict::Continue
        } else if std::mem::take(&mut self.has_polled) || self.iterations.is_multiple_of(Self::LONG_RUN) {
            Verdict::Yield
        } else {
            Verdict::EndTurn
        }
    }
}

/// Kept for the next warp once its lanes exit, with nothing cleared.
#[derive(Default)]
pub(super) struct Warp {
    /// Its place in the block.
    pub index: usize,
    /// The lanes that have not exited.
    pub live: u32,
    pub carry: u32,
    /// All but the one that is running.
    pub paths: Vec<Path>,
    pub registers: [Storage; 3],
    /// Each lane's local memory, one after another.
    pub stacks: Storage,
    pub stack_size: usize,
    pub spin: SpinWatch,
    pub asleep_until: Option<Instant>,
    /// The lanes that last polled a barrier which only their cluster can complete.
    pub awaiting_cluster: u32,
    /// A phase of the cluster's barrier, and the lanes that have arrived in it.
    pub cluster_arrivals: (u32, u32),
    pub undefined: Undefined,
    /// Its latest store or use of shared memory, as an op of the kernel, and the lanes that made it.
    pub last_effect: (u32, u32),
}

impl Warp {
    pub fn footprint(&self) -> usize {
        self.registers.iter().map(Storage::len).sum::<usize>() + self.stacks.len()
    }

    pub fn grow_stacks(&mut self, size: usize) {
        if size <= self.stack_size {
            return;
        }
        // An odd number of cache lines keeps the lanes in different sets.
        let size = size.max(self.stack_size * 3 / 2).next_multiple_of(64) | 64;
        let mut stacks = Storage::zeroed(size * LANES);
        let old = self.stack_size;
        for lane in 0..LANES {
            stacks
                .bytes(lane * size..lane * size + old)
                .copy_from_slice(self.stacks.bytes(lane * old..(lane + 1) * old));
        }
        (self.stacks, self.stack_size) = (stacks, size);
    }

    /// Sets a path aside, merged with any that is at the same place.
    pub fn park(&mut self, path: Path) {
        match self.paths.iter_mut().find(|other| other.can_join(&path)) {
            Some(other) => {
                other.lanes |= path.lanes;
                other.frame.size = other.frame.size.max(path.frame.size);
                if path.state == State::Ready {
                    other.state = State::Ready;
                }
            }
            None => self.paths.push(path),
        }
    }

    /// The ready path that is furthest behind.
    pub fn take_next(&mut self) -> Option<Path> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by(|(_, a), (_, b)| a.sites().cmp(b.sites()))?;
        Some(self.paths.swap_remove(index))
    }

    /// The first op ahead of `running` at which it would meet or overtake another path.
    #[inline]
    pub fn meeting_point(&self, running: &Path) -> Option<u32> {
        let depth = running.callers.len();
        let ahead = self.paths.iter().filter(|path| path.is_runnable()).filter_map(|path| {
            let pc = path.frame_at(depth)?.site.pc + u32::from(path.callers.len() > depth);
            (pc > running.frame.site.pc && path.sites().take(depth).eq(running.sites().take(depth)))
                .then_some(pc)
        });
        ahead.min()
    }

    /// Whether all its lanes that can run are polling such a barrier.
    pub fn only_awaits_cluster(&self) -> bool {
        self.paths.iter().all(|path| !path.is_runnable() || path.lanes & !self.awaiting_cluster == 0)
    }

    /// The lanes of the parked paths that are in `state`.
    pub fn lanes_in(&self, state: State) -> u32 {
        self.paths.iter().filter(|path| path.state == state).fold(0, |lanes, path| lanes | path.lanes)
    }

    /// Moves the waiting lanes among `lanes` on to their next op.
    pub fn release(&mut self, lanes: u32) {
        let is_waiting = |path: &Path| !path.is_runnable() && path.lanes & lanes != 0;
        while let Some(index) = self.paths.iter().position(is_waiting) {
            let path = &mut self.paths[index];
            let mut path = match path.lanes & !lanes {
                0 => self.paths.swap_remove(index),
                _ => path.split_off(path.lanes & lanes),
            };
            path.frame.site.pc += 1;
            path.state = State::Ready;
            self.park(path);
        }
    }
}
