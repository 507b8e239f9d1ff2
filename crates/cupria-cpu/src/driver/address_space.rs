//! Every allocation, by address.
//!
//! Allocations lie far apart in one reserved range, and an address comes round again only when the whole
//! range has been used. So a stray or stale pointer hits nothing, instead of another allocation.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::call::{Result, ensure, fail};
use super::context::Context;
use super::lock;
use super::pages::{self, GRANULE};
use super::pool::Pool;
use super::queue::Point;
use super::settings::{self, MAX_DEVICES};
use crate::memory::{GlobalMemory, Region, WrittenBytes};

const REMEMBERED_FREES: usize = 4096;

#[derive(Clone)]
pub enum Kind {
    Device,
    Pooled(Arc<Pool>),
    /// A module's variable, which is freed with the module.
    Variable,
    Managed,
    Pinned,
    /// The caller's own memory, made reachable.
    Registered,
}

pub struct Allocation {
    pub region: Region,
    pub kind: Kind,
    pub device: usize,
    /// The id and the handle of the context that made it. Pools outlive contexts, so theirs have none.
    pub context: (u64, usize),
    /// Set once a free has been enqueued, from when on the bytes count against no limit.
    freed_at: OnceLock<Point>,
}

impl Allocation {
    pub fn size(&self) -> usize {
        (self.region.end - self.region.start) as usize
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered)
    }

    /// The index of the limit that it counts against.
    fn budget(&self) -> usize {
        if self.is_on_host() { MAX_DEVICES } else { self.device }
    }

    /// The region as `context`'s kernels may use it, if at all.
    pub fn reached_from(&self, context: &Context) -> Option<Region> {
        let (can_read, can_write) = match &self.kind {
            Kind::Pooled(pool) => pool.access(context.device),
            Kind::Device | Kind::Variable => (
                self.device == context.device
                    || context.peers.load(Ordering::Relaxed) >> self.device & 1 != 0,
                true,
            ),
            Kind::Managed | Kind::Pinned | Kind::Registered => (true, true),
        };
        can_read.then(|| Region { is_writable: can_write, ..self.region.clone() })
    }
}

struct Space {
    range: Range<u64>,
    next: u64,
    live: BTreeMap<u64, Arc<Allocation>>,
    freed: VecDeque<Range<u64>>,
    used: [usize; MAX_DEVICES + 1],
}

static SPACE: Mutex<Space> = Mutex::new(Space {
    range: 0..0,
    next: 0,
    live: BTreeMap::new(),
    freed: VecDeque::new(),
    used: [0; MAX_DEVICES + 1],
});

static FREES: AtomicU64 = AtomicU64::new(0);

fn margin(size: u64) -> u64 {
    size.next_multiple_of(GRANULE).clamp(GRANULE, 64 << 20)
}

impl Space {
    /// The next place with room for `size` bytes and a margin on both sides.
    fn place(&mut self, size: u64) -> Result<Option<u64>> {
        if self.range.is_empty() {
            let settings = settings::get()?;
            let total = (4 * settings.memory * (settings.devices + 1)).max(64 << 30) as u64;
            let start = pages::reserve(total).map_err(|error| {
                fail!(CUDA_ERROR_OUT_OF_MEMORY, "could not reserve address space: {error}")
            })?;
            (self.range, self.next) = (start..start + total, start);
        }
        let span = size.next_multiple_of(GRANULE) + 2 * margin(size);
        for mut start in [self.next, self.range.start] {
            let end_of = |allocation: &Allocation| allocation.region.end.next_multiple_of(GRANULE);
            while start + span <= self.range.end {
                match self.live.range(self.range.start..start + span).next_back() {
                    Some((_, before)) if end_of(before) > start => start = end_of(before),
                    _ => {
                        self.next = start + span;
                        return Ok(Some(start + margin(size)));
                    }
                }
            }
        }
        Ok(None)
    }

    fn containing(&self, address: u64) -> Option<&Arc<Allocation>> {
        self.live
            .range(..=address)
            .next_back()
            .map(|(_, allocation)| allocation)
            .filter(|found| address < found.region.end)
    }

    fn credit(&mut self, allocation: &Allocation) {
        self.used[allocation.budget()] -= allocation.size();
        if let Kind::Pooled(pool) = &allocation.kind {
            pool.give_back(allocation.size());
        }
    }

    fn remove(&mut self, start: u64) {
        let Some(allocation) = self.live.remove(&start) else { return };
        if self.freed.len() == REMEMBERED_FREES {
            self.freed.pop_back();
        }
        self.freed.push_front(start..allocation.region.end);
        FREES.fetch_add(1, Ordering::Release);
        if let Kind::Registered = allocation.kind {
            return;
        }
        if allocation.freed_at.get().is_none() {
            self.credit(&allocation);
        }
        let before =
            self.live.range(self.range.start..start).next_back().map(|(_, before)| before.region.end);
        let after = self.live.range(start..self.range.end).next().map(|(&after, _)| after);
        let gap_start = before.map_or(self.range.start, |end| end.next_multiple_of(GRANULE));
        // SAFETY: no live allocation lies between this one's neighbours.
        unsafe { pages::discard(gap_start, after.unwrap_or(self.range.end) - gap_start) };
    }
}

/// `None` means that there is memory enough, but no room among the addresses.
fn try_allocate(size: usize, kind: &Kind, context: &Context) -> Result<Option<u64>> {
    let settings = settings::get()?;
    let (device, owner) = match kind {
        Kind::Pooled(pool) => (pool.device, (0, 0)),
        _ => (context.device, (context.id, context.handle)),
    };
    let region = Region { start: 0, end: 0, is_writable: true, written: None };
    let mut allocation =
        Allocation { region, kind: kind.clone(), device, context: owner, freed_at: OnceLock::new() };
    let mut space = lock(&SPACE);
    let (limit, left) = (settings.memory, settings.memory - space.used[allocation.budget()]);
    ensure!(
        size <= left,
        CUDA_ERROR_OUT_OF_MEMORY,
        "the CPU device has {left} of {limit} bytes left; CUPRIA_CPU_MEMORY_MB sets its size"
    );
    let Some(start) = space.place(size as u64)? else { return Ok(None) };
    if let Kind::Pooled(pool) = kind {
        pool.take(size)?;
    }
    // The host writes to the other kinds unseen.
    let is_watched = settings.check_races && matches!(kind, Kind::Device | Kind::Pooled(_));
    allocation.region = Region {
        start,
        end: start + size as u64,
        is_writable: true,
        written: is_watched.then(|| Arc::new(WrittenBytes::new(size))),
    };
    space.used[allocation.budget()] += size;
    space.live.insert(start, Arc::new(allocation));
    Ok(Some(start))
}

/// Allocates zeroed memory. Frees that are on their way still hold addresses, so it may wait for those.
pub fn allocate(size: usize, kind: Kind, context: &Context) -> Result<u64> {
    ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
    if let Some(address) = try_allocate(size, &kind, context)? {
        return Ok(address);
    }
    let coming: Vec<_> = lock(&SPACE).live.values().filter_map(|live| live.freed_at.get().cloned()).collect();
    coming.iter().try_for_each(Point::wait)?;
    try_allocate(size, &kind, context)?
        .ok_or_else(|| fail!(CUDA_ERROR_OUT_OF_MEMORY, "the CPU device has no address space left"))
}

/// Notes that an allocation will be freed at `point`. As on a GPU, later allocations can count on its bytes.
pub fn expect_free(start: u64, point: Point) {
    let mut space = lock(&SPACE);
    if let Some(allocation) = space.live.get(&start).cloned()
        && allocation.freed_at.set(point).is_ok()
    {
        space.credit(&allocation);
    }
}

pub fn register(start: u64, size: usize, context: &Context) -> Result {
    let end = start.checked_add(size as u64).filter(|&end| start != 0 && end > start);
    let end =
        end.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{size} bytes at {start:#x} are not a range"))?;
    let mut space = lock(&SPACE);
    let overlaps = space.live.range(..end).next_back().is_some_and(|(_, before)| before.region.end > start);
    ensure!(
        !overlaps && !space.range.contains(&start),
        CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        "the range is known already"
    );
    let region = Region { start, end, is_writable: true, written: None };
    let (device, context) = (context.device, (context.id, context.handle));
    space.live.insert(
        start,
        Arc::new(Allocation { region, kind: Kind::Registered, device, context, freed_at: OnceLock::new() }),
    );
    Ok(())
}

pub fn find(address: u64) -> Option<Arc<Allocation>> {
    lock(&SPACE).containing(address).cloned()
}

/// The allocation that a free of `address` means.
pub fn find_to_free(address: u64, is_right_kind: fn(&Kind) -> bool) -> Result<Arc<Allocation>> {
    let found = find(address).filter(|found| found.region.start == address && found.freed_at.get().is_none());
    found.filter(|found| is_right_kind(&found.kind)).ok_or_else(|| {
        fail!(
            CUDA_ERROR_INVALID_VALUE,
            "{address:#x} is not memory that this call can free: it is {}",
            describe(address, &[])
        )
    })
}

/// Checks one side of a copy. `None` stands for the caller's own memory, whose bounds nobody knows.
pub fn find_range(address: u64, size: usize) -> Result<Option<Arc<Allocation>>> {
    let (found, is_ours) = {
        let space = lock(&SPACE);
        (space.containing(address).cloned(), space.range.contains(&address))
    };
    let fits =
        found.as_ref().map_or(!is_ours && address >= 4096, |found| size as u64 <= found.region.end - address);
    ensure!(
        fits,
        CUDA_ERROR_INVALID_VALUE,
        "{size} bytes do not fit at {address:#x}, {}",
        describe(address, &[])
    );
    Ok(found)
}

pub fn free(start: u64) {
    lock(&SPACE).remove(start);
}

pub fn free_all_of(context_id: u64) {
    let mut space = lock(&SPACE);
    let doomed: Vec<_> = space
        .live
        .values()
        .filter(|live| live.context.0 == context_id)
        .map(|live| live.region.start)
        .collect();
    doomed.into_iter().for_each(|start| space.remove(start));
}

pub fn used(device: usize) -> usize {
    lock(&SPACE).used[device]
}

pub fn count_live() -> usize {
    let is_counted =
        |live: &&Arc<Allocation>| live.freed_at.get().is_none() && !matches!(live.kind, Kind::Variable);
    lock(&SPACE).live.values().filter(is_counted).count()
}

/// Places an address relative to the nearest allocation, live, freed or lent.
fn describe(address: u64, lent: &[Region]) -> String {
    let space = lock(&SPACE);
    let neighbours =
        space.live.range(..=address).next_back().into_iter().chain(space.live.range(address..).next());
    let nearest = neighbours
        .map(|(_, live)| (live.region.start..live.region.end, "an allocation"))
        .chain(lent.iter().map(|lent| {
            (lent.start..lent.end, if lent.is_writable { "a host array" } else { "a read-only host array" })
        }))
        .chain(space.freed.iter().map(|freed| (freed.clone(), "a freed allocation")))
        .map(|(range, what)| {
            (range.start.saturating_sub(address).max(address.saturating_sub(range.end - 1)), range, what)
        })
        .filter(|(distance, range, _)| *distance <= margin(range.end - range.start))
        .min_by_key(|(distance, ..)| *distance);
    match nearest {
        Some((_, range, what)) => {
            let (offset, size) = (address.wrapping_sub(range.start) as i64, range.end - range.start);
            format!("offset {offset} of {what} of {size} bytes")
        }
        None if address < 4096 => "at or near a null pointer".to_owned(),
        None if space.range.contains(&address) => "in no live allocation".to_owned(),
        None => "in no allocation; pass a host array itself, not its address, so that its bounds are known"
            .to_owned(),
    }
}

/// What one launch can reach.
pub struct Reach<'a> {
    pub context: &'a Context,
    pub lent: &'a [Region],
}

// SAFETY: the reserved range is never unmapped. Registered memory stays until it is unregistered, which
// waits for the kernels, and lent memory is the lender's promise.
unsafe impl GlobalMemory for Reach<'_> {
    fn find(&self, address: u64) -> Option<Region> {
        match find(address) {
            Some(allocation) => allocation.reached_from(self.context),
            None => {
                // Views of one array may overlap, so take the one that allows the most.
                let lent = self.lent.iter().filter(|lent| (lent.start..lent.end).contains(&address));
                lent.max_by_key(|lent| (lent.is_writable, lent.end)).cloned()
            }
        }
    }

    fn frees(&self) -> u64 {
        FREES.load(Ordering::Acquire)
    }

    fn describe(&self, address: u64) -> String {
        let place = describe(address, self.lent);
        match find(address).filter(|found| found.reached_from(self.context).is_none()) {
            Some(found) => format!(
                "{place} on device {}, to which device {} has no peer access",
                found.device, self.context.device
            ),
            None => place,
        }
    }
}
