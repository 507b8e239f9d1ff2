//! What is remembered of 128 bytes: as much as a warp's coalesced access covers.

use cupria_ptx::Scope;
use smallvec::SmallVec;

use super::progress::TIMELINES;
use super::{Manner, Visit};

pub const LINE_BYTES: usize = 128;
/// Among a line's manners, it marks an access of less than the device's scope.
const NARROW: u16 = 1 << 15;

/// The bits for `size` bytes of a line, from 1 to all of them.
#[inline(always)]
pub fn bytes_from(offset: usize, size: usize) -> u128 {
    u128::MAX >> (LINE_BYTES.wrapping_sub(size) % LINE_BYTES) << (offset % LINE_BYTES)
}

type Visits = SmallVec<[Visit; 1]>;

#[derive(Clone, Default)]
pub struct Line {
    /// The bytes that hold initialised values.
    pub written: u128,
    /// The latest plain write of each byte.
    writes: Visits,
    /// Some of the reads and atomic accesses since, and all their manners.
    others: Visits,
    manners: u16,
}

/// Adds to the latest visit, if that is like it.
#[inline(always)]
fn absorb(visits: &mut Visits, visit: &Visit) -> bool {
    visits.last_mut().filter(|last| last.can_absorb(visit)).map(|last| last.bytes |= visit.bytes).is_some()
}

impl Line {
    pub fn clear(&mut self) {
        (self.written, self.manners) = (0, 0);
        self.writes.clear();
        self.others.clear();
    }

    pub fn visits(&self) -> impl Iterator<Item = &Visit> {
        self.writes.iter().chain(&self.others)
    }

    /// Records an access. `compare` gets each earlier one that shares a byte and may conflict with it.
    #[inline(always)]
    pub fn record(
        &mut self,
        visit: &Visit,
        is_ordered: impl Fn(&Visit) -> bool,
        mut compare: impl FnMut(&Visit),
    ) {
        if visit.manner == Manner::Write {
            for visits in [&mut self.writes, &mut self.others] {
                let mut has_emptied = false;
                for earlier in visits.iter_mut().filter(|earlier| earlier.bytes & visit.bytes != 0) {
                    compare(earlier);
                    earlier.bytes &= !visit.bytes;
                    has_emptied |= earlier.bytes == 0;
                }
                if has_emptied {
                    drop_empty(visits);
                }
            }
            if self.others.is_empty() {
                self.manners = 0;
            }
            if !absorb(&mut self.writes, visit) {
                self.writes.push(*visit);
            }
            return;
        }
        let overlaps = |earlier: &&Visit| earlier.bytes & visit.bytes != 0;
        self.writes.iter().filter(overlaps).for_each(&mut compare);
        let manners = visit.manner.bit() | if visit.scope == Scope::Device { 0 } else { NARROW };
        if self.manners & visit.manner.rivals() != 0 || (self.manners | manners) & NARROW != 0 {
            self.others.iter().filter(overlaps).for_each(&mut compare);
        }
        self.manners |= manners;
        if absorb(&mut self.others, visit) {
            return;
        }
        if let [only] = &mut self.others[..]
            && only.bytes & !visit.bytes == 0
            && is_replaced(only, visit, &is_ordered)
        {
            *only = *visit;
            return;
        }
        if self.others.len() == self.others.capacity() {
            self.thin_out(visit, &is_ordered);
        }
        self.others.push(*visit);
    }

    /// Makes room. Of many like accesses to a byte, it keeps the latest on each timeline, and in the running
    /// kernel one or two at each distance from `visit`. So a write that races with them all still races with one.
    #[inline(never)]
    fn thin_out(&mut self, visit: &Visit, is_ordered: &dyn Fn(&Visit) -> bool) {
        let mut covered = SmallVec::<[(usize, u128); 16]>::new();
        for earlier in self.others.iter_mut().rev() {
            if earlier.bytes & visit.bytes != 0 && is_replaced(earlier, visit, is_ordered) {
                earlier.bytes &= !visit.bytes;
            }
            let distance = match *earlier {
                Visit { task, .. } if task != visit.task => task.timeline(),
                Visit { block, .. } if block != visit.block => TIMELINES + block as usize % 2,
                Visit { warp, .. } if warp != visit.warp => TIMELINES + 2 + usize::from(warp % 2),
                Visit { lanes, .. } => TIMELINES + 4 + usize::from(lanes == visit.lanes),
            };
            let class = distance << 8
                | (earlier.manner as usize) << 4
                | (earlier.scope as usize) << 1
                | usize::from(earlier.engine.is_some());
            match covered.iter_mut().find(|(other, _)| *other == class) {
                Some((_, bytes)) => {
                    (earlier.bytes, *bytes) = (earlier.bytes & !*bytes, *bytes | earlier.bytes)
                }
                None => covered.push((class, earlier.bytes)),
            }
        }
        drop_empty(&mut self.others);
        self.others.reserve(self.others.len());
    }
}

/// Whether anything that races with `earlier`, in the bytes that they share, races with `visit` too.
#[inline(always)]
fn is_replaced(earlier: &Visit, visit: &Visit, is_ordered: impl Fn(&Visit) -> bool) -> bool {
    (earlier.manner, earlier.scope) == (visit.manner, visit.scope) && is_ordered(earlier)
}

#[inline(always)]
fn drop_empty(visits: &mut Visits) {
    let (all, mut kept) = (&mut visits[..], 0);
    for index in 0..all.len() {
        if all[index].bytes != 0 {
            all[kept] = all[index];
            kept += 1;
        }
    }
    visits.truncate(kept);
}
