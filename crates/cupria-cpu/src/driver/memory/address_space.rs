//! Every allocation, by address.
//!
//! Allocations lie far apart in one reserved range, and an address comes round again only when the whole
//! range has been used. So a stray or stale pointer hits nothing, instead of another allocation.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cupria_sys::driver::CUmemAccess_flags;
use parking_lot::Mutex;

use super::allocation::{Allocation, Kind};
use super::budget::Charge;
use super::location::Rights;
use super::pool::Pool;
use super::reservations;
use super::shared_pool::Block;
use super::texture_object::{SurfaceObject, TextureObject};
use crate::checks::{Shadow, progress};
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::device::settings;
use crate::driver::handles;
use crate::driver::system::{self, GRANULE};
use crate::driver::work::conditions::Setter;
use crate::driver::work::findings::{self, LifetimeStep};
use crate::driver::work::queue::Point;
use crate::memory::{GlobalMemory, Region};
use crate::texture::{Image, Texture};

const REMEMBERED_FREES: usize = 4096;

struct Space {
    range: Range<u64>,
    next: u64,
    live: BTreeMap<u64, Arc<Allocation>>,
    freed: VecDeque<Range<u64>>,
}

static SPACE: Mutex<Space> =
    Mutex::new(Space { range: 0..0, next: 0, live: BTreeMap::new(), freed: VecDeque::new() });

static FREES: AtomicU64 = AtomicU64::new(0);

fn margin(size: u64) -> u64 {
    size.next_multiple_of(GRANULE).clamp(GRANULE, 64 << 20)
}

/// Takes addresses for good: `wanted` bytes or, under a limit such as `ulimit -v`, at most half of what is left.
pub fn reserve(wanted: u64) -> Result<Range<u64>> {
    let mut sizes = std::iter::successors(Some(wanted), |size| Some(size / 2 / GRANULE * GRANULE))
        .take_while(|&size| size >= 64 << 20);
    let taken = sizes.find_map(|size| {
        system::Placeholder::new(2 * size).map(drop).and_then(|()| system::reserve(size)).ok().zip(Some(size))
    });
    let (start, size) = taken.ok_or_else(|| {
        fail!(CUDA_ERROR_OUT_OF_MEMORY, "the process has no address space left; see `ulimit -v`")
    })?;
    Ok(start..start + size)
}

impl Space {
    /// The next place with room for `size` bytes and a margin on both sides.
    fn place(&mut self, size: u64) -> Result<Option<u64>> {
        if self.range.is_empty() {
            let settings = settings::get()?;
            self.range = reserve((4 * settings.memory * (settings.devices + 1)).max(64 << 30) as u64)?;
            self.next = self.range.start;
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

    fn is_ours(&self, address: u64) -> bool {
        self.range.contains(&address) || reservations::is_in_arena(address)
    }

    fn containing(&self, address: u64) -> Option<&Arc<Allocation>> {
        self.live
            .range(..=address)
            .next_back()
            .map(|(_, allocation)| allocation)
            .filter(|found| address < found.region.end)
    }

    fn remove(&mut self, start: u64) {
        let Some(allocation) = self.live.remove(&start) else { return };
        if self.freed.len() == REMEMBERED_FREES {
            self.freed.pop_back();
        }
        self.freed.push_front(start..allocation.region.end);
        forget_regions();
        *allocation.accounts.lock() = (None, None);
        if !self.range.contains(&start) {
            return;
        }
        let before =
            self.live.range(self.range.start..start).next_back().map(|(_, before)| before.region.end);
        let after = self.live.range(start..self.range.end).next().map(|(&after, _)| after);
        let gap_start = before.map_or(self.range.start, |end| end.next_multiple_of(GRANULE));
        // SAFETY: no live allocation lies between this one's neighbours.
        unsafe { system::discard(gap_start, after.unwrap_or(self.range.end) - gap_start) };
    }
}

/// Makes running kernels look their regions up again.
pub fn forget_regions() {
    FREES.fetch_add(1, Ordering::Release);
}

/// Gives an allocation its address. Frees that are on their way still hold addresses, so it may wait for those.
pub fn settle(allocation: Allocation) -> Result<u64> {
    let mut space = SPACE.lock();
    let size = allocation.size() as u64;
    let mut start = space.place(size)?;
    if start.is_none() {
        let coming: Vec<_> = space.live.values().filter_map(|live| live.freed_at.get().cloned()).collect();
        drop(space);
        coming.iter().try_for_each(Point::wait_unseen)?;
        space = SPACE.lock();
        start = space.place(size)?;
    }
    let start = start.ok_or_else(|| {
        fail!(CUDA_ERROR_OUT_OF_MEMORY, "the CPU device has no address space left; see `ulimit -v`")
    })?;
    if let Some(block) = allocation.kind.block() {
        // SAFETY: the room was just found, and the lock keeps it.
        unsafe { block.show_at(start) }?;
    }
    space.live.insert(start, Arc::new(allocation.at(start)));
    Ok(start)
}

/// Allocates zeroed memory.
pub fn allocate(size: usize, kind: Kind, context: &Context) -> Result<u64> {
    ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
    let mut allocation = Allocation::new(size as u64, kind, Some(context));
    let charge = Charge::new(allocation.location(), size)?;
    let pool_charge = allocation.kind.pool().map(|pool| pool.lend(size as u64)).transpose()?;
    allocation.accounts = Mutex::new((Some(charge), pool_charge));
    if let Kind::Pooled(pool, block) = &mut allocation.kind {
        *block = pool.file.as_ref().map(|file| Block::create(file, size as u64).map(Arc::new)).transpose()?;
    }
    settle(allocation)
}

/// Gives another process's memory an address here. It counts against that process's limits.
pub fn import(pool: Arc<Pool>, block: Block) -> Result<u64> {
    settle(Allocation::new(block.size, Kind::Pooled(pool, Some(Arc::new(block))), None))
}

/// Adds memory that has an address already, where there is no other.
pub fn insert(allocation: Allocation) {
    SPACE.lock().live.insert(allocation.region.start, Arc::new(allocation));
}

/// Frees an allocation at its turn in a stream. As on a GPU, later allocations can count on its bytes at once.
pub fn free_in_order(allocation: &Allocation, stream: &Stream) -> Result {
    // Taken first, since the free may run before this returns.
    let start = allocation.region.start;
    let accounts = std::mem::take(&mut *allocation.accounts.lock());
    let context = stream.context.clone();
    let release = move || {
        findings::check_lifetime(shadow_at(start).as_deref(), LifetimeStep::FreeInOrder)
            .unwrap_or_else(|race| context.set_fault(race));
        free(start);
    };
    match stream.mark(None, || progress::as_free(release)) {
        Ok(point) => {
            let _ = allocation.freed_at.set(point.clone());
            accounts
                .1
                .into_iter()
                .for_each(|pool_charge| pool_charge.end_with(stream.note_free(), point.clone()));
            Ok(())
        }
        Err(failure) => {
            *allocation.accounts.lock() = accounts;
            Err(failure)
        }
    }
}

pub fn register(start: u64, size: usize, context: &Context) -> Result {
    let end = start.checked_add(size as u64).filter(|&end| start != 0 && end > start);
    let end =
        end.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{size} bytes at {start:#x} are not a range"))?;
    let mut space = SPACE.lock();
    let overlaps = space.live.range(..end).next_back().is_some_and(|(_, before)| before.region.end > start);
    ensure!(
        !overlaps && !space.is_ours(start),
        CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        "the range is known already"
    );
    space
        .live
        .insert(start, Arc::new(Allocation::new(size as u64, Kind::Registered, Some(context)).at(start)));
    Ok(())
}

pub fn find(address: u64) -> Option<Arc<Allocation>> {
    SPACE.lock().containing(address).cloned()
}

pub fn overlapping(range: Range<u64>) -> Vec<Arc<Allocation>> {
    let space = SPACE.lock();
    let before_end = space.live.range(..range.end).rev().map(|(_, live)| live);
    before_end.take_while(|live| live.region.end > range.start).cloned().collect()
}

/// The allocations that pass a test, and of which no free has been enqueued.
pub fn select(is_wanted: impl Fn(&Allocation) -> bool) -> Vec<Arc<Allocation>> {
    let space = SPACE.lock();
    space.live.values().filter(|live| live.freed_at.get().is_none() && is_wanted(live)).cloned().collect()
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

/// Checks one side of a copy, and returns the allocation that it starts in. `None` stands for the caller's own
/// memory, whose bounds nobody knows. The range may run on through adjacent mappings that allow `access`.
pub fn find_range(address: u64, size: usize, access: CUmemAccess_flags) -> Result<Option<Arc<Allocation>>> {
    let (found, fits) = {
        let space = SPACE.lock();
        let found = space.containing(address);
        let allows = |part: &&Arc<Allocation>| {
            part.kind.mapping().is_none_or(|mapping| mapping.rights.lock().widest().0 >= access.0)
        };
        let next = |part: &&Arc<Allocation>| part.kind.mapping().and(space.containing(part.region.end));
        let mut parts = std::iter::successors(found, next).take_while(allows);
        let is_callers = found.is_none() && !space.is_ours(address) && address >= 4096;
        (found.cloned(), is_callers || parts.any(|part| size as u64 <= part.region.end - address))
    };
    ensure!(
        fits,
        CUDA_ERROR_INVALID_VALUE,
        "{size} bytes do not fit at {address:#x}, {}",
        describe(address, &[])
    );
    Ok(found)
}

pub fn shadow_at(start: u64) -> Option<Arc<Shadow>> {
    find(start)?.region.shadow.clone()
}

pub fn free(start: u64) {
    SPACE.lock().remove(start);
}

pub fn free_all_of(context_id: u64) {
    let mut space = SPACE.lock();
    let doomed: Vec<_> = space
        .live
        .values()
        .filter(|live| live.context.0 == context_id)
        .map(|live| live.region.start)
        .collect();
    doomed.into_iter().for_each(|start| space.remove(start));
}

/// Places an address relative to the nearest allocation, live, freed or lent.
pub fn describe(address: u64, lent: &[Region]) -> String {
    let reservation = reservations::holding(address);
    let space = SPACE.lock();
    if let Some(reserved) = reservation.filter(|_| space.containing(address).is_none()) {
        let (offset, size) = (address - reserved.start, reserved.end - reserved.start);
        return format!("offset {offset} of a reservation of {size} bytes, where nothing is mapped");
    }
    let noun = |live: &Allocation| match live.kind.mapping().map(|mapping| mapping.rights.lock().widest()) {
        None => "an allocation",
        Some(Rights::FULL) => "a mapping",
        Some(Rights::NONE) => "an inaccessible mapping",
        Some(_) => "a read-only mapping",
    };
    let neighbours =
        space.live.range(..=address).next_back().into_iter().chain(space.live.range(address..).next());
    let nearest = neighbours
        .map(|(_, live)| (live.region.start..live.region.end, noun(live)))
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
            let offset = address.wrapping_sub(range.start) as i64;
            let size = range.end - range.start;
            format!("offset {offset} of {what} of {size} bytes")
        }
        None if address < 4096 => "at or near a null pointer".to_owned(),
        None if space.is_ours(address) => "in no live allocation".to_owned(),
        None => "in no allocation, so it may be a host pointer; from Python, pass a host array itself, not its address"
            .to_owned(),
    }
}

/// What one launch can reach.
pub struct Reach<'a> {
    pub context: &'a Context,
    pub lent: &'a [Region],
    pub conditions: &'a Setter<'a>,
}

// SAFETY: the reserved range and the arena of mappings are never unmapped. Registered memory stays until it is unregistered, which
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

    fn set_condition(&self, handle: u64, value: u32) -> bool {
        self.conditions.set(handle, value)
    }

    fn texture(&self, handle: u64) -> Option<Arc<Texture>> {
        handles::get::<TextureObject>(handle as _).ok().map(|object| object.texture.clone())
    }

    fn surface(&self, handle: u64) -> Option<Image> {
        handles::get::<SurfaceObject>(handle as _).ok().map(|object| object.image)
    }

    fn frees(&self) -> u64 {
        FREES.load(Ordering::Acquire)
    }

    fn describe(&self, address: u64) -> String {
        let place = describe(address, self.lent);
        match find(address).filter(|found| found.reached_from(self.context).is_none()) {
            Some(found) if !found.is_present() => {
                format!("{place}, which its graph has freed or not yet allocated")
            }
            Some(found) if found.is_on_host() || found.kind.mapping().is_some() => {
                format!("{place}, to which device {} has not been given access", self.context.device)
            }
            Some(found) => format!(
                "{place} on device {}, to which device {} has no peer access",
                found.device, self.context.device
            ),
            None => place,
        }
    }
}
