//! Finds accesses to a block's shared memory that nothing orders, with a vector clock for each thread.

use std::ops::Range;
use std::rc::Rc;

use crate::interpreter::fault::Site;

/// Flags and locks share this many clocks. Two that collide can hide a race, but not invent one.
const CHANNELS: usize = 61;

/// For each thread, the time before which its accesses are ordered before the holder's.
type Clock = Rc<[u32]>;

/// One access to a byte.
#[derive(Clone, Copy, Default)]
pub(in crate::interpreter) struct Visit {
    pub site: Site,
    time: u32,
    pub thread: u16,
    pub is_write: bool,
    /// Atomic and volatile accesses do not race with each other.
    is_strong: bool,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Visit,
    /// The latest read, and an earlier one that it is not ordered after.
    reads: [Visit; 2],
}

pub(in crate::interpreter) struct Races {
    now: u32,
    /// Whatever is older belongs to an earlier block, so nothing needs clearing.
    block_start: u32,
    clocks: Vec<Clock>,
    has_fenced: Vec<bool>,
    channels: [Option<Clock>; CHANNELS],
    cells: Vec<Cell>,
    /// When each byte last got a defined value; 0 if it holds an undefined one.
    defined_at: Vec<u32>,
}

impl Races {
    pub fn new(threads: usize, bytes: usize) -> Self {
        Self {
            now: 0,
            block_start: 0,
            clocks: vec![vec![0; threads].into(); threads],
            has_fenced: vec![false; threads],
            channels: [const { None }; CHANNELS],
            cells: vec![Cell::default(); bytes],
            defined_at: vec![0; bytes],
        }
    }

    pub fn footprint(threads: usize, bytes: usize) -> usize {
        bytes * (size_of::<Cell>() + size_of::<u32>()) + threads * threads * size_of::<u32>()
    }

    pub fn start_block(&mut self) {
        if self.now > u32::MAX / 2 {
            *self = Self::new(self.clocks.len(), self.cells.len());
        }
        self.block_start = self.tick();
        self.has_fenced.fill(false);
    }

    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    /// Orders all that these threads have done before all that they do next.
    pub fn synchronise(&mut self, threads: &[usize]) {
        if self.cells.is_empty() {
            return;
        }
        let mut clocks: Vec<_> = threads.iter().map(|&thread| &self.clocks[thread]).collect();
        clocks.dedup_by(|a, b| Rc::ptr_eq(a, b));
        let mut joined = self.join(clocks);
        let now = self.tick();
        threads.iter().for_each(|&thread| joined[thread] = now);
        let joined = Clock::from(joined);
        threads.iter().for_each(|&thread| self.clocks[thread] = joined.clone());
    }

    fn join<'a>(&self, clocks: impl IntoIterator<Item = &'a Clock>) -> Vec<u32> {
        let mut joined = vec![0; self.clocks.len()];
        for clock in clocks {
            joined.iter_mut().zip(clock.iter()).for_each(|(latest, &time)| *latest = time.max(*latest));
        }
        joined
    }

    pub fn fence(&mut self, thread: usize) {
        self.has_fenced[thread] = true;
    }

    /// Notes a strong write to a flag. After a fence, or if `is_release`, it publishes the thread's accesses.
    pub fn signal(&mut self, thread: usize, address: u64, is_release: bool) {
        if !self.cells.is_empty() && (is_release || self.has_fenced[thread]) {
            let channel = address as usize % CHANNELS;
            let mut joined = self.join(self.channels[channel].iter().chain([&self.clocks[thread]]));
            joined[thread] = self.tick();
            self.channels[channel] = Some(joined.into());
        }
    }

    /// Notes a strong read of a flag, which orders the thread after all that was published there.
    pub fn observe(&mut self, thread: usize, address: u64) {
        if let Some(published) = &self.channels[address as usize % CHANNELS] {
            self.clocks[thread] = self.join([published, &self.clocks[thread]]).into();
        }
    }

    pub fn visit(&self, thread: usize, site: Site, is_write: bool, is_strong: bool) -> Visit {
        Visit { site, time: self.now, thread: thread as u16, is_write, is_strong }
    }

    /// Records an access, and returns an earlier one that it races with.
    ///
    /// Writes of the same value, as when many threads raise one flag, are not counted against each other.
    pub fn record(&mut self, bytes: Range<usize>, visit: Visit, changes_value: bool) -> Option<Visit> {
        let clock = &self.clocks[usize::from(visit.thread)];
        let is_concurrent = |earlier: &Visit| {
            let known = clock[usize::from(earlier.thread)].max(self.block_start);
            earlier.thread != visit.thread && earlier.time >= known && earlier.time != u32::MAX
        };
        let races = |earlier: &Visit| !(earlier.is_strong && visit.is_strong) && is_concurrent(earlier);
        for cell in &mut self.cells[bytes] {
            if (changes_value || !visit.is_write) && races(&cell.write) {
                return Some(cell.write);
            }
            if !visit.is_write {
                // Of two other readers, keep the one that a warp's own barrier would not order.
                let [latest, older] = cell.reads;
                let is_far = |read: &Visit| is_concurrent(read) && read.thread / 32 != visit.thread / 32;
                cell.reads = [visit, if is_concurrent(&latest) && !is_far(&older) { latest } else { older }];
            } else if let Some(read) = cell.reads.iter().find(|read| races(read)) {
                return Some(*read);
            } else {
                cell.write = visit;
            }
        }
        None
    }

    pub fn define(&mut self, bytes: Range<usize>, is_defined: bool) {
        self.defined_at[bytes].fill(if is_defined { self.now } else { 0 });
    }

    pub fn is_any_defined(&self, bytes: Range<usize>) -> bool {
        self.defined_at.iter().take(bytes.end).skip(bytes.start).any(|&time| time >= self.block_start)
    }
}
