//! What is remembered of 128 bytes: as much as a warp's coalesced access covers.

use cupria_ptx::Scope;
use smallvec::SmallVec;

use super::progress::{TIMELINES, TaskId};
use super::{AccessKind, AccessRecord};

pub const LINE_BYTES: usize = 128;
/// Among a line's manners, it marks an access of less than the device's scope.
const NARROW: u16 = 1 << 15;

/// The bits for `size` bytes of a line, from 1 to all of them.
#[inline(always)]
pub fn bytes_from(offset: usize, size: usize) -> u128 {
    u128::MAX >> (LINE_BYTES.wrapping_sub(size) % LINE_BYTES) << (offset % LINE_BYTES)
}

type Visits = SmallVec<[AccessRecord; 1]>;

#[derive(Clone, Default)]
pub struct Line {
    /// The bytes that hold initialised values.
    pub written: u128,
    /// The latest plain write of each byte, all their bytes, and the index of the newest.
    writes: Visits,
    wrote: u128,
    newest: u8,
    /// Some of the reads and atomic accesses since, and all their manners.
    others: Visits,
    manners: u16,
    crowd: Option<Box<SharedAccess>>,
}

/// Bytes that two blocks of a kernel have accessed in one manner, as `others` shows. While nothing orders its
/// blocks, whatever races with a third such access races with one of those, so it need not be kept.
#[derive(Clone)]
struct SharedAccess {
    task: TaskId,
    access_kind: AccessKind,
    bytes: u128,
}

/// Adds to an earlier visit, if that is like it.
#[inline(always)]
fn absorb(earlier: Option<&mut AccessRecord>, visit: &AccessRecord) -> bool {
    earlier.filter(|earlier| earlier.can_absorb(visit)).map(|earlier| earlier.bytes |= visit.bytes).is_some()
}

impl Line {
    pub fn clear(&mut self) {
        (self.written, self.wrote, self.newest, self.manners, self.crowd) = (0, 0, 0, 0, None);
        self.writes.clear();
        self.others.clear();
    }

    pub fn visits(&self) -> impl Iterator<Item = &AccessRecord> {
        self.writes.iter().chain(&self.others).filter(|visit| visit.bytes != 0)
    }

    /// Records an access. `compare` gets each earlier one that shares a byte and may conflict with it.
    #[inline(always)]
    pub fn record(
        &mut self,
        visit: &AccessRecord,
        are_blocks_apart: bool,
        is_ordered: impl Fn(&AccessRecord) -> bool,
        mut compare: impl FnMut(&AccessRecord),
    ) {
        if visit.access_kind == AccessKind::Write {
            return self.record_write(visit, compare);
        }
        let mut left = self.wrote & visit.bytes;
        for earlier in self.writes.iter().filter(|earlier| earlier.bytes & visit.bytes != 0) {
            compare(earlier);
            left &= !earlier.bytes;
            if left == 0 {
                break;
            }
        }
        let manners = visit.access_kind.bit() | if visit.scope == Scope::Device { 0 } else { NARROW };
        if self.manners & visit.access_kind.rivals() != 0 || (self.manners | manners) & NARROW != 0 {
            self.others.iter().filter(|earlier| earlier.bytes & visit.bytes != 0).for_each(&mut compare);
        }
        self.manners |= manners;
        let is_one_of = |crowd: &SharedAccess| {
            crowd.task == visit.task && crowd.access_kind.bit() == manners && visit.bytes & !crowd.bytes == 0
        };
        if are_blocks_apart && self.crowd.as_deref().is_some_and(is_one_of)
            || absorb(self.others.last_mut(), visit)
        {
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

    #[inline(always)]
    fn record_write(&mut self, visit: &AccessRecord, mut compare: impl FnMut(&AccessRecord)) {
        // A line tends to be written in the same order each time, so the search starts after the newest write.
        let writes = &mut self.writes[..];
        let mut left = self.wrote & visit.bytes;
        let mut index = usize::from(self.newest);
        let mut vacant = None;
        while left != 0 {
            index = if index + 1 < writes.len() { index + 1 } else { 0 };
            let earlier = &mut writes[index];
            if earlier.bytes & left != 0 {
                compare(earlier);
                (left, earlier.bytes) = (left & !earlier.bytes, earlier.bytes & !left);
            }
            vacant = vacant.or((earlier.bytes == 0).then_some(index));
        }
        self.wrote |= visit.bytes;
        if !absorb(self.writes.get_mut(usize::from(self.newest)), visit) {
            if vacant.is_none() && self.writes.len() == self.writes.capacity() {
                drop_empty(&mut self.writes);
            }
            self.newest = vacant.unwrap_or(self.writes.len()) as u8;
            match vacant {
                Some(index) => self.writes[index] = *visit,
                None => self.writes.push(*visit),
            }
        }
        if self.manners != 0 {
            for earlier in self.others.iter_mut().filter(|earlier| earlier.bytes & visit.bytes != 0) {
                compare(earlier);
                earlier.bytes &= !visit.bytes;
            }
            drop_empty(&mut self.others);
            (self.manners, self.crowd) = (if self.others.is_empty() { 0 } else { self.manners }, None);
        }
    }

    /// Makes room. Of many like accesses to a byte, it keeps the latest on each timeline, and in the running
    /// kernel one or two at each distance from `visit`. So a write that races with them all still races with one.
    #[inline(never)]
    fn thin_out(&mut self, visit: &AccessRecord, is_ordered: &dyn Fn(&AccessRecord) -> bool) {
        let mut covered = SmallVec::<[(usize, u128); 16]>::new();
        for earlier in self.others.iter_mut().rev() {
            if earlier.bytes & visit.bytes != 0 && is_replaced(earlier, visit, is_ordered) {
                earlier.bytes &= !visit.bytes;
            }
            let distance = match *earlier {
                AccessRecord { task, .. } if task != visit.task => task.timeline(),
                AccessRecord { block, .. } if block != visit.block => TIMELINES + block as usize % 2,
                AccessRecord { warp, .. } if warp != visit.warp => TIMELINES + 2 + usize::from(warp % 2),
                AccessRecord { lanes, .. } => TIMELINES + 4 + usize::from(lanes == visit.lanes),
            };
            let class = class_of(earlier, distance);
            match covered.iter_mut().find(|(other, _)| *other == class) {
                Some((_, bytes)) => {
                    (earlier.bytes, *bytes) = (earlier.bytes & !*bytes, *bytes | earlier.bytes)
                }
                None => covered.push((class, earlier.bytes)),
            }
        }
        let seen_by = |parity: usize| {
            covered
                .iter()
                .find(|(class, _)| *class == class_of(visit, TIMELINES + parity))
                .map_or(0, |(_, bytes)| *bytes)
        };
        let bytes = if visit.scope == Scope::Device { seen_by(0) & seen_by(1) } else { 0 };
        self.crowd = (bytes != 0)
            .then(|| Box::new(SharedAccess { task: visit.task, access_kind: visit.access_kind, bytes }));
        drop_empty(&mut self.others);
        self.others.reserve(self.others.len());
    }
}

fn class_of(visit: &AccessRecord, distance: usize) -> usize {
    distance << 8
        | (visit.access_kind as usize) << 4
        | (visit.scope as usize) << 1
        | usize::from(visit.engine.is_some())
}

/// Whether anything that races with `earlier`, in the bytes that they share, races with `visit` too.
#[inline(always)]
fn is_replaced(
    earlier: &AccessRecord,
    visit: &AccessRecord,
    is_ordered: impl Fn(&AccessRecord) -> bool,
) -> bool {
    (earlier.access_kind, earlier.scope) == (visit.access_kind, visit.scope) && is_ordered(earlier)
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
